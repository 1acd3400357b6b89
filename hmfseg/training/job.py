"""The seed, the threads and the progress bar of a fit."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import TypeVar

import numpy as np

from hmfseg.threads import Progress, no_progress, ordered_map

Drawn = TypeVar("Drawn")


@dataclass(frozen=True, slots=True)
class FitJob:
    seed: int = 0
    jobs: int = 1
    progress: Progress = no_progress
    title: str = "Fitting the network"
    branch: tuple[int, ...] = ()  # parts of a fit draw from separate streams

    def part(self, number: int) -> "FitJob":
        return replace(self, branch=(*self.branch, number))

    def random(self) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=self.branch))

    def stream(self, draw: Callable[[np.random.Generator], Drawn]) -> Iterator[Drawn]:
        """Endless draws, each from a seed of its own, so that they do not depend on `jobs`."""
        generators = (self.part(crop).random() for crop in count())
        if self.jobs == 1:
            return map(draw, generators)
        return ordered_map(draw, generators, min(self.jobs, 4))
