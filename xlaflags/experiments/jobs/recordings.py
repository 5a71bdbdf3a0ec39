"""The recorded first calls of a job's modules, and their way into trials."""

import functools
import os
from collections.abc import Set
from dataclasses import replace

from xlaflags.data.inputs import Inputs
from xlaflags.experiments.jobs.timing import Timer
from xlaflags.hlo import dump_folder, inputs
from xlaflags.services.watch import answers
from xlaflags.services.watch.exchange import ABRIDGED
from xlaflags.trials import Place, Pool, Trial, Want
from xlaflags.trials.jobs import Job, JobOutcome, Recording


class Recordings:
    """All the recordings of a job lie in one folder, and share one cap."""

    def __init__(self, folder: str, max_mb: int) -> None:
        self._folder, self._max_mb = folder, max_mb
        self._paths: dict[str, str] = {}
        self._dumps_in = functools.cache(lambda folder: dump_folder.scan(folder)[0])

    def __contains__(self, fingerprint: str) -> bool:
        return fingerprint in self._paths

    def is_abridged(self, fingerprint: str) -> bool:
        return self._paths.get(fingerprint, "").endswith(f".{ABRIDGED}.pb")

    def take(self, timer: Timer, job: Job, only: tuple[str, ...] | None = None) -> JobOutcome:
        """Run the job."""
        folder = os.path.join(self._folder, f"run-{timer.runs}")
        recording = Recording(folder, only, max_mb=self._room >> 20, abridges=not only)
        outcome = timer.run(job, "recording the job", recording=recording)
        self._paths |= {m.fingerprint: m.recordings[0][1] for m in outcome.modules if m.recordings}
        return outcome

    def make_room(self, size: int, wanted: Set[str]) -> bool:
        """By deleting the largest recordings of other modules. If all would not do, none goes."""
        others = {key: os.path.getsize(p) for key, p in self._paths.items() if key not in wanted}
        size += 1 << 20  # A recording's cap is in whole MiB.
        if size > self._room + sum(others.values()):
            return False
        while size > self._room:
            del others[largest := max(others, key=others.__getitem__)]
            os.remove(self._paths.pop(largest))
        return True

    def trial_of(self, fingerprint: str, pool: Pool, place: Place) -> Trial:
        """With the flags that the job had in effect, which lie beside the recording."""
        dumps = self._dumps_in(os.path.dirname(path := self._paths[fingerprint]))
        dump = next((dump for dump in dumps if path in dump.executions()), None)
        module = pool.load(next(inputs.in_path(path))._replace(dump=dump), place)
        given = Inputs(answers=answers.beside(path))
        if self.is_abridged(fingerprint) and module.recorded_arguments:
            given = replace(given, arrays=module.recorded_arguments[0], are_samples=True)
            module = module.with_facts(recorded_arguments=None)
        return Trial(module, given, place=place, wants=Want.OUTPUTS)

    @property
    def _room(self) -> int:
        return (self._max_mb << 20) - sum(map(os.path.getsize, self._paths.values()))
