"""What the user asks of the tuning of a job."""

import itertools
import os
from collections.abc import Sequence
from typing import NamedTuple

from xlaflags.experiments.tune.plan import Plan
from xlaflags.trials.jobs import Stop


class JobPlan(NamedTuple):
    """A job's plan says how long the whole search may take, and what a winner may cost."""

    search: Plan
    """For each module's own search, but its budget is for everything."""
    stop: Stop = Stop()
    max_memory: float = 1.2
    """The winner's peak over the baseline's."""
    max_recording_mb: int = 1024
    is_flexible: bool = False
    """Whether the budget is only the default, which a long job may exceed."""


def job_name(command: Sequence[str]) -> str:
    """Its scripts, by which its rules are known again. Other arguments vary, and may be secret."""
    pairs = itertools.pairwise(command)
    scripts = [word for before, word in pairs if before == "-m" or word.endswith((".py", ".sh"))]
    return " ".join(os.path.basename(word) for word in scripts) or os.path.basename(command[0])
