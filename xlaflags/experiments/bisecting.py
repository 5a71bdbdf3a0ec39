"""bisect: finds the flags that cause a failure, or the passes whose removal cures it."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from xlaflags.errors import Error
from xlaflags.experiments import space
from xlaflags.options import DebugOptions, Setting
from xlaflags.runner.passes import PassRun

T = TypeVar("T")
NOTHING = DebugOptions()


class Judge(Protocol):
    def symptom(self, options: DebugOptions, modules: Sequence[str] | None = None) -> str | None:
        """How a trial fails, in words that are equal for the same failure; None if it passes.

        With `modules`, the options apply to those alone.
        """

    def passes(self) -> list[PassRun]: ...


SKIPPED = "cannot be judged"


class Verdict(enum.Enum):
    GOOD = "passes"
    BAD = "fails"
    BROKEN = "is broken in another way"


class Inconclusive(Error):
    """The trials do not single out a cause."""


@dataclass
class Bisection:
    symptom: str
    culprits: list[str]
    workaround: str
    """Flags under which the failure is gone."""
    trials: int
    modules: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        return {"status": "ok", "message": "\n".join(self.notes), **vars(self)}


class _Court:
    """Runs trials, remembers them, and notices a judge that contradicts itself."""

    def __init__(
        self, judge: Judge, failing: DebugOptions, progress: Callable[[str], None]
    ) -> None:
        self.judge, self.trials, self._progress = judge, 0, progress
        self._seen: dict[object, str | None] = {}
        symptom = self._symptom(failing)
        if symptom in (None, SKIPPED):
            self._symptom(failing, again=True)
            raise Inconclusive(
                "the bad case does not fail, so there is nothing to find. Check the judge and the flags."
            )
        self.symptom = symptom
        self._symptom(failing, again=True)

    def verdict(
        self, options: DebugOptions, modules: Sequence[str] | None = None, again: bool = False
    ) -> Verdict:
        symptom = self._symptom(options, modules, again)
        return (
            Verdict.GOOD
            if symptom is None
            else Verdict.BAD
            if symptom == self.symptom
            else Verdict.BROKEN
        )

    def _symptom(
        self, options: DebugOptions, modules: Sequence[str] | None = None, again: bool = False
    ) -> str | None:
        key = options, modules and tuple(modules)
        if again or key not in self._seen:
            self.trials += 1
            self._progress(f"trial {self.trials}: {options or 'no flags'}")
            symptom = self.judge.symptom(options, modules)
            if (self._seen.setdefault(key, symptom) is None) != (symptom is None):
                raise Inconclusive(
                    f"the judge is flaky: it both passed and failed with {options or 'no flags'}. "
                    "Make it deterministic, for example with a fixed seed or by repeating its check."
                )
        return self._seen[key]


def minimal(items: Sequence[T], holds: Callable[[list[T]], bool]) -> list[T]:
    """A subset for which `holds`, as it does for all the items, and from which none can go.

    Each member takes one binary search, for the shortest prefix that is enough with those found.
    """
    found: list[T] = []
    rest = list(items)
    while rest and not (found and holds(found)):
        low, high = 0, len(rest)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if holds(rest[:middle] + found) else (middle, high)
        found, rest = [rest[high - 1], *found], rest[: high - 1]
    for item in found[1:]:  # The search assumes that more items never undo the effect.
        if holds(fewer := [other for other in found if other is not item]):
            found = fewer
    return found


def flags(judge: Judge, suspects: DebugOptions, progress: Callable[[str], None]) -> Bisection:
    court = _Court(judge, suspects, progress)
    if court.verdict(NOTHING) is not Verdict.GOOD:
        court.verdict(NOTHING, again=True)
        raise Inconclusive(
            "it fails without any of these flags too, so they are not the cause. Try --passes."
        )

    def fails(settings: list[Setting]) -> bool:
        return court.verdict(DebugOptions.of(settings)) is Verdict.BAD

    culprits = minimal(suspects.settings, fails)
    names = [setting.flag.name for setting in culprits]
    court.verdict(DebugOptions.of(culprits), again=True)
    court.verdict(NOTHING, again=True)
    notes, workaround = [], suspects.without(names[-1])
    if len(names) > 1:
        notes.append("They fail only together, so dropping one is enough.")
    if (
        court.verdict(workaround) is not Verdict.GOOD
        and court.verdict(workaround := suspects.without(*names)) is not Verdict.GOOD
    ):
        notes = [
            f"It also fails without them. Find the next cause with --flags={str(workaround)!r}."
        ]
        workaround = NOTHING
    return Bisection(str(court.symptom), names, str(workaround), court.trials, notes=notes)


def passes(judge: Judge, progress: Callable[[str], None]) -> Bisection:
    court = _Court(judge, NOTHING, progress)
    runs = [run for run in judge.passes() if not run.is_pipeline]

    def verdict(
        names: Sequence[str], modules: Sequence[str] | None = None, again: bool = False
    ) -> Verdict:
        return court.verdict(space.without_passes(names, "bisect"), modules, again)

    changed = list(dict.fromkeys(run.name for run in runs if run.changed))
    idle = [name for name in dict.fromkeys(run.name for run in runs) if name not in changed]
    optional = [[name for name in names if not space.is_needed(name)] for names in (changed, idle)]
    # An idle pass may do a disabled one's work. Those that XLA seems to need come last, one by one.
    pending = [*optional, *([name] for name in changed if space.is_needed(name))]
    off: list[str] = []
    needed: list[str] = []
    while True:
        if not pending:
            others = f" Without {', '.join(needed)} it broke in another way." if needed else ""
            raise Inconclusive(
                f"it still fails with all {len(off)} other passes off, so no HLO pass is the cause.{others}"
            )
        group = pending.pop(0)
        outcome = verdict(off + group) if group else Verdict.BAD
        if outcome is not Verdict.BROKEN:
            off += group
        elif len(group) > 1:
            pending[:0] = group[: len(group) // 2], group[len(group) // 2 :]
        else:
            needed += group
        if outcome is Verdict.GOOD:
            break

    culprits = minimal(off, lambda names: verdict(names) is Verdict.GOOD)
    verdict(culprits, again=True)
    court.verdict(NOTHING, again=True)
    modules = list(
        dict.fromkeys(run.module for run in runs if run.changed and run.name in culprits)
    )
    notes = [f"XLA cannot do without {', '.join(needed)}."] if needed else []
    if len(modules) > 1 and verdict(culprits, modules) is Verdict.GOOD:
        modules = minimal(modules, lambda some: verdict(culprits, some) is Verdict.GOOD)
    elif len(modules) > 1:
        notes.append(
            "The pass changed all these modules; switching it off in each alone did not tell which matters."
        )
    workaround = str(space.without_passes(culprits, "bisect"))
    return Bisection(str(court.symptom), culprits, workaround, court.trials, modules, notes)
