"""Each pixel takes its block's class, as in the papers."""

import numpy as np

from hmfseg.arrays import Array, Floats
from hmfseg.records import Record
from hmfseg.settings import SegmentSettings
from hmfseg.stages.protocols import Emission, Evidence, FeatureMaps, Features, PixelLabels, Refiner
from hmfseg.windows import Window


class WholeBlocks(Refiner):
    """A refiner that gives each pixel the posterior of its block."""

    tag = "whole-blocks"

    @classmethod
    def read(cls, record: Record, features: Features, emission: Emission) -> "WholeBlocks":
        return cls()

    def refine(
        self, evidence: Evidence, posterior: Floats, core: Window, settings: SegmentSettings
    ) -> PixelLabels:
        maps, probabilities = evidence.maps, np.moveaxis(posterior, 0, 2)
        return PixelLabels(
            at_pixels(posterior.argmax(axis=0).astype(np.uint8), maps, core),
            at_pixels(posterior.max(axis=0), maps, core),
            at_pixels(probabilities, maps, core) if settings.probabilities else None,
        )


def at_pixels(values: Array, maps: FeatureMaps, core: Window) -> Array:
    """Spread the (rows, columns, ...) values of blocks over a window of pixels."""
    rows, columns = maps.features.blocks_at(core, maps.tile.padded.shape)
    return values.take(columns, axis=1).take(rows, axis=0)
