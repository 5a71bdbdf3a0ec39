import dataclasses
import itertools
import time
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import ADD, options_used

import xlaflags
from xlaflags import parse
from xlaflags.data.inputs import Inputs
from xlaflags.errors import ModuleError
from xlaflags.experiments.statistics import MIN_SAMPLES
from xlaflags.experiments.tune import space
from xlaflags.experiments.tune.budget import Budget
from xlaflags.experiments.tune.race import Race, pays
from xlaflags.experiments.tune.tuner import Plan, Tuner
from xlaflags.trials import Measurement, Pool, Trial

AMPLE = 10_000
"""A budget that even a loaded machine does not use up."""
THRESHOLD = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold="
FAST_LOOPS, SLOW_LOOPS = parse(f"{THRESHOLD}1000000"), parse(f"{THRESHOLD}0")
NO_ALGSIMP = parse("--xla_disable_hlo_passes=algsimp")
ONE, HUGE, BIG = np.float32(1), np.float32(1e38), np.ones(64, np.float32)
# Memory is an objective without noise, and fusion saves much of it in `chain`.
UNFUSED = parse("--xla_disable_hlo_passes=fusion")
FUSED = xlaflags.DebugOptions(xla_disable_hlo_passes=[])


def chain(x):
    return (jnp.sin(x)[:, None] * jnp.cos(x)[None, :] + x).T.reshape(-1)[:8]


def divide(x):
    """algsimp multiplies by the reciprocal, which is flushed to zero."""
    return x / HUGE


def loop(x):
    return jax.lax.fori_loop(0, 20_000, lambda _, x: x * 0.5 + 1, x)


@pytest.fixture(scope="module")
def pool():
    with Pool() as shared:
        yield shared


@pytest.fixture
def no_space(monkeypatch):
    """Leaves only the candidates that a test gives."""
    monkeypatch.setitem(space._OURS, "cpu", {})
    monkeypatch.setitem(space._OURS, "passes", {"needed": "", "tidying": "dce"})


@pytest.fixture
def search(pool, no_space, monkeypatch):
    """One pool serves all searches, since each start takes seconds."""
    monkeypatch.setattr(pool, "close", lambda: None)

    def run(function, *arguments, beneath=None, progress=lambda doing: None, **plan):
        module = xlaflags.load_module(jax.jit(function).lower(*arguments))
        if beneath:
            module = dataclasses.replace(module, recorded_options=beneath)
        base = Trial(module, Inputs(list(arguments)))
        return Tuner(pool, base, Plan(**{"budget": AMPLE} | plan), time.monotonic(), progress).run()

    return run


def outcomes(tuning):
    return [trial.outcome for trial in tuning.trials]


def test_a_functions_winner_is_confirmed_and_goes_straight_into_override(no_space):
    with xlaflags.override(SLOW_LOOPS):
        tuning = xlaflags.tune(loop, [ONE], budget=AMPLE, candidates=[FAST_LOOPS])
        with xlaflags.override(tuning.options, xla_dump_to="dump"):
            assert jax.jit(loop)(ONE) == 2
    assert "1000000" in options_used("dump", "loop")
    assert tuning.options == FAST_LOOPS
    assert 1 < tuning.gain.low <= tuning.speedup <= tuning.gain.high
    assert (tuning.name, tuning.platform) == ("jit_loop", "cpu")


def test_where_all_is_equal_nothing_wins_and_the_same_code_is_not_timed(search, write):
    path = write(
        "space.toml",
        '[cpu]\nexact = ["--xla_gpu_autotune_level=0", "--xla_backend_optimization_level=3"]\n'
        'runtime = ["--xla_cpu_multi_thread_eigen=false"]\n',
    )
    tuning = search(jnp.sin, ONE, space=path, objective="memory")
    assert [(t.outcome, t.gain) for t in tuning.trials[:2]] == [
        ("same code", None),
        ("no better", 1),
    ]
    assert (tuning.options, tuning.speedup, tuning.baseline) == (parse(""), 1, 8)


