"""Spares a job Python's last garbage collections, where they could do nothing but free memory.

They walk every object of JAX several times. But they also close the files that a job left open.
"""

import atexit
import contextlib
import fcntl
import gc
import io
import os
import stat
import sys
import types

import jax


class _AfterTheHandlers:
    """Python drops the arguments of exit handlers once all have run, those registered earlier too."""

    def __del__(self) -> None:
        if not _holds_an_outlet() and not _has_unfinished_objects():
            gc.freeze()


def arrange() -> None:
    atexit.register(id, _AfterTheHandlers())


def _holds_an_outlet() -> bool:
    """An extension's writer may flush as it is freed, and only its descriptor shows it."""
    for descriptor in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):  # The listing's own is closed by now.
            is_writable = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
            mode = os.fstat(descriptor).st_mode
            if descriptor > 2 and is_writable and (stat.S_ISREG(mode) or stat.S_ISSOCK(mode)):
                return True
    return False


def _has_unfinished_objects() -> bool:
    objects = gc.get_objects()
    kinds = {kind for kind in set(map(type, objects)) if hasattr(kind, "__del__")}
    harmless = jax.Array, io.StringIO, io.BytesIO, _AfterTheHandlers
    kinds = {kind for kind in kinds if not issubclass(kind, harmless)}
    standard = set()  # Python flushes these in any case.
    for stream in (sys.__stdin__, sys.__stdout__, sys.__stderr__):
        buffer = getattr(stream, "buffer", None)
        standard |= {id(stream), id(buffer), id(getattr(buffer, "raw", None))}
    return not all(id(it) in standard or _is_finished(it) for it in objects if type(it) in kinds)


def _is_finished(it: object) -> bool:
    if isinstance(it, types.GeneratorType):
        return not it.gi_suspended
    with contextlib.suppress(ValueError):  # A wrapper that was detached from its stream.
        return isinstance(it, io.IOBase) and it.closed
    return False
