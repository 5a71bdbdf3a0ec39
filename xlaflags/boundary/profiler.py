"""XLA's event trace, with no files and no server."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
from jax._src.lib import _profiler

from xlaflags.boundary import hlo


@contextlib.contextmanager
def tracing() -> Iterator[list[Any]]:
    """Record XLA's events.

    The list gets the `jax.profiler.ProfileData` as the block ends, unless another profiler is running.
    """
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level, options.enable_hlo_proto = 0, False
    session = _profiler.ProfilerSession(options)
    recorded: list[Any] = []
    try:
        yield recorded
    finally:
        with contextlib.suppress(hlo.XlaError):
            recorded.append(session.stop_and_get_profile_data())
