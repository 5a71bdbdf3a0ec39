"""Comparing, tuning and bisecting.

Each speed-up is timed again in a new process, apart from the runs by which `tune` confirmed it.
"""

import json
import math
import os
import statistics
from pathlib import Path

import jax

import xlaflags
from benchmarks import programs
from benchmarks.flags import PLAIN as PLAIN_FLAGS
from benchmarks.replay import PLAIN
from benchmarks.timing import EXAMPLE, Row, command, fastest, print_ratios, print_table, python

EQUAL_RUNS = 20


def report(corpus):
    if corpus:
        print_speedups("Public module", sorted(corpus.glob("cpubench__*")))
    print_speedups("JAX program", map(dumped, programs.ALL))
    print_ratios([comparing()])
    print(f"\n{false_wins()}", bisect_trials(8), bisect_trials(128), sep="\n")


def comparing():
    sets = ["--flags=", "--flags=--xla_cpu_prefer_vector_width=512", "--flags=--xla_cpu_ftz=false"]
    plain = [python(PLAIN, EXAMPLE, env=os.environ | {"XLA_FLAGS": s[8:]}) for s in sets]
    times = fastest(command("compare", EXAMPLE, *sets), lambda: [run() for run in plain], rounds=3)
    return Row("`xlaflags compare`, 3 sets", "3 runs of a plain script", *times)


def false_wins():
    """The time goes to LAPACK, and the candidates are GPU flags, so none can be better."""
    idle = [f"--xla_gpu_all_reduce_combine_threshold_bytes={n}" for n in range(1, 13)]
    matrix = programs.normal((96, 96))
    tunings = [
        xlaflags.tune(jax.numpy.linalg.svd, matrix, budget=6, candidates=idle)
        for _ in range(EQUAL_RUNS)
    ]
    wins = sum(bool(tuning.options) for tuning in tunings)
    return f"With equal candidates, `tune` claimed a win in {wins} of {EQUAL_RUNS} runs."


def bisect_trials(count):
    flags = [f"--{flag.name}=1" for flag in PLAIN_FLAGS if flag.kind == "bool"][:count]
    judge = f"case $XLA_FLAGS in *{flags[count // 3][:-1]}*) exit 1; esac"
    found = command("bisect", "--json", f"--flags={' '.join(flags)}", "--", "sh", "-c", judge)()
    return f"`bisect` found one flag among {count} in {json.loads(found)['trials']} trials."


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
