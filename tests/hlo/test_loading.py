import gzip
import io
import pickle
from pathlib import Path

import jax
import numpy as np
import pytest
from google.protobuf import text_format
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ADD, ROOT, python

import xlaflags
from xlaflags import ModuleError, Shape, load_module
from xlaflags.hlo import inputs

STABLEHLO = """module @add {
  func.func @main(%x: tensor<4x3xf32>, %y: tensor<4x3xf32>) -> tensor<4x3xf32> {
    %0 = stablehlo.add %x, %y : tensor<4x3xf32>
    return %0 : tensor<4x3xf32>
  }
}
"""
X = np.arange(12, dtype=np.float32).reshape(4, 3)


def lowered():
    def add(x, y):
        return x + y

    return jax.jit(add).lower(X, X)


def bytecode():
    stream = io.BytesIO()
    lowered().compiler_ir().operation.write_bytecode(stream)
    return stream.getvalue()


def proto():
    return load_module(ADD).to_proto()


FORMATS = {
    "text": lambda: ADD.encode(),
    "text from Windows": lambda: b"\xef\xbb\xbf" + ADD.replace("\n", "\r\n").encode(),
    "text without a header": lambda: ADD.partition("\n")[2].encode(),
    "HloProto": lambda: proto().SerializeToString(),
    "HloModuleProto": lambda: proto().hlo_module.SerializeToString(),
    "gzip": lambda: gzip.compress(proto().SerializeToString()),
    "text HloProto": lambda: text_format.MessageToString(proto()).encode(),
    "text HloModuleProto": lambda: text_format.MessageToString(proto().hlo_module).encode(),
    "StableHLO": STABLEHLO.encode,
    "StableHLO without main": STABLEHLO.replace("@main", "@only").encode,
    "StableHLO bytecode": bytecode,
    "portable StableHLO": lambda: (
        jax.export.export(jax.jit(lambda x, y: x + y))(X, X).mlir_module_serialized
    ),
}


@pytest.mark.parametrize("kind", FORMATS)
def test_a_format_is_known_by_its_content(kind, write):
    module = load_module(write("misleading name é.txt", FORMATS[kind]()))
    assert module.parameter_shapes == (Shape.parse("f32[4,3]"),) * 2
    assert str(module.output_shape) == "f32[4,3]"
    np.testing.assert_array_equal(xlaflags.run(module, [X, X], repeats=1).outputs[0], X + X)


def test_text_bytes_messages_and_lowered_functions_load():
    for source in (
        ADD,
        ADD.encode(),
        proto(),
        lowered(),
        pickle.loads(pickle.dumps(load_module(ADD))),
    ):
        module = load_module(source)
        assert module.name.endswith("add")
        assert load_module(module.to_text()).parameter_shapes == module.parameter_shapes


def test_a_buffer_assignment_survives_loading():
    with xlaflags.override(xla_dump_to="dump", xla_dump_hlo_as_proto=True):
        lowered().compile()
    (path,) = Path("dump").glob("*after_optimizations.hlo.pb")
    original = type(proto()).FromString(path.read_bytes()).buffer_assignment
    assert original.buffer_allocations
    assert load_module(path).to_proto().buffer_assignment == original


def test_one_of_several_modules_is_picked_by_name():
    both = ADD + ADD.replace("HloModule add", "HloModule other")
    assert load_module(both, "oth").name == "other"
    with pytest.raises(ModuleError, match=r"2 modules were found \(add, other\)"):
        load_module(both)
    with pytest.raises(ModuleError, match="no module matches 'third'"):
        load_module(both, "third")


def test_shortened_constants_are_known_whatever_their_attributes():
    module = load_module("""ENTRY main {
      whole = f32[2] constant({1, 2}), metadata={op_name="constant({...})"}
      ROOT short = f32[20] constant({...}), backend_config={"queue":"0"}
    }""")
    assert [name.split(".")[0] for name in module.unknown_constants] == ["short"]


def test_a_plain_folder_offers_every_file(write):
    write("folder/module_add.hlo", ADD)
    assert load_module("folder").name == "add"


