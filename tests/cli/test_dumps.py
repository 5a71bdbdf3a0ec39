"""xlaflags dumps, on folders that XLA wrote."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import validated

import xlaflags
from xlaflags.cli import main

X = np.ones(8, np.float32)


def compile_both(**flags):
    def step(x):
        return jnp.tanh(x / 4) + 2

    def other(x):
        return -x

    with xlaflags.override(**flags):
        jax.jit(step)(X), jax.jit(other)(X)


@pytest.fixture
def dumps(capsys):
    def run(*arguments, status=0):
        assert main(["dumps", *map(str, arguments)]) == status
        out, err = capsys.readouterr()
        return validated("dumps", out) if "--json" in arguments else out + err

    return run


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("dump")
    compile_both(xla_dump_to=path, xla_dump_hlo_pass_re=".*", xla_cpu_enable_fast_math=True)
    return path


def test_the_index_has_stages_counts_memory_flags_and_passes(dumps, folder):
    step, other = dumps(folder, "--json")["modules"]
    assert (step["name"], other["name"]) == ("jit_step", "jit_other")
    before, after = other["stages"]
    assert (before["stage"], before["instructions"]) == ("before_optimizations", 2)
    assert after["path"].endswith("cpu_after_optimizations.txt")
    assert other["memory_bytes"] == 2 * X.nbytes
    assert xlaflags.parse(step["flags"]).xla_cpu_enable_fast_math
    assert "algsimp" in step["passes"]
    assert "algsimp" not in other["passes"]
    assert not {"pipeline-start", "simplification"} & set(step["passes"])


def test_the_table_says_shared_flags_once(dumps, folder):
    table = dumps(folder)
    assert re.search(r"^module_\d+\.jit_other +2 +\d+ +64 B", table, re.MULTILINE)
    assert re.search("changed by: .*algsimp", table)
    assert table.count("--xla_cpu_enable_fast_math") == 1
    assert "jit_other" not in dumps(folder, "--module", "ste")


def test_the_diff_of_a_pass_shows_only_what_it_did(dumps, folder):
    diff = dumps(folder, "--diff", "algsimp")
    changed = set(re.findall(r"^([-+])  .* (\w+)\(", diff, re.MULTILINE))
    assert {("-", "divide"), ("+", "multiply")} <= changed
    assert not {("-", "add"), ("+", "add"), ("+", "parameter")} & changed
    assert dumps(folder, "--diff", "algsimp", "--json")["diff"] == diff


def test_a_pass_that_was_dumped_but_changed_nothing_is_not_listed(dumps):
    compile_both(xla_dump_to="dump", xla_dump_hlo_pass_re="algsimp")
    step, other = dumps("dump", "--json")["modules"]
    assert (step["passes"], other["passes"]) == (["algsimp"], [])
    assert "multiply(" in dumps("dump", "--diff", "algsimp")


def test_captures_and_binary_dumps_are_indexed_too(dumps):
    compile_both(
        xla_dump_to="all/binary",
        xla_dump_hlo_as_proto=True,
        xla_dump_compress_protos=True,
        xla_dump_computations_to="all/computations",
        xla_dump_executions_to="all/executions",
        xla_disable_hlo_passes=["cse", "dce"],
    )
    modules = dumps("all", "--module", "other", "--json")["modules"]
    assert [module["stages"][0]["instructions"] for module in modules] == [2, 2, 2]
    assert all("--xla_disable_hlo_passes=cse,dce" in module["flags"] for module in modules)
    assert sorted(module["executions"] for module in modules) == [0, 0, 1]


def test_flags_are_shown_as_they_were_given(dumps):
    flags = {
        "xla_dump_to": 'dé "a"',
        "xla_backend_extra_options": {"xla_cpu_disable_loop_unrolling": "1"},
    }
    compile_both(**flags)
    shown = dumps(flags["xla_dump_to"], "--json")["modules"][0]["flags"]
    assert xlaflags.parse(shown).only(lambda f: not f.startup) == xlaflags.DebugOptions(**flags)


def test_damaged_files_do_not_hide_the_rest(dumps, write):
    write("d/module_0001.a.before_optimizations.hlo.pb", b"\xff\xff\xff")
    write("d/module_0002.b.before_optimizations.hlo.pb.gz", b"\x1f\x8b")
    write("d/module_0003.c.debug_options", b"\xff")
    assert [module["name"] for module in dumps("d", "--json")["modules"]] == ["a", "b", "c"]


def test_each_mistake_gets_a_next_step(dumps, folder):
    assert "Check the path" in dumps("missing", status=1)
    assert "holds no dump. Write one with --xla_dump_to" in dumps(".", status=1)
    assert "It has jit_step, jit_other" in dumps(folder, "--module", "stpe", status=1)
    assert "--module" in dumps(folder, "--module", "(", status=2)
    assert re.search("These did: .*fusion", dumps(folder, "--diff", "algsmip", status=1))
    compile_both(xla_dump_to="plain")
    assert "--xla_dump_hlo_pass_re" in dumps("plain", "--diff", "algsimp", status=1)
