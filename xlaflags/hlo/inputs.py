"""Finds the modules in files, folders and text, and tells formats apart by content.

Nothing here calls XLA, so a command can do it before handing each module to its worker.
"""

import io
import itertools
import os
import re
import sys
import zlib
from collections.abc import Iterator
from typing import Literal, NamedTuple
lazy import gzip

from xlaflags import files
from xlaflags.errors import ModuleError
from xlaflags.hlo import dump_folder
from xlaflags.hlo.dump_folder import DumpedModule
lazy from xlaflags.options import values
lazy from xlaflags.protos import MAX_MESSAGE_BYTES
lazy from xlaflags.sources.config import Identified

_BINARY = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_MLIR = re.compile(r'^[ \t]*("builtin\.module"|module\b.*\{|"?(func|vhlo)\.func)', re.MULTILINE)
_MLIR_MODULE = re.compile(r'^([ \t]*)(?:"builtin\.module"|module\b.*\{)', re.MULTILINE)
_MLIR_NAME = re.compile(r"^[ \t]*module @([\w.$]+)", re.MULTILINE)
_ALIAS = re.compile(r"^[ \t]*(#\w+) = .*\n", re.MULTILINE)
_TEXT_PROTO = re.compile(r"^[ \t]*(hlo_module|hlo|computations)[ \t]*:?[ \t]*[{<]", re.MULTILINE)
_HEADER = re.compile(r"^[ \t]*HloModule[ \t]+%?([^\s,]*)", re.MULTILINE)
_DIVIDER = re.compile(r"^[ \t]*// *-----[ \t\r]*$", re.MULTILINE)
_OP = re.compile(r"^[ \t]*(ENTRY\b|(ROOT )?[%\w.-]+ = \(?\w+\[)", re.MULTILINE)
_OUR_OUTPUTS = (b"PK\x03\x04", b"PK\x05\x06", b"<", b"{", b"digraph")
_CONTENT = re.compile(r"^[ \t]*(?!//|#\s)\S", re.MULTILINE)


class Source(NamedTuple):
    """One module, not yet parsed."""

    label: str
    format: Literal["hlo", "mlir", "text proto", "binary proto", "unreadable"]
    content: str | bytes
    """For an unreadable source, why."""
    name: str | None = None
    first_line: int = 1
    dump: DumpedModule | None = None
    """Its files, when it was found in a dump folder."""


class ModuleFilter:
    """A filter takes a regex, or any name that we print: a dump's stem, or a fingerprint."""

    def __init__(self, pattern: str | None) -> None:
        self._pattern = pattern or ""
        is_fingerprint = re.fullmatch(r"[0-9a-fA-F]{12}", self._pattern)
        self.fingerprint = self._pattern.lower() if is_fingerprint else None
        try:
            self._search = values.regex(pattern).search if pattern else bool
        except values.BadValue as problem:
            raise ModuleError(f"the module filter takes {problem.expected}.") from None

    def may_take(self, name: str | None, dump: DumpedModule | None = None) -> bool:
        """As far as can be told without parsing it."""
        if dump and re.search(r"module_\d+\.", self._pattern):
            return f"/{dump.stem}".endswith(f"/{self._pattern}")
        return bool(self.fingerprint or name in (None, self._pattern) or self._search(name))

    def takes(self, source: Source, module: Identified) -> bool:
        if self.fingerprint:
            return module.fingerprint == self.fingerprint
        return self.may_take(source.name or module.name, source.dump)


def in_path(path: str, pattern: str | None = None) -> Iterator[Source]:
    """The modules of a file, a folder or "-". Those of unknown name pass the filter for now."""
    wanted = ModuleFilter(pattern).may_take
    try:
        if path != "-" and os.path.isdir(path):  # XLA may have left a folder of that name.
            dumps, others = dump_folder.scan(path)
            found = (
                s
                for d in dumps
                if wanted(d.name, d)
                for p in _most_faithful(d)
                for s in _in_dump(d, p)
            )
            yield from found if dumps else (s for other in others for s in in_path(other, pattern))
            return
        if path == "-":
            label = "standard input"
            data = files.read_stream(sys.stdin.buffer, label, MAX_MESSAGE_BYTES, ModuleError)
        else:
            label, data = path, files.read_bytes(path, MAX_MESSAGE_BYTES, ModuleError)
        sources = in_content(data, label)
        if os.path.basename(path) == "module.mlir":  # It gets the flags recorded beside its folder.
            stem = os.path.dirname(os.path.abspath(path))
            if os.path.isfile(f"{stem}.debug_options"):
                sources = [
                    s._replace(dump=DumpedModule(stem, "", {"debug_options"})) for s in sources
                ]
        yield from (source for source in sources if wanted(source.name))
    except ModuleError as problem:
        yield Source(path, "unreadable", str(problem))


