import os
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from support import ON_TWO_HOSTS

import xlaflags
from xlaflags.errors import Error
from xlaflags.experiments.jobs.confirmation import missed_in
from xlaflags.experiments.jobs.timing import Timer
from xlaflags.trials.jobs import Job, Recording, Stop

STEPS = """
import jax, numpy as np

@jax.jit
def step(state):
    return {"x": state["x"] + 1}

state = {"x": np.zeros(3, np.float32)}
for _ in range(STEPS):
    state = step(state)
print(state["x"][0])
"""


def script(source, **fields):
    return Job([sys.executable, "-c", textwrap.dedent(source)], **fields)


def steps(count, **fields):
    return script(STEPS.replace("STEPS", str(count)), **fields)


def named(outcome, name):
    (module,) = (module for module in outcome.modules if module.name == name)
    return module


def test_a_watched_job_keeps_its_own_default_flags_and_every_call_is_counted(monkeypatch):
    monkeypatch.delenv("XLA_FLAGS", raising=False)
    source = """
        import os
        os.environ.setdefault("XLA_FLAGS", "--xla_force_host_platform_device_count=2")
        import jax, numpy as np
        def twice(x): return x * 2
        def ahead(x): return x, jax.random.key(0)
        def noisy(x): jax.debug.callback(lambda: None); return x
        x = np.ones(3, np.float32)
        compiled, fast, slow = jax.jit(ahead).lower(x).compile(), jax.jit(twice), jax.jit(noisy)
        for _ in range(500):
            y, (_, key) = fast(x), compiled(x)
        for _ in range(7):
            slow(x)
        print(jax.device_count(), y, key.dtype)
    """
    options = xlaflags.parse("--xla_cpu_enable_fast_math", origin="--flags")
    outcome = script(source, options=options).run(watch=True)
    assert (outcome.status, outcome.output) == (0, "2 [2. 2. 2.] key<fry>\n")
    calls = {module.name: module.calls for module in outcome.modules}
    assert calls == {"jit_twice": 500, "jit_ahead": 500, "jit_noisy": 7}
    twice = named(outcome, "jit_twice")
    assert (twice.compilations, twice.arguments) == (1, ["f32[3]"])
    assert twice.run_seconds > 0 and 0 < twice.compile_seconds < outcome.wall_seconds
    assert outcome.peak_bytes > 50 << 20


def test_chosen_calls_are_recorded_with_their_real_inputs_until_the_job_is_stopped():
    recording = Recording("kept", per_module=2, calls=(5,))
    outcome = steps(10**9).run(recording=recording, stop=Stop(calls=50))
    step = named(outcome, "jit_step")
    assert (outcome.status, outcome.was_stopped, step.calls) == (0, True, 50)
    assert [call for call, _ in step.recordings] == [0, 1, 5]
    module = xlaflags.load_module(step.recordings[2][1])
    assert module.fingerprint == step.fingerprint
    np.testing.assert_array_equal(xlaflags.run(module).outputs[0], [6, 6, 6])


@pytest.mark.slow
def test_recordings_are_narrowed_by_fingerprint_by_name_and_by_the_cap():
    source = """
        import jax, numpy as np
        def small(x): return x + 1
        def large(x): return x - 1
        for _ in range(4):
            jax.jit(small)(1.0), jax.jit(large)(np.ones(50_000, np.float32))
    """

    def recorded(job, **request):
        outcome = job.run(recording=Recording(f"kept{len(os.listdir())}", per_module=4, **request))
        return {module.name: len(module.recordings) for module in outcome.modules}

    assert recorded(script(source), max_mb=1) == {"jit_small": 4, "jit_large": 2}
    assert recorded(script(source), max_mb=1, abridges=True) == {"jit_small": 4, "jit_large": 3}
    wanted = (named(script(source).run(watch=True), "jit_small").fingerprint,)
    assert recorded(script(source), fingerprints=wanted) == {"jit_small": 4, "jit_large": 0}
    by_name = script(source, options=xlaflags.parse("--xla_dump_hlo_module_re=large", origin="x"))
    assert recorded(by_name) == {"jit_small": 0, "jit_large": 4}


@pytest.mark.slow
def test_the_processes_of_a_job_are_added_up(write):
    source = """
        def work(address, index):
            import jax
            jax.distributed.initialize(address, 2, index)
            def step(x): return x + 1
            for _ in range(10):
                jax.jit(step)(1.0)
            jax.distributed.shutdown()
    """
    outcome = script(textwrap.dedent(source) + ON_TWO_HOSTS).run(
        recording=Recording("kept"), timeout=100
    )
    step = named(outcome, "jit_step")
    assert (len(outcome.reports), step.calls, step.compilations) == (2, 20, 2)
    assert len({file for _, file in step.recordings}) == 2


