import re
import shlex
import sys
import textwrap
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import child, command, document

import xlaflags

FLAGS = [
    "--xla_gpu_autotune_level=0",
    "--xla_cpu_enable_fast_math=true",
    "--xla_backend_optimization_level=2",
    "--xla_cpu_prefer_vector_width=128",
    "--xla_gpu_enable_triton_gemm=false",
]
ALL = f"--flags={' '.join(FLAGS)}"
NO_ALGSIMP = "--xla_disable_hlo_passes=algsimp"
LOOPS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold="


def judged_by(cases, *options, **how):
    script = f'case "$XLA_FLAGS" in {cases} esac'
    return command("bisect", ALL, *options, "--", "sh", "-c", script, **how)


def module(function, argument=np.float32(1)):  # noqa: B008
    Path("m.txt").write_text(xlaflags.load_module(jax.jit(function).lower(argument)).to_text())
    return "m.txt"


def test_flags_that_fail_together_are_found_though_the_environment_holds_them_too():
    env = {"XLA_FLAGS": " ".join([*FLAGS, "--xla_cpu_use_onednn=true"])}
    done = judged_by("*fast_math*vector_width*) exit 3;;", env=env)
    assert "xla_cpu_enable_fast_math with xla_cpu_prefer_vector_width" in done.stdout
    (workaround,) = shlex.split(done.stdout.split("Workaround: XLA_FLAGS=")[1].splitlines()[0])
    assert set(workaround.split()) == set(env["XLA_FLAGS"].split()) - {FLAGS[3]}


@pytest.mark.slow
def test_status_125_passes_a_trial_over_and_a_hang_is_a_failure():
    cases = "*vector_width*) sleep 100;; *autotune_level*) exit 125;;"
    done = judged_by(cases, "--timeout=1")
    assert "Failure: a hang\nCulprit flag: xla_cpu_prefer_vector_width (" in done.stdout


@pytest.mark.parametrize(
    ("cases", "complaint"),
    [
        ("*) true;;", "the bad case does not fail"),
        ("*) exit 125;;", "the bad case cannot be judged"),
        ("*xla*) exit 1;; *) exit 125;;", "the good case, without any of these flags, cannot"),
        ("*) echo no data; exit 1;;", "fails without any of these flags too(?s:.*)no data"),
        ("*) rm seen || { touch seen; exit 1; };;", "the judge is flaky"),
    ],
)
def test_a_judge_that_cannot_lead_anywhere_is_reported(cases, complaint):
    done = judged_by(cases, "--json", status=1)
    assert re.search(complaint, done.stderr)
    assert '"culprits": []' in done.stdout


@pytest.mark.parametrize(
    "arguments",
    [
        ["--passes"],
        ["--flags=", "--", "true"],
        ["--passes", "--judge=nan", "--", "true"],
        ["--passes", "--slowdown=0.5", "m.txt"],
    ],
)
def test_bad_usage_of_bisect_has_status_2(arguments):
    assert command("bisect", *arguments, status=2).stdout == ""


@pytest.mark.slow
def test_the_pass_and_the_module_that_break_a_program_are_named_and_the_rule_cures_it(write):
    # Newer releases no longer simplify log(exp(x)).
    simplifies = jax.jit(lambda x: jnp.log(jnp.exp(x)))(100.0) == 100
    case = "log(exp(x)))(100.) == inf" if simplifies else "x / 1e38)(1e38) == 1"
    program = write(
        "bug.py",
        "import os\nos.environ['XLA_FLAGS'] = '--xla_force_host_platform_device_count=2'\n"
        "import jax\nfrom jax.numpy import exp, inf, log\n"
        "def innocent(x): return x * 1 + 2\n"
        f"jax.jit(innocent)(1.)\nassert jax.jit(lambda x: {case}\n",
    )
    printed = command("bisect", "--passes", "--", sys.executable, program).stdout
    assert "Culprit pass: algsimp (" in printed
    assert f"Module: jit__lambda\nWorkaround: XLA_FLAGS={NO_ALGSIMP}\n" in printed
    table = printed.partition("config file:\n")[2].partition("Next: ")[0]
    rule = write("cure.toml", textwrap.dedent(table))
    child(sys.executable, program, env={"XLAFLAGS_CONFIG": rule})


@pytest.mark.parametrize(
    ("function", "symptom"),
    [
        (lambda x: x / 1e38, "a mismatch with the unoptimized reference"),
        (lambda x: jnp.sqrt(x / 1e38 - 0.5), "NaN in the output"),
    ],
    ids=["mismatch", "nan"],
)
def test_the_pass_behind_a_modules_wrong_output_is_named(function, symptom):
    found = document("bisect", "--passes", module(function), "--value=0=1e38", FLAGS[3])
    assert (found["symptom"], found["culprits"]) == (symptom, ["algsimp"])
    assert found["workaround"] == f"{FLAGS[3]} {NO_ALGSIMP}"


def test_the_flag_that_stops_a_module_compiling_is_named_though_its_dump_recorded_it():
    with xlaflags.override(xla_dump_to="dump"):
        jax.jit(lambda x: x + 1)(np.float32(1))
    (recorded,) = Path("dump").glob("*.debug_options")
    recorded.write_text(
        'xla_backend_extra_options { key: "xla_cpu_small_while_loop_byte_threshold" value: "x" }'
    )
    flags = f"{ALL} {LOOPS}x --xla_force_host_platform_device_count=1"
    found = document("bisect", flags, "dump")
    assert found["symptom"].startswith("a crash")
    assert found["culprits"] == ["xla_backend_extra_options"]
    assert "device_count=1" in found["workaround"]


def test_the_flag_that_slows_a_module_down_is_named():
    path = module(lambda x: jax.lax.fori_loop(0, 50_000, lambda _, x: x * 0.5 + 1, x))
    found = document("bisect", f"--flags={FLAGS[0]} {LOOPS}0", path, "--slowdown=2.5")
    assert found["culprits"] == ["xla_backend_extra_options"]  # Some twenty times slower.
