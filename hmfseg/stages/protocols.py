"""The four stages of a segmenter, and what passes between them.

A stage inherits its protocol, for the defaults. Its class method `read(record, ...)` is the inverse
of `record()`; it is also given the features and the emission before it, and checks that it fits.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from hmfseg.arrays import Floats, Indices
from hmfseg.pixels import Pixels, Planes
from hmfseg.settings import SegmentSettings
from hmfseg.windows import Shape, Tile, Window


@dataclass(frozen=True, slots=True, eq=False)
class FeatureMaps:
    """The padded window of a tile, as a features stage describes it."""

    features: "Features"
    levels: Sequence[Any]  # finest first, each with the `features` of its blocks
    tile: Tile
    pixels: Pixels | None  # None for a training crop, which has only planes
    planes: Planes | None = None  # if the features have `planes`

    @property
    def corner(self) -> tuple[int, int]:
        """In blocks from the corner of the image."""
        window, stride = self.tile.padded, self.features.stride
        return window.top // stride, window.left // stride


class Evidence(NamedTuple):
    maps: FeatureMaps
    logs: Sequence[Floats]  # (states, rows, columns) for each level with hidden states


class PixelLabels(NamedTuple):
    indices: Indices  # (rows, columns) uint8: the class index
    confidence: Floats  # (rows, columns) float32: the probability of that class
    probabilities: Floats | None  # (rows, columns, classes) float32, if the settings ask


class Stage(Protocol):
    tag: ClassVar[str]  # its name in the model file

    def record(self) -> dict[str, Any]:
        """All that its results depend on, as JSON values and arrays."""
        return {}

    def describe(self) -> dict[str, Any]:
        """Its settings, as flat JSON values, for `hmfseg info`."""
        return {}

    def margin(self, stride: int) -> int:
        """Pixels of overlap that it needs on each side of a tile."""
        return 0

    def needs_whole(self, shape: Shape) -> bool:
        """Whether an image of this shape has to be one tile."""
        return False

    def bytes_per_pixel(self, stride: int, states: int) -> float:
        """About how much working memory it needs, which bounds the size of a tile."""
        return 0


class Features(Stage, Protocol):
    @property
    def channels(self) -> int: ...

    @property
    def stride(self) -> int:
        """Pixels from one block of the finest level to the next."""

    @property
    def alignment(self) -> int:
        """It is given windows that start at multiples of this many pixels."""

    @property
    def widths(self) -> tuple[int, ...]:
        """How many features a block has at each level."""

    @property
    def planes(self) -> int:
        """How many planes its maps hold. With any, their levels are those of a pyramid."""
        return 0

    def prepare(self) -> None:
        """Load whatever it needs that the model file does not hold, or raise an HmfsegError."""
        return

    def extract(self, pixels: Pixels, tile: Tile) -> FeatureMaps:
        """From the pixels of `tile.padded`. The maps' own tile may have less of a margin."""

    def blocks_at(self, window: Window, shape: Shape) -> tuple[Indices, Indices]:
        """The block of each row and each column of a window, among pixels of `shape`."""
        rows, columns = np.arange(window.top, window.bottom), np.arange(window.left, window.right)
        return rows // self.stride, columns // self.stride


class Emission(Stage, Protocol):
    @property
    def classes(self) -> int: ...

    @property
    def owners(self) -> Indices:
        """(states,): the class of each hidden state."""

    def log_likelihoods(self, maps: FeatureMaps) -> Sequence[Floats]:
        """`Evidence.logs`. Those of one block may all be off by the same constant."""


class Prior(Stage, Protocol):
    def check(self, settings: SegmentSettings) -> None:
        """Raise UsageError for settings that have no meaning on it."""
        return

    def posterior(self, evidence: Evidence, settings: SegmentSettings) -> Floats:
        """(states, rows, columns) float32, on the finest level. Under Viterbi the winner leads."""


class Refiner(Stage, Protocol):
    def refine(
        self, evidence: Evidence, posterior: Floats, core: Window, settings: SegmentSettings
    ) -> PixelLabels:
        """Label a window of the maps, from the (classes, rows, columns) posterior of the blocks."""
