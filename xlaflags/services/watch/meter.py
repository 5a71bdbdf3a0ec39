"""Counts every call of a module, and estimates their time from some of them."""

import functools
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from time import perf_counter, time
from typing import Any

from xlaflags.boundary import execution
from xlaflags.boundary.execution import Call
from xlaflags.services.watch import stopwatch
from xlaflags.services.watch.exchange import WatchedModule
from xlaflags.services.watch.traces import Tracer

_LONG_RUN = 2e-3
"""Seconds. Beside this, JAX's dispatch in Python costs little."""
_TINY_RUN, _CALLS_A_LOOK = 50e-6, 64
"""For runs shorter than this, even a look at the clock is worth saving."""
_BURST, _MOST_SKIPPED = 16, 8000
"""Such runs are timed a few at a time, since timing also slows the code that calls them."""
_WORTH_A_TRACE = 0.05
"""Seconds of all its calls, after which one that is warm replaces the first in the profile."""
_WORTH_A_GPU_TRACE = 0.5
"""A GPU's trace is slow to start and to stop, and cannot be cut, so a first call gets none."""
_ALWAYS_TIMED = 3
"""Calls of a module with long runs, so that one that is seldom called is not missed."""


@dataclass
class _Sum:
    """This adds up the calls that were timed in one way."""

    calls: int = 0
    seconds: float = 0.0

    def add(self, seconds: float) -> None:
        self.calls += 1
        self.seconds += seconds


class Meter:
    """One meter watches all the executables of a module in a process."""

    def __init__(
        self,
        module: WatchedModule,
        limit: float,
        at_limit: Callable[[], None],
        tracer: Tracer | None,
    ) -> None:
        self._tracer, self._is_on_a_gpu = tracer, module.platform == "gpu"
        self.module, self._limit, self._at_limit = module, limit, at_limit
        self.reset()

    def reset(self) -> None:
        self.module = replace(
            self.module, compile_seconds=0.0, compilations=0, recordings=[], compiled_at={}
        )
        self.calls = self._reported_calls = 0
        self._next_look: float = 0
        self._wants_trace, self._has_warm_trace = False, self._tracer is None
        self._first, self._in_python, self._in_cpp = _Sum(), _Sum(), _Sum()

    def note_compilation(self, seconds: float, line: str) -> None:
        module, counts = self.module, self.module.compiled_at
        module.compile_seconds += seconds
        module.compilations += 1
        module.ready_at = module.ready_at or time()
        module.compiled_at = counts | {line: counts.get(line, 0) + 1}  # A report may be reading it.

    @property
    def is_idle(self) -> bool:
        is_known = self.calls >= _ALWAYS_TIMED or self._first.seconds < _LONG_RUN
        return is_known and not self._wants_trace

    @staticmethod
    def dispatched(meter: Meter, outputs: tuple[Any]) -> Any:
        """This runs at every call of a job, so it does next to nothing."""
        meter.calls += 1
        if meter.calls >= meter._next_look:
            meter._look(outputs)
        return outputs[0]

    def _look(self, outputs: tuple[Any]) -> None:
        timed, skipped = self._in_cpp, _CALLS_A_LOOK
        if (now := perf_counter()) >= stopwatch.opens_at or self.calls >= self._limit:
            caller = sys._getframe(1).f_back or sys._getframe()
            if seconds := stopwatch.since_dispatch(caller.f_code, now, outputs):
                timed.add(seconds)
            self._after_timed_call()
            ends_a_burst = seconds and timed.calls % _BURST == 0
            skipped = min(self.calls, _MOST_SKIPPED) if ends_a_burst else 0
        if timed.seconds < _TINY_RUN * timed.calls:
            self._next_look = min(self.calls + skipped, self._limit)

    def __call__(self, call: Call) -> list[Any]:
        is_first = self._first.calls < self.module.compilations
        is_due = is_first or not self.is_idle or self.calls + 1 >= self._limit
        self.calls += 1
        if not (is_due or stopwatch.is_open()):
            return call.execute()
        stopwatch.catch_up(call.arguments)
        timed = functools.partial(stopwatch.timed, call.execute, is_free=is_due)
        may_be_the_only_one = self.calls == 1 and not self._is_on_a_gpu
        if self._tracer and (self._wants_trace or may_be_the_only_one):
            (outputs, seconds), traced = self._tracer.trace(call, timed, self.run_seconds)
            self.module.traced, self._wants_trace = traced or self.module.traced, False
            self._has_warm_trace = self.calls > 1 or bool(traced and traced.cut_after)
            self._first.add(seconds)
        else:
            outputs, seconds = timed()
            (self._first if is_first else self._in_python).add(seconds)
        self._after_timed_call()
        return outputs

    def _after_timed_call(self) -> None:
        if self.calls >= self._limit:
            self._limit = math.inf
            self._at_limit()
        if not (self._has_warm_trace or self._wants_trace) and self.calls >= _ALWAYS_TIMED - 1:
            worth = _WORTH_A_GPU_TRACE if self._is_on_a_gpu else _WORTH_A_TRACE
            self._wants_trace = self.run_seconds >= worth
            if self._wants_trace:
                execution.forget_dispatch()

    @property
    def run_seconds(self) -> float:
        """A first or traced run does more than the others, and Python's dispatch is slower than the usual."""
        sums = (self._first, self._in_python, self._in_cpp)
        untimed = self.calls - sum(part.calls for part in sums)
        typical = next((part.seconds / part.calls for part in reversed(sums) if part.calls), 0.0)
        return sum(part.seconds for part in sums) + untimed * typical

    def totals(self) -> WatchedModule:
        if self.calls > self._reported_calls:
            self._reported_calls, self.module.last_called_at = self.calls, time()
        timed = self._first.calls + self._in_python.calls + self._in_cpp.calls
        return replace(
            self.module, calls=self.calls, run_seconds=self.run_seconds, timed_calls=timed
        )
