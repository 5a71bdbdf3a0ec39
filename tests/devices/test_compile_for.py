"""XLA's real GPU compiler, with no GPU."""

import re
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import ADD, child, command, document

import xlaflags
from xlaflags.experiments.jobs import triage
from xlaflags.experiments.jobs.result import TunedModule
from xlaflags.sources import gpus, platforms

pytestmark = [
    pytest.mark.gpu_compiler,
    pytest.mark.skipif(
        "cuda" not in platforms.gpu_plugins() or not gpus.known(), reason="it needs the gpu extra"
    ),
]
UNREGISTERED = """HloModule m
ENTRY main {
  x = f32[4] parameter(0)
  ROOT y = f32[4] custom-call(x), custom_call_target="our_softmax", api_version=API_VERSION_TYPED_FFI
}
"""


def sharded_layer():
    split = jax.NamedSharding(jax.sharding.Mesh(np.array(jax.devices("cpu")), "x"), jax.P("x"))
    shapes = [jax.ShapeDtypeStruct((n, 256), "bfloat16", sharding=split) for n in (256, 4096)]
    return (lambda weights, x: jnp.tanh(x @ weights)), shapes


def test_run_reports_what_xlas_own_dump_holds():
    result = xlaflags.run(*sharded_layer(), compile_for="h100", options="--xla_dump_to=d")
    assert (result.platform, result.devices, result.fits) == ("gpu", 4, True)
    assert (result.outputs, result.run_seconds) == ([], [])
    assert result.memory["arguments"] == (64 + 1024) * 256 * 2
    (gather,) = result.launches.collectives
    assert (gather.kind, gather.bytes) == ("all-gather", 256 * 256 * 2)
    steps = next(Path("d").glob("*thunk_sequence.txt")).read_text()
    assert result.launches.kernel_count == len(re.findall("Kernel|Gemm|Matmul", steps)) > 0
    assert "SXM" in result.message
    assert "nothing was executed or autotuned" in str(result)
    (again,) = document("run", "d", "--compile-for", "d")["modules"]
    assert (again["device"], again["memory"]) == (result.device, result.memory)


def test_a_module_too_large_and_an_unregistered_call_are_told(write):
    large = write("large.hlo", ADD.replace("4,3", "100000,100000"))
    paths = large, write("call.hlo", UNREGISTERED)
    first, second = document("run", *paths, "--compile-for=a100", status=1)["modules"]
    assert (first["status"], first["fits"]) == ("ok", False)
    assert "The module calls our_softmax" in second["message"]


@pytest.mark.parametrize("op", ["f32[4,3] copy(x)", "u64[2] rng-get-and-update-state(), delta=1"])
def test_ops_that_stablehlo_lacks_compile(op):
    assert xlaflags.run(ADD.replace("f32[4,3] add(x, y)", op), compile_for="h100").fits


def test_a_ragged_dot_compiles():
    shapes = [jnp.ones((16, 8)), jnp.ones((2, 8, 4)), jnp.array([8, 8])]
    traced = jax.jit(jax.lax.ragged_dot).trace(*shapes)
    text = xlaflags.load_module(traced.lower(lowering_platforms=("tpu",))).to_text()
    assert "ragged-dot" in text
    assert xlaflags.run(text, compile_for="h100").launches.kernel_count


def test_code_is_the_same_unless_a_flag_changes_it():
    sets = ["", "--xla_gpu_nccl_p2p_max_nchannels=3", "--xla_gpu_ftz", ""]
    found = xlaflags.compare(lambda x: x * x, [jnp.ones(64)], candidates=sets, compile_for="h100")
    assert [(c.same_hlo, c.same_code) for c in found[1:]] == [
        (True, True),
        (True, False),
        (True, True),
    ]
    assert "not executed" in str(found)
    assert not found.all_agree


def test_each_flag_gets_its_effect():
    flags = (
        "--xla_gpu_enable_triton_gemm=false --xla_gpu_enable_while_loop_double_buffering=true "
        "--xla_gpu_enable_command_buffer= --xla_gpu_autotune_max_solutions=4"
    )
    found = xlaflags.compare_each(*sharded_layer(), flags=flags, compile_for="h100")
    assert [e.effect for e in found.effects] == ["code", "none", "run time", "run time"]
    assert found.shortest == xlaflags.parse(flags).without(found.effects[1].flag)


def test_tune_and_bisect_need_no_execution(write):
    path, gpu = write("add.hlo", ADD), "--compile-for=h100"
    (tuned,) = document("tune", path, gpu, "--objective=memory", "--budget=10")["modules"]
    assert "nothing was executed" in tuned["message"]
    flags = "--flags=--xla_gpu_ftz --xla_disable_all_hlo_passes"
    assert document("bisect", path, gpu, flags)["culprits"] == ["xla_disable_all_hlo_passes"]
    assert "--compile-for" in command("run", path, gpu, "--check", status=2).stderr


def test_a_reproducer_shows_the_gpu_compilers_failure(write):
    failing = "--compile-for=h100", "--xla_disable_all_hlo_passes"
    command("shrink", "-o", "bug", write("add.hlo", ADD), *failing)
    assert "The fault is there" in child(sys.executable, "bug/repro.py", status=1).stdout


def test_the_extra_leaves_the_cpu_quiet(write):
    assert "plugin" not in command("run", write("add.hlo", ADD), "--platform=cpu").stderr


def test_memory_and_compilation_are_profiled():
    function, shapes = sharded_layer()
    memory = xlaflags.profile(function, shapes, by="memory", compile_for="h100")
    assert {"argument", "output"} <= {buffer.kind for buffer in memory.profile}
    assert memory.profile[0].shape == "bf16[1024,256]"  # One device's part.
    steps = xlaflags.profile(function, shapes, by="compile", compile_for="h100").profile
    assert {"priority-fusion", "code generation (emitters, LLVM and ptxas)"} <= {
        step.name for step in steps
    }


def test_a_jobs_cheapest_flags_leave_its_products_to_cublas():
    module = TunedModule("jit_layer", "", 1, 1.0, 0.0)
    cheapest = triage._gpu_rungs(module, None)[0].options
    usual, cheap = (
        str(xlaflags.run(*sharded_layer(), compile_for="h100", options=options))
        for options in ("", cheapest)
    )
    assert "1 triton" in usual and "1 triton" not in cheap and "cublas" in cheap.lower()
