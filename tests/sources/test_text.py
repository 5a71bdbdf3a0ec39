import pytest

from xlaflags import FlagError, FlagWarning, parse, parse_known_args

TEXT = "--xla_dump_hlo_as_text"


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (f"{TEXT} threads=1 --xla_dump_to=d", f"{TEXT} --xla_dump_to=d"),
        (f"{TEXT} \\\n --xla_dump_to=d", f"{TEXT} --xla_dump_to=d"),
        (f"{TEXT} # --xla_dump_to=no\n--xla_dump_to=d", f"{TEXT} --xla_dump_to=d"),
        (f'{TEXT} "--xla_dump_to=d"', f"{TEXT} --xla_dump_to=d"),
        ("\u2013xla_dump_to=d", "--xla_dump_to=d"),
        ("-xla_dump_to=d", "--xla_dump_to=d"),
        ("--XLA-Dump-To=d", "--xla_dump_to=d"),
        ("--dump_hlo_as_text", TEXT),
        ("--xla_dump_to = d", "--xla_dump_to=d"),
        ("--xla_dump_to=\u201cd e\u201d", "--xla_dump_to='d e'"),
        ("--noxla_cpu_ftz", "--xla_cpu_ftz=false"),
        (f"--xla_dump_to=d,{TEXT}", f"--xla_dump_to=d {TEXT}"),
        (f"--xla_dump_to=d\xa0{TEXT}", f"--xla_dump_to=d {TEXT}"),
        (f"--xla_dump_to='d {TEXT}", f"--xla_dump_to=d {TEXT}"),
        ("--xla_disable_hlo_passes=a, b", "--xla_disable_hlo_passes=a,b"),
        ("--xla_dump_to=C:/My Files/x", "--xla_dump_to='C:/My Files/x'"),
        ("--xla_gpu_detect_nan=FAIL", "--xla_gpu_detect_nan=fail"),
        ("--xla_gpu_graph_level=0", "--xla_gpu_enable_command_buffer="),
        ("--xla_gpu_enable_triton_softmax_fusion=true", ""),
        ("--xla_generate_hlo_text_to=d", "--xla_dump_hlo_text_to=d"),
        (" ", ""),
    ],
)
def test_a_clear_slip_is_repaired_with_one_warning(written, meant):
    with pytest.warns(FlagWarning) as caught:
        assert parse(written) == parse(meant)
    assert len(caught) == 1


def test_old_async_flags_add_up():
    with pytest.warns(FlagWarning):
        options = parse(
            "--xla_gpu_enable_async_all_gather=false --xla_gpu_enable_async_all_reduce=0"
        )
    assert options.to_flags() == "--xla_gpu_disable_async_collectives=ALLGATHER,ALLREDUCE"


@pytest.mark.parametrize(
    ("written", "said"),
    [
        (f"{TEXT} false", f"Write {TEXT}=false"),
        ("--xla_dump_to d", "Write --xla_dump_to=d"),
        ("--xla_dump_to", "--xla_dump_to=VALUE"),
        ("--xla_gpu_autotune_level=true", "whole number"),
        ("--xla_gpu_autotune_level=x --xla_gpu_autotune_level=1", "not 'x'"),
        (f"{TEXT} stray --bogus", "unknown flag --bogus"),
        ("missing.txt", "cannot read missing.txt"),
        (f"{TEXT} " * 200_000, "limit of 4 MiB"),
    ],
    ids=lambda value: value[:30],
)
def test_an_unclear_flag_is_an_error(written, said):
    with pytest.raises(FlagError, match=said):
        parse(written)


def test_the_value_may_name_a_file(write):
    clean = parse(str(write("clean", f"--xla_dump_to=d\r\n\r\n{TEXT}\r\n")))
    assert clean == parse(f"--xla_dump_to=d {TEXT}")
    with pytest.warns(FlagWarning, match="loses --xla_dump_to"):
        assert parse(str(write("saved", f"\ufeff# mine\r\n--xla_dump_to=d\r\n{TEXT}"))) == clean
    with pytest.raises(FlagError, match=r"typo:2: unknown flag"):
        parse(str(write("typo", f"{TEXT}\n--xla_dump_too=d")))


def test_ten_thousand_flags():
    options = parse(
        " ".join(f"--xla_disable_hlo_passes=p{i} --xla_gpu_autotune_level={i}" for i in range(5000))
    )
    assert (len(options.xla_disable_hlo_passes), options.xla_gpu_autotune_level) == (5000, 4999)


def test_known_args_are_taken_and_the_rest_left_in_order():
    argv = [
        "a",
        "--lr",
        "1",
        "--xla_dump_to",
        "my dir",
        "--noxla_cpu_ftz",
        TEXT,
        "b",
        "--",
        "--xla_dump_to=theirs",
    ]
    options, rest = parse_known_args(argv)
    assert options == parse(["--xla_dump_to=my dir", "--xla_cpu_ftz=false", TEXT])
    assert rest == ["a", "--lr", "1", "b", "--", "--xla_dump_to=theirs"]
    assert options.origin("xla_dump_to") == "command line"
    for unclear in (["--xla_dump_too=d"], [TEXT, "false"]):
        with pytest.raises(FlagError):
            parse_known_args(unclear)


@pytest.mark.parametrize(
    "words", [["--xla_tpu_scoped_vmem_limit_kib", "65536"], ["--xla_cpu_enable_fast_math", "0"]]
)
def test_a_value_after_a_space_is_never_read_as_true(words):
    with pytest.raises(FlagError, match=f"Write {'='.join(words)}"):
        parse(words)
