"""What an experiment proposes."""

import enum
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from xlaflags.data.inputs import Inputs
from xlaflags.hlo.module import Module
from xlaflags.options import DebugOptions
from xlaflags.sources import environment, platforms
from xlaflags.sources.gpus import Gpu
from xlaflags.trials import sharing
lazy from xlaflags.runner.subject import FunctionSubject

Objective = Literal["run", "compile", "memory"]


class Cluster(NamedTuple):
    """This is one process's part in a job that spans hosts."""

    coordinator_address: str
    num_processes: int
    process_id: int


class Place(NamedTuple):
    """A place is all that is fixed when a process starts. Trials with equal places share workers."""

    platform: str | None = None
    options: DebugOptions = DebugOptions()
    """The flags of the whole process, beneath each trial's own."""
    config: str | None = None
    variables: frozendict[str, str] = frozendict()
    python: str | None = None
    """Another interpreter, which needs only jax. It tells no passes, profile or graph."""
    cluster: Cluster | None = None
    copy: int = 0
    """Another number gives other processes, which are otherwise the same."""
    compile_for: Gpu | None = None
    """A GPU that is only described. It takes the place of the platform."""
    jax_config: frozendict[str, Any] = frozendict()

    @property
    def executes(self) -> bool:
        """If not, a trial here that wants an execution raises."""
        return self.compile_for is None

    @property
    def likely_platform(self) -> str:
        """That of its real devices, as far as can be told without starting them."""
        if self.compile_for:
            return "cpu"
        return platforms.likely(self.platform or self.jax_config.get("jax_platforms"))

    def worker_environment(self) -> dict[str, str]:
        shared = sharing.variables("cpu" if self.compile_for else self.platform)
        return self.environment() | shared | {**self.variables}

    def environment(self) -> dict[str, str]:
        return environment.for_child(self.options, self.config, carry_all=True) | {**self.variables}


class Want(enum.Flag):
    """These are the things to find out. A trial that wants none only tells what it would run on."""

    COMPILATION = enum.auto()
    CODE = enum.auto()
    LAUNCHES = enum.auto()
    GRAPH = enum.auto()
    PASSES = enum.auto()
    """Those that change the module, from a compilation of its own."""
    EVERY_PASS = enum.auto()
    """From a trivial module, since the real one may be slow to compile, or crash XLA."""
    EXECUTION = enum.auto()
    INPUTS = enum.auto()
    OUTPUTS = enum.auto()
    DEVICE_OUTPUTS = enum.auto()
    """Only in the caller's own process."""
    TIMES = enum.auto()
    PROFILE = enum.auto()
    BUFFERS = enum.auto()
    """Those alive at the peak."""
    COMPILE_STEPS = enum.auto()
    """From a traced compilation of its own."""


class Variation(NamedTuple):
    """A variation changes a trial's inputs: "other", "nudged", or one of `variations.EXTREMES`."""

    kind: str
    seed: int = 0


class Stepping(NamedTuple):
    """A trial with this runs op by op, in NumPy as far as that goes."""

    compiled: tuple[str, ...] = ()
    """Ops of one computation of the `one_device.of` module, which XLA compiles together instead."""
    visits: int | None = None
    """The compiled ops run only the first so many times that they are reached."""
    seconds: float = 300.0
    python: str | None = None
    """Another interpreter, which is to compile those ops."""
    leaps: bool = False
    """Whether long loops run as compiled code, but for the iterations that make a NaN or an infinity."""


@dataclass(frozen=True)
class Trial:
    """A trial compiles one module under some options in some place, and runs it on some inputs."""

    module: "Module | FunctionSubject"
    """A function can be tried only in the process that holds it."""
    inputs: Inputs = field(default_factory=Inputs)
    options: DebugOptions = field(default_factory=DebugOptions)
    place: Place = field(default_factory=Place)
    wants: Want = Want.EXECUTION
    repeats: int | None = None
    """How many TIMES. By default 10, or fewer once 2 s have passed."""
    variations: tuple[Variation, ...] = ()
    isolated: bool = False
    """Whether its options lie on XLA's defaults, and not on the place's and the recorded ones."""
    rounding: Literal["precise", "shaken"] | None = None
    """One of the rewrites in `hlo.rounding`."""
    rounds_like: str | None = None
    """An accelerator whose coarser products are to count as rounding, wherever this runs."""
    build: int = 0
    """Another number makes XLA compile again, which for some loops gives other code."""
    stepping: Stepping | None = None
    known_builds: frozenset[object] = frozenset()
    """Each is a CODE and its total memory. A trial that comes out as one is not executed."""

    def under(self, options: DebugOptions) -> Trial:
        return replace(self, options=self.options | options)

    def wanting(self, wants: Want) -> Trial:
        return replace(self, wants=wants)

    def varied(self, kind: str, seed: int = 0) -> Trial:
        return replace(self, variations=(*self.variations, Variation(kind, seed)))

    @property
    def process(self) -> Place:
        """Its place, with those of its own options that need a process of their own."""
        startup = self.options.only(lambda flag: flag.startup)
        if self.options and self.place.likely_platform == "gpu":
            startup |= self.options.only(sharing.steers_autotuning)
        return self.place._replace(options=self.place.options | startup)

    @property
    def program(self) -> Trial:
        """Trials for which this is equal can share one compilation."""
        return replace(self, wants=Want(0), repeats=None, variations=(), known_builds=frozenset())
