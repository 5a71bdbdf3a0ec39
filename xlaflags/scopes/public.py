"""override, isolated, configure, current and verify_hosts."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Unpack

import jax

from xlaflags.errors import FlagError
from xlaflags.options import DebugOptions, Finding
from xlaflags.options.findings import report, shown
from xlaflags.options.settle import settle_all
from xlaflags.registry import installed
from xlaflags.scopes import hosts, stack
from xlaflags.scopes.scope import Scope
from xlaflags.scopes.state import set_by_jax
from xlaflags.sources.config import Config
from xlaflags.sources.text import parse

if TYPE_CHECKING:
    from xlaflags.registry.typed import Flags

Options = DebugOptions | str | None


def override(options: Options = None, **flags: "Unpack[Flags]") -> Scope:
    """A context manager and decorator: these flags on top of what is in effect.

    >>> with override(xla_disable_hlo_passes=["algsimp"]):
    ...     current().xla_disable_hlo_passes
    ('algsimp',)
    """
    try:
        scope, findings = _remembered(False, id(options), options, **flags)
    except TypeError:
        scope, findings = _with_unhashable_values(False, options, flags)
    if findings:
        report(findings)
    return scope


def isolated(options: Options = None, **flags: "Unpack[Flags]") -> Scope:
    """The same for a generator computation: on top of XLA's defaults and [generator] alone.

    >>> with override(xla_cpu_enable_fast_math=True), isolated():
    ...     current().xla_cpu_enable_fast_math
    False
    """
    scope, findings = _with_unhashable_values(True, options, flags)
    report(findings)
    return scope


def configure(options: Options = None, **flags: "Unpack[Flags]") -> None:
    """Set flags for the whole process, on top of XLA_FLAGS.

    Start-up flags, such as the number of CPU devices, must come before the first use of a device.
    """
    stack.configure(as_options(options) | DebugOptions.from_mapping(flags, "configure()"))


def current(module: str | None = None) -> DebugOptions:
    """What a compilation started now would get. With a module's name, matching rules count too."""
    config = stack.refresh().process.config
    state = stack.top()
    config = Config() if state.generator else config
    # Asking for the platform starts the backend, so ask only if it matters.
    matters = config.platforms or (module and config.rules)
    platform = jax.default_backend() if matters else ""
    return set_by_jax() | config.for_module(module, platform) | state.options


def verify_hosts(timeout: float = 300) -> None:
    """Raise FlagError unless all `jax.distributed` processes compile under the same flags.

    Every process must call it. Dump flags and toolchain paths may differ.
    """
    config = stack.refresh().process.config
    hosts.verify(Config() if stack.top().generator else config, stack.top().options, timeout)


def as_options(options: Options) -> DebugOptions:
    if isinstance(options, DebugOptions):
        return options
    if options is None:
        return DebugOptions()
    if isinstance(options, str):
        return parse(options)
    raise FlagError(f"expected DebugOptions or a flag string, not {shown(options)}.")


def _scope(
    isolates: bool, _identity: int, options: Options, /, **flags: Any
) -> tuple[Scope, list[Finding]]:
    """`_identity` tells apart equal options whose origins differ."""
    settings, findings = settle_all(flags, "isolated()" if isolates else "override()", installed())
    report(finding for finding in findings if finding.level == "error")
    return Scope(as_options(options) | DebugOptions.of(settings), isolates), findings


_remembered: Callable[..., tuple[Scope, list[Finding]]] = functools.lru_cache(1024, typed=True)(
    _scope
)


def _with_unhashable_values(
    isolates: bool, options: Options, flags: Any
) -> tuple[Scope, list[Finding]]:
    for name, value in flags.items():
        if type(value) is list:
            flags[name] = tuple(value)
    try:
        return _remembered(isolates, id(options), options, **flags)
    except TypeError:
        return _scope(isolates, 0, options, **flags)
