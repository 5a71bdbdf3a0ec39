"""The per-op profile, on programs whose costliest op is known."""

import json
import re
import runpy
import sys
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from support import document, python

import xlaflags
from xlaflags import FlagWarning, RunError
from xlaflags.boundary.executable import Executable
from xlaflags.profiles import profiling

SIZE = 1024
SQUARE = np.random.default_rng(0).normal(size=(SIZE, SIZE)).astype(np.float32) / 32


def profile_of(function, *arguments):
    arguments = jax.device_put(list(arguments))
    return xlaflags.run(function, arguments, profile=True, repeats=3).profile


def in_a_job(work):
    """The profiles, as data, of what `work` runs."""
    with xlaflags.override(xla_hlo_profile=True, xla_hlo_profile_to="profiles"):
        work()
    return [
        json.loads(path.read_text()) for path in sorted(Path("profiles").glob("*.profile.json"))
    ]


def here():
    return f"{__file__}:{sys._getframe(1).f_lineno}"


def assert_counted_once(profile):
    """Op times add up to no more than the time in which some op was running."""
    assert sum(profile.totals.values()) == pytest.approx(profile.seconds)
    assert profile.sampled_runs == 1
    extent = max(end for _, end, _ in profile.spans) - min(profile.spans)[0]
    assert sum(op.seconds for op in profile) * 1e9 <= extent + 1


def one_run_of(function, *arguments):
    return xlaflags.run(function, arguments, profile=True, repeats=1).profile


def test_a_large_matmul_comes_first_with_its_rates_and_source_line():
    lines = []

    def step(a, small):
        lines.append(here()); product = a @ a  # fmt: skip  # noqa: E702
        return product, jnp.tanh(small) * 2 + 1

    profile = profile_of(step, SQUARE, SQUARE[0])
    matmul, fusion = profile
    assert (matmul.category, matmul.calls, matmul.source) == ("matmul", 1, lines[0])
    assert matmul.flops_per_second * matmul.seconds == pytest.approx(2 * SIZE**3)
    assert matmul.bytes_per_second * matmul.seconds >= 0.99 * 2 * SQUARE.nbytes
    assert fusion.category == "elementwise"
    assert {"tanh", "mul", "add"} <= set(fusion.member_summary.replace("*2", "").split())
    assert fusion.running_share == pytest.approx(matmul.share + fusion.share)
    assert fusion.running_share == pytest.approx(1 - profile.unaccounted_seconds / profile.seconds)
    _, header, first, second, *totals = str(profile).splitlines()
    assert header.split()[:4] == ["time", "share", "total", "calls"]
    assert matmul.name in first and Path(lines[0]).name in first and "tanh" in second
    assert [line.split("%  ")[1] for line in totals[2:]] == list(profile.totals)


def test_a_sort_comes_first_and_claims_no_flop_rate():
    profile = profile_of(lambda x: (jnp.sort(x), x[:64] + 1), SQUARE.ravel()[:200_000])
    assert (profile[0].category, profile[0].flops_per_second) == ("sort", None)


def test_a_matrix_times_a_vector_keeps_its_source_line():
    profile, line = profile_of(lambda a, v: jnp.tanh(a @ v), SQUARE, SQUARE[0]), here()
    assert [op.source for op in profile if op.category == "matmul"] == [line]


def test_an_op_made_inside_a_library_names_the_users_line(write):
    library = runpy.run_path(write("site-packages/layers.py", "def dense(a): return a @ a"))
    profile, line = profile_of(lambda a: library["dense"](a), SQUARE), here()
    assert profile[0].source == line


def test_loops_and_branches_do_not_count_the_ops_inside_them():
    def step(a):
        def inner(_, x):
            return jax.lax.cond(x[0, 0] < 1e9, lambda: x @ a, lambda: x)

        return jax.lax.fori_loop(0, 3, lambda _, x: jax.lax.fori_loop(0, 2, inner, x), a)

    profile = one_run_of(step, SQUARE)
    assert (profile[0].category, profile[0].calls) == ("matmul", 6)
    assert sorted(op.calls for op in profile if op.category == "control flow") == [1, 3, 6]
    assert_counted_once(profile)


def test_ops_that_run_side_by_side_share_their_time():
    profile = one_run_of(lambda *xs: [jnp.sort(x) for x in xs], *SQUARE.reshape(16, -1)[:4])
    assert [op.calls for op in profile if op.category == "sort"] == [1] * 4
    assert_counted_once(profile)


