"""The functions that act on JAX, wired to the floors above the scopes."""

from typing import TYPE_CHECKING

from xlaflags.scopes import policy, stack
from xlaflags.scopes.public import configure, current, isolated, override, verify_hosts

if TYPE_CHECKING:
    from absl.flags import FlagValues

__all__ = ["configure", "current", "define_absl_flags", "isolated", "override", "verify_hosts"]


def _services() -> policy.Services:
    from xlaflags.diagnostics import services

    return services


policy.services = _services


def define_absl_flags(flag_values: "FlagValues | None" = None) -> None:
    """Make `--xla_*` flags of an absl program. Parsing them configures the process.

    Call it before `absl.app.run`. The flags are listed by --helpfull, not by --help.
    """
    from xlaflags.sources import absl

    stack.install()
    absl.define(configure, flag_values)
