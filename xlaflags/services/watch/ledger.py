"""Keeps the totals of one process of a job, and writes them where the command will look."""

import atexit
import contextlib
import itertools
import math
import os
import re
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NoReturn

import jax

from xlaflags import files
from xlaflags.boundary import execution, hlo, observing
from xlaflags.boundary.executable import Executable
from xlaflags.errors import Error
from xlaflags.services.watch import exchange, termination
from xlaflags.services.watch.exchange import Report, Request, WatchedModule
from xlaflags.services.watch.meter import Meter
from xlaflags.services.watch.traces import Tracer
from xlaflags.sources import platforms
lazy from xlaflags.hlo import fingerprint, fingerprint_cache

_HEAD_START = 0.002
"""Seconds for the job's thread to get into XLA. Converting a module would keep it from Python."""
_MOST_ARGUMENTS = 64
_MOST_NESTED_SPANS = 100_000
_SECONDS_TO_BE_STOPPED = 10
_STDLIB = os.path.dirname(os.__file__)
_NEVER_THE_USERS = (
    *(str(Path(package).parent) + os.sep for package in jax.__path__),
    str(Path(__file__).parents[2]) + os.sep,
    "<frozen",
)


class _Thread(threading.local):
    """This is what one thread is in the middle of."""

    def __init__(self) -> None:
        self.compiling: Callable[[], Meter] | None = None
        self.spans: deque[tuple[float, float]] = deque(maxlen=_MOST_NESTED_SPANS)


