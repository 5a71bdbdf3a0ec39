import dataclasses
import os

import jax
import numpy as np
import pytest
from support import ADD

import xlaflags
from xlaflags import DebugOptions, ModuleError, parse
from xlaflags.data.inputs import Inputs
from xlaflags.trials import Place, Pool, Trial, Want

ONES = Inputs([np.ones((4, 3), "f")] * 2)


@pytest.fixture(scope="module")
def pool():
    with Pool() as shared:
        yield shared


@pytest.fixture(scope="module")
def add():
    return Trial(xlaflags.load_module(ADD), ONES, wants=Want.OUTPUTS)


def test_failures_come_back_as_kinds_and_cost_only_their_trial(pool, add):
    huge = xlaflags.load_module(ADD.replace("4,3", "1000000,1000000"))
    unreadable = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=many"
    assert pool.run(add).outputs[0][0, 0] == 2
    crash, too_large, good = pool.run_all(
        [add.under(parse("--xla_backend_extra_options=-no-such-option")), Trial(huge), add]
    )
    assert (crash.kind, too_large.kind, good.outputs[0][0, 0]) == ("crash", "no memory", 2)
    assert pool.run(add.under(parse(unreadable))).kind in ("compile error", "crash")
    with pytest.raises(ModuleError, match="takes 2 inputs"):
        pool.run(dataclasses.replace(add, inputs=Inputs([])))


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="names an x86 instruction set")
def test_start_up_flags_differ_between_trials(pool):
    wide = xlaflags.load_module(ADD.replace("4,3", "400,300"))
    plain = Trial(wide, wants=Want.CODE)
    usual, narrow = pool.run_all([plain, plain.under(parse("--xla_cpu_max_isa=SSE4_2"))])
    assert usual.code.hlo == narrow.code.hlo
    assert usual.code.machine != narrow.code.machine


def test_an_edited_module_runs_as_edited(pool):
    def subtract_instead(proto):
        (op,) = (op for op in proto.computations[-1].instructions if op.opcode == "add")
        op.opcode = "subtract"

    module = xlaflags.load_module(jax.jit(lambda x, y: x + y).lower(*ONES.arrays))
    edited = module.edited(subtract_instead)
    swapped = dataclasses.replace(module, serialized=edited.serialized)
    found = pool.run_all([Trial(m, ONES, wants=Want.OUTPUTS) for m in (module, edited, swapped)])
    assert [outcome.outputs[0][0, 0] for outcome in found] == [2, 0, 0]
    assert module.fingerprint != edited.fingerprint == swapped.fingerprint


def test_a_cleared_list_reaches_the_worker(pool, add):
    recorded = DebugOptions(xla_gpu_disable_async_collectives=["ALLREDUCE"])
    cleared = DebugOptions(xla_gpu_disable_async_collectives=[])
    module = dataclasses.replace(add.module, recorded_options=recorded)
    found = pool.run(Trial(module, place=Place(options=cleared), wants=Want(0)))
    assert found.options.xla_gpu_disable_async_collectives == ()


def test_a_batch_of_wrong_trials_raises_and_does_not_hang(pool, add):
    pool.run(add)
    with pytest.raises(ModuleError, match="takes 2 inputs"):
        pool.run_all([dataclasses.replace(add, inputs=Inputs([]))] * 9)
    assert pool.run(add).outputs[0][0, 0] == 2


def test_only_real_work_takes_a_tpu_from_another_worker(add):
    first, second = (Place("tpu", DebugOptions(xla_cpu_max_isa=isa)) for isa in ("AVX", "AVX2"))
    with Pool() as pool:
        owner = pool.call(first, os.getpid)
        assert pool.is_cold([dataclasses.replace(add, place=second)])
        assert pool.call(first, os.getpid) == owner
        pool.call(second, os.getpid)
        assert pool.call(first, os.getpid) != owner


def test_a_build_that_is_known_is_not_executed(pool, add):
    first = pool.run(add.wanting(Want.CODE | Want.OUTPUTS))
    known = frozenset([(first.code, first.memory["total"])])
    again = dataclasses.replace(add, wants=Want.CODE | Want.OUTPUTS, known_builds=known)
    assert first.outputs and not pool.run(again.under(parse("--xla_gpu_autotune_level=1"))).outputs
    assert pool.run(again.under(parse("--xla_backend_optimization_level=0"))).outputs
