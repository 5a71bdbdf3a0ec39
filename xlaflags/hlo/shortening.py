"""Cuts a module's outer loops short, so that it runs quickly and chaos makes little of rounding."""

from xlaflags.hlo import cutting, graph, one_device
from xlaflags.hlo.graph import Body, Node
from xlaflags.hlo.index import Index
from xlaflags.hlo.module import Module
from xlaflags.hlo.replayable import PYTHON_CALLBACK, replayable
from xlaflags.hlo.shapes import Shape
from xlaflags.protos import Message


def shortened(module: Module, iterations: int) -> Module:
    """Loops inside loops and branches run in full.

    The loops' last states follow the outputs, which may show nothing of the first iterations.
    A module for several devices becomes one for one device, and gives only the first one's states.
    """
    is_spread = module.devices > 1

    def rewrite(proto: Message) -> None:
        entry, most = graph.read(Index(proto), None), graph.filled(Shape("s32"), iterations)
        loops = (node for node in entry.nodes if node.opcode == "while")
        short = {loop: graph.limited(loop, loop.operands[0], most).part(1) for loop in loops}
        unchecked = {node: _unchecked(node) for node in entry.nodes if _is_error_check(node)}
        states = [end for loop, end in short.items() if not one_device.device_of(loop.op.name)]
        leaves = [*whole.leaves() for whole in (states if is_spread else [entry.root, *states])]
        outputs = [leaf for leaf in leaves if leaf.shape.is_array]
        graph.Writer(short | unchecked).write(outputs, proto, entry.parameters)

    flat = one_device.of(replayable(module)) if is_spread else cutting.inlined(module)
    return flat.edited(rewrite)


def _is_error_check(node: Node) -> bool:
    """A solver raises through a Python callback if its loop has not finished."""
    return node.opcode == "conditional" and sorted(map(_calls_back, node.called)) == [False, True]


def _unchecked(check: Node) -> Node:
    branches = zip(check.called, check.operands[1:], strict=True)
    return next(body.applied([operand]) for body, operand in branches if not _calls_back(body))


def _calls_back(body: Body) -> bool:
    nodes = (*callee.nodes for callee in body.with_callees())
    return any(PYTHON_CALLBACK.search(node.op.custom_call_target) for node in nodes)