class Ledger:
    """Making one hooks into JAX, for the rest of the process."""

    def __init__(self, folder: Path, request: Request) -> None:
        self.folder, self._request, self._thread = folder, request, _Thread()
        self._meters: dict[tuple[str, str], Meter] = {}
        self._tracer = Tracer(folder) if request.ops else None
        self._start()
        observing.tap_dispatch(Meter)
        observing.around_compilations(self._compile)
        observing.after_spans(self._note_span)
        os.register_at_fork(after_in_child=self._start)
        atexit.register(self._report_last)
        termination.before_it(self.report)
        self._exit, os._exit = os._exit, self._report_and_exit

    def _start(self) -> None:
        """A fork starts from nothing, under a name of its own."""
        self._path = self.folder / f"{os.urandom(8).hex()}.report.json"
        self._started_at, self._trace_seconds = time.time(), 0.0
        self._helper = ThreadPoolExecutor(1, "xlaflags-fingerprint")
        self._writing = threading.RLock()
        for meter in self._meters.values():
            meter.reset()
        threading.Thread(target=self._report_often, name="xlaflags-report", daemon=True).start()

    @property
    def being_compiled(self) -> Meter | None:
        return self._thread.compiling() if self._thread.compiling else None

    def _compile(self, stablehlo: Any, platform: str, compile_it: Callable[[], Any]) -> Any:
        # Beside the compilation: for a small module, it takes a fifth as long as that does.
        digest = self._in_background(self._fingerprint, hlo.bytecode(stablehlo))
        key = self._request.recording and fingerprint_cache.key(stablehlo)

        def its_meter() -> Meter:
            return self._meter_of(stablehlo, digest(), platform)

        self._thread.compiling = its_meter
        start = time.perf_counter()
        try:
            executable = compile_it()
        finally:
            seconds, self._thread.compiling = time.perf_counter() - start, None
            meter = its_meter()
            meter.note_compilation(seconds, _users_line())
        if key and digest():  # For the rules that `tune` is about to write.
            fingerprint_cache.keep(key, digest())
        compiled = Executable(executable)
        if compiled.is_loaded:
            for device in compiled.devices[:1]:
                meter.module.device_kind = device.device_kind
            execution.watch(executable, [meter])
            observing.count_calls(executable, meter)
        self._note_memory(meter.module, compiled)
        return executable

    def _fingerprint(self, bytecode: bytes) -> str:
        time.sleep(_HEAD_START)
        try:
            return fingerprint.of_stablehlo(bytecode)
        except Error:  # The compiler has the last word on it.
            return ""

    def _in_background(self, work: Callable[[bytes], str], given: bytes) -> Callable[[], str]:
        try:
            return self._helper.submit(work, given).result
        except RuntimeError:  # Python is exiting.
            return lambda: work(given)

    def _note_memory(self, module: WatchedModule, executable: Executable) -> None:
        with contextlib.suppress(hlo.XlaError):  # Not every platform tells.
            module.memory_bytes = executable.memory["total"]
        needed = module.memory_bytes * len(executable.devices)
        if module.platform == "cpu" and needed > (self._request.stop.memory_bytes or math.inf):
            self._have_job_stopped()

    def _meter_of(self, stablehlo: Any, digest: str, platform: str) -> Meter:
        key = hlo.name_of(stablehlo), digest
        if key not in self._meters:
            module = WatchedModule(*key, platform=platforms.family(platform))
            module.arguments = [*map(_shape, observing.parameter_types(stablehlo, _MOST_ARGUMENTS))]
            stop = self._request.stop
            limit = stop.calls if stop.signature in (None, module.signature) else None
            meter = Meter(module, limit or math.inf, self._have_job_stopped, self._tracer)
            self._meters.setdefault(key, meter)
        return self._meters[key]

    def _note_span(self, is_tracing: bool, start: float, end: float) -> None:
        """Spans come as they end, so those inside this one are the latest, and are counted already."""
        spans, own = self._thread.spans, end - start
        while spans and spans[-1][0] >= start:
            inner_start, inner_end = spans.pop()
            own -= inner_end - inner_start
        spans.append((start, end))
        if is_tracing:
            self._trace_seconds += own

    def report(self) -> None:
        with self._writing:
            modules = [meter.totals() for meter in list(self._meters.values())]
            used = [module for module in modules if module.calls or module.compilations]
            _fit(used, time.time() - self._started_at - self._trace_seconds)
            report = Report(self._started_at, time.time(), self._trace_seconds, used)
            report.peak_bytes = exchange.resident_peak(os.getpid())
            try:
                if self.folder.exists():  # A process may outlive the command.
                    report.write(self._path)
            except files.WriteError as problem:
                exchange.note_unwritten(problem)

    def _report_often(self) -> None:
        """A process that is killed, or crashes, has then told most of what it did."""
        while self.folder.exists():
            start = time.thread_time()
            self.report()
            time.sleep(max(exchange.REPORT_SECONDS, 100 * (time.thread_time() - start)))

    def _report_last(self) -> None:
        self.report()
        with contextlib.suppress(OSError):
            (self.folder / exchange.EXITING).touch()

    def _report_and_exit(self, status: int) -> NoReturn:
        """This is how the children of `multiprocessing` end."""
        self.report()
        self._exit(status)

    def _have_job_stopped(self) -> None:
        self.report()
        with contextlib.suppress(OSError):
            (self.folder / exchange.ENOUGH).touch()
            time.sleep(_SECONDS_TO_BE_STOPPED)


def _fit(modules: list[WatchedModule], seconds: float) -> None:
    """A short call takes longer when it is waited for, so estimates may add up to too much."""
    guessed = [module for module in modules if module.timed_calls < module.calls]
    estimate = sum(module.run_seconds for module in guessed)
    excess = sum(module.run_seconds + module.compile_seconds for module in modules) - seconds
    if excess > 0 and estimate:
        for module in guessed:  # Threads do overlap, so it is never cut by more than half.
            module.run_seconds *= max(1 - excess / estimate, 0.5)


def _users_line() -> str:
    """The innermost line of the user's own code, or else of a library's."""
    frames = traceback.walk_stack(sys._getframe())
    lines = [f"{frame.f_code.co_filename}:{line}" for frame, line in frames]
    lines = [line for line in lines if not line.startswith(_NEVER_THE_USERS)]
    own = (line for line in lines if "-packages/" not in line and not line.startswith(_STDLIB))
    return next(itertools.chain(own, (line for line in lines if "-packages/" in line)), "")


def _shape(tensor: str) -> str:
    """`tensor<8x3xf32>` as `f32[8,3]`."""
    found = re.fullmatch(r"tensor<((?:\d+x)*)(.*)>", tensor)
    return f"{found[2]}[{found[1].rstrip('x').replace('x', ',')}]" if found else tensor
