import pytest
from support import command, document, python

from xlaflags import check


@pytest.mark.parametrize(
    ("text", "kind", "said", "fixed"),
    [
        (
            "--xla_dump_too=d --xla_cpu_ftz",
            "typo",
            "Did you mean --xla_dump_to?",
            "--xla_cpu_ftz=true",
        ),
        (
            "--xla_gpu_graph_level=0",
            "removed",
            "in jaxlib 0.7.2",
            "--xla_gpu_enable_command_buffer=",
        ),
        (
            "--xla_cpu_use_thunk_runtime=false",
            "inert",
            "does nothing",
            "--xla_cpu_use_thunk_runtime=false",
        ),
        ("--xla_cpu_ftz=maybe", "bad_value", "true or false", ""),
        ("--xla_tpu_scoped_vmem_limit_kib=1", "wrong_variable", "LIBTPU_INIT_ARGS", ""),
        ("--tf_xla_auto_jit=2", "wrong_variable", "TF_XLA_FLAGS", ""),
        (
            "--xla_cpu_ftz a=1 --xla_dump_to=d",
            "stops_reading",
            "loses --xla_dump_to",
            "--xla_cpu_ftz=true --xla_dump_to=d",
        ),
        ("--xla_cpu_ftz false", "stops_reading", "read as true", "--xla_cpu_ftz=false"),
        (
            "--xla_dump_to=d,--xla_cpu_ftz",
            "swallowed",
            "next flag",
            "--xla_dump_to=d --xla_cpu_ftz=true",
        ),
        ("\u2014xla_dump_to=d", "pasted", "dash", "--xla_dump_to=d"),
        ("--xla_dump_to=a --xla_dump_to=b", "repeat", "overrides the earlier", "--xla_dump_to=b"),
        (
            "--xla_dump_hlo_pass_re=.*",
            "needs_flag",
            "without --xla_dump_to",
            "--xla_dump_hlo_pass_re=.*",
        ),
        ("--xla_hlo_profile", "carried_out", "xlaflags exec", "--xla_hlo_profile=true"),
        ("--xla_log_hlo_text=.", "carried_out", "aborts", ""),
        (
            "--xla_disable_hlo_passes=a --xla_enable_hlo_passes_only=b",
            "bad_value",
            "both",
            "--xla_disable_hlo_passes=a",
        ),
    ],
)
def test_each_kind_of_finding(text, kind, said, fixed):
    report = check(text)
    assert ([finding.kind for finding in report.findings], report.fixed) == ([kind], fixed)
    assert said in report.findings[0].message


@pytest.mark.parametrize(
    "text",
    [
        "",
        "--xla_dump_to=d --xla_dump_hlo_pass_re=.*",
        "--xla_disable_hlo_passes=a --xla_disable_hlo_passes=b",
    ],
)
def test_a_good_string_has_no_findings(text):
    assert check(text) == ([], text, [])


def test_another_release_need_not_be_installed():
    text = "--xla_gpu_graph_level=2 --xla_cpu_opt_preset=fast_compile"
    assert [(f.kind, f.flag) for f in check(text, jaxlib="0.4.35").findings] == [
        ("too_new", "xla_cpu_opt_preset")
    ]
    assert [(f.kind, f.flag) for f in check(text, jaxlib="0.12.2").findings] == [
        ("removed", "xla_gpu_graph_level")
    ]
    assert "0.4.30" in command("check", "--jaxlib=0.1", status=2).stderr


def test_the_environment_with_its_foreign_flags():
    env = {
        "XLA_FLAGS": "--xla_gpu_graph_level=0",
        "LIBTPU_INIT_ARGS": "---xla_tpu_a=1 --xla_b",
        "TF_XLA_FLAGS": "--xla_dump_to=d",
    }
    report = document("check", env=env, status=1)
    assert [finding["kind"] for finding in report["findings"]] == [
        "removed",
        "spelling",
        "wrong_variable",
    ]
    assert (report["fixed"], report["unverified"]) == (
        "--xla_gpu_enable_command_buffer=",
        ["xla_tpu_a", "xla_b"],
    )
    assert "not verified" in command("check", env={"LIBTPU_INIT_ARGS": "--xla_tpu_a=1"}).stderr


def test_commands_about_flags_import_no_jax():
    python(
        """
        import sys
        from xlaflags.cli import main
        for arguments in (["check"], ["show"], ["list"], ["explain", "xla_dump_to"], ["changes", "0.4.30", "0.10.2"]):
            main(arguments)
        assert not {"jax", "jaxlib", "numpy"} & set(sys.modules)
        """,
        env={"XLA_FLAGS": "--xla_dump_to=d --xla_gpu_graph_level=0"},
    )
