"""A module whose large arrays are known, and judged, only by samples."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from xlaflags.data import arrays, variations
from xlaflags.data.inputs import Inputs
from xlaflags.floats import Array
from xlaflags.hlo import abridging
from xlaflags.hlo.module import Module
from xlaflags.runner.subject import ModuleSubject
from xlaflags.sources.gpus import Gpu


class AbridgedSubject(ModuleSubject):
    """It runs at its full size. All else works on samples, and so costs the same at any size."""

    def __init__(self, module: Module, inputs: Inputs, platform: str | Gpu | None) -> None:
        super().__init__(module, replace(inputs, arrays=None), platform)
        assert isinstance(inputs.arrays, list)
        self._samples: list[Array] = inputs.arrays

    def arguments(self, program: Any) -> list[Any]:
        return self._placed(program, self._samples)

    def varied(
        self, program: Any, arguments: list[Any], changes: Sequence[tuple[str, int]]
    ) -> list[Any]:
        samples = self._samples
        for kind, seed in changes:
            change = _shuffled if kind == "other" else variations.named(kind, self.index.has_loop)
            samples = [change(sample, (seed, position)) for position, sample in enumerate(samples)]
        return self._placed(program, samples) if changes else arguments

    def _placed(self, program: Any, samples: list[Array]) -> list[Any]:
        whole = map(abridging.filled, samples, self.parameter_shapes, strict=True)
        return list(program.place(list(whole), self._inputs))

    def on_host(self, array: Any) -> Array:
        """Its extremes follow the sample, and show a NaN or an outlier wherever it lies."""
        if (whole := arrays.on_host(array)).size <= abridging.ELEMENTS:
            return whole
        with np.errstate(invalid="ignore"):
            extremes = np.array([whole.min(), whole.max()], whole.dtype)
        return np.concatenate([abridging.sample(whole), extremes])


def _shuffled(sample: Array, seed: variations.Seed) -> Array:
    """A whole array may have an order that the module relies on, which a sample has lost."""
    is_whole = sample.shape != (abridging.ELEMENTS,)
    return sample if is_whole else np.random.default_rng(seed).permutation(sample)
