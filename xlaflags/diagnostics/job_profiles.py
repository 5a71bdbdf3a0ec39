"""xla_hlo_profile in a running job: samples executions within a budget of time."""

import threading
import time
from typing import Any

import jax

from xlaflags.boundary.execution import Call
from xlaflags.diagnostics.profile import Profile
from xlaflags.diagnostics.profiling import BUSY, Sampler
from xlaflags.errors import FlagWarning, warn
from xlaflags.options import DebugOptions

BUDGET = 0.03
"""The part of the job's time that may go to reading traces."""
MAX_PENDING = 1000
"""How many modules may wait to be reported."""

_tracing = threading.Lock()  # A process has one trace, so one thread samples at a time.
_pending: dict["Watcher", None] = {}
_next_sample = 0.0


class Watcher:
    def __init__(self, executable: Any, name: str, options: DebugOptions) -> None:
        self.sampler, self.options = Sampler(executable, name), options
        self._is_cold = True
        self._holds_cold_sample = False

    def __call__(self, call: Call) -> list[Any]:
        sampler = self.sampler
        sampler.runs += 1
        _pending[self] = None
        # The first run is sampled in case it is the only one; the second then replaces it.
        is_due = not sampler.samples or self._holds_cold_sample or time.monotonic() >= _next_sample
        if not (is_due and _tracing.acquire(blocking=False)):
            return call.execute()
        try:
            return self._sampled(call)
        finally:
            _tracing.release()

    def _sampled(self, call: Call) -> list[Any]:
        global _next_sample
        jax.block_until_ready(call.arguments())  # So that earlier work is not in the trace.
        if self._holds_cold_sample:
            self.sampler.forget_samples()
        self._holds_cold_sample, self._is_cold = self._is_cold, False
        finished = 0.0

        def execute() -> list[Any]:
            nonlocal finished
            outputs: list[Any] = jax.block_until_ready(call.execute())
            finished = time.monotonic()
            return outputs

        was_refused = self.sampler.was_refused
        outputs = self.sampler.sample(execute)
        if self.sampler.was_refused and not was_refused:
            warn(
                FlagWarning(f"{self.sampler.name} is not profiled: {BUSY}", flag="xla_hlo_profile")
            )
        now = time.monotonic()
        _next_sample = now + (now - finished) / BUDGET
        return outputs


def take(at_least: int = 0) -> list[tuple[Profile, DebugOptions]]:
    """The profiles of what ran since the last call, the costliest module first."""
    if len(_pending) < at_least:
        return []
    profiles = []
    with _tracing:
        for watcher in list(_pending):
            del _pending[watcher]
            if watcher.sampler.samples:
                profiles.append((watcher.sampler.profile(), watcher.options))
            watcher.sampler.forget_samples()
            watcher.sampler.runs = 0
    return sorted(profiles, key=lambda entry: -entry[0].seconds * entry[0].runs)
