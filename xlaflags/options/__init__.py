"""The value type: validated flags, and how they layer. Imports no jax."""

from xlaflags.options.debug_options import DebugOptions
from xlaflags.options.findings import Finding
from xlaflags.options.setting import Setting

__all__ = ["DebugOptions", "Finding", "Setting"]
