"""These execute on a GPU, with `pytest -m real_gpu`, and skip otherwise."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import document, options_used

import xlaflags
from xlaflags.sources import platforms
from xlaflags.trials.jobs import Job

pytestmark = [
    pytest.mark.real_gpu,
    pytest.mark.skipif(platforms.likely() != "gpu", reason="there is no GPU"),
]
ARGUMENTS = list(np.random.default_rng(0).standard_normal((2, 256, 256), "float32") / 16)


def layer(x, weights):
    return jnp.tanh(x @ weights)


@pytest.mark.parametrize("against", ["cpu", True])
@pytest.mark.parametrize("signs", [np.positive, np.abs])
def test_run_executes_there_and_tf32_counts_as_rounding(against, signs):
    result = xlaflags.run(layer, list(map(signs, ARGUMENTS)), check=against)
    assert result.platform == next(iter(result.outputs[0].devices())).platform == "gpu"
    assert result.checks[0].matches


def test_a_scope_reaches_the_gpus_compiler_and_ends():
    jitted = jax.jit(layer)
    with xlaflags.override(xla_dump_to="inside", xla_gpu_autotune_level=0):
        jitted(*ARGUMENTS)
    with xlaflags.override(xla_dump_to="after"):
        jitted(*ARGUMENTS)
    assert "xla_gpu_autotune_level" in options_used("inside", "layer")
    assert "xla_gpu_autotune_level" not in options_used("after", "layer")


@pytest.mark.parametrize("platform", ["gpu", "cpu"])
def test_a_profile_has_the_ops_of_the_device_that_ran_them(platform):
    profile = xlaflags.run(layer, ARGUMENTS, platform=platform, profile=True).profile
    assert sum(op.seconds for op in profile.ops) > 0


def test_workers_compare_beside_a_caller_that_holds_the_gpu():
    held = jnp.ones(8)
    sets = ["", "--xla_gpu_nccl_p2p_max_nchannels=3", "--xla_gpu_autotune_level=0"]
    found = xlaflags.compare(layer, ARGUMENTS, candidates=sets)
    assert not found.faults
    assert all(candidate.seconds for candidate in found)
    assert found[1].same_code
    assert held.sum() == 8


def test_tune_gives_flags_that_keep_the_result():
    tuning = xlaflags.tune(layer, ARGUMENTS, budget=60)
    assert tuning.platform == "gpu"
    assert tuning.trials
    assert xlaflags.run(layer, ARGUMENTS, options=tuning.options, check=True).checks[0].matches


def test_a_guard_on_transfers_stops_neither_a_run_nor_a_recording():
    arguments = jax.device_put(ARGUMENTS)
    with jax.transfer_guard("disallow"):
        assert xlaflags.run(layer, arguments, check=True).checks[0].matches
        with xlaflags.override(xla_dump_executions_to="calls"):
            jax.jit(layer)(*arguments)
    assert xlaflags.load_module("calls").recorded_outputs


def test_a_bad_llvm_option_does_not_end_the_process():
    bad = xlaflags.override(xla_backend_extra_options={"-no-such-option": ""})
    with pytest.raises(xlaflags.FlagError, match="LLVM refuses"), bad:
        jax.jit(layer)(*ARGUMENTS)


def test_a_librarys_sort_is_a_sort():
    profile = xlaflags.run(jnp.sort, [np.arange(1e6, 0, -1, "float32")], profile=True).profile
    assert profile.ops[0].category == "sort"


def test_the_trace_of_a_long_loop_is_bounded():
    def loop(x):
        return jax.lax.fori_loop(0, 300_000, lambda _, x: jnp.sin(x) + 1, x)

    profile = xlaflags.run(loop, ARGUMENTS[:1], repeats=1, profile=True).profile
    assert profile.ops and any("covers only the first" in note for note in profile.notes)


JOB = """
import jax, jax.numpy as jnp

def rounds(count):
    def step(_, x):
        for _ in range(4):
            x = jnp.tanh(x @ x.T) / jnp.linalg.norm(x, axis=0)
        return x
    return lambda x: jax.lax.fori_loop(0, count, step, x)

@jax.jit
def once(x):
    return rounds(60_000)(x)

@jax.jit
def often(x):
    return rounds(100)(x)

x = once(jnp.eye(64))
for _ in range(300):
    x = often(x)
print(x.sum())
"""


def test_a_job_survives_its_profile_which_sees_into_cuda_graphs(write):
    profile = document("profile", "--", sys.executable, write("job.py", JOB))
    assert profile["exit_status"] == 0
    assert {op["module"] for op in profile["ops"]} == {"jit_often"}
    assert not any("command_buffer" in op["name"] for op in profile["ops"])
    assert any(op["source"] and op["source"].endswith("job.py:7") for op in profile["ops"])
    assert any(note.startswith("jit_once was called too seldom") for note in profile["notes"])


def test_a_jobs_report_names_the_gpu_as_a_rule_must():
    outcome = Job([sys.executable, "-c", "import jax; jax.jit(jax.lax.neg)(1.0)"]).run(watch=True)
    assert {module.device_kind for module in outcome.modules} == {jax.devices()[0].device_kind}


@pytest.mark.parametrize("preallocates", [False, True])
def test_the_config_decides_whether_a_job_takes_its_memory_at_once(
    write, monkeypatch, preallocates
):
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)
    monkeypatch.setenv("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.05")
    config = write("job.toml", f"[runtime]\ngpu_preallocate = {str(preallocates).lower()}\n")
    source = (
        "import jax; held = jax.numpy.ones(8).device.memory_stats()\n"
        "print(held['pool_bytes'] > held['bytes_limit'] / 2)"
    )
    assert (
        Job([sys.executable, "-c", source], config=str(config))
        .run()
        .last_lines.endswith(str(preallocates))
    )