def test_a_leader_that_fresh_runs_do_not_bear_out_is_no_win(search, monkeypatch):
    def cheat(doing):
        """The flag is ahead until the confirmation, which finds it in the baseline too."""
        if "confirming" in doing:
            costs = Race.costs
            monkeypatch.setattr(Race, "costs", lambda r, both, n, **how: costs(r, both[1:] * 2, n))

    tuning = search(
        chain, BIG, beneath=UNFUSED, objective="memory", candidates=[FUSED], progress=cheat
    )
    assert outcomes(tuning) == ["better"]
    assert (tuning.options, tuning.speedup) == (parse(""), 1)
    assert "was not confirmed" in tuning.notes[-1]


def test_memory_can_be_the_objective_and_a_flag_that_does_not_pay_is_dropped(search):
    both = FUSED | parse("--xla_gpu_autotune_level=0")
    tuning = search(chain, BIG, beneath=UNFUSED, objective="memory", candidates=[both])
    assert tuning.options == FUSED
    before, after = (
        xlaflags.run(chain, [BIG], options=options, compile_only=True).memory["total"]
        for options in (UNFUSED, None)
    )
    assert (tuning.baseline, tuning.speedup) == (before, before / after)
    assert set(tuning.costs) == {"compile", "run"}
    assert "x the run time" in str(tuning)


def test_memory_is_lowered_for_a_module_that_does_not_fit(search):
    def table(x):
        return (jnp.sin(x)[:, None] * jnp.cos(x)[None, :] + x).T[:8, :8]

    how = {"beneath": UNFUSED | NO_ALGSIMP, "objective": "memory", "candidates": [FUSED]}
    tuning = search(table, np.ones(200_000, np.float32), **how)
    assert (tuning.options, list(tuning.costs)) == (FUSED, ["compile"])
    assert tuning.baseline > 100 << 30
    assert "nothing was executed" in tuning.message


def test_the_number_of_calls_decides_between_compiling_and_running(search):
    """Without the flag, the loop compiles a little sooner and runs far slower."""
    tuning = search(loop, ONE, beneath=SLOW_LOOPS, candidates=[FAST_LOOPS], calls=1e6)
    assert tuning.options == FAST_LOOPS
    assert tuning.speedup > 2


def test_a_job_s_search_builds_on_the_flags_that_its_module_has(search):
    level = parse("--xla_backend_optimization_level=1")
    how = {"beneath": SLOW_LOOPS, "calls": 1e6, "mostly_runs": True}
    tuning = search(loop, ONE, candidates=[FAST_LOOPS], start=level, **how)
    assert tuning.options == level | FAST_LOOPS
    assert not search(loop, ONE, candidates=[FAST_LOOPS], start=FAST_LOOPS, **how).trials


def test_a_wrong_result_is_rejected_unless_the_tolerance_allows_it(search):
    how = {"beneath": NO_ALGSIMP, "candidates": [FUSED], "objective": "memory"}
    tuning = search(lambda x: divide(x) + 1, HUGE, **how)
    (strict,) = tuning.trials
    assert strict.outcome == "wrong"
    assert "1.0, expected 2.0" in strict.message
    assert tuning.to_dict()["status"] == "error"
    assert "Nothing could be tried" in tuning.to_dict()["message"]
    (lax,) = search(lambda x: divide(x) + 1, HUGE, tolerance=0.6, **how).trials
    assert lax.outcome == "no better"


def test_a_candidate_that_agrees_with_the_reference_shows_up_the_defaults(search):
    tuning = search(divide, HUGE, candidates=[NO_ALGSIMP], objective="memory")
    assert outcomes(tuning) == ["baseline wrong"]
    assert "XLA's defaults look wrong" in tuning.notes[-1]


