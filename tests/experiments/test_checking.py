"""How a job's module is held against its own results, where its loop is chaotic."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import xlaflags
from xlaflags.data.inputs import Inputs
from xlaflags.experiments.jobs import search
from xlaflags.experiments.jobs.checking import FIRST_ITERATIONS, Checker
from xlaflags.experiments.jobs.result import TunedModule
from xlaflags.experiments.tune import space
from xlaflags.experiments.tune.plan import Plan
from xlaflags.hlo.shortening import shortened
from xlaflags.trials import Place, Pool, Trial, Want

# With algsimp, a division by a constant is a product with its reciprocal. That rounds otherwise,
# and the reciprocal of HUGE is flushed to zero.
NO_ALGSIMP = xlaflags.parse("--xla_disable_hlo_passes=algsimp")
HUGE = np.float32(1e38)
START = np.linspace(0.1, 0.9, 64, dtype=np.float32)


def logistic_map(_, x):
    return x * (1 - x) / 0.2563


def wrong_at_once(step, x):
    return logistic_map(step, x) * (0.9 + jnp.maximum(x, HUGE) / HUGE / 10)


def calm_and_wrong_later(step, x):
    return x / 2 + jnp.where(step > 50, jnp.minimum(x + 0.5, 1) * HUGE, 0) / HUGE


@pytest.fixture(scope="module")
def pool():
    with Pool() as shared:
        yield shared


def verdict(pool, step, then=lambda draws: draws, around=lambda f: f, start=START, **plan):
    def draws_after_warming_up(x):
        return then(jax.lax.scan(lambda x, i: (step(i, x), x), x, jnp.arange(200))[1][100:])

    lowered = jax.jit(around(draws_after_warming_up)).lower(start)
    base = Trial(xlaflags.load_module(lowered), Inputs([start]), wants=Want.OUTPUTS)
    trial = base.under(NO_ALGSIMP)
    return Checker(pool, Plan(**plan), base, "cpu", 600, math.inf).check(trial, pool.run(trial))


def test_a_chaotic_loop_is_accepted_on_its_first_iterations_unless_a_tolerance_is_given(pool):
    assert verdict(pool, logistic_map) == ("", True)
    assert "mismatch" in verdict(pool, logistic_map, tolerance=1e-3).doubt


def test_chaos_does_not_hide_a_fault(pool):
    assert "differ visibly" in verdict(pool, wrong_at_once).doubt


def test_chaos_is_seen_in_a_loop_whose_inputs_no_nudge_moves(pool):
    whole = {"around": lambda f: lambda x: f(x / 128), "start": np.arange(20, 84, dtype="float32")}
    assert verdict(pool, logistic_map, **whole) == ("", True)
    assert verdict(pool, calm_and_wrong_later, **whole).doubt


@pytest.mark.slow
def test_chains_on_several_devices_are_judged_like_one(pool):
    def on_two_devices(function):
        mesh, rows = jax.sharding.Mesh(jax.devices()[:2], "i"), jax.P("i")
        return jax.shard_map(function, mesh=mesh, in_specs=rows, out_specs=rows)

    def in_a_branch(function):
        return on_two_devices(lambda x: jax.lax.cond(x[0] > 0, function, function, x))

    assert verdict(pool, logistic_map, around=on_two_devices) == ("", True)
    assert "differ visibly" in verdict(pool, wrong_at_once, around=on_two_devices).doubt
    assert "differ visibly" in verdict(pool, logistic_map, around=in_a_branch).doubt


def test_a_good_beginning_does_not_hide_a_fault_in_a_calm_loop(pool):
    assert verdict(pool, calm_and_wrong_later).doubt


def one_or_zero(draws):
    """0 under the defaults, and with no draws. Otherwise 1."""
    return jnp.ceil(draws.max()) * jnp.round(jnp.maximum(draws.max(), HUGE) / HUGE)


@pytest.mark.parametrize(
    "then",
    [
        lambda draws: draws * (1 + one_or_zero(draws) / 4),
        lambda draws: (draws > 0.5, one_or_zero(draws).astype(int)),
        lambda draws: jnp.append(draws[-1], jnp.full(4, 1e6) * one_or_zero(draws)),
    ],
)
def test_chaos_does_not_hide_a_fault_that_the_first_iterations_do_not_show(pool, then):
    assert "differ visibly" in verdict(pool, logistic_map, then).doubt


def test_only_outer_loops_are_shortened():
    def count(x):
        inner = jax.jit(lambda x: jax.lax.fori_loop(0, 30, lambda _, y: y + 1, x))
        return jax.jit(lambda x: jax.lax.fori_loop(0, 100, lambda _, y: inner(y), x))(x)

    module = xlaflags.load_module(jax.jit(count).lower(zero := np.float32(0)))
    total, *_ = xlaflags.run(shortened(module, FIRST_ITERATIONS), [zero]).outputs
    assert total == 30 * FIRST_ITERATIONS


def test_a_loop_that_checks_that_it_has_ended_can_be_shortened():
    def solve(x):
        x = jax.lax.while_loop(lambda x: x < 100, lambda x: x + 1, x)
        return 2 * jax.lax.cond(x < 100, lambda: jax.pure_callback(pytest.fail, x, x), lambda: x)

    module = xlaflags.load_module(jax.jit(solve).lower(zero := np.float32(0)))
    total, *_ = xlaflags.run(shortened(module, FIRST_ITERATIONS), [zero]).outputs
    assert total == 2 * FIRST_ITERATIONS


def test_a_loop_in_which_rounding_shows_within_five_iterations_is_judged_on_one(pool):
    def steep(step, x):
        return jnp.sin(x / 0.0256)

    def steep_and_wrong_from_the_second(step, x):
        return steep(step, x) + jnp.where(step == 1, jnp.maximum(x, HUGE), 0) / HUGE

    assert verdict(pool, steep) == ("", True)
    assert verdict(pool, steep_and_wrong_from_the_second).doubt


def searched(pool, step, beneath, candidate):
    """A module of a job, after a search of its one long call."""
    lowered = jax.jit(lambda x: jax.lax.fori_loop(0, 1_000_000, step, x)).lower(START[:2])
    place = Place(options=xlaflags.parse(beneath))
    whole = Trial(
        xlaflags.load_module(lowered), Inputs([START[:2]]), place=place, wants=Want.OUTPUTS
    )
    module = TunedModule("jit_f", "", 1, 0.1, 100, LEVEL_1)
    plan, doing = Plan(10_000, candidates=[xlaflags.parse(candidate)]), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(space, "moves", lambda *given: [])
        patch.setattr(space, "is_needed", lambda name: True)
        search.improve(module, pool, whole, plan, math.inf, doing.append)
    assert "on a whole call" in doing[-1]
    return module


LEVEL_1 = xlaflags.parse("--xla_backend_optimization_level=1")
LOOPS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold="


@pytest.mark.slow
def test_a_long_loop_is_searched_on_its_beginning_and_checked_to_its_end(pool):
    def wrong_later(step, x):
        return x / 2 + jnp.where(step > 500_000, jnp.maximum(x, HUGE), 0) / HUGE

    sound = searched(pool, lambda _, x: x / 2 + 1, f"{LOOPS}0", f"{LOOPS}1000000")
    assert sound.options == LEVEL_1 | xlaflags.parse(f"{LOOPS}1000000")
    faulty = searched(pool, wrong_later, f"{LOOPS}0", f"{LOOPS}1000000 {NO_ALGSIMP}")
    assert faulty.options == LEVEL_1 and "differ visibly" in faulty.message
