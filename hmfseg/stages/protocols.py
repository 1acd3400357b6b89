"""The four stages of a segmenter, and what passes between them.

A stage inherits its protocol, for the defaults. Its class method `read(record, ...)` is the inverse
of `record()`; it is also given the features and the emission before it, and checks that it fits.

The planes of an image are labelled a slab at a time. A single image is a slab of depth 1, and the
defaults treat each plane alone, so only a stage that joins planes has to know of slabs.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from hmfseg.arrays import Array, Floats, Indices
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
        """The window's first block, counted from the corner of the image."""
        window, stride = self.tile.padded, self.features.stride
        return window.top // stride, window.left // stride

    def only(self, levels: Sequence[Any] = ()) -> "FeatureMaps":
        """Return maps of the same window that hold these levels, and no other array."""
        return FeatureMaps(self.features, levels, self.tile, None)


class Evidence(NamedTuple):
    """What the features and the emission say about one plane of a tile."""

    maps: FeatureMaps
    logs: Sequence[Floats]  # (states, rows, columns) for each level with hidden states
    hidden: Array | None = None  # the emission's hidden activations, if it gives a refiner any


class SlabPosition(NamedTuple):
    """Where the planes that are labelled together lie in their volume."""

    places: range = range(1)  # along Z
    volume_depth: int = 1  # planes in the whole volume
    spacing: float = 1.0  # the step between planes, over that of training


class PixelLabels(NamedTuple):
    """What a refiner decides for a window of pixels."""

    indices: Indices  # (rows, columns) uint8: the class index
    confidence: Floats  # (rows, columns) float32: the probability of that class
    probabilities: Floats | None  # (rows, columns, classes) float32, if the settings ask


class Stage(Protocol):
    """What all four stages have: a form in the model file, and needs that shape the tiles."""

    tag: ClassVar[str]  # its name in the model file
    # If any stage says so, each plane comes with its spacing and with the neighbours along Z that
    # the model's `DepthSpec` names, as further channels.
    needs_volume: ClassVar[bool] = False

    def record(self) -> dict[str, Any]:
        """Return all that its results depend on, as JSON values and arrays."""
        return {}

    def describe(self) -> dict[str, Any]:
        """Return its settings as flat JSON values, for `hmfseg info`."""
        return {}

    def margin(self, stride: int) -> int:
        """Return the pixels of overlap that it needs on each side of a tile."""
        return 0

    def needs_whole(self, shape: Shape) -> bool:
        """Say whether an image of this shape has to be one tile."""
        return False

    def bytes_per_pixel(self, stride: int, states: int) -> float:
        """Estimate its working memory for one plane, which bounds the size of a tile."""
        return 0

    def slab_bytes_per_pixel(self, stride: int, states: int) -> float:
        """Estimate the memory that it holds for each plane of a slab, until all are labelled."""
        return 0


class Features(Stage, Protocol):
    """The stage from pixels to the features of blocks."""

    is_light: ClassVar[bool] = True  # whether each worker process can afford a copy of it

    @property
    def channels(self) -> int:
        """The channels of the pixels that it takes, with those of any neighbouring planes."""

    @property
    def stride(self) -> int:
        """The pixels from one block of the finest level to the next."""

    @property
    def alignment(self) -> int:
        """It is given windows that start at multiples of this many pixels."""

    @property
    def widths(self) -> tuple[int, ...]:
        """The number of features that a block has at each level."""

    @property
    def planes(self) -> int:
        """The number of planes in its maps. With any, their levels are those of a pyramid."""
        return 0

    def prepare(self) -> None:
        """Load whatever it needs that the model file does not hold, or raise an HmfsegError."""
        return

    def extract(self, pixels: Pixels, tile: Tile) -> FeatureMaps:
        """Describe the pixels of `tile.padded`. The maps' own tile may have less of a margin."""

    def with_pixels(self, maps: FeatureMaps, pixels: Pixels) -> FeatureMaps:
        """Give maps back their pixels and planes, which cost less to make again than to keep."""
        return replace(maps, pixels=pixels)

    def blocks_at(self, window: Window, shape: Shape) -> tuple[Indices, Indices]:
        """Return the block of each row and each column of a window, among pixels of `shape`."""
        rows, columns = np.arange(window.top, window.bottom), np.arange(window.left, window.right)
        return rows // self.stride, columns // self.stride


class Emission(Stage, Protocol):
    """The stage from features to each block's likelihood in each hidden state."""

    @property
    def classes(self) -> int:
        """The number of classes."""

    @property
    def owners(self) -> Indices:
        """The class of each hidden state, as (states,)."""
        return np.arange(self.classes)

    @property
    def hidden_channels(self) -> int:
        """The channels of `Evidence.hidden`, or 0 if it gives none."""
        return 0

    def log_likelihoods(self, maps: FeatureMaps) -> Sequence[Floats]:
        """Return `Evidence.logs`. Those of one block may all be off by the same constant."""

    def evidence(self, maps: FeatureMaps) -> Evidence:
        """Return the likelihoods with their maps. An override can add `hidden` activations."""
        return Evidence(maps, self.log_likelihoods(maps))


class Prior(Stage, Protocol):
    """The stage from likelihoods to the blocks' posterior."""

    @property
    def slab_depth(self) -> int:
        """The most planes that it labels together."""
        return 1

    @property
    def slab_margin(self) -> int:
        """The most planes that it also observes on each side of a slab."""
        return 0

    def check(self, settings: SegmentSettings) -> None:
        """Raise UsageError for settings that have no meaning on it."""
        return

    def posterior(self, evidence: Evidence, settings: SegmentSettings) -> Floats:
        """Return the float32 (states, rows, columns) posterior of one plane's finest level.

        Under Viterbi, the winning state has the highest number.
        """

    def posteriors(
        self, observe: Callable[[int], Evidence], slab: SlabPosition, settings: SegmentSettings
    ) -> Iterable[Floats]:
        """Give the posterior of each plane of a slab, in order.

        `observe` returns the evidence of the plane at any place of the volume. It has to be called
        once for each of the slab's own planes, before that plane's posterior is given.
        """
        return (self.posterior(observe(place), settings) for place in slab.places)


class Refiner(Stage, Protocol):
    """The stage from the blocks' posterior to each pixel's class."""

    needs_pixels: ClassVar[bool] = True  # whether it reads the maps' `pixels` or `planes`

    def keep(self, evidence: Evidence) -> Evidence:
        """Return the part of the evidence that `refine` reads, without the pixels and planes.

        Only that part stays in memory while the prior observes the other planes of a slab. A
        refiner that `needs_pixels` gets them back.
        """
        return evidence._replace(maps=replace(evidence.maps, pixels=None, planes=None))

    def refine(
        self, evidence: Evidence, posterior: Floats, core: Window, settings: SegmentSettings
    ) -> PixelLabels:
        """Label a window of the maps, from the (classes, rows, columns) posterior of the blocks."""
