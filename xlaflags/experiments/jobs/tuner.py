"""Makes a job faster: record it, compile each module no better than it needs, search, confirm."""

import contextlib
import math
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from xlaflags import units
from xlaflags.errors import Error, RunError
from xlaflags.experiments.jobs import advice, search, settings
from xlaflags.experiments.jobs.claims import Claims
from xlaflags.experiments.jobs.confirmation import MOST_PAIRS, USUAL_PAIRS
from xlaflags.experiments.jobs.draft import Drafter, Drafts
from xlaflags.experiments.jobs.journal import Journal
from xlaflags.experiments.jobs.plan import JobPlan, job_name
from xlaflags.experiments.jobs.recordings import Recordings
from xlaflags.experiments.jobs.result import JobTuning, TunedModule
from xlaflags.experiments.jobs.schedule import FIRST_RUN_SHARE, STEADY_SHARE, Schedule
from xlaflags.experiments.jobs.timing import Timer
from xlaflags.experiments.jobs.triage import Triage
from xlaflags.experiments.tune import space
from xlaflags.protos import MAX_MESSAGE_BYTES
from xlaflags.sources import platforms
from xlaflags.sources.config import Runtime
from xlaflags.trials import Place, Pool, Trial
from xlaflags.trials.jobs import Job, JobOutcome

MOST_RUNS = 3 + settings.MOST_RUNS + 2 * (2 * USUAL_PAIRS + 2 * MOST_PAIRS) + 2
"""To record and to check that, to choose the settings, to confirm four times, and to try JAX's cache."""
_GOOD_GAIN, _SLOW_COMPILE = 1.25, 1.0