def test_a_winner_that_is_wrong_only_on_other_inputs_is_rejected(search):
    def finds_nan(x):
        return chain(x), jnp.where(x * 0 == 0, 1.0, 2.0)

    reckless = FUSED | parse("--xla_cpu_enable_fast_math --xla_cpu_fast_math_honor_nans=false")
    reckless |= parse("--xla_cpu_fast_math_honor_infs=false")
    how = {"beneath": UNFUSED, "objective": "memory", "candidates": [reckless, FUSED]}
    tuning = search(finds_nan, BIG, **how)
    assert outcomes(tuning) == ["wrong", "better"]
    assert tuning.trials[0].message.startswith("on inputs with NaN, mismatch")


def test_a_convolution_may_skip_its_padding_even_for_a_weight_that_is_nan(search):
    def depthwise(x, weights):
        return jax.lax.conv_general_dilated(x, weights, (1, 1), "SAME", feature_group_count=8)

    arguments = np.ones((2, 8, 32, 32), "float32"), np.ones((8, 1, 5, 5), "float32")
    direct = parse("--xla_disable_hlo_passes=convolution-canonicalization")
    tuning = search(depthwise, *arguments, objective="memory", candidates=[direct])
    assert outcomes(tuning) == ["better"]


def test_chaos_is_tried_but_wins_only_if_inexact_results_will_do(search):
    def logistic(x, big):
        return jax.lax.fori_loop(0, 200, lambda _, x: x * (1 - x) / 0.2567, x), chain(big)

    how = {"beneath": UNFUSED, "objective": "memory", "candidates": [FUSED | NO_ALGSIMP]}
    tuning = search(logistic, np.float32(0.3), BIG, **how)
    assert (outcomes(tuning), tuning.options) == (["could not tell"], parse(""))
    assert str(tuning).splitlines()[-1].startswith("Could not tell")
    assert tuning.to_dict()["status"] == "ok"
    assert outcomes(search(logistic, np.float32(0.3), BIG, inexact=True, **how)) == ["better"]


@pytest.mark.parametrize(("value", "fault"), [(-1, "holds NaN"), (0, "is all infinite")])
def test_outputs_that_prove_nothing_are_refused(search, value, fault):
    with pytest.raises(ModuleError, match=fault):
        search(jnp.log, np.float32(value))


def test_a_budget_that_is_spent_on_the_baseline_says_so(search):
    tuning = search(jnp.sin, ONE, budget=1e-3, candidates=[NO_ALGSIMP])
    assert tuning.trials == []
    (note,) = tuning.notes
    assert note.startswith("The budget ran out before any candidate could be tried. Each takes")


def test_a_winner_that_there_was_no_time_to_check_is_named_and_not_taken(search, monkeypatch):
    monkeypatch.setattr(Budget, "allows", lambda budget, seconds: seconds >= 0)  # No overtime.
    tuning = search(chain, BIG, beneath=UNFUSED, objective="memory", candidates=[FUSED])
    assert not tuning.options
    assert tuning.trials[0].outcome == "not checked"
    assert str(tuning).endswith("to check it on other inputs. Give it a larger --budget.")


def test_the_budget_keeps_time_back_for_the_confirmation(monkeypatch):
    now = 6.0
    monkeypatch.setattr("xlaflags.experiments.tune.budget.time.monotonic", lambda: now)
    memory = {"total": 8, "arguments": 4}
    base = SimpleNamespace(
        compile_seconds=3.0, first_run_seconds=1.0, memory=memory, platform="gpu"
    )
    budget = Budget(Plan(60), 0.0, base)
    assert budget.final_rounds == MIN_SAMPLES
    assert (budget.batch(1, kept_back=0), budget.batch(2, kept_back=0)) == (1, 3)
    now = 60 - (2 + 2 * 3 + 1 + 2 * MIN_SAMPLES)  # A new worker, two builds, and the rounds.
    assert not budget.allows(0)
    now -= 2.1
    assert budget.allows(budget.round)
    assert not budget.batch(2, kept_back=0)


