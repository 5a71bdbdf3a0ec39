"""Takes moves from the climb to the pool, until the budget is spent; then confirms the leader."""

import contextlib
import functools
import math
import time
from collections.abc import Callable
from dataclasses import replace

from xlaflags import units
from xlaflags.errors import ModuleError, RunError
from xlaflags.experiments.results import notes_on_the_baseline
from xlaflags.experiments.statistics import MIN_SAMPLES, NO_GAIN, Estimate
from xlaflags.experiments.tune import confirmation, space
from xlaflags.experiments.tune.budget import Budget
from xlaflags.experiments.tune.climb import Climb
from xlaflags.experiments.tune.confirmation import Confirmation
from xlaflags.experiments.tune.plan import Plan
from xlaflags.experiments.tune.race import LIKELY_WIN, Race, pays
from xlaflags.experiments.tune.result import Attempt, Tuning
from xlaflags.experiments.tune.space import Move
from xlaflags.experiments.tune.vetting import OutOfTime, Vetting
from xlaflags.hlo.module import Module
from xlaflags.options import DebugOptions
from xlaflags.trials import Failure, Measurement, Pool, Trial, Want, required
from xlaflags.trials.outcome import Code

__all__ = ["Plan", "Tuner"]


class Tuner:
    """A tuner searches for flags that make one module cheaper. Its budget counts from `start`."""

    def __init__(
        self,
        pool: Pool,
        base: Trial,
        plan: Plan,
        start: float,
        progress: Callable[[str], None] = lambda doing: None,
    ) -> None:
        self._pool, self._plan, self._start, self._progress = pool, plan, start, progress
        module, setting = base.module, required(pool.run(base.wanting(Want(0))))
        assert isinstance(module, Module)
        rules = (rule for rule in plan.earlier if rule.matches(module, setting.platform))
        if earlier := space.combined(rule.options for rule in rules):
            base = replace(base, module=module.without_recorded(earlier))
            setting = required(pool.run(base.wanting(Want(0))))
        if plan.objective == "run" and not base.place.executes:
            raise ModuleError("nothing is executed here, so give --objective memory or compile.")
        wants = Want.CODE | Want.OUTPUTS if base.place.executes else Want.CODE
        self._base, self._beneath = base.wanting(wants), setting.options
        self.result = Tuning(
            name=module.name,
            fingerprint=module.fingerprint,
            platform=setting.platform,
            device=setting.device,
            objective=plan.objective,
            notes=notes_on_the_baseline(setting),
        )
        first = [earlier if plan.inexact else space.exact_part(earlier), *plan.candidates]
        opcodes = {op.opcode for op in module.index}
        ours = space.moves(setting.platform, opcodes, plan)
        moves = [Move(options, may_act_at_run_time=True) for options in first]
        moves += [move for move in ours if not space.contradicts(move.options, self._beneath)]
        self._climb = Climb(moves, self._beneath, functools.cache(self._passes_under))
        self._climb.kept += [plan.start] if plan.start else []
        self._known: set[tuple[Code | None, int]] = set()

    def run(self) -> Tuning:
        result = self.result
        try:
            self._report("building the baseline")
            self._build_baseline()
            self._search()
            if self._plan.calls is None:
                self._prune()
                self._conclude()
            else:
                self._hand_to_the_job()
        except KeyboardInterrupt:
            result.interrupted = True
            result.notes.append("The search was interrupted.")
        if right := [t.flags for t in result.trials if t.outcome == "baseline wrong"]:
            result.notes.append(
                f"XLA's defaults look wrong: results agree with the unoptimized reference under "
                f"{' and under '.join(right[:3])}, and the baseline's do not. "
                "`xlaflags bisect --passes` looks for the cause."
            )
        return result

    def _build_baseline(self) -> None:
        """Memory and compile time can be lowered for a module that cannot run here."""
        plan, first = self._plan, self._pool.run(self._base)
        if isinstance(first, Failure) and first.kind == "no memory" and plan.objective != "run":
            self._base = self._base.wanting(Want.CODE)
            self.result.notes.append(
                "It does not fit in memory, so nothing was executed or checked."
            )
            first = self._pool.run(self._base)
        self._first = first = required(first)
        self._vetting = Vetting(self._pool, self._base, plan, self.result.notes)
        self._budget = Budget(plan, self._start, first)
        # The check takes another run, which is wasted if no candidate can be tried.
        if self._budget.batch(1, kept_back=0):
            self._vetting.refuse_unverifiable(first.outputs)
        self._known.add((first.code, first.memory["total"]))
        self._race = Race(self._pool, plan, self._budget, first)
        if plan.start:
            found = required(self._pool.run(started := self._base.under(plan.start)))
            self._race.enter(started.options, found)
            self._known.add((found.code, found.memory["total"]))

    def _search(self) -> None:
        climb, pool, budget = self._climb, self._pool, self._budget
        prunes = self._plan.calls is None
        while count := budget.batch(pool.width, kept_back=len(climb.kept) * prunes):
            if not (moves := climb.ask(count)):
                return
            self._report(f"trying {', '.join(str(move.options) for move in moves)}")
            incumbent = self._base.under(climb.best)
            trials = [incumbent.under(move.options) for move in moves]
            asked = [
                replace(trial, known_builds=self._known_to(move))
                for trial, move in zip(trials, moves, strict=True)
            ]
            outcomes = pool.run_all(asked, budget.patience(pool.is_cold(trials)))
            for move, trial, outcome in zip(moves, trials, outcomes, strict=True):
                try:
                    attempt = self._assess(move, incumbent, trial, required(outcome))
                except RunError as failure:
                    attempt = Attempt(str(move.options), "failed", message=str(failure))
                if attempt:
                    self.result.trials.append(attempt)
                    climb.tell(move, attempt)
        tried = "every candidate had been" if self.result.trials else "any candidate could be"
        self.result.notes.append(
            f"The budget ran out before {tried} tried. Each takes about "
            f"{units.seconds(budget.for_candidates(1))}, on top of {units.seconds(budget.overhead)}."
        )

    def _known_to(self, move: Move) -> frozenset[object]:
        """The builds that would have nothing new to show under this move."""
        if self._plan.is_about_compiling or move.may_act_at_run_time:
            return frozenset()
        return frozenset(build for build in self._known if build[0] and build[0].machine)

    def _assess(
        self, move: Move, incumbent: Trial, trial: Trial, found: Measurement
    ) -> Attempt | None:
        flags, objective, vetting = str(move.options), self.result.objective, self._vetting
        # Telling rounding from a fault takes many runs, so a subtle case waits until it has won.
        if vetting.is_plainly_off(found.outputs):
            if self._plan.calls is not None and not self._plan.inexact:
                return Attempt(flags, "could not tell")  # A job would refuse it either way.
            if fault := self._fault(flags, found):
                return fault
        self._race.enter(trial.options, found)
        code = found.code, found.memory["total"]
        if code in self._known_to(move):
            return Attempt(flags, "same code")
        is_new = code not in self._known
        self._known.add(code)
        usual = self._first.first_run_seconds
        is_by_run = objective == "run" and not self._plan.counts_compiling
        if is_by_run and found.first_run_seconds > 4 * self._pool.width * usual + 0.1:
            return Attempt(flags, "no better", usual / found.first_run_seconds)
        gain = self._race.contest([incumbent, trial])
        if not pays(gain) or gain.value < self._plan.least_gain:
            return Attempt(flags, "no better", gain.value)
        if not vetting.accepts(agreement := vetting.judge(found.outputs)):
            return self._fault(flags, found) or Attempt(
                flags, "could not tell", gain.value, str(agreement)
            )
        if incumbent != self._base.under(self._climb.best):
            self._climb.try_again(move)
            self._known -= {code} if is_new else set()
            return None
        try:
            if objection := vetting.objection(trial, self._budget):
                return Attempt(flags, "wrong", message=objection)
        except OutOfTime:
            return Attempt(flags, "not checked", gain.value)
        if agreement.undecided:
            self.result.notes.append(f"With {flags}, {str(agreement).splitlines()[0]}.")
        rounds = self._budget.interim_rounds
        # For a search that is interrupted.
        if self._plan.calls is None and self._budget.allows(2 * rounds * self._budget.round):
            self._keep(Confirmation.of(self._race, [self._base, trial], rounds, roughly=True))
        self._budget.expect(self._race.compile_seconds(trial))
        return Attempt(flags, "better", gain.value)

    def _fault(self, flags: str, found: Measurement) -> Attempt | None:
        if not (agreement := self._vetting.judge(found.outputs)).fails:
            return None
        is_right = self._vetting.is_right(found.outputs, self._base)
        return Attempt(flags, "baseline wrong" if is_right else "wrong", None, str(agreement))

    def _prune(self) -> None:
        """Drop each flag that does not pay, now that the others are there."""
        climb = self._climb
        climb.kept = [part for options in climb.kept for part in space.parts(options)]
        for part in list(climb.kept):
            if not (rest := [other for other in climb.kept if other is not part]):
                return  # Whether the last one pays is for the confirmation to say.
            if not self._budget.allows(self._budget.round - self._plan.budget / 20):
                self.result.notes.append("There was no time to check that each flag pays.")
                return
            self._report(f"checking that {part} pays")
            if self._is_as_good(self._base.under(space.combined(rest))):
                climb.kept = rest

    def _is_as_good(self, fewer: Trial) -> bool:
        best, vetting = self._base.under(self._climb.best), self._vetting
        if fewer == best:
            return True
        try:
            found = required(self._pool.run(fewer, self._patience()))
            self._race.enter(fewer.options, found)
            if not vetting.accepts(vetting.judge(found.outputs)):
                return False
            if pays(gain := self._race.contest([fewer, best])) or gain.value >= LIKELY_WIN:
                return False
            return not vetting.objection(fewer, self._budget)
        except RunError:
            return False

    def _conclude(self) -> None:
        result, pool, race = self.result, self._pool, self._race
        if not (best := self._climb.best):
            if result.trials:  # Otherwise one run may take longer than the whole budget.
                with contextlib.suppress(RunError):
                    [[result.baseline]] = race.costs([self._base], 1, roughly=True)
            return
        self._report(f"confirming {best}")
        pair = [self._base, self._base.under(best)]
        try:
            executes = Want.OUTPUTS in self._base.wants
            costs = confirmation.costs_of_the_winner(pool, race, pair, result.objective, executes)
            confirmed = confirmation.confirm(pool, race, pair, self._plan, self._budget)
            doubt, is_win = str(confirmed.gain), confirmed.is_win
            agreement = self._vetting.judge(required(pool.run(confirmed.leader)).outputs)
            if not self._vetting.accepts(agreement):
                doubt, is_win = str(agreement), False
        except RunError as failure:
            doubt, is_win = str(failure), False
        if not is_win:
            result.options, result.gain = DebugOptions(), NO_GAIN
            result.notes.append(f"{best} led the search, but was not confirmed: {doubt}")
            return
        self._keep(confirmed)
        result.costs = costs
        if confirmed.rounds < MIN_SAMPLES:
            pairs = units.plural(confirmed.rounds, "pair")
            result.notes.append(
                f"There was time for {pairs} of builds, so the interval is their range."
            )
        if space.contradicts(best, self._beneath):
            result.notes.append(
                "These flags overrule some that were in effect. XLA_FLAGS outranks a rule, "
                "so take those out of it."
            )

    def _hand_to_the_job(self) -> None:
        result = self.result
        if gains := [t.gain for t in result.trials if t.outcome == "better" and t.gain]:
            result.options, result.gain = self._climb.best, Estimate.of([math.prod(gains)])
            pair = [self._base, self._base.under(result.options)]
            result.costs = confirmation.costs_of_the_winner(
                self._pool, self._race, pair, "run", True
            )

    def _keep(self, confirmed: Confirmation) -> None:
        self.result.baseline = confirmed.baseline
        if confirmed.is_win:
            self.result.options, self.result.gain = confirmed.leader.options, confirmed.gain

    def _passes_under(self, options: DebugOptions) -> list[str]:
        outcome = self._pool.run(self._base.under(options).wanting(Want.PASSES), self._patience())
        runs = [] if isinstance(outcome, Failure) else outcome.passes
        return list(dict.fromkeys(run.name for run in runs if run.changed))

    def _patience(self) -> float:
        return 2 * self._budget.patience(self._pool.is_cold([self._base]))

    def _report(self, doing: str) -> None:
        result, left = self.result, self._start + self._plan.budget - time.monotonic()
        self._progress(
            f"{result.name}: best {result.speedup:.2f}x, {max(left, 0):.0f} s left; {doing}"
        )
