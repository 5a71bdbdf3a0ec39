import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import command, document

from xlaflags.lint.tree import Checker
from xlaflags.registry import installed

FILES = {
    "launch.sh": (
        """#!/bin/sh
# don't mind --xla_dump_too in a comment
touch executed
export XLA_FLAGS="$XLA_FLAGS --xla_dump_to=$(pwd)/${RUN} \\
    --xla_gpu_graph_level=0 --xla_gpu_autotune_level=$LEVEL $MORE \\
    --xla_dump_hlo_as_txt"
export LIBTPU_INIT_ARGS='--xla_tpu_anything=1'
python train.py --xla_dump_to out --xla_flags=mine --xla_gpu_autotune_levl=2
XLA_FLAGS=--xla_bogus true  # xlaflags: ignore
cat <<EOF
it's XLA_FLAGS=--xla_cpu_ftz=maybe
EOF
XLA_FLAGS=$FILE bash -c "XLA_FLAGS='--xla_cpu_ftz junk' python train.py"
""",
        [(5, "removed"), (6, "typo"), (8, "typo"), (11, "bad_value"), (13, "stops_reading")],
    ),
    "Dockerfile": (
        """FROM python
ENV A=1 \\
    XLA_FLAGS="--xla_cpu_ftz \\
    # a comment
    --xla_dump_too=d"
ENV XLA_FLAGS --xla_cpu_ftz --xla_gpu_graph_level=0
""",
        [(5, "typo"), (6, "removed")],
    ),
    "job.yaml": (
        """env:
  - name: XLA_FLAGS
    value: >-
      --xla_cpu_ftz
      --xla_dump_too=d
---
environment:
  - XLA_FLAGS=--xla_cpu_ftz --xla_gpu_graph_level=0
variables:
  XLA_FLAGS: "--xla_gpu_autotune_level=${{ matrix.level }} --xla_tpu_a=1"
run: |
  echo
  XLA_FLAGS="--xla_cpu_ftz=2" pytest
""",
        [(5, "typo"), (8, "removed"), (10, "wrong_variable"), (13, "bad_value")],
    ),
    "train.py": (
        '''"""--xla_dump_too in a docstring, é."""
import os
open("executed", "w")
os.environ["XLA_FLAGS"] = (
    f"--xla_force_host_platform_device_count={count} "
    "--xla_dump_to=d"
    "--xla_dump_hlo_as_text"
)
os.environ["XLA_FLAGS"] += " ".join([" --xla_cpu_ftz", "--xla_gpu_graph_level=%d" % level])
FLAGS = ["--xla_dump_hlo_as_txt", "--xla_dump_to"]
os.environ.setdefault("XLA_FLAGS", os.getenv("MINE", "") + " threads=1 --xla_cpu_ftz")
''',
        [(6, "swallowed"), (9, "removed"), (10, "typo"), (11, "stops_reading")],
    ),
    "gpu.flags": ("--xla_cpu_ftz\n\n--xla_dump_too=d\n", [(3, "typo")]),
    "absl.flags": ("# fine\n--steps=3\n--xla_dump_too=d\n", [(3, "typo")]),
    "job.toml": (
        "[flags]\nxla_dump_to = 'd'\n\n[[rule]]\nmodule = 'a'\nflags = { xla_dump_to = 3 }\n",
        [(6, "bad_value")],
    ),
}


def checked(path, fix=False):
    checker = Checker(installed(), fix)
    checker.check(str(path))
    return [(found.line, found.finding.kind) for found in checker.found if not found.was_fixed]


@pytest.mark.parametrize(
    "saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")], ids=["clean", "windows"]
)
@pytest.mark.parametrize("name", FILES)
def test_findings_and_their_lines(write, tmp_path, name, saved):
    content, expected = FILES[name]
    mark = [(1, "pasted")] * (
        name == "gpu.flags" and saved is not str
    )  # XLA stops at a byte-order mark.
    assert checked(write(name, saved(content))) == mark + expected
    assert not (tmp_path / "executed").exists()


