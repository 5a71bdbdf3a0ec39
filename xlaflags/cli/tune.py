"""Search for flags that make a job or its modules faster, and confirm each win on fresh runs.

example:
  xlaflags tune -o tuned.toml -- python train.py
  xlaflags tune dump --module train_step -o tuned.toml
  XLAFLAGS_CONFIG=tuned.toml python train.py
"""

import argparse
import os
import shlex
from collections.abc import Callable

from xlaflags.cli import given, job_timing, modules, output
from xlaflags.cli.batch import Batch
from xlaflags.experiments import rules
from xlaflags.experiments.tune import space
from xlaflags.experiments.tune.result import OBJECTIVES, Tuning
from xlaflags.experiments.tune.tuner import Plan, Tuner
from xlaflags.sources import config, config_file, environment
from xlaflags.sources.text import parse
from xlaflags.trials import Trial


def add_arguments(parser: argparse.ArgumentParser) -> None:
    modules.add_arguments(parser, "*")
    job_timing.add_arguments(parser, tunes=True)
    add = parser.add_argument
    add(
        "--budget",
        type=given.positive(float),
        metavar="SECONDS",
        help="for each module (default: 60), or for a whole job (default: 150, or 10 runs if more, "
        "and another 150 if it must be stopped)",
    )
    add("-o", "--output", metavar="FILE.toml", help="add or update a rule in this config file")
    add(
        "--objective",
        choices=list(OBJECTIVES),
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
    path, is_job = arguments.output, job_timing.is_for_a_job(arguments)
    modules.require_writable(arguments, path)
    sections = space.read(arguments.space).values() if arguments.space else ()
    listed = [flags for section in sections for kind in section.values() for flags in kind]
    present = config_file.load(path) if path and os.path.exists(path) else config.Config()
    plan = Plan(
        arguments.budget or (job_timing.USUAL_BUDGET if is_job else Plan().budget),
        arguments.objective,
        arguments.inexact,
        arguments.tolerance,
        [parse(text, origin="--try") for text in arguments.candidates],
        arguments.space,
        [rule for rule in present.rules if rule.measured_on],
    )
    if path and (
        startup := space.combined([*plan.candidates, *listed]).only(lambda flag: flag.startup)
    ):
        raise output.UsageError(
            f"a rule cannot hold {startup}, which acts at start-up. Leave out -o."
        )
    if is_job:
        return job_timing.tune(
            arguments, plan._replace(earlier=[r for r in plan.earlier if r.fingerprint])
        )
    in_use = arguments.config or os.environ.get(environment.CONFIG)
    if not (plan.earlier and in_use and os.path.realpath(in_use) == os.path.realpath(path)):
        return _tune(arguments, plan)
    # Rules that are about to be replaced must win again, so the baseline goes without them.
    with rules.temporary_config(
        path, lambda tables: [table for table in tables if "measured_on" not in table]
    ) as arguments.config:
        return _tune(arguments, plan)


def _tune(arguments: argparse.Namespace, plan: Plan) -> int:
    batch = Batch(arguments, quiet=True)

    def work(base: Trial, show: Callable[[str], None]) -> Tuning:
        return Tuner(batch.pool, base, plan, batch.began, show).run()

    tunings = []
    try:
        for tuning in batch.each(Tuning, work):
            tunings.append(tuning)
            batch.pool.close()  # So that one module's leftovers do not weigh on the next.
            if tuning.interrupted:
                raise KeyboardInterrupt
    finally:
        if arguments.output:
            _save(arguments.output, tunings, plan)
        status = batch.finish()
    return status


def _save(path: str, tunings: list[Tuning], plan: Plan) -> None:
    # Of several dumps of one module, the costliest decides.
    by_cost = sorted(tunings, key=lambda tuning: tuning.baseline or 0)
    for (name, fingerprint), tuning in {(t.name, t.fingerprint): t for t in by_cost}.items():
        rules.write(path, tuning)
        if tuning.options:
            output.say(f"wrote a rule for {name}; use it with XLAFLAGS_CONFIG={shlex.quote(path)}")
        elif any(
            rule.matches(config.Named(name, fingerprint), tuning.platform) for rule in plan.earlier
        ):
            output.say(
                f"the earlier rule for {name} stays in {path}, but was not confirmed here. "
                "Delete it if it no longer helps."
            )
        else:
            output.say(f"no rule for {name} was added to {path}")
