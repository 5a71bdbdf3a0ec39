"""Finds what a job compiled again and again, and tells why."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from xlaflags.trials.jobs import WatchedModule

_OFTEN = 3
_EXAMPLES = 3
_MANY_NAMES = 4
"""A line that compiles so many different functions runs op by op, as a model's `init` does."""
_JIT_IT = "it runs op by op, so put it under one jax.jit, and pad its inputs if their shapes vary"


class Recompilation(NamedTuple):
    """One line of a job had a function of one name compiled several times."""

    name: str
    source: str | None
    compilations: int
    compile_seconds: float
    cause: str
    cure: str


def find(modules: Iterable[WatchedModule]) -> list[Recompilation]:
    """Among the modules of one process, in the order in which they came. The costliest first."""
    groups: dict[tuple[str, str | None], list[WatchedModule]] = defaultdict(list)
    for module in modules:
        for place, count in module.compiled_at.items():
            seconds = module.compile_seconds * count / max(module.compilations, count)
            here = replace(module, compilations=count, compile_seconds=seconds)
            groups[module.name, place or None].append(here)
    names_at, found = Counter(line for _, line in groups), []
    for (name, line), group in groups.items():
        if (count := sum(module.compilations for module in group)) >= _OFTEN:
            why = _why(group, is_eager=bool(line) and names_at[line] >= _MANY_NAMES)
            seconds = sum(module.compile_seconds for module in group)
            found.append(Recompilation(name, line, count, seconds, *why))
    return sorted(found, key=lambda entry: -entry.compile_seconds)


def _why(group: list[WatchedModule], is_eager: bool) -> tuple[str, str]:
    signatures = list(dict.fromkeys(tuple(module.arguments) for module in group))
    # Several causes may act at once. This is the one behind the most compilations.
    repeats = sum(module.compilations for module in group) - len(group)
    by_code, by_shape = len(group) - len(signatures), len(signatures) - 1
    if repeats >= max(by_code, by_shape):
        return (
            "the code is the same, but JAX takes it for a new function",
            "define and jit it once, outside the loop, and pass it what it closes over",
        )
    if by_code > by_shape:
        return (
            "the shapes are the same, but a static argument or a value that it closes over changes",
            "pass that value as an ordinary argument",
        )
    if len(counts := dict.fromkeys(map(len, signatures))) > 1:
        return (
            f"the number of its arrays changes: {_some(counts)}",
            "stack them, padded to one size",
        )
    columns = [dict.fromkeys(shapes) for shapes in zip(*signatures, strict=True)]
    position = max(range(len(columns)), key=lambda position: len(columns[position]))
    return (
        f"its array {position} changes: {_some(columns[position])}",
        _JIT_IT if is_eager else "pad to a few fixed shapes, of one type",
    )


def _some(values: Iterable[object]) -> str:
    texts = list(map(str, values))
    return ", ".join([*texts[:_EXAMPLES], "..."] if len(texts) > _EXAMPLES else texts)
