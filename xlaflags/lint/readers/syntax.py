"""What the readers share of tree-sitter."""

import functools
import re
import sys
from collections.abc import Iterator
from importlib import import_module

from tree_sitter import Language, Node, Parser

from xlaflags.lint.flow import Flow
from xlaflags.lint.traced import Text


@functools.cache
def _parser(grammar: str) -> Parser:
    # A grammar's package imports much that parsing never needs, which takes longer than a check.
    mode = sys.get_lazy_imports()
    sys.set_lazy_imports("all")
    try:
        package = import_module(f"tree_sitter_{grammar}")
    finally:
        sys.set_lazy_imports(mode)
    return Parser(Language(package.language()))


def parse(grammar: str, source: str) -> Node:
    """The tree of an ASCII copy, so that its offsets count characters."""
    plain = source if source.isascii() else re.sub(r"[^\x00-\x7f]", "_", source)
    return _parser(grammar).parse(plain.encode() + b"\n").root_node


def text_of(node: Node, source: Text) -> Text:
    return source[node.start_byte : node.end_byte]


def descendants(node: Node, *types: str) -> Iterator[Node]:
    """The outermost nodes of these types, in order."""
    pending = [node]
    while pending:
        if (node := pending.pop()).type in types:
            yield node
        else:
            pending += reversed(node.children)


def note_error(root: Node, source: Text, flow: Flow, language: str) -> None:
    """The parser reads on after an error, but what it made of the text nearby is in doubt."""
    if not root.has_error:
        return
    node = root
    while faulty := [child for child in node.children if child.has_error]:
        node = faulty[0]
    # An error may take in whole statements before the token that began it.
    node = next((c for c in node.children if not c.is_named and c.type not in ";&"), node)
    # Or it begins with the blanks that end the line before.
    covered = source.value[node.start_byte : node.end_byte]
    at = node.start_byte + (len(covered) - len(covered.lstrip()) if covered.strip() else 0)
    if root.is_error and root.children and source.value[root.children[-1].end_byte :].strip():
        at = root.children[-1].end_byte + 1  # The parser gave up there.
    flow.reading.gap(source[min(at, len(source) - 1) :], f"this does not parse as {language}")