def test_a_search_without_a_leader_goes_on_and_a_late_one_is_confirmed_once(monkeypatch):
    now = 2.0
    monkeypatch.setattr("xlaflags.experiments.tune.budget.time.monotonic", lambda: now)
    memory = {"total": 1 << 20, "arguments": 4}
    base = SimpleNamespace(
        compile_seconds=0.5, first_run_seconds=0.1, memory=memory, platform="cpu"
    )
    early, late = Budget(Plan(30), 0.0, base), Budget(Plan(30), 0.0, base)
    early.expect(0.5)
    now = 21.5
    assert late.batch(1, kept_back=0) and not early.batch(1, kept_back=0)
    assert not early.confirms_only_apart
    now = 25.0
    late.expect(0.5)
    assert late.confirms_only_apart


@pytest.mark.parametrize(("first_run", "wins"), [(0.02, True), (0.05, False)])
def test_a_challenger_that_began_better_gets_a_second_race(first_run, wins):
    def build(seconds):
        found = Measurement("cpu", "", 1, 1, parse(""), [], [], [], first_run_seconds=seconds)
        return dataclasses.replace(found, memory={"total": 8, "arguments": 4})

    warming_up = itertools.chain([0.03] * 3, itertools.repeat(0.01))
    timings = SimpleNamespace(
        is_cold=lambda pair: False,
        costs=lambda pair, rounds, *how: [[0.02] * rounds, [*itertools.islice(warming_up, rounds)]],
    )
    base, flags = Trial(None), parse("--xla_cpu_prefer_vector_width=128")
    race = Race(timings, Plan(), Budget(Plan(), time.monotonic(), build(0.04)), build(0.04))
    race.enter(flags, build(first_run))
    assert pays(race.contest([base, base.under(flags)])) == wins


def test_ctrl_c_keeps_the_best_confirmed_result(search):
    def interrupt(doing):
        if "best 1.00x" not in doing:
            raise KeyboardInterrupt

    how = {"beneath": UNFUSED, "objective": "memory", "progress": interrupt}
    tuning = search(chain, BIG, candidates=[FUSED, NO_ALGSIMP], **how)
    assert (tuning.interrupted, tuning.options) == (True, FUSED)
    assert tuning.gain.low > 1


def test_compile_time_can_be_the_objective(search, monkeypatch):
    monkeypatch.setattr("xlaflags.experiments.tune.budget._MOST_ROUNDS", 9)

    def many_kernels(x):
        for step in range(4):
            x = abs(x[1:] - step)
        return x

    tuning = search(many_kernels, BIG, beneath=UNFUSED, objective="compile", candidates=[FUSED])
    assert tuning.options == FUSED  # Several times quicker, with one kernel to compile.


def test_the_passes_that_changed_the_module_are_candidates(search, monkeypatch):
    monkeypatch.setitem(space._OURS, "passes", {"needed": "copy|layout|wrapper", "tidying": "dce"})
    tuning = search(divide, HUGE, objective="memory")
    tried = {trial.flags.split("=")[1]: trial.outcome for trial in tuning.trials}
    assert tried["algsimp"] == "baseline wrong"
    assert not {"copy-insertion", "cholesky_expander"} & set(tried)


@pytest.mark.slow
def test_a_candidate_that_crashes_or_hangs_is_passed_over(search):
    def spins_without_algsimp(x, big):
        return jax.lax.while_loop(lambda x: divide(x) > 0.5, abs, x), chain(big)

    crash = parse("--xla_backend_extra_options=-no-such-llvm-option")
    how = {"beneath": UNFUSED, "objective": "memory", "candidates": [NO_ALGSIMP, crash, FUSED]}
    tuning = search(spins_without_algsimp, HUGE, BIG, **how)
    assert outcomes(tuning) == ["failed", "failed", "better"]
    assert "XLA crashed" in tuning.trials[1].message
    assert "timed out" in tuning.trials[0].message
    assert tuning.options == FUSED


@pytest.mark.parametrize(
    "how",
    [{"budget": 0}, {"budget": float("inf")}, {"objective": "speed"}, {"candidates": "--xla_a"}],
)
def test_tune_refuses_bad_arguments(how):
    with pytest.raises(ValueError, match=next(iter(how))):
        xlaflags.tune(ADD, **how)
