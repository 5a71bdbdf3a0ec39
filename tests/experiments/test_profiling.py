import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.profiler import ProfileData

import xlaflags
from xlaflags.boundary import events
from xlaflags.experiments.profile import recompiles
from xlaflags.profiles import folding, tracing
from xlaflags.profiles.timeline import Timeline
from xlaflags.trials.jobs import WatchedModule

HUGE = jax.ShapeDtypeStruct((1_000_000,), "float32")


def here():
    return f"{__file__}:{sys._getframe(1).f_lineno}"


def test_the_buffers_of_a_module_that_cannot_fit_come_with_shapes_and_lines():
    lines = []

    def nearest(x):
        distances, _ = jnp.abs(x[:, None] - x), lines.append(here())
        return jnp.sort(distances)[:, 1]

    found = xlaflags.profile(nearest, [HUGE], by="memory")
    largest = found.profile[0]
    assert (largest.shape, largest.bytes) == ("f32[1000000,1000000]", 4 * 10**12)
    assert (largest.kind, largest.source, found.seconds) == ("temporary", lines[0], None)
    alive = sum(buffer.bytes for buffer in found.profile)
    assert alive == pytest.approx(found.memory["total"], rel=1e-6)
    assert "not executed" in str(found)


def test_buffers_that_are_never_alive_together_are_not_added_up():
    def in_turn(x):
        for _ in range(3):
            x = jax.lax.optimization_barrier(jnp.sort(x[:, None] - x)[:, 1])
        return x

    found = xlaflags.profile(in_turn, [HUGE], by="memory")
    assert [buffer.bytes > 10**12 for buffer in found.profile].count(True) == 1


def test_a_slow_constant_fold_is_put_down_to_its_op_and_line():
    lines = []

    def pool(x):
        def total(a):
            return jax.lax.reduce_window(a, 0.0, jax.lax.add, (5, 5), (1, 1), "SAME"), here()

        counts, line = jax.jit(lambda a: (total(a)[0], None))(jnp.ones_like(x))[0], total(x)[1]
        lines.append(line)
        return total(x)[0] / counts

    found = xlaflags.profile(pool, [np.ones((400, 400), np.float32)], by="compile")
    steps = {step.name: step for step in found.profile}
    fold = steps["constant_folding"]
    assert fold.source == lines[0] and fold.op.endswith("f32[400,400] reduce-window")
    assert {"algsimp", "code generation (LLVM)"} <= steps.keys()
    assert steps["simplification"].seconds < fold.seconds  # The pass that holds it.
    assert sum(step.seconds for step in found.profile) == pytest.approx(found.compile_seconds)


def test_work_on_arguments_or_on_one_repeated_number_is_no_fold():
    lowered = jax.jit(lambda x: x @ x * jnp.exp(jnp.ones_like(x))).lower(np.ones((9, 9)))
    assert folding.costliest_fold(xlaflags.load_module(lowered).index) is None


def test_only_the_top_rows_are_printed():
    def many(x):
        for _ in range(20):
            x = jax.lax.optimization_barrier(x @ x)
        return x

    found = xlaflags.profile(many, [np.eye(64, dtype=np.float32)])
    assert len(found.profile) >= 20 and "dot_general" in found.profile[0].jax_name
    for text in (str(found), str(found.timed)):
        assert f"... and {len(found.profile) - 15} more ops" in text
        assert "fake data" not in text


def test_an_empty_gpu_plane_does_not_hide_what_ran_on_the_cpu():
    sort, x = jax.jit(lambda x: jnp.sort(x)), jnp.ones(1000)
    _, trace = tracing.record(lambda: sort(x).block_until_ready(), None, as_bytes=True)
    idle_gpu = ProfileData.text_proto_to_serialized_xspace('planes { name: "/device:GPU:0" }')
    data = events.parse(trace.recording.stop() + idle_gpu)
    assert any("sort" in name for _, _, name in Timeline(data, "jit__lambda").spans)


@pytest.mark.parametrize(
    ("signatures", "cause"),
    [
        (
            [["f32[2]", f"f32[{n}]"] for n in range(5)],
            "array 1 changes: f32[0], f32[1], f32[2], ...",
        ),
        ([["f32[]"] * n for n in range(3)], "number of its arrays changes: 0, 1, 2"),
        ([["f32[]"]] * 3, "a static argument"),
    ],
)
def test_recompiling_is_put_down_to_what_changed(signatures, cause):
    modules = [
        WatchedModule("jit_f", str(n), compilations=1, compiled_at={"a.py:1": 1}, arguments=shapes)
        for n, shapes in enumerate(signatures)
    ]
    (found,) = recompiles.find(modules)
    assert cause in found.cause and found.compilations == len(signatures)
    assert recompiles.find(modules[:2]) == []


@pytest.mark.parametrize(("names", "cure"), [("a", "pad to a few"), ("abcd", "under one jax.jit")])
def test_a_line_that_runs_op_by_op_is_told_to_jit_and_not_to_pad(names, cure):
    modules = [
        WatchedModule(name, str(n), compiled_at={"a.py:1": 1}, arguments=[f"f32[{n}]"])
        for name in names
        for n in range(3)
    ]
    assert all(cure in found.cure for found in recompiles.find(modules))
    assert len(recompiles.find(modules)) == len(names)
