"""Finds `with` blocks that an `await` would suspend.

JAX's context belongs to a thread, so other tasks would run under the block's flags. Reading
the caller's bytecode lets us refuse before that happens.
"""

import dis
import functools
import inspect
from types import CodeType, FrameType

_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
MAY_SUSPEND = _ASYNC | inspect.CO_GENERATOR
WRAPPERS = frozenset({"__enter__", "__aenter__", "enter_context"})


def block_suspends(frame: FrameType | None) -> bool:
    """Whether the `with` block that this frame is entering, directly or not, holds an await."""
    while frame is not None:
        code, caller = frame.f_code, frame.f_back
        if code.co_flags & _ASYNC and code.co_name not in WRAPPERS:
            return _suspends(code, frame.f_lasti)
        managed = caller is not None and caller.f_code.co_name in WRAPPERS
        if code.co_name not in WRAPPERS and not (code.co_flags & MAY_SUSPEND and managed):
            return False
        frame = caller
    return False


@functools.lru_cache(1024)
def _suspends(code: CodeType, entering_at: int) -> bool:
    bytecode = dis.Bytecode(code)
    entries = bytecode.exception_entries  # type: ignore[attr-defined]

    def handler(offset: int) -> int | None:
        return next((entry.target for entry in entries if entry.start <= offset < entry.end), None)

    def handlers(offset: int | None) -> set[int]:
        """Those of all the blocks around an instruction."""
        found: set[int] = set()
        while offset is not None and (offset := handler(offset)) not in (None, *found):
            found.add(offset or 0)
        return found

    later = [instruction for instruction in bytecode if instruction.offset > entering_at]
    # An `async with` has still to await its __aenter__, which is no part of the block.
    start = next(i for i in later if i.opname.startswith(("POP_TOP", "STORE_", "UNPACK_")))
    block = handler(start.offset)
    yields = (i.offset for i in later if i.opname == "YIELD_VALUE" and i.offset > start.offset)
    return any(block in handlers(offset) for offset in yields)
