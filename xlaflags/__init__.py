"""Typed, scoped and checked XLA flags for JAX.

Names load on first use, so importing this package imports neither jax nor jaxlib.
"""

from importlib import import_module

__version__ = "0.1.0"

TYPE_CHECKING = False  # Spares the import of `typing`; type checkers take this as true.
if TYPE_CHECKING:
    from xlaflags.api import compare as compare
    from xlaflags.api import configure as configure
    from xlaflags.api import current as current
    from xlaflags.api import define_absl_flags as define_absl_flags
    from xlaflags.api import fake_arguments as fake_arguments
    from xlaflags.api import fake_data as fake_data
    from xlaflags.api import isolated as isolated
    from xlaflags.api import override as override
    from xlaflags.api import run as run
    from xlaflags.errors import FlagError as FlagError
    from xlaflags.errors import FlagWarning as FlagWarning
    from xlaflags.options import DebugOptions as DebugOptions
    from xlaflags.sources.text import parse as parse

_HOMES = {
    "errors": ("FlagError", "FlagWarning", "ModuleError", "RunError"),
    "options": ("DebugOptions",),
    "sources.text": ("parse",),
    "sources.argv": ("parse_known_args",),
    "lint": ("check",),
    "api": ("configure", "current", "define_absl_flags", "isolated", "override"),
}
__all__ = [name for names in _HOMES.values() for name in names]


def __dir__() -> list[str]:
    return sorted(__all__)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(import_module(f"xlaflags.{home}"), name)
                return globals()[name]
        raise AttributeError(f"module 'xlaflags' has no attribute {name!r}")
