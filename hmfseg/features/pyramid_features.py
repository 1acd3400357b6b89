"""The default model's features: the pyramid of an image's colour planes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hmfseg.arrays import Floats
from hmfseg.features.planes import ColourSpace
from hmfseg.features.pyramid import BLOCK, DETAILED, ENERGY_FLOOR, Level, feature_count, pyramid
from hmfseg.features.resampling import resample
from hmfseg.pixels import Pixels, Planes
from hmfseg.records import Record
from hmfseg.settings import NETWORK_BLOCKS
from hmfseg.stages import FeatureMaps, Features
from hmfseg.windows import TILE_STEP, Tile


@dataclass(frozen=True, slots=True, eq=False)
class View:
    """Planes, and where each of their rows and columns lies, as a fraction of the image."""

    planes: Planes
    rows: Floats
    columns: Floats
    tile: Tile

    @classmethod
    def of(cls, pixels: Pixels, tile: Tile, colours: ColourSpace) -> "View":
        window, (height, width) = tile.padded, tile.image_shape
        rows = (np.arange(window.top, window.bottom) + 0.5) / height
        columns = (np.arange(window.left, window.right) + 0.5) / width
        return cls(colours.planes(pixels), rows, columns, tile)


@dataclass(frozen=True, eq=False)
class PyramidFeatures(Features):
    colours: ColourSpace
    block: int  # pixels in a block of the first level
    coarsest: int  # pixels in a block of the last level
    energy_floor: float = ENERGY_FLOOR

    tag = "pyramid"

    @classmethod
    def read(cls, record: Record) -> "PyramidFeatures":
        record.expect(detailed_planes=DETAILED)
        block = record.integer("block", 1, TILE_STEP)
        coarsest = record.integer("coarsest", 2 * block, TILE_STEP)
        record.require(block in NETWORK_BLOCKS and coarsest.bit_count() == 1, "block")
        colours = ColourSpace.read(record.part("colours"))
        return cls(colours, block, coarsest, record.number("energy_floor", 1e-12, 1))

    def record(self) -> dict[str, Any]:
        sizes = {"block": self.block, "coarsest": self.coarsest, "detailed_planes": DETAILED}
        return sizes | {"energy_floor": self.energy_floor, "colours": self.colours.record()}

    def describe(self) -> dict[str, Any]:
        return {"block": self.block, "pyramid_levels": len(self.scales)}

    @property
    def channels(self) -> int:
        return len(self.colours.centre)

    @property
    def planes(self) -> int:
        return len(self.colours.matrix)

    @property
    def stride(self) -> int:
        return self.block

    @property
    def alignment(self) -> int:
        return self.coarsest

    @property
    def scales(self) -> range:
        """Its levels. Those finer than the block count only through their pooled texture."""
        first = max(self.block // BLOCK, 1).bit_length() - 1
        return range(first, first + (self.coarsest // self.block).bit_length())

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(feature_count(self.planes, level) for level in self.scales)

    def margin(self, stride: int) -> int:
        return self.coarsest

    def bytes_per_pixel(self, stride: int, states: int) -> float:
        return 2 * self.channels + 5 * self.planes + (280 + 12.8 * self.planes) / stride**2

    def levels(self, planes: Planes) -> list[Level]:
        if self.block < BLOCK:
            planes = resample(planes, *(np.arange(2 * size) / 2 - 0.25 for size in planes.shape))
        return pyramid(planes, self.scales.stop, self.energy_floor)[self.scales.start :]

    def extract(self, pixels: Pixels, tile: Tile) -> FeatureMaps:
        return self.of_view(View.of(pixels, tile, self.colours), pixels)

    def of_view(self, view: View, pixels: Pixels | None = None) -> FeatureMaps:
        places = view.rows[:: self.block], view.columns[:: self.block]
        return FeatureMaps(self, self.levels(view.planes), view.tile, pixels, view.planes, places)