def test_a_folder(write):
    for name in ("a/launch.sh", "b/train.py", ".git/launch.sh", "README.md"):
        write(f"project/{name}", FILES.get(name.split("/")[-1], FILES["launch.sh"])[0])
    report = document("check", "project", status=1)
    assert {finding["file"] for finding in report["findings"]} == {
        "project/a/launch.sh",
        "project/b/train.py",
    }
    assert (
        "project/a/launch.sh:6: unknown flag --xla_dump_hlo_as_txt"
        in command("check", "project", status=1).stdout
    )
    assert "cannot read absent.sh" in command("check", "absent.sh", status=1).stdout


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        (
            "a.sh",
            b'# caf\xe9\r\nXLA_FLAGS="\xe2\x80\x93xla_cpu_ftz --xla_gpu_graph_level=0  --xla_dump_too=d"\r\n',
            b'# caf\xe9\r\nXLA_FLAGS="--xla_cpu_ftz --xla_gpu_enable_command_buffer=  --xla_dump_too=d"\r\n',
        ),
        (
            "a.sh",
            b'XLA_FLAGS="$XLA_FLAGS --xla_gpu_enable_async_all_gather=true"',
            b'XLA_FLAGS="$XLA_FLAGS"',
        ),
        (
            "a.sh",
            b'XLA_FLAGS="--xla_gpu_enable_async_all_gather --xla_gpu_enable_async_all_reduce"',
            b'XLA_FLAGS=""',
        ),
        ("a.sh", b'XLA_FLAGS=" --xla_gpu_enable_async_all_gather "', None),
        ("a.sh", b"XLA_FLAGS=--xla_dump_to=d,--xla_cpu_ftz", None),
        ("a.sh", b'XLA_FLAGS="--xla_gpu_graph_level=$LEVEL"', None),
        (
            "a.py",
            b'XLA_FLAGS = "--xla_dump_to=d,--xla_cpu_ftz"',
            b'XLA_FLAGS = "--xla_dump_to=d --xla_cpu_ftz"',
        ),
        ("a.py", b'run(["--xla_gpu_enable_async_all_gather=true"])', None),
        (
            "a.flags",
            b"\xef\xbb\xbf--xla_cpu_ftz\n-xla_dump_to=d\n",
            b"--xla_cpu_ftz\n--xla_dump_to=d\n",
        ),
    ],
)
def test_fix_changes_only_what_is_certain(write, name, before, after):
    path = write(name, before)
    path.chmod(0o751)
    checked(path, fix=True)
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (after or before, 0o751)


PIECES = ["XLA_FLAGS", "=", ":", " ", "\n", '"', "'", "\\", "$", "{", "}", "(", "#", "<<E", "\nE\n", "ENV ", "- ", "--xla_cpu_ftz", "--xla_gpu_graph_level=0", "\u2013", "\r"]  # fmt: skip


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from(PIECES), max_size=14).map("".join),
    st.sampled_from(["a.sh", "a.py", "a.yaml", "a.flags", "a.toml"]),
)
def test_any_text_can_be_checked_and_fixed(write, text, name):
    path = write(name, text)
    assert len(checked(path)) >= len(checked(path, fix=True))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("Dockerfile", 'CMD ["python", "--xla_cpu_ftz=true","--xla_gpu_autotune_level=0"]\n'),
        ("pixi.toml", 'arguments = [\n  "--xla_cpu_ftz=true",\n  "--xla_gpu_autotune_level={n}"]'),
        ("ruff.toml", "[lint]\nselect = []\n"),
        ("notes.sh", "echo xla_gpu_graph_level is gone\n"),
        ("prefix.py", 'ours = argument.startswith("--xla_")\n'),
        ("unrelated.py", "print 'no flags here'\n"),
    ],
)
def test_text_that_only_resembles_a_bad_flag_is_left_alone(write, name, content):
    checker = Checker(installed(), fix=False)
    checker.check(str(write(name, content)))
    assert checker.found == []


def test_flags_of_a_config_file_that_clash_are_found(write):
    rule = '[[rule]]\nmodule = "a"\nflags = { xla_enable_hlo_passes_only = ["dce"] }'
    write("job.toml", f'[flags]\nxla_disable_hlo_passes = ["cse"]\n{rule}')
    assert "job.toml:5: XLA aborts if" in command("check", "job.toml", status=1).stdout
