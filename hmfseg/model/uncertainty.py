"""How much of an image a model may have labelled wrongly, judged with no truth.

A network is often confident where it is wrong, but such labels seldom survive a small change of
scale, which also moves the grid of blocks. So this is the disagreement under test-time
augmentation. It uses no flips or turns, since a model may rightly depend on direction.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from hmfseg.arrays import UNLABELLED, Bools
from hmfseg.io.images.planes import ImageFile
from hmfseg.io.images.raster import Raster
from hmfseg.model.pipeline import Pipeline
from hmfseg.settings import SegmentSettings
from hmfseg.windows import Tile, Window

_ZOOMS = 0.7, 0.9, 1.3  # larger changes also flag right labels of small things
_SAMPLE_TILES, _TILE_SIDE = 8, 512  # which bound the cost, however large the image is

LeftOut = Callable[[int, Window], Bools | None]  # the pixels of a plane's window that do not count


class SampledTile(NamedTuple):
    """The counts of one tile of the sample."""

    plane: int
    core: Window
    pixels: int  # that have a label
    uncertain: int


def uncertainty(model: Pipeline, image: ImageFile) -> float:
    """Return the share of an image's pixels that are uncertain, or NaN if it has no data."""
    return uncertain_share(sample_tiles(model, image))


def uncertain_share(sample: Sequence[SampledTile]) -> float:
    """Return the share of a sample's pixels that are uncertain, or NaN if it has none."""
    pixels = sum(tile.pixels for tile in sample)
    return sum(tile.uncertain for tile in sample) / pixels if pixels else math.nan


def sample_tiles(
    model: Pipeline, image: ImageFile, left_out: LeftOut = lambda plane, window: None
) -> list[SampledTile]:
    """Count the uncertain pixels in a fixed random sample of an image's tiles that hold data.

    A pixel is uncertain if it is unfamiliar, or if its class changes at any of a few other scales.
    """
    is_small = image.header.planes * math.prod(image.header.shape) <= _SAMPLE_TILES * _TILE_SIDE**2
    tiles = model.tiles(image.stored, _TILE_SIDE * (3 if is_small else 1))  # for fewer margins

    def sampled() -> Iterator[SampledTile]:
        for number in np.random.default_rng(0).permutation(image.header.planes * len(tiles)):
            plane, tile = int(number) // len(tiles), tiles[number % len(tiles)]
            outside = left_out(plane, tile.core)
            if outside is not None and outside.all():
                continue
            raster = model.preprocess(image.planes[plane])
            counted = raster.read(tile.core).valid
            if outside is not None:
                counted = ~outside if counted is None else counted & ~outside
            if counted is None or counted.any():
                labelled, uncertain = _uncertain(model, image, raster, tile)
                counted = labelled if counted is None else counted & labelled
                yield SampledTile(
                    plane, tile.core, int(counted.sum()), int(uncertain[counted].sum())
                )

    return list(islice(sampled(), _SAMPLE_TILES))


def _uncertain(
    model: Pipeline, image: ImageFile, raster: Raster, tile: Tile
) -> tuple[Bools, Bools]:
    """Return the pixels of a tile's core that have a label, and those that are uncertain."""
    settings = SegmentSettings()
    own = model.segment_tile(raster, tile, settings)
    uncertain = np.zeros(tile.core.shape, bool) if own.unfamiliar is None else own.unfamiliar.copy()
    unchecked = replace(model, familiarity=None)
    for zoom in _ZOOMS:
        zoomed = model.zoomed_tile(image.stored, tile.core, zoom)
        uncertain |= unchecked.segment_tile(raster, zoomed, settings).indices != own.indices
    return own.indices != UNLABELLED, uncertain
