"""Cutting a stack into chunks, the units of work. A chunk is one tile of a slab of planes."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from hmfseg.io.images.input_spec import InputSpec
from hmfseg.io.images.raster import Raster
from hmfseg.io.images.volume import DepthSpec, Volume, VolumePlane
from hmfseg.model.segmenter import Segmenter
from hmfseg.windows import TILE_STEP

_CHUNK_BYTES = 400 * 2**20
_LARGEST_SIDE = 1024


def cut_slabs(planes: range, depth: int) -> list[range]:
    """Cut a volume into slabs of nearly equal depth, of at most `depth` planes each."""
    count = -(-len(planes) // depth)
    return [planes[a:b] for a, b in pairwise(n * len(planes) // count for n in range(count + 1))]


def chunk_side(segmenter: Segmenter, spec: InputSpec, channels: int) -> int:
    """Return the side of the largest tile of a volume whose chunk fits in memory."""
    assert spec.depth
    planes = segmenter.prior.slab_depth + 2 * segmenter.prior.slab_margin
    read = planes + 2 * max(spec.depth.neighbours, default=0) + spec.depth.layers
    stored = read * channels * np.dtype(spec.storage).itemsize
    sizes = segmenter.features.stride, len(segmenter.emission.owners)
    held = planes * sum(stage.slab_bytes_per_pixel(*sizes) for stage in segmenter.stages)
    affordable = math.isqrt(int(_CHUNK_BYTES / (stored + held + 5 * segmenter.features.planes)))
    side = min(affordable, _LARGEST_SIDE, segmenter.tiling(None)[0])
    return max(side // TILE_STEP, 1) * TILE_STEP


def single_plane(raster: Raster) -> VolumePlane:
    """Return a plane as the only one of a volume, which gives it no neighbours."""
    return VolumePlane(Volume(lambda _: raster, 1, DepthSpec(1.0), 1.0), 0)


def read_through(volume: Volume, wrap: Callable[[Raster], Raster]) -> Volume:
    """Return the volume with `wrap` applied to each of its planes."""
    return replace(volume, plane=lambda place: wrap(volume.plane(place)))
