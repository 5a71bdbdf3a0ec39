"""What jaxlib cannot take as it is: each case checks the values that come out."""

import ml_dtypes
import numpy as np
import pytest

import xlaflags
from xlaflags import RunError

SUM = "sum { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) }"
NEGATE = "minus { a = f32[4] parameter(0) ROOT b = f32[4] negate(a) }"
X = np.arange(1, 5, dtype=np.float32)


def run(body, *arguments, header="", others="", **how):
    text = f"HloModule m{header}\n{others}\nENTRY main {{ {body} }}"
    return xlaflags.run(text, arguments or None, repeats=2, **how)


def values(result):
    return [np.asarray(output).tolist() for output in result.outputs]


def test_nested_tuples_flatten_depth_first_and_keep_64_bits():
    shape = "((f64[], s64[]), token[], c128[], ())"
    result = run(f"ROOT p = {shape} parameter(0)", 1 + 2**-40, 2**40 + 1, 1 + 2**-40j)
    assert values(result) == [1 + 2**-40, 2**40 + 1, [], 1 + 2**-40j]


@pytest.mark.parametrize("name", ["bf16", "f8e4m3fn", "f8e5m2", "f4e2m1fn", "s4", "u2"])
def test_narrow_types_go_in_and_come_out(name):
    x = np.array([0, 1, 2, 3]).astype(xlaflags.Shape(name).dtype)
    body = f"""x = {name}[4] parameter(0) y = f32[4] convert(x)
        r = {name}[4] reverse(x), dimensions={{0}} ROOT t = (f32[4], {name}[4]) tuple(y, r)"""
    result = run(body, x)
    assert [np.asarray(a).astype(int).tolist() for a in result.outputs] == [
        [0, 1, 2, 3],
        [3, 2, 1, 0],
    ]


def test_layouts_change_no_value_but_give_a_bitcast_its_meaning():
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    body = """x = f32[2,3]{0,1} parameter(0) n = f32[2,3]{0,1} negate(x) b = f32[6]{0} bitcast(x)
        h = u16[12]{0} bitcast(x) ROOT t = (f32[2,3]{0,1}, f32[6], u16[12]) tuple(n, b, h)"""
    stored = x.T.ravel()
    assert values(run(body, x)) == [(-x).tolist(), stored.tolist(), stored.view("u2").tolist()]


def test_aliased_arguments_are_whole_for_every_run():
    header = ", input_output_alias={ {0}: (0, {1}, must-alias) }"
    body = """p = (s32[], f32[4]) parameter(0) x = f32[4] get-tuple-element(p), index=1
        n = f32[4] negate(x) ROOT t = (f32[4]) tuple(n)"""
    x = xlaflags.fake_data("f32[4]")
    result = run(body, 1, x, header=header)
    assert values(result) == [(-np.asarray(x)).tolist()]
    assert result.memory["outputs"] < result.memory["arguments"]


def test_dynamic_dimensions_fill_their_bound_or_take_the_size_given():
    assert values(run("x = f32[<=4] parameter(0) ROOT n = f32[<=4] negate(x)", X)) == [list(-X)]
    body = """x = f32[4] parameter(0) n = s32[] parameter(1) z = f32[] constant(0)
        d = f32[<=4] set-dimension-size(x, n), dimensions={0}
        ROOT r = f32[] reduce(d, z), dimensions={0}, to_apply=sum"""
    assert values(run(body, X, 2, others=SUM)) == [3]


@pytest.mark.parametrize(
    ("ops", "note"),
    [
        ("ROOT y = f32[4] fusion(x), kind=kInput, calls=minus", "optimized again"),
        (
            "s = ((f32[4]), f32[4], s32[]) async-start(x), calls=minus ROOT y = f32[4] async-done(s)",
            "Asynchronous",
        ),
        (
            "s = (f32[4], f32[4], u32[]) copy-start(x) c = f32[4] copy-done(s) ROOT y = f32[4] negate(c)",
            "Asynchronous",
        ),
    ],
)
def test_fusions_and_asynchronous_ops_run_as_plain_ones(ops, note):
    result = run(f"x = f32[4] parameter(0) {ops}", X, others=NEGATE)
    assert values(result) == [list(-X)]
    assert note in result.notes[0]


