"""Remembers fingerprints, since working them out would take a tenth of a tuned job."""

import hashlib
from typing import Any

from xlaflags import cache
from xlaflags.boundary import hlo
from xlaflags.registry import installed
from xlaflags.version import VERSION

_SLOT_DIGITS = 3
"""Modules share 4,096 files by their key, so the cache cannot grow for ever."""
_LONGEST_CONSTANT = 1024
"""Elements. A fingerprint ignores the values of far shorter ones."""


def key(stablehlo: Any) -> str:
    digest = hashlib.sha256(f"{VERSION} {installed().version}".encode())
    digest.update(hlo.bare_text(stablehlo, _LONGEST_CONSTANT))
    return digest.hexdigest()


def recall(key: str) -> str | None:
    known, fingerprint = cache.recall(_slot(key)) or (None, None)
    return fingerprint if known == key else None


def keep(key: str, fingerprint: str) -> None:
    cache.keep(_slot(key), [key, fingerprint])


def _slot(key: str) -> str:
    return f"fingerprint-{key[:_SLOT_DIGITS]}.json"