def test_an_op_on_several_devices_is_one_call():
    rows = NamedSharding(Mesh(np.array(jax.devices()[:4]), ["i"]), PartitionSpec("i"))
    profile = one_run_of(lambda x: jnp.sort(x).sum(), jax.device_put(SQUARE[:64], rows))
    assert {"sort", "collective"} <= set(profile.categories)
    assert {op.calls for op in profile} == {1}
    assert_counted_once(profile)


def test_a_module_with_no_work_is_all_unaccounted():
    profile = profile_of(lambda x: None, SQUARE[0])
    assert (profile.ops, profile.unaccounted_seconds) == ([], profile.seconds)
    assert "100.0%  unaccounted" in str(profile)


def short_ops(x, count):
    return jax.lax.fori_loop(0, count, lambda _, x: jnp.sin(x) @ x / 100, x)


def test_the_cost_of_tracing_is_taken_from_short_ops_and_not_from_long_ones():
    arguments = jax.device_put((SQUARE, SQUARE[:24, :24], 500))
    compiled = jax.jit(lambda a, *rest: (a @ a, short_ops(*rest))).lower(*arguments).compile()
    sampler = profiling.Sampler.of(Executable.of(compiled), "step")
    sampler.sample(lambda: jax.block_until_ready(compiled(*arguments)))
    raw = sampler.profile()
    corrected = sampler.profile(untraced_seconds=raw.seconds / 100)
    before, after = ({op.name: op.seconds for op in profile} for profile in (raw, corrected))
    longest = next(op.name for op in raw if op.category == "matmul" and op.calls == 1)
    assert before[longest] - after[longest] <= 2e-6
    assert all(before[op.name] - after[op.name] > 1e-5 for op in raw if op.calls >= 500)
    assert sum(corrected.totals.values()) == pytest.approx(corrected.seconds)


def test_the_command_gives_the_profile_as_json_and_as_a_trace():
    step = jax.jit(lambda a: jax.lax.fori_loop(0, 3, lambda _, x: jnp.tanh(x @ a), a))
    Path("step.mlir").write_text(step.lower(SQUARE).as_text())
    arguments = ("step.mlir", "--xla_hlo_profile", "--trace", "trace.json", "--repeats", 2)
    (module,) = document("run", *arguments)["modules"]
    first, totals = module["profile"][0], module["profile_totals"]
    assert (first["category"], first["calls"]) == ("matmul", 3)
    in_ops = sum(op["seconds"] for op in module["profile"])
    assert in_ops + totals["unaccounted_seconds"] == pytest.approx(totals["seconds"])

    title, *events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert (title["ph"], title["args"]["name"]) == ("M", module["name"])
    assert [event["ph"] for event in events if event["name"] == first["name"]] == ["X"] * 3
    tracks = defaultdict(list)
    for event in events:
        tracks[event["tid"]].append(event)
    # Perfetto drops slices that overlap on one track.
    for track in tracks.values():
        assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-3 for a, b in pairwise(track))


def test_runs_that_are_still_queued_are_not_counted_with_the_traced_one():
    step, x = jax.jit(lambda a: jnp.sort(jnp.sin(a @ a))), jax.device_put(SQUARE[:128, :128])
    sampler = profiling.Sampler.of(Executable.of(step.lower(x).compile()), "step")
    sampler.sample(lambda: jax.block_until_ready([step(x) for _ in range(3)]))
    assert {op.calls for op in sampler.profile()} == {1}


def test_a_job_reports_each_module_once_with_its_count_of_runs(capsys):
    def heavy(a):
        return a @ a

    def light(a):
        return a[0, :2]

    heavy, light, x = jax.jit(heavy), jax.jit(light), jax.device_put(SQUARE)
    first, second = in_a_job(lambda: [light(x), *(heavy(x) for _ in range(10))])
    assert [(p["module"], p["runs"]) for p in (first, second)] == [
        ("jit_heavy", 10),
        ("jit_light", 1),
    ]
    assert (first["ops"][0]["category"], first["ops"][0]["calls"]) == ("matmul", 1)
    assert capsys.readouterr().err.count("Profile of") == 2
    assert len(list(Path("profiles").glob("*.trace.json"))) == 2


def test_a_long_job_traces_few_of_its_runs_and_keeps_the_events_of_one():
    step, x = jax.jit(lambda x: jnp.sin(x)), jax.device_put(SQUARE[0])

    (profile,) = in_a_job(lambda: [step(x) for _ in range(3000)])
    (trace,) = Path("profiles").glob("*.trace.json")
    assert [event["ph"] for event in json.loads(trace.read_text())["traceEvents"]] == ["M", "X"]
    assert profile["runs"] == 3000
    assert 1 <= profile["sampled_runs"] < 300


