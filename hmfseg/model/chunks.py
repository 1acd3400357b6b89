"""Labelling a volume a chunk at a time: one tile of a slab of planes."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from hmfseg.arrays import Indices
from hmfseg.io.images.input_spec import InputSpec
from hmfseg.io.images.volume import Slab
from hmfseg.model.segmenter import Segmenter
from hmfseg.settings import SegmentSettings
from hmfseg.stages.features.pyramid_features import PyramidFeatures
from hmfseg.stages.priors.volume import VolumePrior
from hmfseg.stages.protocols import Evidence, FeatureMaps, PixelLabels
from hmfseg.stages.refiners.bilinear import Bilinear
from hmfseg.windows import TILE_STEP, Tile

_CHUNK_BYTES = 400 * 2**20
_LARGEST_SIDE = 1024


def cut_slabs(planes: range, prior: VolumePrior) -> list[range]:
    """Of nearly equal depth. They depend on no option, so neither do the labels."""
    count = -(-len(planes) // prior.slab)
    return [planes[a:b] for a, b in pairwise(n * len(planes) // count for n in range(count + 1))]


def chunk_side(
    segmenter: Segmenter, prior: VolumePrior, input_spec: InputSpec, channels: int
) -> int:
    """The largest tile whose chunk fits in memory."""
    assert input_spec.depth
    planes, classes = prior.slab + 2 * prior.overlap, segmenter.emission.classes
    read = planes + 2 * max(input_spec.depth.neighbours, default=0) + input_spec.depth.layers
    stored = read * channels * np.dtype(input_spec.storage).itemsize
    field = planes * (20 * classes + 48) / segmenter.features.stride**2
    affordable = math.isqrt(int(_CHUNK_BYTES / (stored + field + 5 * segmenter.features.planes)))
    side = min(affordable, _LARGEST_SIDE, segmenter.tiling(None)[0])
    return max(side // TILE_STEP, 1) * TILE_STEP


def label_chunk(
    segmenter: Segmenter,
    slab: Slab,
    places: range,
    tile: Tile,
    settings: SegmentSettings,
) -> Iterator[tuple[PixelLabels, Indices | None]]:
    """`Segmenter.segment` for each of some planes in a row. The slab is of `tile.padded`."""
    prior, features, volume = segmenter.prior, segmenter.features, slab.volume
    if settings.rule == "closest" or volume.planes == 1 or not isinstance(prior, VolumePrior):
        for place in places:
            yield segmenter.segment(slab.layered(place), tile, settings)
        return
    assert isinstance(features, PyramidFeatures)
    first = max(places.start - prior.overlap, 0)
    padded = range(first, min(places.stop + prior.overlap, volume.planes))
    kept: list[FeatureMaps] = []

    def observe(place: int) -> Evidence:
        evidence = segmenter.observe_aligned(slab.layered(place), tile)
        # The refiner needs the coarsest levels, and the planes, which are cheaper to make again.
        kept.append(FeatureMaps(features, evidence.maps.levels[-2:], evidence.maps.tile, None))
        return evidence

    stack = prior.stack(map(observe, padded), len(padded), first, volume.step / volume.depth.step)
    wanted = slice(places.start - first, places.stop - first)
    posteriors = prior.posteriors(stack, wanted, features.stride, settings)
    del stack
    for place, maps, posterior in zip(places, kept[wanted], posteriors, strict=True):
        if not isinstance(segmenter.refiner, Bilinear):
            pixels = slab.layered(place).crop(maps.tile.padded.within(tile.padded).slices)
            maps = replace(maps, planes=features.colours.planes(pixels))
        yield segmenter.labels(Evidence(maps, ()), posterior, settings)
