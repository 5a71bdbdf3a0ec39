"""What a module runs on. Plain data, which needs no jax."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from xlaflags.options import DebugOptions
from xlaflags.worker import Resident

type Range = float | tuple[float, float]
"""One value for every element, or (low, high), less its upper end."""
type Ranges = Mapping[int | str, Range]
"""By a parameter's flattened position, or its name."""


@dataclass(frozen=True, eq=False)
class Inputs(Resident):
    """These are real arrays, or how to make fake ones, or some of each."""

    arrays: Sequence[Any] | str | None = None
    """Or the path of an .npz file. None: the recorded ones, or else fake data."""
    seed: int = 0
    ranges: Ranges = frozendict()
    generator_options: DebugOptions = field(default_factory=DebugOptions)
    are_samples: bool = False
    """Whether `arrays` holds only a sample of each large one. So do the outputs then."""
    answers: Mapping[int, Any] = frozendict()
    """By its number: what a Python callback returns, each time that it is called."""

    @property
    def only_stand_in(self) -> bool:
        """Whether the module may do something else on these than it did in its job."""
        return self.are_samples or bool(self.answers)
