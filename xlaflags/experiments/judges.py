"""Judges for bisect: a command's exit status, or how a module behaves."""

import json
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from xlaflags import files
from xlaflags.errors import Error, FlagError, RunError
from xlaflags.experiments.bisecting import NOTHING, SKIPPED
from xlaflags.experiments.rules import exact_pattern
from xlaflags.experiments.statistics import Estimate
from xlaflags.experiments.trials import Trials
from xlaflags.hlo.inputs import Source
from xlaflags.options import DebugOptions
from xlaflags.runner.job import Job
from xlaflags.runner.passes import PassRun, run_by
from xlaflags.sources import environment
from xlaflags.worker import Worker

_CANNOT_JUDGE = 125  # As in `git bisect run`.
_XLA_FAILURE = re.compile(r"(?:(?:Jax|Xla)RuntimeError: |Check failed: |LLVM ERROR: )(.{0,60})")


def _gist(message: str) -> str:
    """A message less the names and numbers that differ from one trial to the next."""
    return re.sub(r"%?[\w.-]*\d[\w.-]*", "N", message.splitlines()[0] if message else "")[:100]


class CommandJudge:
    def __init__(
        self, command: Sequence[str], base: DebugOptions, config: str | None, timeout: float | None
    ) -> None:
        self._command, self._base, self._config, self._timeout = command, base, config, timeout

    def symptom(self, options: DebugOptions, modules: Sequence[str] | None = None) -> str | None:
        if modules is None:
            return self._run(self._base | options, self._config)
        text = files.read_text(self._config, 4 << 20, FlagError) if self._config else ""
        pattern = json.dumps("|".join(map(exact_pattern, modules)))
        disabled = json.dumps(options.xla_disable_hlo_passes)
        rule = (
            f"\n[[rule]]\nmodule = {pattern}\nflags = {{ xla_disable_hlo_passes = {disabled} }}\n"
        )
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "bisect.toml").write_text(text + rule, encoding="utf-8")
            return self._run(self._base, os.path.join(folder, "bisect.toml"))

    def passes(self) -> list[PassRun]:
        if runs := run_by(
            lambda recording: self._run(self._base | recording, self._config, cache=False)
        ):
            return runs + self._passes_of_any_module()
        raise RunError(
            "the command ran no XLA pass that we could see. It must compile something with JAX, "
            "and add to XLA_FLAGS rather than replace it."
        )

    def _passes_of_any_module(self) -> list[PassRun]:
        trivial = Source("trivial", "hlo", "ENTRY main { ROOT x = f32[] parameter(0) }")
        with Worker(environment.for_child(self._base.only(lambda flag: flag.startup))) as worker:
            return Trials(Job(trivial), worker).passes(None)

    def _run(self, options: DebugOptions, config: str | None, cache: bool = True) -> str | None:
        variables = environment.for_child(options, config)
        if not cache:  # A cached executable runs no passes.
            variables["JAX_ENABLE_COMPILATION_CACHE"] = "false"
        with tempfile.TemporaryFile() as output:
            try:
                process = subprocess.Popen(
                    self._command,
                    env=variables,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
            except OSError as problem:
                raise Error(
                    f"cannot run {self._command[0]}: {files.reason(problem)}. Check the command."
                ) from None
            try:
                status = process.wait(self._timeout)
            except subprocess.TimeoutExpired:
                return "a hang"
            finally:
                if process.returncode is None:
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
            if status in (0, _CANNOT_JUDGE):
                return SKIPPED if status else None
            output.seek(max(output.seek(0, os.SEEK_END) - (1 << 20), 0))
            from_xla = _XLA_FAILURE.search(output.read().decode(errors="replace"))
        how = f"exit status {status}" if status > 0 else f"signal {-status}"
        return f"{how} ({_gist(from_xla[1])})" if from_xla else how


class ModuleJudge:
    """`looks_for` is "crash", "nan" or "mismatch"; None is the first of these that shows."""

    def __init__(
        self, trials: Trials, looks_for: str | None, reference: str, tolerance: float | None
    ) -> None:
        self._trials, self._looks_for, self._reference, self._tolerance = (
            trials,
            looks_for,
            reference,
            tolerance,
        )

    def symptom(self, options: DebugOptions, modules: Sequence[str] | None = None) -> str | None:
        try:
            build = self._trials.build(options)
        except RunError as failure:
            found = f"a crash ({_gist(str(failure))})"
            self._looks_for = self._looks_for or "crash"
            return found if self._looks_for == "crash" else SKIPPED
        if self._looks_for == "nan" or (
            self._looks_for is None and build.has_nan and not self._reference_has_nan()
        ):
            self._looks_for = "nan"
            return "NaN in the output" if build.has_nan else None
        if self._looks_for == "crash":
            return None
        self._looks_for = "mismatch"
        agreement = self._trials.build(options, self._reference, self._tolerance).agreement
        assert agreement
        return f"a mismatch with {agreement.against}" if agreement.differing else None

    def _reference_has_nan(self) -> bool:
        agreement = self._trials.build(NOTHING, self._reference).agreement
        return bool(agreement and agreement.both_nan)

    def passes(self) -> list[PassRun]:
        try:
            return self._trials.passes(NOTHING) + self._trials.passes(None)
        except RunError:  # It crashes as it compiles, so any pass may be at fault.
            name = self._trials.setup().name
            return [run._replace(module=name, changed=True) for run in self._trials.passes(None)]


class SlowdownJudge(ModuleJudge):
    """For flags: slower than without them. For passes: no faster than with all of them on."""

    def __init__(self, trials: Trials, factor: float, of_passes: bool) -> None:
        self._trials, self._factor, self._of_passes = trials, factor, of_passes

    def symptom(self, options: DebugOptions, modules: Sequence[str] | None = None) -> str | None:
        try:
            gain = (
                Estimate.gain(*self._trials.costs([NOTHING, options], 9)).value if options else 1.0
            )
        except RunError:
            return SKIPPED
        is_slow = gain < self._factor if self._of_passes else 1 / gain > self._factor
        return f"a slowdown of more than {self._factor:g}x" if is_slow else None
