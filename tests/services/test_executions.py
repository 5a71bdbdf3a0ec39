"""xla_dump_executions_to, and the replay of what it wrote."""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from support import command, document, on_two_hosts

import xlaflags
from xlaflags import FlagWarning
from xlaflags.protos import xla


def snapshots():
    return sorted(Path("executions").iterdir())


def recording(**flags):
    return xlaflags.override(xla_dump_executions_to="executions", **flags)


def test_every_kind_of_call_replays_with_matching_results():
    mesh, rows = Mesh(np.array(jax.devices()[:2]), ["i"]), PartitionSpec("i")
    sharded = jax.device_put(np.arange(16.0).reshape(4, 4), NamedSharding(mesh, rows))
    names = "bool int4 uint8 int16 int32 bfloat16 float16 complex64 float8_e4m3fn"
    values = [jnp.arange(-2, 3).astype(name) for name in names.split()]
    ref, key, donated = jax.new_ref(jnp.ones(2)), jax.random.key(0), jnp.ones(3, jnp.bfloat16)

    def printing(x):
        jax.debug.print("{}", x, ordered=True)
        return x + 1

    @jax.jit
    def counting(ref):
        ref[...] += 1
        return 3 * ref[...]

    with recording():
        jax.jit(lambda *values: [value[::-1] for value in values])(*values)
        jax.jit(lambda key: jax.random.fold_in(key, 1))(key)
        jax.jit(lambda unused, tree: {"b": tree["a"] * 2})(1.0, {"a": 2})
        jax.jit(lambda x: x + 1, donate_argnums=0)(donated)
        jax.jit(printing)(1.0)
        counting(ref), counting(ref)
        jax.jit(lambda x: x * 2).lower(1.0).compile()(4.0)
        jax.jit(lambda x: x @ x.T)(sharded)
    assert donated.is_deleted()
    modules = document("run", "executions", "--repeats", 1)["modules"]
    assert [[check["identical"] for check in m["checks"]] for m in modules] == [[True]] * 9


def test_each_execution_holds_its_own_arguments_and_results():
    double, x = jax.jit(lambda x: 2 * x, donate_argnums=0), jnp.ones(2)
    with recording():
        for _ in range(3):
            x = double(x)
    modules = map(xlaflags.load_module, snapshots())
    pairs = [(m.recorded_arguments[0][0][0], m.recorded_outputs[0][0]) for m in modules]
    assert pairs == [(1, 2), (2, 4), (4, 8)]


def test_a_replay_that_gives_other_results_fails():
    with recording():
        jax.jit(lambda x: x + 1)(np.zeros(4, np.float32))
    (path,) = snapshots()
    snapshot = xla.HloSnapshot.FromString(path.read_bytes())
    snapshot.result.f32s[2] = 7
    path.write_bytes(snapshot.SerializeToString())
    assert "1 of 4 elements differ" in command("run", path, status=1).stdout


@pytest.mark.parametrize(("flags", "cap"), [({}, 100), ({"xla_dump_max_executions": 3}, 3)])
def test_the_cap_on_executions_stops_the_record_and_says_so_once(flags, cap):
    count, x = jax.jit(lambda x: x + 1), np.int32(0)
    with (
        pytest.warns(FlagWarning, match=f"cap of {cap} .*max_executions ") as said,
        recording(**flags),
    ):
        for _ in range(110):
            x = count(x)
        for _ in range(cap + 1):
            jnp.negative(x)
    assert (len(snapshots()), len(said), x) == (2 * cap, 1, 110)


def test_the_cap_on_size_counts_what_is_on_the_disk():
    same = jax.jit(lambda x: x * 1)
    x = np.full(10_000, -1, np.int32)  # In a file, each of these takes ten bytes.
    with pytest.warns(FlagWarning, match="cap of 1 MiB"), recording(xla_dump_max_executions_mb=1):
        for _ in range(20):
            same(x)
    assert 2**19 < sum(path.stat().st_size for path in snapshots()) <= 2**20


def test_each_host_records_its_own_executions_and_names_those_that_it_cannot(write):
    job = write(
        "job.py",
        """
import sys, jax, numpy as np, xlaflags
jax.distributed.initialize(sys.argv[1], 2, int(sys.argv[2]))
rows = jax.NamedSharding(jax.make_mesh((2,), ("i",)), jax.P("i"))
spread = jax.make_array_from_callback((4,), rows, lambda _: np.ones(2, np.float32))
def local(x): return x + 1
def total(x): return x.sum()
with xlaflags.override(xla_dump_executions_to="executions"):
    print(jax.jit(local)(float(jax.process_index())), jax.jit(total)(spread))
""",
    )
    done = on_two_hosts(lambda address, index: [sys.executable, job, address, index])
    for index, (printed, said, status) in enumerate(done):
        assert (printed.splitlines()[-1], status) == (f"{index + 1.0} 4.0", 0), said
        assert "jit_total are recorded: its arrays are spread over several hosts" in said
    (module,) = document("run", "executions/process_1", "--save-outputs", "out.npz")["modules"]
    assert (module["name"], np.load("out.npz")["arr_0"]) == ("jit_local", 2)


def test_an_execution_that_fails_is_recorded_with_its_arguments():
    def fail(x):
        raise KeyError

    with recording(), pytest.raises(Exception, match="KeyError"):
        jax.jit(lambda x: jax.pure_callback(fail, x, x))(np.float32(7)).block_until_ready()
    (module,) = map(xlaflags.load_module, snapshots())
    assert (module.recorded_arguments, module.recorded_outputs) == ([[7]], None)


def test_a_compiled_function_is_recorded_when_another_calls_it_while_being_traced():
    with recording():
        compiled = jax.jit(jnp.negative).lower(np.float32(1)).compile()
        result = jax.jit(lambda y: y + compiled(np.float32(1)))(np.float32(3))
    assert (result, len(snapshots())) == (2, 2)


def test_the_executions_of_one_module_share_a_compilation():
    step = jax.jit(lambda x: x * 2)
    with recording():
        for value in range(3):
            step(np.float32(value))
    replayed = document("run", "executions", "--xla_dump_computations_to=compiled")["modules"]
    assert [[check["verdict"] for check in m["checks"]] for m in replayed] == [["match"]] * 3
    assert len(list(Path("compiled").iterdir())) == 1
