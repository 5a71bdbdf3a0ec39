"""tune: a search for flags that make one module cheaper, within a budget of time."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from xlaflags.errors import ModuleError, RunError
from xlaflags.experiments import space
from xlaflags.experiments.space import Move
from xlaflags.experiments.statistics import MIN_SAMPLES, NO_GAIN, Estimate
from xlaflags.experiments.trials import Build, Code, Trials
from xlaflags.options import DebugOptions

Objective = Literal["run", "compile", "memory"]
BASELINE = DebugOptions()
WORTHWHILE = 1.03
"""Two builds of the same code can differ by nearly this much, so a gain must clear it."""
_CLEAR_WIN = 1.25
_SHORTEST_SAMPLE = 0.005
_WORKER_START = 1.5


class Plan(NamedTuple):
    budget: float = 60.0
    objective: Objective = "run"
    inexact: bool = False
    tolerance: float | None = None
    candidates: Sequence[DebugOptions] = ()
    space: str | None = None


class Trial(NamedTuple):
    flags: str
    outcome: Literal["better", "no better", "same code", "wrong", "failed"]
    gain: float | None = None
    """Against the best at that time."""
    message: str = ""


@dataclass
class Tuning:
    name: str
    platform: str
    device: str
    objective: Objective
    options: DebugOptions = BASELINE
    """Empty if nothing beats the flags that were in effect."""
    gain: Estimate = NO_GAIN
    """From runs that played no part in choosing `options`, with its 95% interval."""
    baseline: float | None = None
    """Seconds, or bytes."""
    trials: list[Trial] = field(default_factory=list, repr=False)
    notes: list[str] = field(default_factory=list)
    interrupted: bool = False

    @property
    def speedup(self) -> float:
        return self.gain.value

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "status": "ok",
            "message": "\n".join(self.notes),
            "flags": str(self.options),
            "speedup": self.speedup,
            "interval": [self.gain.low, self.gain.high],
            "objective": self.objective,
            "baseline": self.baseline,
            "interrupted": self.interrupted,
            "trials": [trial._asdict() for trial in self.trials],
        }


class Search:
    """Climbs from the baseline: each move is tried on top of the best so far, and kept if it wins."""

    def __init__(
        self, trials: Trials, plan: Plan, progress: Callable[[str], None] = lambda _: None
    ) -> None:
        self._trials, self._plan, self._progress = trials, plan, progress
        self._deadline = time.monotonic() + plan.budget
        self._setup = setup = trials.setup()
        self.result = Tuning(
            setup.name, setup.platform, setup.device, plan.objective, notes=list(setup.notes)
        )
        self._kept: list[Move] = []
        self._tried = {BASELINE}
        self._codes: set[Code] = set()
        self._promising: dict[Move, float] = {}

    def run(self) -> Tuning:
        try:
            self._base = self._trials.build(BASELINE, BASELINE)
            self._refuse_unverifiable(self._base)
            self._codes.add(self._base.code)
            self._climb(self._moves())
            self._prune()
            self._confirm_afresh()
        except KeyboardInterrupt:
            self.result.interrupted = True
        return self.result

    @property
    def _best(self) -> DebugOptions:
        return _combined(self._kept)

    def _refuse_unverifiable(self, base: Build) -> None:
        assert base.agreement
        if base.agreement.both_nan or base.agreement.differing:
            fault = "holds NaN" if base.agreement.both_nan else "differs from run to run"
            raise ModuleError(
                f"the output of {self.result.name} {fault}, so no candidate could be shown to be right. "
                "Give real inputs (--inputs), or set the range of some parameters (--range)."
            )

    def _moves(self) -> Iterator[Move]:
        """Every move once; again while the best changes; then pairs of near misses."""
        plan, pinned = self._plan, self._setup.options.only(lambda flag: flag.combine == "replace")
        listed = [Move(options, may_act_at_run_time=True) for options in plan.candidates]
        for move in space.moves(
            self.result.platform, self._setup.opcodes, plan.objective, plan.inexact, plan.space
        ):
            if not any(name in pinned for name in move.options):
                listed.append(move)
        while True:
            before = self._best
            yield from listed
            ran = self._attempt(lambda: self._trials.passes(self._best)) or []
            changed = dict.fromkeys(run.name for run in ran if run.changed)
            yield from (
                Move(space.without_passes([n], "tune")) for n in changed if not space.is_needed(n)
            )
            if self._best != before:
                continue
            near = sorted(self._promising, key=lambda move: -self._promising[move])[:6]
            for first, second in itertools.combinations(near, 2):
                yield Move(first.options | second.options)
            if self._best == before:
                return

    def _climb(self, moves: Iterator[Move]) -> None:
        # Asking for the next move may compile, so look at the clock first.
        while self._seconds_left() > self._reserve() and (move := next(moves, None)):
            options = self._best | move.options
            if options in self._tried or _is_idle(move.options, self._setup.options | self._best):
                continue
            self._tried.add(options)
            self._report(f"trying {move.options}")
            try:
                trial = self._try(move, options)
            except RunError as failure:
                trial = Trial(str(move.options), "failed", message=str(failure))
            self.result.trials.append(trial)

    def _try(self, move: Move, options: DebugOptions) -> Trial:
        flags, objective = str(move.options), self._plan.objective
        build = self._trials.build(options, BASELINE, self._plan.tolerance, self._patience())
        assert build.agreement
        if not build.agreement.matches:
            return Trial(flags, "wrong", message=str(build.agreement))
        is_known = build.code.machine and build.code in self._codes
        if is_known and objective != "compile" and not move.may_act_at_run_time:
            return Trial(flags, "same code")
        self._codes.add(build.code)
        if objective == "run" and build.first_run_seconds > 4 * self._base.first_run_seconds + 0.1:
            return Trial(flags, "no better", self._base.first_run_seconds / build.first_run_seconds)
        gain = self._contest(self._best, options)
        if gain.low < 1 or gain.value < WORTHWHILE:
            self._promising[move] = gain.value
            return Trial(flags, "no better", gain.value)
        self._kept.append(move)
        self._promising.clear()
        self._confirm(MIN_SAMPLES)  # So that an interrupted search has something to show.
        return Trial(flags, "better", gain.value)

    def _contest(self, incumbent: DebugOptions, challenger: DebugOptions) -> Estimate:
        """A narrow win must be repeated by new builds, since it may be the luck of one."""
        gain = self._race(incumbent, challenger)
        if self._plan.objective == "run" and WORTHWHILE <= gain.value < _CLEAR_WIN:
            self._trials.forget(incumbent, challenger)
            return min(gain, self._race(incumbent, challenger))
        return gain

    def _race(self, incumbent: DebugOptions, challenger: DebugOptions) -> Estimate:
        """More rounds only while the challenger may still be worthwhile."""
        old: list[float] = []
        new: list[float] = []
        quick = self._round_seconds() < 0.1
        for rounds, bar in (
            ((3, 0.98), (5, 1.01), (8, 1.02)) if quick else ((1, 0.9), (2, 1.01), (3, 1.02))
        ):
            more = self._trials.costs(
                [incumbent, challenger], rounds, self._plan.objective, self._patience(rounds)
            )
            old, new = old + more[0], new + more[1]
            gain = Estimate.gain(old, new)
            if gain.value < bar or (len(old) >= 3 and gain.low > _CLEAR_WIN):
                break
        return gain

    def _prune(self) -> None:
        """Drop each flag that does not pay, now that the others are there."""
        self._kept = [
            Move(DebugOptions.of([s])) for move in self._kept for s in move.options.settings
        ]
        for move in list(self._kept) if len(self._kept) > 1 else ():
            if self._seconds_left() < self._reserve(flags=0):
                self.result.notes.append(
                    "The budget ran out before each flag could be shown to pay."
                )
                break
            self._report(f"checking that {move.options} pays")
            rest = [other for other in self._kept if other is not move]
            if self._attempt(lambda: self._is_as_good(_combined(rest))):  # noqa: B023
                self._kept = rest

    def _is_as_good(self, fewer: DebugOptions) -> bool:
        if fewer == self._best:
            return True
        build = self._trials.build(fewer, BASELINE, self._plan.tolerance, self._patience())
        return bool(
            build.agreement
            and build.agreement.matches
            and self._contest(fewer, self._best).value < WORTHWHILE
        )

    def _confirm_afresh(self) -> None:
        if not self._kept:
            self.result.baseline = Estimate.of(
                self._trials.costs([BASELINE], 1, self._plan.objective)[0]
            ).value
            return
        self._report("confirming in a new process")
        self._trials.start_afresh()
        try:
            agreement = self._trials.build(self._best, BASELINE, self._plan.tolerance).agreement
            affordable = int(min(self._seconds_left(), 4) / self._round_seconds())
            is_win = bool(agreement and agreement.matches) and self._confirm(
                min(max(affordable, MIN_SAMPLES), 40)
            )
        except RunError:
            is_win = False
        if not is_win:
            self.result.options, self.result.gain = BASELINE, NO_GAIN

    def _confirm(self, rounds: int) -> bool:
        before, after = self._trials.costs([BASELINE, self._best], rounds, self._plan.objective)
        gain, self.result.baseline = Estimate.gain(before, after), Estimate.of(before).value
        if gain.low > WORTHWHILE:
            self.result.options, self.result.gain = self._best, gain
        return gain.low > WORTHWHILE

    def _attempt(self, work: Callable[[], Any]) -> Any:
        try:
            return work()
        except RunError:
            return None

    def _round_seconds(self) -> float:
        one = {
            "run": self._base.first_run_seconds,
            "compile": self._base.compile_seconds,
            "memory": 0,
        }
        return 2 * max(one[self._plan.objective], _SHORTEST_SAMPLE)

    def _reserve(self, flags: int | None = None) -> float:
        """The time for one more trial, for checking each kept flag, and for confirming."""
        flags = len(self._kept) + 1 if flags is None else flags
        trial = self._base.compile_seconds + 3 * self._round_seconds()
        return (
            trial * flags
            + _WORKER_START
            + 2 * self._base.compile_seconds
            + (MIN_SAMPLES + 1) * self._round_seconds()
        )

    def _patience(self, rounds: int = 1) -> float:
        """How long a candidate may take before it counts as hung."""
        usual = 2 * self._base.compile_seconds + rounds * self._round_seconds()
        return min(3 + 4 * usual, max(self._seconds_left() - self._reserve(flags=0), 1 + 2 * usual))

    def _seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def _report(self, doing: str) -> None:
        result = self.result
        self._progress(
            f"{result.name}: best {result.speedup:.2f}x, {max(self._seconds_left(), 0):.0f} s left; {doing}"
        )


def _combined(moves: Sequence[Move]) -> DebugOptions:
    options = BASELINE
    for move in moves:
        options |= move.options
    return options


def _is_idle(options: DebugOptions, beneath: DebugOptions) -> bool:
    return all(getattr(beneath | options, name) == getattr(beneath, name) for name in options)
