"""Typed, scoped and checked XLA flags for JAX.

Names load on first use, so importing this package imports neither jax nor jaxlib.
"""

from importlib import import_module

__version__ = "0.1.0"

TYPE_CHECKING = False  # Spares the import of `typing`; type checkers take this as true.
if TYPE_CHECKING:
    from xlaflags.errors import FlagError as FlagError
    from xlaflags.errors import FlagWarning as FlagWarning
    from xlaflags.errors import ModuleError as ModuleError
    from xlaflags.errors import RunError as RunError
    from xlaflags.experiments.public import compare as compare
    from xlaflags.experiments.public import tune as tune
    from xlaflags.hlo.loading import load_module as load_module
    from xlaflags.hlo.module import Module as Module
    from xlaflags.hlo.shapes import Shape as Shape
    from xlaflags.lint import check as check
    from xlaflags.options import DebugOptions as DebugOptions
    from xlaflags.runner.fake import fake_arguments as fake_arguments
    from xlaflags.runner.fake import fake_data as fake_data
    from xlaflags.runner.running import run as run
    from xlaflags.sources.argv import parse_known_args as parse_known_args
    from xlaflags.sources.text import parse as parse
    from xlaflags.wiring import configure as configure
    from xlaflags.wiring import current as current
    from xlaflags.wiring import define_absl_flags as define_absl_flags
    from xlaflags.wiring import isolated as isolated
    from xlaflags.wiring import override as override
    from xlaflags.wiring import verify_hosts as verify_hosts

_HOMES = {
    "errors": ("FlagError", "FlagWarning", "ModuleError", "RunError"),
    "options": ("DebugOptions",),
    "sources.text": ("parse",),
    "sources.argv": ("parse_known_args",),
    "lint": ("check",),
    "hlo.loading": ("load_module",),
    "hlo.module": ("Module",),
    "hlo.shapes": ("Shape",),
    "wiring": ("configure", "current", "define_absl_flags", "isolated", "override", "verify_hosts"),
    "runner.fake": ("fake_arguments", "fake_data"),
    "runner.running": ("run",),
    "experiments.public": ("compare", "tune"),
}


def __dir__() -> list[str]:
    return sorted(name for names in _HOMES.values() for name in names)


if not TYPE_CHECKING:
    __all__ = __dir__()

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(import_module(f"xlaflags.{home}"), name)
                return globals()[name]
        if name == "testing":
            return import_module("xlaflags.testing")
        raise AttributeError(f"module 'xlaflags' has no attribute {name!r}")