@pytest.mark.parametrize(
    ("root", "message"),
    [
        ("f32[3] add(x, x)", r"^bad.hlo:4: .*does not verify.*add"),
        ("s32[2] negate(x)", r"^bad.hlo:4: .*does not verify.*negate"),
        ("f32[300] bitcast(x)", r"^bad.hlo:4: .*cannot be bitcast"),
        ("f32[3] reshape(x)", r"(?s)^bad.hlo.*f32\[3\]"),  # Some releases abort on this one.
        ("f32[2] add(x x)", r"^bad.hlo:4: not valid HLO"),
        ("f32[2] frobnicate(x)", r"(?s)^bad.hlo:4: .*release other than jaxlib"),
    ],
)
def test_a_faulty_module_is_an_exception_with_its_place(root, message, write):
    write(
        "bad.hlo", f"HloModule bad\nENTRY main {{\n  x = f32[2] parameter(0)\n  ROOT y = {root}\n}}"
    )
    with pytest.raises(ModuleError, match=message) as caught:
        load_module("bad.hlo")
    assert "bytecode" not in str(caught.value)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("missing.hlo", "cannot read missing.hlo"),
        (b"", "holds no module"),
        (b"\x00\x01\x02", "neither HLO text"),
        (b"\x1f\x8bnot gzip", "damaged"),
        (ADD.encode("utf-16"), "UTF-8"),
        (ADD.replace("add\n", "add, replica_count=0\n"), "at least 1"),
        (STABLEHLO.replace("4x3", "?x3"), "unknown size"),
        ("ENTRY e { ROOT c = f32[99999,99999]{1,0} constant({...}) }", "2 GiB"),
        (42, "from a int"),
    ],
)
def test_what_is_no_module_is_refused_with_the_cause(source, message):
    with pytest.raises(ModuleError, match=message):
        load_module(source)


@pytest.fixture(scope="module")
def samples():
    captures = sorted((ROOT / "tests/data/captures").iterdir())
    texts = [FORMATS[kind]() for kind in ("text", "text HloProto", "StableHLO")]
    return texts + [path.read_bytes() for path in captures]


@pytest.mark.filterwarnings("ignore::xlaflags.FlagWarning")
@settings(max_examples=80)
@given(st.integers(0, 4), st.integers(0, 10**4), st.integers(0, 6), st.binary(max_size=3))
def test_a_damaged_file_loads_or_raises_our_own_error(samples, which, at, cut, inserted):
    sample = samples[which]
    at %= len(sample)
    try:
        described = repr(load_module(sample[:at] + inserted + sample[at + cut :]))
    except ModuleError as error:
        described = str(error)
    assert described.startswith(("<Module ", "bytes"))


@given(
    st.text("fs32pred[](),<=? {}01", max_size=30) | st.from_regex(r"\((f32\[(<=)?\d\],?){0,3}\)")
)
def test_a_shape_prints_as_it_parses_or_is_refused(text):
    try:
        shape = Shape.parse(text)
    except ModuleError as error:
        assert "is not a shape" in str(error)
    else:
        assert Shape.parse(str(shape)) == shape


def test_tuples_nested_past_the_limit_are_refused():
    shape = "(" * 50_000 + "f32[]" + ")" * 50_000
    with pytest.raises(xlaflags.ModuleError, match="nested more than 32 deep"):
        xlaflags.load_module(f"ENTRY main {{ x = {shape} parameter(0) }}")


def test_printing_a_module_before_jax_is_imported_leaves_xla_quiet(monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)
    script = f"import xlaflags; xlaflags.load_module({ADD!r}).to_text(); import jax; jax.devices()"
    assert python(script).stderr == ""


def test_a_stream_past_the_limit_is_refused_and_not_cut(monkeypatch):
    monkeypatch.setattr(inputs, "MAX_MESSAGE_BYTES", len(ADD))
    too_long = f"{ADD}\n{ADD}".encode()
    with pytest.raises(ModuleError, match="larger than the limit"):
        load_module(gzip.compress(too_long))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(too_long)))
    with pytest.raises(ModuleError, match=r"^standard input is larger than the limit"):
        load_module("-")
    with pytest.raises(ModuleError, match=r"^/dev/zero is larger than the limit"):
        load_module("/dev/zero")
