"""Carries out the config file's [runtime]: the settings that are not DebugOptions."""

import gc
import os
lazy import ctypes

import jax

from xlaflags.errors import FlagWarning, warn
from xlaflags.sources.config import Config, Runtime
lazy from xlaflags.scopes import quick_exit

# The parameters of glibc's mallopt.
_FAST_BINS, _TRIM_ABOVE, _GROW_BY, _MAP_ABOVE, _MOST_MAPS, _MOST_ARENAS = 1, -1, -2, -3, -4, -8
# A thread's heaps hold 64 MiB each, and are kept if the growth is no less. One heap for all
# threads takes larger blocks too, but the compiler's threads then wait for each other.
_REUSE = {_FAST_BINS: 0, _GROW_BY: 64 << 20, _MAP_ABOVE: 32 << 20}
_ALLOCATORS = {
    "reuse": _REUSE | {_TRIM_ABOVE: 256 << 20},
    "reuse_all": _REUSE | {_TRIM_ABOVE: -1, _MOST_MAPS: 0, _MOST_ARENAS: 1},
}

_started_with = Runtime()


def start(config: Config) -> None:
    """Call just before the backend starts. JAX's own variables outrank the file, as XLA_FLAGS does."""
    global _started_with
    _started_with = runtime = config.runtime
    if runtime.cpu_threads:
        os.environ.setdefault("PJRT_NPROC", str(runtime.cpu_threads))
    if runtime.gpu_preallocate is not None:
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", str(runtime.gpu_preallocate).lower())
    if runtime.cpu_async_dispatch is not None:
        jax.config.update("jax_cpu_enable_async_dispatch", runtime.cpu_async_dispatch)
    if runtime.gc_threshold:
        gc.set_threshold(runtime.gc_threshold)
    if runtime.quick_exit:
        quick_exit.arrange()
    if runtime.allocator and not _set_allocator(runtime.allocator):
        message = "allocator does nothing here, since it needs glibc's malloc. Delete it."
        warn(FlagWarning(message, origin=f"{config.path} [runtime]"))


def warn_if_late(config: Config) -> None:
    in_effect = _started_with._replace(
        reuse_executables=config.runtime.reuse_executables
    ).given.items()
    if late := [item[0] for item in config.runtime.given.items() if item not in in_effect]:
        message = (
            f"JAX's backend has already started, so {', '.join(late)} cannot take effect. The "
            "rest of the file applies. Give the config before the first use of a device."
        )
        warn(FlagWarning(message, origin=f"{config.path} [runtime]"))


def _set_allocator(name: str) -> bool:
    """XLA takes fresh memory for each execution, and each page that glibc gave back faults again."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    return mallopt is not None and all(mallopt(*pair) for pair in _ALLOCATORS[name].items())
