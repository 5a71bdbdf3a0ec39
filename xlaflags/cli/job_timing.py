"""The forms of `tune` and `compare` that take a command after `--`."""

import argparse
import os
import shlex
from collections.abc import Sequence

from xlaflags import cleanup, files
from xlaflags.cli import given, output
from xlaflags.experiments import rules
from xlaflags.experiments.jobs import compare as comparing
from xlaflags.experiments.jobs import tuner
from xlaflags.experiments.jobs.plan import JobPlan, job_name
from xlaflags.experiments.jobs.schedule import FIRST_RUN_SHARE, RUNS_IN_A_BUDGET
from xlaflags.experiments.jobs.timing import Timer
from xlaflags.experiments.tune.plan import Plan
from xlaflags.options import DebugOptions
from xlaflags.sources import config_file
from xlaflags.trials.jobs import Job, Stop

USUAL_BUDGET = 150.0
_ONLY_FOR_MODULES = ("module", "platform", "compile_for", "inputs", "ranges", "python")


def add_arguments(parser: argparse.ArgumentParser, tunes: bool = False) -> None:
    parser.set_defaults(takes_command=True)
    add = parser.add_argument_group("for a job, given as -- COMMAND").add_argument
    add(
        "--stop-after",
        type=given.positive(float),
        metavar="SECONDS",
        help="stop each run where the first was after this time; the figure is then an estimate",
    )
    add(
        "--stop-calls",
        type=given.positive(int),
        metavar="N",
        help="stop each run once a module has been called this often",
    )
    if tunes:
        add(
            "--max-memory",
            type=given.positive(float),
            default=1.2,
            metavar="RATIO",
            help="the winner's peak memory over the job's own (default: 1.2)",
        )
        add(
            "--max-recording-mb",
            type=given.positive(int),
            default=1024,
            metavar="MB",
            help="disk for the job's recorded inputs, which are deleted at the end (default: 1024)",
        )


def is_for_a_job(arguments: argparse.Namespace) -> bool:
    if bool(arguments.paths) == bool(getattr(arguments, "command", None)):
        raise output.UsageError(
            "give either a PATH, or a command after --, as in: -- python train.py"
        )
    if arguments.paths:
        if arguments.stop_after or arguments.stop_calls:
            raise output.UsageError("--stop-after and --stop-calls are for a job. Leave them out.")
        return False
    if misplaced := next((name for name in _ONLY_FOR_MODULES if vars(arguments).get(name)), None):
        option = {"ranges": "range"}.get(misplaced, misplaced).replace("_", "-")
        raise output.UsageError(f"--{option} is for a module. Leave it out, or give a PATH.")
    return True


def compare(arguments: argparse.Namespace, sets: Sequence[DebugOptions]) -> int:
    config, options = given.read(arguments)
    rounds = max(arguments.repeats or comparing.USUAL_ROUNDS, 2)
    _announce(arguments, str(rounds * len(sets) + bool(arguments.stop_after)))
    with output.progress() as show:
        job, timer = Job(arguments.command, options, config.path), Timer(_stop(arguments), show)
        result = comparing.compare(job, sets, rounds, timer, arguments.timeout)
    _print(arguments, result)
    return int(any(candidate.error for candidate in result.candidates))


def tune(arguments: argparse.Namespace, search: Plan) -> int:
    if search.objective != "run":
        raise output.UsageError("a job is tuned for its wall time. Leave out --objective.")
    if arguments.timeout:
        raise output.UsageError(
            "--timeout is for a module. --stop-after ends each run of a job, and --budget the search."
        )
    in_use, options = given.read(arguments)
    path, name = arguments.output, job_name(arguments.command)
    start = _starting_file(path, in_use.path)
    as_found = rules.text_of(start) if start else ""
    kept = rules.without_job(as_found, name)
    limits = arguments.max_memory, arguments.max_recording_mb
    plan = JobPlan(search, _stop(arguments), *limits, is_flexible=not arguments.budget)
    _announce(arguments, f"at most {tuner.MOST_RUNS}")
    output.say(_forecast(plan))
    with cleanup.scratch_folder() as folder, output.progress() as show:
        files.write(without := os.path.join(folder, "baseline.toml"), kept)
        job = Job(arguments.command, options, in_use.path and without)
        result = tuner.JobTuner(job, plan, kept, folder, show).run()
    if path:
        result.output = path
        if not rules.replace_text(
            path, as_found if start == path else None, result.config or as_found
        ):
            result.output = None
            result.notes.append(f"{path} was edited meanwhile, so it is left as it is.")
        elif not result.config and kept != as_found:
            result.notes.append(f"The earlier rules stay in {path}, but were not confirmed here.")
        else:
            config_file.load(path)  # So that the job's first run finds it checked.
    _print(arguments, result)
    if result.interrupted:
        raise KeyboardInterrupt
    return 0


def _forecast(plan: JobPlan) -> str:
    budget = plan.search.budget
    length, stop = f"{budget:g} s", f"{plan.stop.seconds or FIRST_RUN_SHARE * budget:g} s"
    if plan.is_flexible:
        length += f", or about {RUNS_IN_A_BUDGET} runs if that is longer"
        length += f", and {budget:g} s more if it must be stopped"
        stop += "" if plan.stop.seconds else " if it is repeating its calls by then"
    return (
        f"This takes {length}.\nA first run is stopped after {stop}.\n"
        f"Up to {plan.max_recording_mb} MiB of its inputs are recorded in a temporary folder."
    )


def _starting_file(path: str | None, in_use: str | None) -> str | None:
    """The config that the result is added to. A job takes only one, so it must hold the one in use."""
    if not (path and os.path.exists(path)):
        return in_use
    if in_use and not os.path.samefile(path, in_use):
        raise output.UsageError(
            f"a job takes one config file, and {path} would replace {in_use}. "
            f"Give -o {in_use}, or a new file, which starts as a copy of it."
        )
    config_file.load(path)
    return path


def _stop(arguments: argparse.Namespace) -> Stop:
    return Stop(arguments.stop_after, calls=arguments.stop_calls)


def _announce(arguments: argparse.Namespace, times: str) -> None:
    command = shlex.join(arguments.command)
    output.say(f"`{command}` will be run {times} times, and writes its files each time.")


def _print(arguments: argparse.Namespace, result: object) -> None:
    if arguments.json:
        output.print_json(result)
    else:
        print(result, flush=True)
