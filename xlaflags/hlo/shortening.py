"""Cuts a module's outer loops short, so that chaos has no time to make much of rounding."""

from collections.abc import Iterator

from xlaflags.hlo import graph
from xlaflags.hlo.graph import Body, Node
from xlaflags.hlo.index import Index
from xlaflags.hlo.module import Module
from xlaflags.hlo.shapes import Shape
from xlaflags.protos import Message


def shortened(module: Module, iterations: int) -> Module:
    """For a replayable module on one device. The loops inside its loops run in full."""

    def rewrite(proto: Message) -> None:
        entry, most = graph.read(Index(proto), None), graph.filled(Shape("s32"), iterations)
        short = {
            loop: graph.limited(loop, loop.operands[0], most).part(1)
            for loop in _outer_loops(entry, set())
        }
        graph.Writer(short).write([entry.root], proto, entry.parameters)

    return module.edited(rewrite)


def _outer_loops(body: Body, seen: set[Body]) -> Iterator[Node]:
    seen.add(body)
    for node in body.nodes:
        if node.opcode == "while":
            yield node
        elif node.opcode in ("call", "conditional"):
            for called in (called for called in node.called if called not in seen):
                yield from _outer_loops(called, seen)
