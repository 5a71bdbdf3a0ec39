"""JAX calls this as its backend starts, so that jobs get their flags without importing us."""

import os


def initialize() -> None:
    if os.environ.get("XLAFLAGS_CONFIG") or os.environ.get("XLAFLAGS_FLAGS"):
        from xlaflags import wiring

        wiring.install()
