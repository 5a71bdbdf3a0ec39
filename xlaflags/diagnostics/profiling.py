"""Measures executions with XLA's own event trace, and shares their time out among ops."""

import time
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

from xlaflags.boundary import runtime
from xlaflags.diagnostics import costs
from xlaflags.diagnostics.profile import Op, Profile, Span
from xlaflags.hlo.index import Index
from xlaflags.registry import installed

T = TypeVar("T")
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
        for data in recorded:
            spans = _spans(data, self.index.module.name)
            for name, nanoseconds in share_out(spans, self._containers).items():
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


def _spans(data: Any, module: str) -> list[Span]:
    """On CPU, an op that ends on another thread has a second event, linked to its first."""
    on_devices = [plane for plane in data.planes if plane.name.startswith("/device:")]
    started, ended = [], {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # Of jaxlib's own event types.
        lines = [line for plane in on_devices or data.planes for line in plane.lines]
        for event in (event for line in lines for event in line.events):
            if (name := event.name).startswith("Threadpool"):
                continue
            stats = dict(event.stats)
            if stats.get("hlo_module") == module and "hlo_op" in stats:
                started.append((event.start_ns, event.end_ns, stats["hlo_op"], stats.get("_p")))
            elif name.startswith("end: ") and "_c" in stats:
                ended[stats["_c"]] = event.start_ns
    return sorted(Span(start, ended.get(link, end), name) for start, end, name, link in started)


def share_out(spans: list[Span], containers: set[str]) -> dict[str, float]:
    """Each instant goes in equal parts to the ops running then, or else to the innermost loop or call."""
    edges = sorted(
        (time, is_end, i) for i, span in enumerate(spans) for is_end, time in enumerate(span[:2])
    )
    totals: dict[str, float] = defaultdict(float)
    running: dict[int, str] = {}
    around: dict[int, str] = {}
    previous = 0.0
    for now, is_end, i in edges:
        if running:
            for name in running.values():
                totals[name] += (now - previous) / len(running)
        elif around:
            totals[next(reversed(around.values()))] += now - previous
        previous, name = now, spans[i].name
        group = around if name in containers else running
        if is_end:
            group.pop(i, None)
        elif spans[i].end > now:
            group[i] = name
    return totals
