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
from collections.abc import Iterator

import jax

_TAKE_DATA = stat.S_IFREG, stat.S_IFSOCK, stat.S_IFIFO


class _AfterTheHandlers:
    """Python drops the arguments of exit handlers once all have run, those registered earlier too."""

    def __init__(self) -> None:
        self._inherited_pipes = {
            (descriptor, status.st_ino)
            for descriptor, status in _outlets()
            if stat.S_ISFIFO(status.st_mode) and os.get_inheritable(descriptor)
        }

    def __del__(self) -> None:
        # A standard stream that was replaced is flushed only as it is freed.
        is_redirected = sys.stdout is not sys.__stdout__ or sys.stderr is not sys.__stderr__
        is_writing = {(fd, status.st_ino) for fd, status in _outlets()} - self._inherited_pipes
        if not (is_redirected or is_writing or _has_unfinished_objects()):
            gc.freeze()


def arrange() -> None:
    atexit.register(id, _AfterTheHandlers())


def _outlets() -> Iterator[tuple[int, os.stat_result]]:
    """An extension's writer may flush as it is freed, and only its descriptor shows it."""
    for descriptor in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):  # The listing's own is closed by now.
            is_writable = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
            status = os.fstat(descriptor)
            if descriptor > 2 and is_writable and stat.S_IFMT(status.st_mode) in _TAKE_DATA:
                yield descriptor, status


def _has_unfinished_objects() -> bool:
    objects = gc.get_objects()
    kinds = set(map(type, objects)) - {io.StringIO, io.BytesIO, _AfterTheHandlers}
    kinds = {kind for kind in kinds if hasattr(kind, "__del__") and not issubclass(kind, jax.Array)}
    standard = set()  # Python flushes these itself.
    for stream in (sys.__stdin__, sys.stdout, sys.stderr):
        buffer = getattr(stream, "buffer", None)
        standard |= {id(stream), id(buffer), id(getattr(buffer, "raw", None))}
    return not all(id(it) in standard or _is_finished(it) for it in objects if type(it) in kinds)


def _is_finished(it: object) -> bool:
    if isinstance(it, types.GeneratorType):
        return not it.gi_suspended
    with contextlib.suppress(ValueError):  # A wrapper that was detached from its stream.
        return isinstance(it, io.IOBase) and it.closed
    return False
