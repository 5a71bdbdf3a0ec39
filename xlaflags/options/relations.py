"""Flags that need one another, or cannot go together."""

from collections.abc import Sequence

from xlaflags.options.findings import Finding
from xlaflags.options.setting import Setting, frozen
from xlaflags.registry.catalogue import data


def _active(settings: Sequence[Setting]) -> dict[str, Setting]:
    return {s.flag.name: s for s in settings if s.plain != frozen(s.flag.default)}


def unmet_needs(settings: Sequence[Setting]) -> list[Finding]:
    """The flags that do nothing because another flag is not set."""
    active, findings = _active(settings), []
    for name, setting in active.items():
        needs = data("curated")["needs"].get(name, ())
        if needs and not any(need in active for need in needs):
            message = f"--{name} does nothing without --{needs[0]}. Set that too, or delete it."
            finding = Finding("needs_flag", name, message, suggestion=needs[0])
            findings.append(finding._replace(value=setting.plain, origin=setting.origin))
    return findings


def conflicts(settings: Sequence[Setting]) -> list[Finding]:
    """The pairs of flags on which XLA aborts as it compiles."""
    active = _active(settings)
    return [
        Finding(
            "bad_value",
            name,
            f"XLA aborts if --{name} and --{other} are both set. Delete one of them.",
            "error",
            origin=active[name].origin,
        )
        for name, other in data("curated")["conflicts"].items()
        if name in active and other in active
    ]
