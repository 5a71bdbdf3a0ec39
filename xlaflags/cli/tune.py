"""Search for flags that make modules faster, and confirm each win on fresh runs.

example:
  xlaflags tune dump --module train_step -o tuned.toml
  XLAFLAGS_CONFIG=tuned.toml python train.py
"""

import argparse
import os
from collections import Counter
from collections.abc import Callable

from xlaflags.cli import given, modules, output
from xlaflags.diagnostics import units
from xlaflags.experiments import rules, space
from xlaflags.experiments.trials import Trials
from xlaflags.experiments.tuning import Plan, Search, Tuning
from xlaflags.runner.job import Job
from xlaflags.sources import config
from xlaflags.sources.text import parse

_TRIALS_SHOWN = 10
_OBJECTIVES = {"run": "run time", "compile": "compile time", "memory": "memory"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    modules.add_arguments(parser)
    add = parser.add_argument
    add(
        "--budget",
        type=given.positive(float),
        default=60.0,
        metavar="SECONDS",
        help="for each module (default: 60)",
    )
    add("-o", "--output", metavar="FILE.toml", help="add or update a rule in this config file")
    add(
        "--objective",
        choices=list(_OBJECTIVES),
        default="run",
        help="what to lower (default: run time)",
    )
    add(
        "--inexact",
        action="store_true",
        help="also try flags that trade accuracy away, such as fast math",
    )
    add(
        "--try",
        dest="candidates",
        action="append",
        default=[],
        metavar="FLAGS",
        help="a candidate to try first",
    )
    add("--space", metavar="FILE.toml", help="more candidates, by platform")


def main(arguments: argparse.Namespace) -> int:
    path = arguments.output
    modules.require_writable(path)
    if path and os.path.exists(path):
        config.load(path)
    if arguments.space:
        space.read(arguments.space)  # Refuse a bad file before any work.
    candidates = [parse(text, origin="--try") for text in arguments.candidates]
    plan = Plan(
        arguments.budget,
        arguments.objective,
        arguments.inexact,
        arguments.tolerance,
        candidates,
        arguments.space,
    )
    session = modules.Session(arguments, quiet=True)
    is_baseline = bool(
        path
        and session.config.path
        and os.path.realpath(path) == os.path.realpath(session.config.path)
    )

    def work(job: Job, show: Callable[[str], None]) -> Tuning:
        session.worker.close()  # So that one module's leftovers do not weigh on the next.
        return Search(Trials(job, session.worker, session.timeout), plan, show).run()

    written: dict[str, float] = {}
    for tuning in session.each(work, {"flags": "", "speedup": 1.0}):
        if not arguments.json:
            print(_described(tuning), flush=True)
        # A rule goes by name, so of modules that share one, the costliest decides.
        if path and (tuning.baseline or 0) >= written.get(tuning.name, 0):
            written[tuning.name] = tuning.baseline or 0
            rules.write(path, tuning, extend=is_baseline)
            output.say(
                f"wrote {path}; use it with XLAFLAGS_CONFIG={path}"
                if tuning.options
                else f"no rule was added to {path}"
            )
        if tuning.interrupted:
            session.finish()
            raise KeyboardInterrupt
    return session.finish()


def _described(tuning: Tuning) -> str:
    timed = sorted(
        (trial for trial in tuning.trials if trial.gain), key=lambda trial: -(trial.gain or 0)
    )
    rows = [[f"{trial.gain:.2f}x", trial.outcome, trial.flags] for trial in timed[:_TRIALS_SHOWN]]
    rows += [
        ["", t.outcome, f"{t.flags}: {t.message.splitlines()[0][:100]}"]
        for t in tuning.trials
        if t.message
    ]
    counts = ", ".join(
        f"{count} {outcome}" for outcome, count in Counter(t.outcome for t in tuning.trials).items()
    )
    lines = [f"{tuning.name}: {len(tuning.trials)} candidates{counts and f' ({counts})'}"]
    lines += [f"  {line}" for line in (*units.table(rows, (0,)), *tuning.notes)]
    objective = _OBJECTIVES[tuning.objective]
    if not tuning.options:
        return "\n".join([*lines, f"Nothing beats the defaults on {objective}."])
    amount = units.size if tuning.objective == "memory" else units.seconds
    change = f"{amount(tuning.baseline or 0)} to {amount((tuning.baseline or 0) / tuning.speedup)}"
    return "\n".join(
        [
            *lines,
            f"Confirmed: {tuning.gain} better {objective}, {change}, with",
            f"  {tuning.options}",
        ]
    )