def test_a_constant_may_be_a_tuple():
    assert values(run("ROOT c = (f32[2], s32[]) constant(({1, 2}, 3))")) == [[1, 2], 3]


def test_infeed_is_fed_and_outfeed_is_returned():
    body = """k = token[] after-all() i = (f32[8], token[]) infeed(k)
        x = f32[8] get-tuple-element(i), index=0 n = f32[8] negate(x)
        o = token[] outfeed(n, k), outfeed_shape=f32[8] ROOT r = f32[8] copy(x)"""
    fed, sent = run(body).outputs
    assert len(np.unique(fed)) == 8
    np.testing.assert_array_equal(sent, -np.asarray(fed))


def test_infeed_and_outfeed_in_a_loop_do_not_hang():
    others = """more { p = s32[] parameter(0) n = s32[] constant(1000) ROOT l = pred[] compare(p, n), direction=LT }
        next { p = s32[] parameter(0) k = token[] after-all() i = (s32[], token[]) infeed(k)
          x = s32[] get-tuple-element(i), index=0 o = token[] outfeed(x, k), outfeed_shape=s32[]
          ROOT q = s32[] add(p, x) }"""
    body = "z = s32[] constant(0) ROOT w = s32[] while(z), condition=more, body=next"
    assert values(run(body, others=others))[0] >= 1000


@pytest.mark.parametrize(
    ("header", "groups", "count"), [(", replica_count=4", "{}", 4), ("", "{{0,1,2}}", 3)]
)
def test_replicas_are_counted_from_the_header_or_the_collectives(header, groups, count):
    body = f"x = f32[4] parameter(0) ROOT y = f32[4] all-reduce(x), replica_groups={groups}, to_apply=sum"
    result = run(body, X, header=header, others=SUM)
    assert (result.devices, values(result)) == (count, [list(count * X)])


def test_replicas_and_partitions_combine():
    body = """x = f32[4] parameter(0), sharding={devices=[2]1,0}
        ROOT y = f32[4] all-reduce(x), replica_groups={{0,1}}, to_apply=sum, sharding={devices=[2]1,0}"""
    result = run(body, X, others=SUM)
    assert (result.devices, values(result)) == (4, [list(2 * X)])


def test_shards_may_be_uneven():
    body = """x = f32[4] parameter(0), sharding={devices=[3]0,1,2}
        ROOT y = f32[4] negate(x), sharding={devices=[3]0,1,2}"""
    result = run(body, X)
    assert (result.devices, values(result)) == (3, [list(-X)])


def test_code_that_is_already_each_devices_own_is_not_split_again():
    body = """i = u32[] partition-id() r = u32[1] reshape(i)
        ROOT all = u32[4] all-gather(r), channel_id=1, replica_groups={{0,1,2,3}},
          use_global_device_ids=true, dimensions={0}"""
    result = run(body, header=", num_partitions=4")
    assert values(result) == [[0, 1, 2, 3]]
    assert "already split" in result.notes[0]


def test_too_few_devices_is_an_error_that_gives_the_count():
    with pytest.raises(RunError, match=r"needs 64 devices.*device_count=64"):
        run("ROOT x = f32[4] parameter(0)", header=", replica_count=64")


def test_an_unknown_custom_call_is_named():
    with pytest.raises(RunError, match="The module calls vendor_op"):
        run('ROOT y = f32[4] custom-call(), custom_call_target="vendor_op"')


def test_scalars_take_the_type_of_their_parameter():
    (output,) = run("ROOT x = bf16[] parameter(0)", 0.5).outputs
    assert (output.dtype, float(output)) == (ml_dtypes.bfloat16, 0.5)