class JobTuner:
    """A job's tuner spends one budget on all the steps. `folder` is for recordings and drafts.

    `kept` is the text of the config file that the result is added to.
    """

    def __init__(
        self, job: Job, plan: JobPlan, kept: str, folder: str, progress: Callable[[str], None]
    ) -> None:
        self._job, self._plan, self._drafts = job, plan, Drafts(job, kept, folder)
        self._schedule = Schedule(plan.search.budget)
        self._show = progress
        latest = plan.search.budget if plan.is_flexible else None
        usual = replace(
            plan.stop, seconds=FIRST_RUN_SHARE * plan.search.budget, latest_seconds=latest
        )
        self._timer = Timer(plan.stop if plan.stop.seconds else usual, self._progress)
        asked = plan.search.inexact, plan.search.tolerance, plan.max_memory
        self._journal = Journal(job.command, str(job.options), kept, asked)
        self._modules: list[TunedModule] = []
        self._runtime: Runtime | None = None
        self._recordings = Recordings(os.path.join(folder, "recordings"), plan.max_recording_mb)
        self.result = JobTuning(list(job.command))

    def run(self) -> JobTuning:
        result = self.result
        try:
            self._record()
            with Pool() as self._pool:
                self._triage()
                self._choose_settings()
                self._search()
                self._name_the_costliest_op()
            self._runtime = self._claims.confirm(self._runtime or Runtime())
            result.notes += advice.on_python(self._watched)
            self._claims.try_the_cache()
            self._journal.close()
        except KeyboardInterrupt:
            result.interrupted = True
            if self._modules:
                self._journal.keep(self._modules, self._runtime)
        result.notes += advice.on_chaos(result.modules) + advice.on_unsteady_code(result.modules)
        result.notes += advice.on_samples(result.modules)
        result.runs, result.estimate = self._timer.runs, self._timer.is_estimate
        result.modules = result.modules or [_untouched(module) for module in self._modules]
        return result

    def _record(self) -> None:
        timer, schedule = self._timer, self._schedule
        self._watched = watched = self._recordings.take(timer, self._job)
        if not (seen := [module for module in watched.modules if module.fingerprint]):
            raise RunError("the job compiled nothing with JAX, so there is nothing to tune.")
        steady = math.inf if self._plan.stop.seconds else STEADY_SHARE * schedule.budget
        schedule.baseline_seconds = schedule.tuned_seconds = timer.pace_by(watched, steady)
        if self._plan.is_flexible:
            schedule.make_room(timer.is_estimate)
        self._modules = modules = [TunedModule.of(module, watched) for module in seen]
        self._runtime = self._journal.restore(modules)
        if done := sum(module.stage != "not tried" for module in modules):
            self.result.notes.append(
                f"Resumed a search that had tried {units.plural(done, 'module')}."
            )
        self._record_what_was_crowded_out()
        platform, name = seen[0].platform, job_name(self._job.command)
        own = self._drafts.own
        given = space.combined([own.flags, *own.conditional(), self._job.options])
        device = platforms.device_name(seen[0].device_kind)
        self._drafter = Drafter(self._drafts.kept, name, platform, device, given)
        parts = self._drafter, self._drafts, timer, schedule
        self._claims = Claims(self.result, watched, modules, *parts, self._plan.max_memory)

    def _record_what_was_crowded_out(self) -> None:
        watched, schedule, recordings = self._watched, self._schedule, self._recordings
        wanted = {module.fingerprint for module in search.mattering(self._modules, schedule)}
        refused = [m for m in watched.modules if m.refused_bytes and m.fingerprint in wanted]
        if len(watched.reports) == 1 and schedule.spare() > 3 * schedule.baseline_seconds:
            size, fitting = 0, list[str]()
            for module in refused:
                more = module.refused_bytes
                if more <= MAX_MESSAGE_BYTES and recordings.make_room(size + more, wanted):
                    size, fitting = size + more, [*fitting, module.fingerprint]
            if fitting:
                recordings.take(self._timer, self._job, tuple(fitting))
        for tuned in self._modules:
            tuned.on_samples = recordings.is_abridged(tuned.fingerprint)
        untried = (module for module in refused if module.fingerprint not in recordings)
        self.result.notes += map(advice.on_a_refused_recording, untried)

    def _triage(self) -> None:
        compiling = sum(module.compile_seconds for module in self._modules)
        share = compiling / sum(module.seconds for module in self._modules)
        until, place = self._schedule.end_of_triage(share), self._place()
        triage = Triage(self._pool, self._plan.search, self._drafter.given, until)
        waiting = (module for module in self._modules if module.stage == "not tried")
        # The slow ones last, since checking one of them can take all the time there is.
        for module in sorted(waiting, key=lambda module: module.compile_seconds > _SLOW_COMPILE):
            if module.fingerprint not in self._recordings:
                module.message = (
                    "not recorded: isolated, never called, over the cap, or spread over hosts"
                )
            elif time.monotonic() + module.compile_seconds / 2 > until:
                module.message = "there was no time to try it"
            else:
                self._progress(f"trying to compile {module.name} more cheaply")
                with self._replaying(module, place) as trial:
                    triage.choose(module, trial())
                module.stage = "tried cheaply"
        if untried := sum(module.stage == "not tried" for module in self._modules):
            self.result.notes.append(
                f"{untried} of {len(self._modules)} modules were not replayed, for lack of time or of "
                "a recording. Only the rule for all small modules may change their rounding."
            )
        saved = sum(module.seconds - module.seconds_left for module in self._modules)
        watched_seconds = self._watched.wall_seconds * len(self._watched.reports)
        self._schedule.tuned_seconds *= max(1 - saved / watched_seconds, 0.1)

    def _choose_settings(self) -> None:
        if self._runtime is not None:
            return
        schedule, until = self._schedule, self._schedule.end_of_settings()
        first_run = self._timer.runs

        def run(runtime: Runtime) -> JobOutcome | None:
            # The first run is only what the others are held against.
            runs = 2 if self._timer.runs == first_run else 1
            if time.monotonic() + runs * schedule.tuned_seconds > until:
                return None
            with contextlib.suppress(RunError):
                doing = f"trying the settings {runtime.given}"
                job = self._drafts.job_under(self._drafter.text(self._modules, runtime))
                outcome = self._timer.run(job, doing, timeout=schedule.patience)
                schedule.tuned_seconds = min(schedule.tuned_seconds, outcome.wall_seconds)
                return outcome
            return None

        fixed, platform = self._drafts.own.runtime, self._drafter.platform
        self._runtime = settings.search(
            run, self._modules, fixed, self._watched, self._plan.max_memory, platform
        )

    def _search(self) -> None:
        waiting = [
            module
            for module in search.mattering(self._modules, self._schedule)
            if module.stage == "tried cheaply" and module.fingerprint in self._recordings
        ]
        if waiting and self._schedule.allows_confirming_twice:
            self._pool.close()  # The job needs the devices, and the memory, that workers hold.
            # For a long search that is interrupted.
            self._runtime = self._claims.confirm(self._runtime or Runtime(), is_early=True)
        spare_bytes = self._watched.peak_bytes * max(self._plan.max_memory - 1, 0) / 2
        for module, seconds in search.shares(waiting, self._schedule):
            plan = self._plan.search._replace(budget=seconds)
            with self._replaying(module, self._place()) as trial:
                found = search.improve(
                    module, self._pool, trial(), plan, spare_bytes, self._progress
                )
                if found.interrupted:
                    raise KeyboardInterrupt
                module.candidates = len(found.trials)
            module.stage = "searched"

    def _name_the_costliest_op(self) -> None:
        module = max(self._modules, key=lambda m: m.run_seconds / m.speedup)
        is_costly = module.run_seconds > advice.NOTABLE * self._watched.wall_seconds
        if is_costly and module.working_seconds < module.run_seconds / 3:
            self.result.notes.append(advice.on_dispatch(module))
        elif is_costly and module.speedup < _GOOD_GAIN and module.fingerprint in self._recordings:
            self._progress(f"profiling {module.name}")
            seconds = max(self._schedule.spare(), self._schedule.budget / 20)
            with self._replaying(module, self._place()) as trial:
                said = advice.on_the_costliest_op(self._pool, trial(), module, seconds)
                self.result.notes.append(said)

    @contextlib.contextmanager
    def _replaying(self, module: TunedModule, place: Place) -> Iterator[Callable[[], Trial]]:
        """A module that cannot be loaded or replayed does not stop the rest."""
        try:
            yield lambda: self._recordings.trial_of(module.fingerprint, self._pool, place)
        except Error as failure:
            module.message = str(failure)

    def _place(self) -> Place:
        """Under the job's settings, since a flag's gain depends on the allocator."""
        text = self._drafter.text([], self._runtime or Runtime())
        return Place(self._drafter.platform, self._job.options, self._drafts.job_under(text).config)

    def _progress(self, doing: str) -> None:
        self._show(f"{max(self._schedule.left(), 0):.0f} s left; {doing}")


def _untouched(m: TunedModule) -> TunedModule:
    """With no confirmed config, no module gets flags."""
    times = m.compile_seconds, m.run_seconds
    return TunedModule(m.name, m.fingerprint, m.calls, *times, stage=m.stage, message=m.message)
