"""Makes `--xla_*` flags of an absl program."""

import copy
from collections.abc import Mapping
from typing import Any, Protocol

from absl import flags

from xlaflags.errors import FlagError
from xlaflags.options import DebugOptions, Setting, values
from xlaflags.options.findings import report
from xlaflags.options.settle import Spelt, is_boolean, settle
from xlaflags.registry import Flag, history, installed
from xlaflags.registry.catalogue import data
from xlaflags.sources.argv import COMMAND_LINE, takes_a_value


class Apply(Protocol):
    def __call__(self, options: DebugOptions, *replacing: str) -> None: ...


class _XlaFlag(flags.Flag[Any]):
    """absl finds the flag and its text; the reading is ours."""

    def __init__(self, flag: Flag, help_text: str, apply: Apply) -> None:
        parser, serializer = flags.ArgumentParser[Any](), flags.ArgumentSerializer[Any]()
        super().__init__(parser, serializer, flag.name, None, help_text, boolean=is_boolean(flag))
        self.default = self._value = copy.copy(flag.default)
        shown = isinstance(self.default, bool | int | float | str)
        self.default_as_str = (
            repr(str(self.default).lower() if self.boolean else str(self.default))
            if shown
            else None
        )
        self._apply, self._xla_default = apply, flag.default
        self._given: list[Setting] = []

    def parse(self, argument: Any) -> None:
        given = Spelt(argument) if isinstance(argument, str) else argument
        if self.boolean and isinstance(argument, str):
            given = Spelt({"t": "true", "f": "false"}.get(argument.lower(), argument))
        settings, findings = settle(self.name, given, COMMAND_LINE, installed())
        try:
            report(findings)
            self._apply(DebugOptions.of(settings))
        except FlagError as problem:
            raise flags.IllegalFlagValueError(problem.message) from problem
        self._given = [*self._given, *settings]
        self._value = _thawed(getattr(DebugOptions.of(self._given), self.name, argument))
        self.present += 1

    @property
    def value(self) -> Any:
        return self._value

    @value.setter
    def value(self, value: Any) -> None:
        """Assignment, `set_default` and `flagsaver` all come through here."""
        if value == self._value:
            return
        is_reset = value == self._xla_default
        options = DebugOptions.from_mapping({} if is_reset else {self.name: value}, "absl")
        self._apply(options, *DebugOptions.of(self._given))
        self._value, self._given = value, list(options.settings)

    def serialize(self) -> str:
        given = DebugOptions.of(self._given).settings
        return "\n".join(f"--{s.flag.name}={text}" for s in given for text in values.texts(s))


def _thawed(value: Any) -> Any:
    """absl programs copy their flags' values, and log them as JSON."""
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, tuple) else value


def define(apply: Apply, flag_values: flags.FlagValues | None = None) -> None:
    flag_values = flags.FLAGS if flag_values is None else flag_values
    registry = installed()
    known = dict(registry.flags)
    # Flags of other releases are defined too, so that an upgrade does not break a launch script.
    for name in sorted({*history.names(), *data("migrations")} - set(known)):
        known[name] = Flag(name, "string" if takes_a_value(name) else "bool")
    for name, flag in known.items():
        if name.startswith("xla_") and name not in flag_values:
            absent = f"Not in jaxlib {registry.version}; see `xlaflags explain {name}`."
            text = registry.describe(name) or f"Takes {values.expectation(flag)}."
            defined = _XlaFlag(flag, text if name in registry.flags else absent, apply)
            # Registered under our name, they appear in --helpfull but not in --help.
            flags.DEFINE_flag(defined, flag_values, module_name="xlaflags")
