"""Tell where the time of a job or a module goes, or its compilation, or its memory.

examples:
  xlaflags profile -- python train.py
  xlaflags profile --by memory -- python train.py
  xlaflags profile dump --module train_step --by compile
"""

import argparse
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace

from xlaflags import cleanup, files
from xlaflags.cli import given, modules, output
from xlaflags.errors import ModuleError
from xlaflags.trials.jobs import Job, JobOutcome, Stop, WatchedModule
lazy from xlaflags.cli import next_steps
lazy from xlaflags.cli.batch import Batch
lazy from xlaflags.data import memory
lazy from xlaflags.experiments.profile import job, module
lazy from xlaflags.hlo.inputs import ModuleFilter, Source
lazy from xlaflags.profiles import profile
lazy from xlaflags.sources.text import parse
lazy from xlaflags.trials import Trial
lazy from xlaflags.views import report

_FOR_MODULES = ("platform", "inputs", "ranges", "trace")
_MOST_MODULES = 3
"""Of a job, by compilation or memory: the largest, and others of at least half its size."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--by time|compile|memory] [options] (PATH ... | -- COMMAND ...)"
    parser.set_defaults(takes_command=True)
    modules.add_arguments(parser, paths="*")
    add = parser.add_argument
    add(
        "--by",
        type=str.lower,
        choices=["time", "compile", "memory"],
        default="time",
        help="ops by time (the default), passes by time, or the buffers alive at the peak",
    )
    add("--top", type=given.positive(int), metavar="N", help="how many rows to print")
    add("--all", dest="top", action="store_const", const=sys.maxsize, help="print every row")
    add("--stop-after", type=given.positive(float), metavar="SECONDS", help="end a long job early")
    add(
        "--stop-calls",
        type=given.positive(int),
        metavar="N",
        help="end it once a module has been called this often",
    )
    add("--report", metavar="FILE.html", help="write a self-contained page, with every row")
    add("--trace", metavar="FILE.json", help="write a module's trace, which Perfetto opens")


def main(arguments: argparse.Namespace) -> int:
    command = getattr(arguments, "command", None)
    _check_usage(arguments, bool(command))
    modules.require_writable(arguments, arguments.report, arguments.trace)
    if not command:
        return _on_modules(Batch(arguments), arguments)
    config, options = given.read(arguments)
    plain = Job(command, options, config.path)
    if arguments.by != "time":
        return _on_modules_of(plain, arguments)
    outcome = _run(plain, arguments, ops=True)
    found = job.summarize(outcome)
    found.top = arguments.top
    if arguments.json:
        output.print_json(found)
    else:
        print(f"\n{found}")
    _write_report(arguments.report, [found])
    if outcome.was_interrupted:
        raise KeyboardInterrupt
    return int(found.status != "ok")


def _check_usage(arguments: argparse.Namespace, has_command: bool) -> None:
    if has_command == bool(arguments.paths):
        raise output.UsageError(
            "give either a module's PATH, or a command after --, as in: xlaflags profile -- python train.py"
        )
    if arguments.by == "time" and arguments.compile_for:
        raise output.UsageError("--compile-for executes nothing. Add --by memory or --by compile.")
    if arguments.by != "time" and arguments.trace:
        raise output.UsageError(f"--by {arguments.by} executes nothing, so drop --trace.")
    try:
        if arguments.module:
            ModuleFilter(arguments.module)  # Before the job runs.
    except ModuleError as problem:
        raise output.UsageError(f"--module: {problem}") from None
    if (arguments.stop_after or arguments.stop_calls) and not has_command:
        raise output.UsageError("--stop-after and --stop-calls are for a job. Leave them out.")
    for name in (*_FOR_MODULES, *(["module"] if arguments.by == "time" else [])):
        if has_command and getattr(arguments, name):
            option = "--range or --value" if name == "ranges" else f"--{name}"
            raise output.UsageError(
                f"{option} is for a module's PATH. Drop it to profile a command."
            )


def _run(
    watched: Job, arguments: argparse.Namespace, ops: bool = False, memory_bytes: int | None = None
) -> JobOutcome:
    outcome = watched.run(
        watch=True,
        ops=ops,
        stop=Stop(arguments.stop_after, calls=arguments.stop_calls, memory_bytes=memory_bytes),
        timeout=arguments.timeout,
        shown="on stderr" if arguments.json else "as it is",
        ctrl_c_stops=ops,
    )
    if outcome.was_interrupted and not outcome.reached:
        raise KeyboardInterrupt
    return outcome if ops and outcome.reports else outcome.require_reached()


def _on_modules_of(plain: Job, arguments: argparse.Namespace) -> int:
    """The job runs to show its modules, and the largest are then compiled once more."""
    with cleanup.scratch_folder() as folder:
        keeping = parse([f"--xla_dump_computations_to={folder}"], origin="xlaflags")
        outcome = _run(plain.under(keeping), arguments, memory_bytes=memory.free_on_host())
        if outcome.failure or outcome.was_stopped:
            how = f"failed ({outcome.failure})" if outcome.failure else "was stopped early"
            if outcome.was_stopped and not (arguments.stop_after or arguments.stop_calls):
                how = "was stopped before a module that does not fit in memory"
            output.say(f"note: the job {how}. These are the largest of its modules until then.")
        if not (largest := _largest(outcome, arguments)):
            raise ModuleError(
                "the job compiled no such module. `xlaflags profile` lists its modules."
            )
        arguments.paths, arguments.module, arguments.timeout = [folder], None, None
        batch = Batch(arguments, quiet=True)
        with batch.pool:
            batch.sources = [_source_of(watched, batch) for watched in largest]
            return _on_modules(batch, arguments)


def _source_of(watched: WatchedModule, batch: Batch) -> Source:
    label = watched.called_from or watched.name
    for source in (source for source in batch.sources if source.name == watched.name):
        if batch.pool.load(source, batch.place).fingerprint == watched.fingerprint:
            return source._replace(label=label)
    return Source(label, "unreadable", "it could not be written to disk. Make room.", watched.name)


def _largest(outcome: JobOutcome, arguments: argparse.Namespace) -> list[WatchedModule]:
    def size(watched: WatchedModule) -> float:
        if arguments.by == "memory":
            return watched.memory_bytes
        return watched.compile_seconds / max(watched.compilations, 1)

    wanted = ModuleFilter(arguments.module)
    named = (m for m in outcome.modules if wanted.may_take(m.name))
    ranked = sorted(
        (m for m in named if wanted.fingerprint in (None, m.fingerprint)), key=size, reverse=True
    )
    return [watched for watched in ranked[:_MOST_MODULES] if size(watched) >= size(ranked[0]) / 2]


def _on_modules(batch: Batch, arguments: argparse.Namespace) -> int:
    def work(trial: Trial, show: Callable[[str], None]) -> module.ModuleProfile:
        found = module.profile(batch.pool, trial, arguments.by)
        if not getattr(arguments, "command", None):  # A job's modules are gone afterwards.
            found.arguments = next_steps.arguments(batch, batch.present, found.name)
        return replace(found, top=arguments.top or found.top)

    results = list(batch.each(module.ModuleProfile, work))
    if arguments.trace:
        files.write(arguments.trace, profile.trace([r.timed for r in results if r.timed]))
        output.say(f"wrote {arguments.trace}")
    _write_report(arguments.report, batch.results)
    return batch.finish()


def _write_report(path: str | None, results: Sequence[object]) -> None:
    if path:
        files.write(path, report.render_profiles(results))
        output.say(f"wrote {path}")
