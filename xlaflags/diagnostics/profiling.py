"""Measures executions with XLA's own event trace."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

from xlaflags.boundary import runtime
from xlaflags.diagnostics import costs
from xlaflags.diagnostics.profile import Op, Profile, Span
from xlaflags.diagnostics.timeline import Timeline
from xlaflags.hlo.index import Index
from xlaflags.registry import installed

T = TypeVar("T")
BUSY = "another profiler is running, and a process can have only one. Stop its trace to get a per-op profile."
MAX_SPANS = 100_000
"""How many calls of ops a trace keeps."""


def optimized_index(executable: Any) -> Index:
    serialized = executable.hlo_modules()[0].as_serialized_hlo_module_proto()
    return Index(installed().protos["HloModuleProto"].FromString(serialized))


class Sampler:
    """Running totals for one executable, whose size does not grow with the number of runs."""

    def __init__(self, executable: Any, name: str) -> None:
        self.name, self.index = name, optimized_index(executable)
        self._devices = len(executable.local_devices())
        self._containers = {op.name for op in self.index if op.opcode in costs.CONTAINERS}
        self.runs = 0
        self.was_refused = False
        self.forget_samples()

    def forget_samples(self) -> None:
        self.samples, self._wall = 0, 0.0
        self._nanoseconds: dict[str, float] = defaultdict(float)
        self._calls: Counter[str] = Counter()
        self._spans: list[Span] = []

    def sample(self, execute: Callable[[], T]) -> T:
        """`execute` must wait for its results."""
        with runtime.tracing() as recorded:
            start = time.perf_counter()
            result = execute()
            wall = time.perf_counter() - start
        self.was_refused = not recorded
        for data in recorded:
            timeline = Timeline(data, self.index.module.name)
            spans = timeline.spans
            for name, nanoseconds in timeline.share_out(self._containers).items():
                self._nanoseconds[name] += nanoseconds
            self._calls.update(span.name for span in spans)
            self.samples, self._wall, self._spans = (
                self.samples + 1,
                self._wall + wall,
                spans[:MAX_SPANS],
            )
        return result

    def profile(self) -> Profile:
        samples, index, ops, running = max(self.samples, 1), self.index, [], 0.0
        wall = max(self._wall, sum(self._nanoseconds.values()) / 1e9, 1e-9) / samples
        for name in sorted(self._calls, key=lambda name: -self._nanoseconds[name]):
            seconds, calls = self._nanoseconds[name] / samples / 1e9, self._calls[name] / samples
            running += seconds / wall
            timing = (name, seconds, seconds / wall, running, calls / self._devices)
            if (op := index.by_name.get(name)) is None:
                ops.append(Op(*timing, "runtime", None, None, None, ()))
                continue
            work = (costs.flops(op, index), costs.bytes_moved(op, index))
            flops, moved = (
                amount * calls / seconds if amount and seconds else None for amount in work
            )
            members = tuple(member.name for member in costs.members(op, index))
            ops.append(
                Op(
                    *timing,
                    costs.category(op, index),
                    flops,
                    moved,
                    costs.source_line(op, index),
                    members,
                )
            )
        return Profile(
            self.name, wall, ops, self.samples, max(self.runs, self.samples), self._spans
        )
