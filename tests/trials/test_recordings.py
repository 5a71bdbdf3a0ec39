"""Replays of a job's modules that are too large to record, or that call back into Python."""

import sys
from dataclasses import replace

import numpy as np
import pytest

import xlaflags
from xlaflags.experiments.jobs.checking import Checker
from xlaflags.experiments.jobs.recordings import Recordings
from xlaflags.experiments.jobs.timing import Timer
from xlaflags.experiments.tune.plan import Plan
from xlaflags.hlo import abridging
from xlaflags.trials import Place, Pool, Want, required
from xlaflags.trials.jobs import Job, Stop

JOB = """
import jax, jax.experimental, jax.numpy as jnp, numpy as np

@jax.jit(donate_argnums=0)
def step(table, rows, key):
    table = table.at[rows].multiply(2) + jax.random.uniform(key, maxval=1e-6)
    return table, table[rows].min(), table.max()

@jax.jit
def root(counts):
    return jnp.sqrt(jnp.diff(counts))

def noisy(x):
    return jax.experimental.io_callback(lambda x: np.float32(7), x, x, ordered=True)

@jax.jit
def asking(x):
    jax.debug.callback(int, x)
    checked = jax.lax.cond(x < 0, lambda: jax.pure_callback(np.sin, x, x), lambda: x)
    return jax.lax.fori_loop(0, 3, lambda _, total: total + noisy(total), checked)

asking(np.float32(1))
step(jnp.linspace(3, 4, 600_000).reshape(2000, 300), np.arange(5), jax.random.key(0))
root(np.arange(400_000, dtype="float32"))
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    recordings = Recordings(str(tmp_path_factory.mktemp("recordings")), max_mb=1)
    outcome = recordings.take(Timer(Stop(), lambda doing: None), Job([sys.executable, "-c", JOB]))
    fingerprints = {module.name: module.fingerprint for module in outcome.modules}
    assert recordings.is_abridged(fingerprints["jit_step"])
    with Pool() as pool:
        yield pool, lambda name: recordings.trial_of(fingerprints[name], pool, Place())


def test_it_runs_at_full_size_on_values_from_all_over_its_inputs(recorded):
    pool, trial_of = recorded
    found = required(pool.run(trial_of("jit_step").wanting(Want.OUTPUTS | Want.INPUTS)))
    table, least_doubled, _ = found.outputs
    assert found.memory["arguments"] > 600_000 * 4
    assert table.shape == found.inputs[0].shape == (abridging.ELEMENTS + 2,)
    assert [found.inputs[0].min(), found.inputs[0].max()] == pytest.approx([3, 4], abs=0.01)
    assert least_doubled == pytest.approx(6)


def test_its_inputs_can_be_varied(recorded):
    pool, trial_of = recorded
    trial = trial_of("jit_step")
    usual, nudged, other, with_nan = (
        required(pool.run(each)).outputs[0]
        for each in (trial, *map(trial.varied, ("nudged", "other", "NaN")))
    )
    assert np.allclose(usual, nudged) and (usual != nudged).any()
    assert not np.allclose(usual, other) and other.min() >= 3
    assert np.isnan(with_nan).any()


def test_a_fault_is_seen_and_nan_from_a_lost_order_is_no_match(recorded):
    pool, trial_of = recorded

    def doubt(name, change=lambda outputs: outputs):
        base = trial_of(name)
        cheap = base.under(xlaflags.parse("--xla_backend_optimization_level=1"))
        found = required(pool.run(cheap))
        checker = Checker(pool, Plan(), base, "cpu", 60, float("inf"))
        return checker.check(cheap, replace(found, outputs=change(found.outputs))).doubt

    assert not doubt("jit_step")
    assert "differ" in doubt("jit_step", lambda outputs: [outputs[0] * 1.01, *outputs[1:]])
    assert "NaN on samples" in doubt("jit_root")


def test_a_callback_gives_its_recorded_answer_and_one_that_was_never_called_fails(recorded):
    pool, trial_of = recorded
    trial = trial_of("jit_asking")
    assert required(pool.run(trial)).outputs[-1] == 22
    negative = replace(trial, inputs=replace(trial.inputs, arrays=[np.float32(-1)]))
    assert "took a branch that calls back" in pool.run(negative).message


def test_room_is_made_by_the_largest_recordings_that_are_not_wanted(tmp_path):
    source = """
import jax, numpy as np
for size in (10, 300_000, 400_000):
    jax.jit(jax.lax.neg)(np.ones(size, "float32"))
"""
    recordings = Recordings(str(tmp_path), max_mb=6)
    outcome = recordings.take(
        Timer(Stop(), lambda doing: None), Job([sys.executable, "-c", source])
    )
    by_size = [m.fingerprint for m in sorted(outcome.modules, key=lambda m: m.memory_bytes)]
    assert not recordings.make_room(4 << 20, {by_size[2]})
    assert all(fingerprint in recordings for fingerprint in by_size)
    assert recordings.make_room(2 << 20, set())
    assert [fingerprint in recordings for fingerprint in by_size] == [True, True, False]
