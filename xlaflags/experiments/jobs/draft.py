"""Turns the choices for a job's modules into the text of a config file."""

import functools
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from xlaflags import files
from xlaflags.experiments import rules
from xlaflags.experiments.jobs import triage
from xlaflags.experiments.jobs.result import TunedModule
from xlaflags.experiments.tune import space
from xlaflags.options import DebugOptions
from xlaflags.registry import installed
from xlaflags.sources import config_file
from xlaflags.sources.config import Runtime
from xlaflags.sources.text import parse
from xlaflags.trials.jobs import Job

_FINGERPRINT_SECONDS = 0.001
"""What a rule with a fingerprint costs the job, for each module of that name."""


class Drafts:
    """Drafts lie in a temporary folder, for runs of the job to read. Each begins as `kept`."""

    def __init__(self, baseline: Job, kept: str, folder: str) -> None:
        self.baseline, self.kept, self._folder = baseline, kept, folder
        self.own = config_file.load(self._saved(kept))
        """The user's part of each."""

    def job_under(self, text: str) -> Job:
        config_file.load(path := self._saved(text))  # So that no run pays for checking it.
        return replace(self.baseline, config=path)

    def fingerprints_for(self, tuned: Job) -> set[str]:
        added = config_file.load(tuned.config).rules[len(self.own.rules) :]
        return {rule.fingerprint for rule in added if rule.fingerprint}

    def _saved(self, text: str) -> str:
        files.write(path := os.path.join(self._folder, f"draft-{hash(text):x}.toml"), text)
        return path


@dataclass(frozen=True)
class Drafter:
    """A drafter adds a job's rules and settings to the rest of a config file."""

    kept: str
    job: str
    platform: str
    device: str
    given: DebugOptions = field(default_factory=DebugOptions)
    """The user's flags for any module, which a rule for many must not overrule."""

    def text(self, modules: Sequence[TunedModule], runtime: Runtime) -> str:
        measured_on = {"jaxlib": installed().version, "device": self.device, "job": self.job}
        tables = [*self._for_many(modules), *self._for_each(modules)]
        return rules.with_job(self.kept, runtime, tables, measured_on)

    def _for_many(self, modules: Sequence[TunedModule]) -> list[rules.Table]:
        if not self._has_blanket(modules):
            return []
        # By name alone, which is free, and safe for a flag that leaves the code as it is.
        slow = {m.name for m in modules if m.compile_seconds > triage.QUICK_COMPILE}
        quick = sorted({m.name for m in modules if not m.is_small} - slow)
        unsplit = rules.rule_for(quick, parse(triage.UNSPLIT), platform=self.platform)
        small = rules.rule_for([], self._blanket, max_elements=triage.SMALL, platform=self.platform)
        return [unsplit, small] if quick and self.platform == "cpu" else [small]

    def _for_each(self, modules: Sequence[TunedModule]) -> list[rules.Table]:
        blanket = self._blanket if self._has_blanket(modules) else DebugOptions()
        undone = DebugOptions(**{s.flag.name: s.flag.default for s in blanket.settings})
        own = [m for m in modules if not (m.is_small and m.options == blanket)]
        namesakes, saved = Counter(m.name for m in modules), defaultdict[str, float](float)
        for module in own:
            saved[module.name] += module.seconds - module.seconds_left
        tables = []
        for module in own:
            if blanket and module.may_be_small and module.options != blanket:
                # A rule's backend options add to the blanket's, and only an empty set clears them.
                extra = module.options.xla_backend_extra_options
                if extra and not extra.items() >= blanket.xla_backend_extra_options.items():
                    module.options, module.speedup = DebugOptions(), 1.0
                options = undone.without(*module.options) | module.options
            elif saved[module.name] > _FINGERPRINT_SECONDS * namesakes[module.name]:
                options = module.options
            else:
                module.options, module.speedup = DebugOptions(), 1.0
                continue
            if module.is_unsteady and any(
                m.name == module.name and m.options != module.options for m in modules
            ):
                module.options, module.speedup = DebugOptions(), 1.0
            elif options:
                only = {} if module.is_unsteady else {"fingerprint": module.fingerprint}
                tables.append(
                    rules.rule_for([module.name], options, **only, platform=self.platform)
                )
        return tables

    def _has_blanket(self, modules: Sequence[TunedModule]) -> bool:
        """Whether all small modules get the same flags: not if most that were tried refused them."""
        if not (modules and self._blanket) or space.contradicts(self._blanket, self.given):
            return False
        votes = [module.options == self._blanket for module in modules if module.is_small]
        return sum(votes) >= len(votes) / 2

    @functools.cached_property
    def _blanket(self) -> DebugOptions:
        return triage.flags_for_small_modules(self.given, self.platform)
