import copy
import pickle
import sys
from pathlib import Path

import jax
import numpy as np
import pydantic
import pytest
from support import ROOT, child, options_used, python

from xlaflags import DebugOptions, FlagError, FlagWarning, parse


def test_is_an_immutable_value():
    options = DebugOptions(xla_dump_to=Path("d"), xla_backend_extra_options={"k": 1})
    assert options == parse("--xla_backend_extra_options=k=1 --xla_dump_to=d")
    assert len({options, pickle.loads(pickle.dumps(options)), copy.deepcopy(options)}) == 1
    with pytest.raises(AttributeError, match="immutable"):
        options.xla_dump_to = "e"
    with pytest.raises(TypeError):
        options.xla_backend_extra_options["k"] = "2"


def test_an_attribute_is_the_value_set_or_else_the_default():
    options = DebugOptions(xla_gpu_detect_nan="fail", xla_gpu_autotune_level=np.int64(2))
    assert (options.xla_gpu_detect_nan, options.xla_gpu_autotune_level) == (
        "DETECTION_MODE_FAIL",
        2,
    )
    assert options.without("xla_gpu_autotune_level").xla_gpu_autotune_level == 4
    with pytest.raises(AttributeError, match="Did you mean --xla_dump_to"):
        options.xla_dump_too  # noqa: B018


def test_layers_combine_lists_and_maps_and_remember_origins():
    low = parse(
        "--xla_disable_hlo_passes=a,b --xla_backend_extra_options=x=1,y=1 --xla_dump_to=low",
        origin="low",
    )
    high = DebugOptions(xla_disable_hlo_passes=["b", "c"], xla_backend_extra_options={"y": "2"})
    both = low | high
    assert both.xla_disable_hlo_passes == ("a", "b", "c")
    assert both.xla_backend_extra_options == {"x": "1", "y": "2"}
    assert [
        both.origin(name) for name in ("xla_dump_to", "xla_disable_hlo_passes", "xla_cpu_ftz")
    ] == ["low", "DebugOptions()", "default"]
    cleared = both | DebugOptions(xla_disable_hlo_passes=[], xla_backend_extra_options={})
    assert cleared.to_proto() == parse("--xla_dump_to=low").to_proto()


def test_signed_items_edit_the_list_beneath():
    edited = DebugOptions(xla_gpu_enable_command_buffer=["fusion", "cublas"]) | parse(
        "--xla_gpu_enable_command_buffer=+while,-fusion"
    )
    assert edited.xla_gpu_enable_command_buffer == ("CUBLAS", "WHILE")


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ({"xla_dump_to": 3}, "takes a string"),
        ({"xla_gpu_autotune_level": True}, "whole number"),
        ({"xla_gpu_autotune_level": 2**31}, "32 bits"),
        ({"xla_gpu_autotune_level": 1.5}, "whole number"),
        ({"xla_dump_hlo_as_text": "yes"}, "true or false"),
        ({"xla_dump_hlo_pass_re": "(?=x)"}, "RE2"),
        ({"xla_force_host_platform_device_count": 0}, "at least 1"),
        ({"xla_gpu_detect_nan": "loud"}, "one of none, warning, fail"),
        ({"xla_disable_hlo_passes": [1]}, "list"),
        ({"xla_dump_to": None}, "takes a string"),
        ({"xla_dump_to": "a\0b"}, "NUL"),
    ],
)
def test_bad_values_are_refused(flags, said):
    with pytest.raises(FlagError, match=said) as caught:
        DebugOptions(**flags)
    assert {caught.value.flag: caught.value.value} == flags


def test_an_unknown_name_gets_the_closest_real_one():
    with pytest.raises(ValueError, match="unknown flag --xla_dump_too") as caught:
        DebugOptions(xla_dump_too="d")
    assert pickle.loads(pickle.dumps(caught.value)).suggestion == "xla_dump_to"


def test_a_removed_keyword_is_migrated_with_one_warning_at_the_callers_line():
    with pytest.warns(FlagWarning, match="removed in jaxlib 0.7.2") as caught:
        options = DebugOptions(xla_gpu_graph_level=0)
    assert (options.xla_gpu_enable_command_buffer, [w.filename for w in caught]) == ((), [__file__])


@pytest.mark.parametrize(
    "flags", [{"xla_dump_hlo_text_to": "d"}, {"xla_detailed_logging": False}, {"xla_tpu_x": 1}]
)
def test_to_flags_refuses_what_xla_cannot_take(flags):
    with pytest.raises(FlagError, match="xlaflags exec"):
        DebugOptions(**flags).to_flags()


def test_jit_takes_compiler_options(tmp_path):
    options = parse(
        "--xla_gpu_detect_nan=fail --xla_gpu_enable_command_buffer=+while --xla_disable_hlo_passes=cse,dce --xla_gpu_executable_terminate_timeout=9"
    )
    options |= DebugOptions(xla_dump_to=tmp_path)
    jax.jit(lambda x: x + 1, compiler_options=options.to_compiler_options())(1.0)
    for line in (
        "DETECTION_MODE_FAIL",
        "command_buffer: WHILE",
        'passes: "dce"',
        "terminate_timeout_seconds: 9",
    ):
        assert line in options_used(tmp_path)
    for refused in (
        "--xla_backend_extra_options=a",
        "--xla_hlo_profile",
        "--xla_force_host_platform_device_count=2",
    ):
        with pytest.raises(FlagError, match="compiler_options"):
            parse(refused).to_compiler_options()


def test_works_as_a_field_of_a_pydantic_model():
    class Experiment(pydantic.BaseModel):
        options: DebugOptions = DebugOptions()

    experiment = Experiment(
        options={"xla_gpu_enable_command_buffer": ["-fusion"], "xla_dump_to": "d"}
    )
    assert Experiment.model_validate_json(experiment.model_dump_json()) == experiment
    assert Experiment(options=parse("--xla_dump_to=d")).options.xla_dump_to == "d"
    assert "options" in Experiment.model_json_schema()["properties"]
    with pytest.raises(pydantic.ValidationError, match="xla_dump_to"):
        Experiment(options={"xla_dump_too": "d"})


def test_options_need_neither_jax_nor_jaxlib():
    python("""
        import sys, xlaflags
        (xlaflags.parse("--xla_dump_to=d") | xlaflags.DebugOptions(xla_cpu_ftz=False)).to_proto()
        assert not {"jax", "jaxlib"} & set(sys.modules)
    """)


@pytest.mark.slow
def test_a_type_checker_knows_the_flags(write):
    source = write(
        "user.py",
        "import xlaflags\nxlaflags.override(xla_dump_to='d')\nxlaflags.override(xla_dump_to=3)\n",
    )
    config = write(
        "mypy.ini",
        "[mypy]\nfollow_imports = silent\n[mypy-jax.*,jaxlib.*,numpy.*,pydantic.*]\nfollow_imports = skip\nfollow_imports_for_stubs = true\n",
    )
    report = child(
        sys.executable,
        "-m",
        "mypy",
        "--config-file",
        config,
        source,
        env={"MYPYPATH": ROOT},
        status=1,
    ).stdout
    assert 'user.py:3: error: Argument "xla_dump_to"' in report
    assert "Found 1 error" in report