def in_content(content: str | bytes, label: str) -> list[Source]:
    if isinstance(content, bytes):
        if content.startswith(b"\x1f\x8b"):
            content = _gunzip(content, label)
        if content.startswith(b"ML\xefR"):
            return [Source(label, "mlir", content)]
        if _BINARY.search(content, 0, 4096) and not content.startswith((b"\xff\xfe", b"\xfe\xff")):
            return [Source(label, "binary proto", content)]
        content = files.decode(content, label, ModuleError)
    text = content.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    # A search from the start of each line is slow, so it ends where its word last stands.
    headers = [header.start() for header in _HEADER.finditer(text, 0, _end_of("HloModule", text))]
    is_hlo = headers or re.search(r"^[ \t]*ENTRY\b", text, re.MULTILINE)
    if not is_hlo and _TEXT_PROTO.search(text):
        return [Source(label, "text proto", text)]
    kind: Literal["hlo", "mlir"] = "mlir" if not is_hlo and _MLIR.search(text) else "hlo"
    starts = _later_mlir_modules(text) if kind == "mlir" else headers[1:]
    dividers = _DIVIDER.finditer(text, 0, _end_of("-----", text))
    cuts = sorted({0, *starts, *(found.start() for found in dividers)})
    sources, line = [], 1
    for start, end in zip(cuts, [*cuts[1:], len(text)], strict=True):
        part = text[start:end]
        if _CONTENT.search(part):
            header = (_MLIR_NAME if kind == "mlir" else _HEADER).search(part)
            sources.append(Source(label, kind, part, header and header[1], line))
        line += part.count("\n")
    if not sources:
        raise ModuleError(f"{label} holds no module. Is it the right file?")
    return sources


def _end_of(word: str, text: str) -> int:
    """Of the last line that holds it."""
    if (at := text.rfind(word)) < 0:
        return 0
    return end if (end := text.find("\n", at)) >= 0 else len(text)


def _later_mlir_modules(text: str) -> Iterator[int]:
    """Where each starts. The `#aliases` that one defines may stand before it, and after it."""
    heads = list(_MLIR_MODULE.finditer(text))
    outermost = [head.start() for head in heads if len(head[1]) <= len(heads[0][1])]
    cut = 0
    for start, following in itertools.pairwise(outermost):
        aliases = list(_ALIAS.finditer(text, start, following))
        used = set(re.findall(r"#\w+", text[start : aliases[0].start() if aliases else start]))
        lacking = used - {alias[1] for alias in _ALIAS.finditer(text, cut, start)}
        own = {alias[1]: alias.end() for alias in reversed(aliases) if alias[1] in lacking}
        yield (cut := max(own.values(), default=aliases[0].start() if aliases else following))


def looks_like_a_module(path: str) -> bool:
    """From the start of the file. Any binary file may be one, but for an archive of arrays."""
    try:
        with open(path, "rb") as file:
            start = file.read(1 << 20)
    except OSError:
        return False
    if start.startswith(_OUR_OUTPUTS):  # These may quote a module.
        return False
    text = start.decode("utf-8-sig", errors="replace")
    is_text = any(form.search(text) for form in (_HEADER, _OP, _MLIR, _TEXT_PROTO))
    return is_text or bool(_BINARY.search(start, 0, 4096))


def executions(source: Source) -> Iterator[Source]:
    """This one, and then the module's other recorded executions, each read as it is needed."""
    yield source
    if source.dump:
        for path in source.dump.executions()[1:]:
            yield from _in_dump(source.dump, path)


def execution_count(source: Source) -> int:
    return len(source.dump.executions()) or 1 if source.dump else 1


def _in_dump(dump: DumpedModule, path: str) -> Iterator[Source]:
    return (source._replace(name=dump.name, dump=dump) for source in in_path(path))


def _most_faithful(dump: DumpedModule) -> list[str]:
    """Captures and `module.mlir` hold what JAX made. A trip by way of HLO can change rounding."""
    if recorded := dump.executions() or dump.paths(r"computation\.hlo\.pb"):
        return recorded[:1]
    if edited := dump.edited_text():
        return [edited]
    if os.path.isfile(stablehlo := os.path.join(dump.stem, "module.mlir")):
        return [stablehlo]
    forms = (f"before_optimizations.{end}" for end in ("hlo.pb", "hlo.pb.gz", "txt"))
    if path := dump.path(*forms):
        return [path]
    return (dump.paths(r"snapshot\..*") or dump.optimized())[:1]


def _gunzip(content: bytes, label: str) -> bytes:
    try:
        unpacked = gzip.GzipFile(fileobj=io.BytesIO(content))
        return files.read_stream(unpacked, f"{label}, unpacked,", MAX_MESSAGE_BYTES, ModuleError)
    except (EOFError, gzip.BadGzipFile, zlib.error) as problem:
        raise ModuleError(f"{label} is damaged: {problem}.") from None
