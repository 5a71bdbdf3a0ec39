"""Keeps the choices of a search that has not ended, so that the same command resumes it."""

import hashlib
import os
from collections.abc import Sequence
from typing import Any

from xlaflags import cache
from xlaflags.experiments.jobs.result import TunedModule
from xlaflags.options import DebugOptions
from xlaflags.registry import installed
from xlaflags.sources.config import Runtime

_FIELDS = (
    "speedup",
    "stage",
    "message",
    "is_small",
    "may_be_small",
    "is_chaotic",
    "candidates",
    "replayed_seconds",
)


class Journal:
    """A journal lies in the cache folder. It holds flags and fingerprints, and none of the job's data."""

    def __init__(self, *identity: object) -> None:
        digest = hashlib.sha256(repr((os.getcwd(), installed().version, identity)).encode())
        self._name = f"search-{digest.hexdigest()[:16]}.json"

    def restore(self, modules: Sequence[TunedModule]) -> Runtime | None:
        """Fills in the modules that are still the same. None if the settings were not yet chosen."""
        entry = cache.recall(self._name) or {"modules": {}, "runtime": None}
        for module in modules:
            if known := entry["modules"].get(_key(module)):
                vars(module).update(known, options=DebugOptions.from_records(known["options"]))
        return entry["runtime"] and Runtime(*entry["runtime"])

    def keep(self, modules: Sequence[TunedModule], runtime: Runtime | None) -> None:
        def known(module: TunedModule) -> dict[str, Any]:
            fields = {name: getattr(module, name) for name in _FIELDS}
            # A mismatch's later lines quote the job's numbers.
            message = module.message.partition("\n")[0]
            return fields | {"options": module.options.to_records(), "message": message}

        tried = {_key(m): known(m) for m in modules if m.stage != "not tried"}
        cache.keep(self._name, {"modules": tried, "runtime": runtime})

    def close(self) -> None:
        cache.forget(self._name)


def _key(module: TunedModule) -> str:
    """What is best for a module depends on roughly how often it is called."""
    return f"{module.name} {module.fingerprint} {module.calls.bit_length()}"
