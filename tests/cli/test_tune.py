import os
import signal
import sys
from pathlib import Path

import pytest
from support import ADD, ROOT, child, command, options_used, validated

from xlaflags import cli
from xlaflags.experiments.tune import space
from xlaflags.experiments.tune.tuner import Tuner
from xlaflags.registry import installed
from xlaflags.sources import config_file

KEY = "xla_backend_optimization_level"
OPTIMIZED = f"--{KEY}=2"
# Rules outrank a file's [flags], so these leave room for a sure win on any jaxlib.
UNFUSED = '[flags]\nxla_disable_hlo_passes = ["fusion"]\n'
UNOPTIMIZED = f"# Mine.\n[flags]\n{KEY} = 0\n"
EARLIER = """[[rule]]
module = "^square$"
platform = "cpu"
flags = { xla_disable_hlo_passes = [], xla_gpu_autotune_level = 0 }
measured_on = { jaxlib = "0.9.0", device = "old" }
"""
SQUARE = """HloModule square
ENTRY main {
  x = f32[64] parameter(0)
  wide = f32[64,64] broadcast(x), dimensions={0}
  tall = f32[64,64] broadcast(x), dimensions={1}
  ROOT sum = f32[64,64] add(wide, tall)
}
"""


@pytest.fixture
def tune(monkeypatch, capfd):
    """Runs the command in this process, with an empty space so that it ends soon."""
    monkeypatch.delenv("XLA_FLAGS", raising=False)
    monkeypatch.delenv("XLAFLAGS_FLAGS", raising=False)
    monkeypatch.setitem(space._OURS, "cpu", {})
    monkeypatch.setitem(space._OURS, "passes", {"needed": "", "tidying": "dce"})

    def run(*arguments, status=0):
        assert cli.main(["tune", "--budget=10000", *map(str, arguments)]) == status
        return capfd.readouterr()

    return run


@pytest.mark.slow
def test_a_tuned_rule_reaches_only_its_module_in_the_unchanged_program(tune, write):
    path = write("tuned.toml", UNOPTIMIZED)
    child(sys.executable, ROOT / "examples/train.py", env={"XLA_FLAGS": "--xla_dump_to=first"})
    printed = tune("first", "--module=train_step", "--config", path, "--try", OPTIMIZED, "-o", path)
    assert "Confirmed: " in printed.out
    assert printed.out.endswith(f"  {OPTIMIZED}\n")
    assert path.read_text().startswith(UNOPTIMIZED)

    path.write_text(path.read_text().replace(installed().version, "0.9.0"))
    env = {"XLAFLAGS_CONFIG": path, "XLA_FLAGS": "--xla_dump_to=dump"}
    done = child(sys.executable, ROOT / "examples/train.py", env=env)
    assert done.stderr.count("were tuned for jaxlib 0.9.0") == 1
    assert f"{KEY}: 2" in options_used("dump", "train_step")
    assert f"{KEY}: 2" not in options_used("dump", "sin")


def test_an_earlier_rule_must_win_again_even_where_it_is_in_effect(tune, write, monkeypatch):
    path = write("tuned.toml", UNFUSED + EARLIER)
    monkeypatch.setenv("XLAFLAGS_CONFIG", str(path))
    printed = tune(write("m.txt", SQUARE), "--objective=memory", "-o", path, "--json")
    (module,) = validated("tune", printed.out)["modules"]
    assert module["speedup"] > 1.5
    (rule,) = config_file.load(str(path)).rules
    assert rule.options.to_dict() == {"xla_disable_hlo_passes": []}
    assert rule.measured_on[0] == installed().version


def test_ctrl_c_saves_the_confirmed_result_and_prints_it(tune, write, monkeypatch):
    def report(search, doing):
        if search.result.options:
            os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr(Tuner, "_report", report)
    square, path = write("m.txt", SQUARE), write("tuned.toml", UNFUSED + EARLIER)
    how = "--objective=memory", "--config", path, "-o", path, "--json"
    (module,) = validated("tune", tune(square, square, *how, status=130).out)["modules"]
    assert module["interrupted"]
    assert module["speedup"] > 1.5
    assert config_file.load(str(path)).rules[0].measured_on[0] == installed().version


def test_nothing_beats_the_defaults_is_an_answer(write):
    own = write("space.toml", '[cpu]\nexact = ["--xla_gpu_autotune_level=1"]\n')
    module = write("m.txt", "ENTRY main {\n  ROOT x = f32[4] parameter(0)\n}\n")
    arguments = "--objective=memory", "--budget=10000", "--space", own, "-o", "tuned.toml"
    done = command("tune", module, *arguments, "--try", "--xla_gpu_autotune_level=0")
    assert "no better  --xla_gpu_autotune_level=0" in done.stdout
    assert "same code" in done.stdout
    assert done.stdout.endswith("Nothing beats the defaults on memory.\n")
    assert Path("tuned.toml").read_text() == ""


@pytest.mark.parametrize(
    "arguments",
    [["-o", "bad.toml"], ["-o", "."], ["--space", "bad.toml"], ["--try=--xla_nonsense"]],
)
def test_bad_files_and_flags_are_refused_before_any_search(tune, write, arguments):
    bad = write("bad.toml", "[cpu")
    assert tune(write("add.txt", ADD), *arguments, status=2).out == ""
    assert bad.read_text() == "[cpu"


def test_trials_are_not_dumped_for_a_config_file(write, tmp_path):
    write("job.toml", '[[rule]]\nmodule = "add"\nflags = { xla_dump_to = "dump" }')
    command("tune", write("add.txt", ADD), "--config=job.toml", "--budget=0.01", status=1)
    assert not (tmp_path / "dump").exists()
