"""Cuts a module's outer loops short, so that chaos has no time to make much of rounding."""

from xlaflags.hlo import cutting, graph
from xlaflags.hlo.index import Index
from xlaflags.hlo.module import Module
from xlaflags.hlo.shapes import Shape
from xlaflags.protos import Message


def shortened(module: Module, iterations: int) -> Module:
    """For a replayable module on one device. Loops inside loops and branches run in full.

    The loops' last states follow the outputs, which may show nothing of the first iterations.
    """

    def rewrite(proto: Message) -> None:
        entry, most = graph.read(Index(proto), None), graph.filled(Shape("s32"), iterations)
        loops = (node for node in entry.nodes if node.opcode == "while")
        short = {loop: graph.limited(loop, loop.operands[0], most).part(1) for loop in loops}
        leaves = [*whole.leaves() for whole in (entry.root, *short.values())]
        outputs = [leaf for leaf in leaves if leaf.shape.is_array]
        graph.Writer(short).write(outputs, proto, entry.parameters)

    return cutting.inlined(module).edited(rewrite)
