"""Runs a subject the plainest way that XLA can, to have something to check against."""

from typing import Any

from xlaflags.errors import ModuleError, RunError
from xlaflags.options import DebugOptions
from xlaflags.registry import installed
from xlaflags.registry.catalogue import data
from xlaflags.runner.subject import ModuleSubject, Subject
from xlaflags.sources.text import parse
from xlaflags.wiring import isolated

UNOPTIMIZED = "unoptimized"


def outputs(subject: Subject, reference: str) -> tuple[list[Any], str]:
    """The outputs with optimizations off, or on the named platform; and how to call them."""
    if reference != UNOPTIMIZED:
        return _outputs(subject.on(reference), DebugOptions()), f"the platform {reference}"
    if isinstance(subject, ModuleSubject) and subject.replay.as_is:
        raise ModuleError(
            f"{subject.name} is already optimized. Check its before_optimizations dump instead."
        )
    # XLA needs some of its passes to compile some modules at all, so try the plainest first.
    *plainer, last = (_options(flags) for flags in data("curated")["reference"]["attempts"])
    for options in plainer:
        try:
            return _outputs(subject, options), "the unoptimized reference"
        except RunError:
            continue
    return _outputs(subject, last), "the reference without code optimization"


def _options(flags: list[str]) -> DebugOptions:
    return parse(
        [flag for flag in flags if flag[2:].split("=")[0] in installed().flags], origin="reference"
    )


def _outputs(subject: Subject, options: DebugOptions) -> list[Any]:
    with isolated(options):
        program = subject.compile(recorded=False)
        program.require_memory()
        return program.outputs(subject.arguments(program))
