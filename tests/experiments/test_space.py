import re
import tomllib

import pytest
from support import ROOT

import xlaflags
from xlaflags import FlagError, parse
from xlaflags.experiments.tune import space
from xlaflags.experiments.tune.plan import Plan
from xlaflags.registry import installed
from xlaflags.sources import text

OURS = tomllib.loads((ROOT / "xlaflags/experiments/tune/space.toml").read_text())
ALL_OPS = {op for ops in OURS["relevant"].values() for op in ops}


def offered(platform="cpu", ops=ALL_OPS, objective="run", inexact=False, path=None):
    plan = Plan(objective=objective, inexact=inexact, space=path)
    return [str(move.options) for move in space.moves(platform, ops, plan)]


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_each_candidate_is_one_that_xla_takes_or_is_for_another_release(platform):
    usable = offered(platform, objective="compile", inexact=True)
    kinds = *space._KINDS, "long_shots"
    for flags in usable:  # XLA's own parser takes each, and reads what we meant.
        assert installed().ask(flags) == parse(flags).to_proto(), flags
    for flags in (flags for kind in kinds for flags in OURS[platform].get(kind, ())):
        findings = [f.message for item in text.read(flags, "", installed()) for f in item.findings]
        if findings:
            assert re.search("needs jaxlib|removed in jaxlib|does nothing in jaxlib", findings[0])
        else:
            assert str(parse(flags)) in usable


def test_fast_math_is_offered_only_on_request():
    assert "fast_math" not in str(offered() + offered(objective="compile"))
    assert "--xla_cpu_enable_fast_math=true" in offered(inexact=True)
    mixed = parse("--xla_cpu_enable_fast_math --xla_cpu_prefer_vector_width=512")
    assert list(space.exact_part(mixed)) == ["xla_cpu_prefer_vector_width"]


def test_flags_known_to_change_results_are_inexact():
    assert not any(word in str(offered()) for word in ("eltwise", "region_analysis"))
    for value, is_exact in [("", True), ("+dot", True), ("-reduce", True), ("+eltwise", False)]:
        options = parse(f"--xla_cpu_experimental_ynn_fusion_type={value}")
        assert bool(space.exact_part(options)) == is_exact


def test_candidates_for_ops_that_the_module_lacks_are_left_out():
    assert "while_loop" in str(offered(ops={"while"}))
    assert "while_loop" not in str(offered(ops={"add"}))


def test_a_users_candidates_come_first_and_only_on_their_platform(write):
    path = write("space.toml", '[cpu]\nexact = ["--xla_cpu_prefer_vector_width=64"]\n')
    assert offered(path=path) == ["--xla_cpu_prefer_vector_width=64", *offered()]
    assert offered("gpu", path=path) == offered("gpu")


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        ("[cpu", "not valid TOML"),
        ("exact = []", r"under \[cpu\]"),
        ("[cpu]\nexcat = []", "The keys are"),
        ('[cpu]\nexact = "--xla_cpu_use_onednn"', "list of flag strings"),
        ('[gpu]\ninexact = ["--xla_gpu_ftzz"]', r"\[gpu\] inexact.*Did you mean"),
    ],
)
def test_a_bad_space_file_is_refused_with_its_place(write, content, advice):
    with pytest.raises(FlagError, match=f"space.toml.*{advice}"):
        space.read(write("space.toml", content))


def test_a_candidate_may_add_to_the_users_flags_but_not_overrule_them():
    given = parse(
        "--xla_backend_extra_options=xla_a=1 --xla_disable_hlo_passes=cse "
        "--xla_cpu_prefer_vector_width=128"
    )
    assert space.contradicts(parse("--xla_backend_extra_options=xla_a=2"), given)
    assert space.contradicts(parse("--xla_cpu_prefer_vector_width=512"), given)
    assert not space.contradicts(parse("--xla_backend_extra_options=xla_b=2"), given)
    assert not space.contradicts(parse("--xla_disable_hlo_passes=dce"), given)


def test_parts_are_single_items_that_add_up_to_the_whole():
    whole = parse(
        "--xla_backend_extra_options=xla_a=1,xla_b --xla_disable_hlo_passes=cse,dce "
        "--xla_cpu_experimental_ynn_fusion_type="
    )
    assert len(space.parts(whole)) == 5
    assert space.combined(space.parts(whole)) == whole
    assert space.is_idle(parse("--xla_backend_optimization_level=3"), xlaflags.DebugOptions())


def test_candidates_also_come_from_the_installed_jaxlib():
    listed = str(OURS["cpu"])
    derived = [flags for flags in offered() if flags not in listed]
    assert "--xla_llvm_enable_noalias_metadata=false" in derived
    assert any("xla_backend_extra_options" in flags for flags in derived)
    assert not re.search("math|ftz|mock|eltwise", str(derived).lower())