@pytest.mark.slow
def test_one_run_of_millions_of_ops_is_traced_in_bounded_memory():
    done = python(
        """
        import resource, jax, jax.numpy as jnp, xlaflags
        def peak(): return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        loop = jax.jit(lambda x, n: jax.lax.fori_loop(0, n, lambda _, x: x @ x, x))
        x = jnp.zeros((24, 24))
        loop(x, 1)
        before = peak()
        with xlaflags.override(xla_hlo_profile=True):
            loop(x, 1_000_000)
        print(peak() - before)
        """
    )
    assert int(done.stdout) < 700  # MiB. The whole trace would take several GiB.
    assert "the trace covers only the first" in done.stderr


def test_the_users_own_profiler_is_named_and_keeps_its_trace():
    step = jax.jit(lambda x: jnp.cos(x))
    with jax.profiler.trace("theirs"):
        with pytest.warns(FlagWarning, match="another profiler is running") as said:
            assert in_a_job(lambda: [step(SQUARE).block_until_ready() for _ in range(5)]) == []
        with pytest.raises(RunError, match="another profiler is running"):
            profile_of(step, SQUARE)
    assert len(said) == 1
    (theirs,) = Path("theirs").rglob("*.xplane.pb")
    assert b"cosine" in theirs.read_bytes()
    assert in_a_job(lambda: step(SQUARE))


def test_the_users_own_trace_may_start_while_a_long_one_of_ours_is_being_read():
    loop, x = jax.jit(short_ops), jax.device_put(SQUARE[:24, :24])

    def work():
        loop(x, 10_000)
        with jax.profiler.trace("theirs"), xlaflags.isolated():
            jnp.arccos(x).block_until_ready()

    (profile,) = in_a_job(work)
    assert [op["calls"] for op in profile["ops"] if op["category"] == "matmul"] == [10_000]
    (theirs,) = Path("theirs").rglob("*.xplane.pb")
    assert b"arccos" in theirs.read_bytes()


def test_run_may_profile_while_a_jobs_long_trace_is_being_read():
    loop, x = jax.jit(short_ops), jax.device_put(SQUARE[:24, :24])
    profiles = []
    in_a_job(lambda: (loop(x, 10_000), profiles.append(one_run_of(jnp.negative, x))))
    assert profiles[0].sampled_runs == 1


def test_command_buffers_are_off_while_profiling():
    with xlaflags.override(xla_dump_to="dump", xla_gpu_enable_command_buffer=["WHILE"]):
        in_a_job(lambda: jax.jit(lambda x: x + 3)(SQUARE[0]))
    (used,) = Path("dump").glob("*.debug_options")
    assert "WHILE" not in used.read_text()


def test_a_long_tail_of_cheap_modules_is_summed_up_and_still_saved(capsys):
    heavy, x = jax.jit(jnp.sort), jax.device_put(SQUARE)
    light = [jax.jit(lambda n=n: jnp.zeros(n + 1)) for n in range(8)]
    saved = in_a_job(lambda: [*(heavy(x) for _ in range(4)), *(call() for call in light)])
    said = capsys.readouterr().err
    folded = int(re.search(r"(\d) more modules took under 1%", said)[1])
    assert said.count("Profile of") + folded == len(saved) == 9


def test_a_loop_that_became_one_kernel_says_how_to_see_inside():
    def step(x):
        return jax.lax.fori_loop(0, 100_000, lambda _, x: jnp.sin(x), x)

    (note,) = (note for note in one_run_of(step, 1.0).notes if "one kernel" in note)
    with xlaflags.override(note.split()[-1].rstrip(".")):
        assert max(op.calls for op in one_run_of(step, 1.0)) > 1000


def test_reading_a_trace_leaves_warning_filters_alone_and_works_as_python_exits():
    done = python("""
        import atexit, gc, time, warnings, jax, xlaflags
        loop = jax.jit(lambda x, n: jax.lax.fori_loop(0, n, lambda _, x: x @ x, x))
        x = jax.numpy.zeros((24, 24))
        warnings.simplefilter("error")
        with xlaflags.override(xla_hlo_profile=True):
            loop(x, 10_000), gc.collect()
            for _ in range(50):
                with warnings.catch_warnings(record=True, action="always") as said:
                    time.sleep(0.01)
                assert not said
        assert warnings.filters[0][0] == "error"
        atexit.register(xlaflags.override(xla_hlo_profile=True)(loop), x, 10)
    """)
    assert (done.stderr.count("Profile of"), "Traceback" in done.stderr) == (2, False)
