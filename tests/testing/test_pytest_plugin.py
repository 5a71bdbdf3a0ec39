import sys

import jax
import pytest
from support import child, options_used

import xlaflags


@jax.jit
def tenth(x):
    return x / 10.0


@pytest.fixture
def flags_of_a_fixture():
    return xlaflags.current()


@pytest.mark.xla_flags("--xla_cpu_prefer_vector_width=128", xla_disable_hlo_passes=["cse"])
class TestMarkers:
    @pytest.mark.xla_flags(xla_disable_hlo_passes=["algsimp"])
    def test_they_add_up_and_leave_fixtures_alone(self, flags_of_a_fixture, xla_dumps):
        assert float(tenth(9.0)) < 0.9
        for line in ('passes: "cse"', 'passes: "algsimp"', "vector_width: 128"):
            assert line in options_used(xla_dumps.folder, "tenth")
        assert "xla_disable_hlo_passes" not in flags_of_a_fixture


@pytest.mark.parametrize("attempt", [1, 2])
def test_each_test_gets_its_own_dumps(xla_dumps, attempt):
    assert float(tenth(9.0)) > 0.9
    assert xla_dumps.names() == ["jit_tenth"]
    (before,), (after,) = xla_dumps.modules("tenth"), xla_dumps.modules(optimized=True)
    assert " divide(" in before.to_text()
    assert " divide(" not in after.to_text()


def test_flags_on_the_command_line(write):
    write(
        "test_user.py",
        "import jax\n"
        "def test():\n"
        "    assert len(jax.devices('cpu')) == 3\n"
        "    assert jax.jit(lambda x: x / 10.0)(9.0) == jax.numpy.float32(0.9)\n",
    )
    pytest_ = (sys.executable, "-m", "pytest", "-p", "no:hypothesispytest")
    flags = ("--xla_force_host_platform_device_count=3", "--xla_disable_hlo_passes", "algsimp")
    assert "1 passed" in child(*pytest_, *flags).stdout
    assert "Write --flag=VALUE" in child(*pytest_, "--xla_dump_to", "..", status=4).stderr
    assert "Did you mean" in child(*pytest_, "--xla_dump_too=d", status=4).stderr


def test_a_run_that_does_not_use_the_plugin_imports_no_jax(write):
    write("test_user.py", "import sys\ndef test():\n    assert 'jax' not in sys.modules\n")
    assert "1 passed" in child(sys.executable, "-m", "pytest", "-p", "no:hypothesispytest").stdout
