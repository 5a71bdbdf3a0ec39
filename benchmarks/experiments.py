"""Tuning.

Each speed-up is timed again in a new process, apart from the runs by which `tune` confirmed it.
"""

import json
import math
import statistics
from pathlib import Path

import jax

import xlaflags
from benchmarks import programs
from benchmarks.timing import command, print_table

EQUAL_RUNS = 20


def report(corpus):
    if corpus:
        print_speedups("Public module", sorted(corpus.glob("cpubench__*")))
    print_speedups("JAX program", map(dumped, programs.ALL))


def dumped(make):
    function, arguments = make()
    path = Path(f"{make.__name__}.hlo.pb")
    module = xlaflags.load_module(jax.jit(function).lower(*arguments))
    path.write_bytes(module.to_proto().SerializeToString())
    return path


def print_speedups(title, paths):
    def rows():
        found = []
        for path in paths:
            tuned = json.loads(command("tune", path, "--json")())["modules"][0]
            name = path.name.removeprefix("cpubench__").removesuffix(".pb").removesuffix(".hlo")
            if tuned["status"] != "ok":
                yield name, "", "", "does not run here"
                continue
            found.append(timed_again(path, tuned["flags"]) if tuned["flags"] else 1.0)
            flags = f"`{tuned['flags']}`" if tuned["flags"] else "none"
            yield name, f"{tuned['speedup']:.2f}", f"{found[-1]:.2f}", flags
        yield "**Geometric mean**", "", f"**{statistics.geometric_mean(found):.2f}**", ""

    print_table([title, "Claimed", "Timed again", "Flags"], rows())
    print()


def timed_again(path, flags):
    """The ratio of median runs, each side in processes of its own that take turns."""
    medians = {"": math.inf, flags: math.inf}
    for side in [*medians] * 3:
        printed = command("run", path, "--json", "--repeats=15", *side.split())()
        seconds = statistics.median(json.loads(printed)["modules"][0]["run_seconds"])
        medians[side] = min(medians[side], seconds)
    return medians[""] / medians[flags]
