"""`xlaflags check`: which flags are wrong, dead or ignored, in a string or in users' files."""

from xlaflags.lint.strings import Report, check

__all__ = ["Report", "check"]
