"""Name the flags that cause a failure, or the HLO pass whose removal cures it.

The judge is a command's exit status (0 passes, 125 cannot be judged), or a module's behaviour.

examples:
  xlaflags bisect --flags="$XLA_FLAGS" -- python test.py
  xlaflags bisect --passes -- python test.py
  xlaflags bisect --passes module.txt --inputs inputs.npz
"""

import argparse
import shlex
from collections.abc import Callable

from xlaflags.cli import given, modules, output
from xlaflags.errors import Error
from xlaflags.experiments import bisecting, judges
from xlaflags.experiments.bisecting import Bisection, Judge
from xlaflags.experiments.trials import Trials
from xlaflags.options import DebugOptions
from xlaflags.sources import environment
from xlaflags.sources.text import parse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s (--flags=FLAGS | --passes) [options] (PATH | -- COMMAND ...)"
    parser.set_defaults(takes_command=True)
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--flags", help="the flags under which it fails")
    what.add_argument("--passes", action="store_true", help="search XLA's passes")
    modules.add_arguments(parser, paths="*")
    add = parser.add_argument
    add(
        "--judge",
        choices=["crash", "nan", "mismatch"],
        help="what a module's failure is (default: the first that shows)",
    )
    add(
        "--slowdown",
        type=given.positive(float),
        metavar="FACTOR",
        help="a module fails if it is this many times slower",
    )
    add(
        "--reference",
        default="unoptimized",
        metavar="PLATFORM",
        help="for a mismatch (default: the same one, unoptimized)",
    )


def main(arguments: argparse.Namespace) -> int:
    command = getattr(arguments, "command", None)
    if bool(command) == bool(arguments.paths):
        raise output.UsageError("give either a module's PATH, or a command after --.")
    suspects = None if arguments.passes else parse(arguments.flags, origin="--flags")
    if suspects is not None:
        if not suspects:
            raise output.UsageError("--flags is empty. Give the flags under which it fails.")
        # They may be in the environment too, where they would spoil the good case.
        environment.update(environment.variables(environment.read().without(*suspects)))
    search = _on_command if command else _on_module
    try:
        with output.progress() as show:
            found = search(arguments, suspects, show)
    except Error as error:
        if arguments.json:
            output.print_json({"status": "error", "message": str(error), "culprits": []})
        raise
    if arguments.json:
        output.print_json(found.to_dict())
    else:
        print(_described(found, "pass" if arguments.passes else "flag"))
    return 0


def _search(judge: Judge, suspects: DebugOptions | None, show: Callable[[str], None]) -> Bisection:
    return (
        bisecting.passes(judge, show)
        if suspects is None
        else bisecting.flags(judge, suspects, show)
    )


def _on_command(
    arguments: argparse.Namespace, suspects: DebugOptions | None, show: Callable[[str], None]
) -> Bisection:
    config, options = given.read(arguments)
    return _search(
        judges.CommandJudge(arguments.command, options, config.path, arguments.timeout),
        suspects,
        show,
    )


def _on_module(
    arguments: argparse.Namespace, suspects: DebugOptions | None, show: Callable[[str], None]
) -> Bisection:
    session = modules.Session(arguments, quiet=True)
    if len(session.jobs) != 1:
        raise output.UsageError(
            f"bisect takes one module, and there are {len(session.jobs)}. Pick one with --module."
        )
    with session.worker:
        trials = Trials(session.jobs[0], session.worker, session.timeout)
        trials.setup()
        if arguments.slowdown:
            return _search(
                judges.SlowdownJudge(trials, arguments.slowdown, arguments.passes), suspects, show
            )
        return _search(
            judges.ModuleJudge(trials, arguments.judge, arguments.reference, arguments.tolerance),
            suspects,
            show,
        )


def _described(found: Bisection, noun: str) -> str:
    lines = [
        f"Failure: {found.symptom}",
        f"Culprit {noun}: {' with '.join(found.culprits)} (found in {found.trials} trials)",
    ]
    lines += [f"Module: {', '.join(found.modules)}"] * bool(found.modules)
    return "\n".join(
        [*lines, *found.notes, f"Workaround: XLA_FLAGS={shlex.quote(found.workaround)}"]
    )
