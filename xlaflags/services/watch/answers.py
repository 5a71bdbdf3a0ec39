"""Keeps what a module's Python callbacks return, since a recording cannot hold their code."""

import inspect
import os
import pickle
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

lazy import numpy as np

SUFFIX = ".answers"
"""Of the file beside a recording. Only the command that asked for it reads it."""


def beside(recording: str) -> dict[int, Any]:
    path = recording + SUFFIX
    return dict(pickle.loads(Path(path).read_bytes())) if os.path.exists(path) else {}


class Answers:
    """These are the first results of each callback, by its number."""

    def __init__(self) -> None:
        self._first: dict[int, tuple[Any, ...]] = {}

    def __bool__(self) -> bool:
        return bool(self._first)

    def overhearing(self, callbacks: Sequence[Any]) -> list[Any]:
        """JAX keeps other objects among them, such as rules for partitioning."""
        return [
            self._overheard(number, callback) if inspect.isfunction(callback) else callback
            for number, callback in enumerate(callbacks)
        ]

    def serialized(self) -> bytes:
        return pickle.dumps(self._first)

    def _overheard(self, number: int, callback: Callable[..., Any]) -> Callable[..., Any]:
        def overheard(*arguments: Any) -> Any:
            results = callback(*arguments)
            if results and number not in self._first:
                # An ordered callback's token is None.
                self._first[number] = tuple(r if r is None else np.array(r) for r in results)
            return results

        return overheard