@pytest.mark.slow
def test_a_cold_cache_leaves_the_jobs_own_alone():
    source = """
        import jax
        jax.config.update("jax_compilation_cache_dir", "own")
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        jax.numpy.ones(3) + 1
    """
    for cache in ("cold", "off", "as it is"):
        assert script(source).run(cache=cache).status == 0
        assert bool(os.path.exists("own") and os.listdir("own")) == (cache == "as it is")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["true"], "never computed anything with JAX, or its Python lacks xlaflags"),
        (["sh", "-c", "echo no such file; exit 2"], r"(?s)exit status 2.*no such file"),
        (["sleep", "100"], "had not used JAX when it was stopped"),
        (["no-such-command"], "cannot run no-such-command"),
    ],
)
def test_a_job_that_cannot_be_watched_says_why(command, message):
    with pytest.raises(Error, match=message):
        Job(command).run(timeout=0.1 if "sleep" in command else None).require_reached()


@pytest.mark.slow
def test_watching_changes_nothing_that_an_unusual_job_does():
    source = """
        import queue, threading, warnings
        import jax, jax.numpy as jnp, numpy as np
        jax.config.update("jax_num_cpu_devices", 2)
        warnings.simplefilter("error")
        def donated(x): return x + 1
        def updated(ref): ref[...] += 1
        def nested(x): return jax.pure_callback(lambda y: np.asarray(jnp.sin(y) * 0 + y), x, x)
        def mapped(x): return jax.lax.psum(x, "i")
        def nothing(x): return None
        def threaded(x): return x * 2
        def failing(x): return jnp.log(x)
        x, ref = jnp.zeros(4), jax.new_ref(jnp.zeros(4))
        step, spread = jax.jit(donated, donate_argnums=0), jax.pmap(mapped, "i")
        for _ in range(20):
            with jax.transfer_guard("disallow"):
                x = step(x)
            jax.jit(updated)(ref), jax.jit(nothing)(x)
            y = jax.jit(nested)(x).block_until_ready() + spread(np.ones((jax.device_count(), 4))).shape[1]
            gradient = jax.grad(lambda x: jnp.square(x).sum())(x)
        work = lambda: [jax.jit(threaded)(1.0) for _ in range(200)]
        threads = [threading.Thread(target=work) for _ in range(3)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        with jax.debug_nans():
            try:
                jax.jit(failing)(1.0), jax.jit(failing)(1.0), jax.jit(failing)(-1.0)
            except FloatingPointError:
                print("caught")
        with jax.profiler.trace("own"):
            jax.jit(lambda x: x - 3)(x).block_until_ready()
        print(x[0], ref[0], y[0], gradient[0])
    """
    outcome = script(source).run(ops=True, timeout=200)
    assert outcome.output.splitlines()[-2:] == ["caught", "20.0 20.0 24.0 40.0"]
    calls = {module.name: module.calls for module in outcome.modules}
    for name in ("donated", "updated", "nested", "nothing"):
        assert calls[f"jit_{name}"] == 20
    assert calls["jit_threaded"] == 600
    assert list(Path("own").rglob("*.xplane.pb"))


@pytest.mark.slow
def test_a_job_tells_which_modules_it_could_not_record():
    options = xlaflags.parse("--xla_dump_executions_to=d --xla_dump_max_executions=1", origin="x")
    assert "cap of 1" in steps(2, options=options).run().unrecorded["jit_step"]


@pytest.mark.slow
def test_the_workers_that_a_pool_terminates_are_counted_and_still_end(write):
    source = """
import multiprocessing, os, time
def work(x):
    import jax
    return float(jax.jit(jax.lax.neg)(x))
def endless():
    import jax
    spin = jax.jit(lambda x: jax.lax.while_loop(lambda x: x > 0, abs, x)).lower(1.0).compile()
    open("spinning", "w").close()
    spin(1.0).block_until_ready()
if __name__ == "__main__":
    context = multiprocessing.get_context("forkserver")
    with context.Pool(1) as pool:
        pool.map(work, [1.0, 2.0, 3.0])
    with context.Pool(1) as pool:
        pool.apply_async(endless)
        while not os.path.exists("spinning"):
            time.sleep(0.1)
        time.sleep(0.2)
"""
    outcome = Job([sys.executable, str(write("job.py", source))]).run(watch=True, timeout=200)
    assert (outcome.status, named(outcome, "jit_neg").calls) == (0, 3)
    assert outcome.peak_bytes > 100 << 20


@pytest.mark.slow
def test_a_job_that_is_slow_to_start_goes_on_until_it_repeats_its_calls():
    job = script("""
        import time, jax
        for _ in range(200):
            jax.jit(jax.lax.neg)(1.0)
        time.sleep(7)
        while True:
            jax.jit(jax.lax.sin)(1.0)
    """)
    outcome = job.run(watch=True, stop=Stop(seconds=0.5, latest_seconds=100))
    assert named(outcome, "jit_sin").calls > 200 and 12 < outcome.wall_seconds < 100


def test_a_job_is_stopped_at_a_call_of_a_module_whose_code_differs_in_each_run():
    job = script("""
        import os, jax
        unsteady = jax.jit(lambda x: x + os.getpid())
        jax.jit(jax.lax.neg)(1.0)
        while True:
            unsteady(1.0)
    """)
    first = job.run(stop=Stop(calls=200))
    (timer := Timer(Stop(seconds=1), print)).pace_by(first)
    again = timer.run(job, "", timeout=30)
    assert named(again, "jit__lambda").calls == 200
    changed = named(first, "jit__lambda").fingerprint
    assert missed_in(again, {module.fingerprint for module in first.modules}, first) == {changed}
