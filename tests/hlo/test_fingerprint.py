"""A module has one fingerprint, in whichever form it is met, and rules can go by it."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from support import ADD, document, options_used, python

import xlaflags
from xlaflags.hlo import fingerprint_cache
from xlaflags.hlo.fingerprint import Lowering
from xlaflags.sources.config import Config, Rule

TABLE = np.arange(64, dtype="f")


def mixed(x):
    def loss(x):
        return jax.lax.scan(lambda h, row: (0.5 * h * row, h), x[:8], x.reshape(8, 8))[1].sum()

    y = jax.lax.cond(x[0] > 0, lambda: x * TABLE, lambda: jax.grad(loss)(x))
    y += jax.random.normal(jax.random.key(0), (64,)).at[jnp.array([1, 2])].add(-0.0)
    jax.debug.print("{}", y[0])
    square = y.reshape(8, 8)
    return (
        jnp.sort(y),
        jax.lax.top_k(y, 3),
        jnp.linalg.cholesky(jnp.matmul(square, square.T, precision="highest")),
        jnp.convolve(y, y).astype(jnp.bfloat16) * 0.1,
        jnp.where(y > 1e-40, jnp.nan, jnp.inf),
        jnp.fft.fft(y) * 1j,
        jnp.cumsum(y),
    )


def sharded(x):
    mesh = jax.make_mesh((2,), ("a",), axis_types=(AxisType.Auto,))
    y = jax.shard_map(lambda x: jax.lax.psum(x, "a"), mesh=mesh, in_specs=P("a"), out_specs=P())(x)
    return jax.lax.with_sharding_constraint(y * TABLE[:32], NamedSharding(mesh, P("a")))


def fingerprint(function, size=64):
    return xlaflags.load_module(jax.jit(function).lower(np.ones(size, "f"))).fingerprint


@pytest.mark.parametrize("function", [mixed, sharded])
def test_every_form_of_a_module_has_the_same_fingerprint(function):
    with xlaflags.override(
        "--xla_dump_to=d --xla_dump_hlo_as_text --xla_dump_hlo_as_proto --xla_dump_computations_to=d"
    ):
        jax.jit(function).lower(TABLE).compile()
    forms = (".before_optimizations.txt", ".before_optimizations.hlo.pb", ".computation.hlo.pb")
    paths = [
        next(Path("d").glob(f"*{function.__name__}{form}")) for form in (*forms, "/module.mlir")
    ]
    assert "constant({...})" in paths[0].read_text()
    assert [xlaflags.load_module(path).fingerprint for path in paths] == [fingerprint(function)] * 4


def test_code_and_shapes_count_but_not_source_lines_or_large_constants():
    usual = fingerprint(lambda x: jnp.sin(x) * TABLE + 1)
    assert re.fullmatch("[0-9a-f]{12}", usual)
    assert fingerprint(lambda y: jnp.sin(y) * (TABLE * 3) + 1) == usual
    others = [
        fingerprint(lambda x: jnp.cos(x) * TABLE + 1),
        fingerprint(lambda x: jnp.sin(x * TABLE) + 1),
        fingerprint(lambda x: jnp.sin(x) * TABLE + 1, size=(2, 64)),
        *(fingerprint(lambda x, n=n: jax.lax.fori_loop(0, n, jnp.add, x)) for n in (5, 5000)),
    ]
    assert len({usual, *others}) == 6


def rule(name, fingerprint, flags):
    return f'[[rule]]\nmodule = "^{name}$"\nfingerprint = "{fingerprint}"\nflags = {{{flags}}}\n'


def test_a_job_gives_a_rule_to_one_of_two_namesakes_and_warns_once_of_stale_rules(write):
    stale = (rule(f"jit_f{n}", f"{n:012}", "xla_cpu_ftz = false") for n in range(1000))
    own = rule("jit_sin", fingerprint(jnp.sin, 5).upper(), 'xla_dump_to = "d"')
    done = python(
        "import jax, numpy as np; [jax.jit(jax.numpy.sin)(np.ones(n, 'f')) for n in (4, 5, 6)]",
        env={"XLAFLAGS_CONFIG": write("c.toml", own + "".join(stale))},
    )
    (dump,) = Path("d").glob("*.before_optimizations.txt")
    assert "f32[5]" in dump.read_text()
    assert done.stderr.count("FlagWarning") == 1
    assert "999 more" in done.stderr


def test_a_rule_acts_on_a_replay_even_one_that_is_rewritten(write):
    path = write("add.txt", ADD.replace("f32[4,3] parameter", "f32[4,3]{0,1} parameter"))
    flags = 'xla_dump_to = "d", xla_cpu_prefer_vector_width = 128'
    write("c.toml", rule("add", xlaflags.load_module(path).fingerprint, flags))
    (entry,) = document("run", path, "--config", "c.toml")["modules"]
    assert "xla_cpu_prefer_vector_width: 128" in options_used("d", "add")
    assert "xla_cpu_prefer_vector_width=128" in str(entry)


def test_the_fingerprint_is_worked_out_only_when_a_name_matches():
    class Costly:
        name = "jit_f"

        @property
        def fingerprint(self):
            raise NotImplementedError

    config = Config(rules=(Rule("", "^jit_g$", None, xlaflags.DebugOptions(), None, "0" * 12),))
    assert config.rules_for(Costly(), "cpu") == []
    assert config.rules_for("jit_g", "cpu") == []


def test_a_fingerprint_is_still_remembered_when_its_source_lines_have_moved():
    def key(function):
        return fingerprint_cache.key(jax.jit(function).lower(np.float32(1)).compiler_ir())

    before = key(lambda x: x + 1)
    assert before == key(lambda x: x + 1) != key(lambda x: x + 2)


def test_a_remembered_fingerprint_is_the_right_one_even_where_modules_share_a_slot(monkeypatch):
    monkeypatch.setenv("XLAFLAGS_CACHE_DIR", "cache")
    monkeypatch.setattr(fingerprint_cache, "_SLOT_DIGITS", 0)
    first, second = (jax.jit(jnp.sin).lower(np.ones(size, "f")) for size in (1, 2))
    for lowered in (first, first, second, first):
        expected = xlaflags.load_module(lowered).fingerprint
        assert Lowering(lowered.compiler_ir()).fingerprint == expected
    assert len(list(Path("cache").glob("fingerprint*"))) == 1
