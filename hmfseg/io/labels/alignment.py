"""Reading a georeferenced mask on the grid of its image."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from hmfseg.errors import InputError
from hmfseg.io.images.grid_mapping import SAME_PLACE, GridMapping
from hmfseg.io.images.stored import StoredImage
from hmfseg.io.labels.resampling import Lookup, NearestNeighbour
from hmfseg.windows import Window


def aligned(image: StoredImage, mask: StoredImage) -> StoredImage:
    """Resample a mask to its image's grid by nearest neighbour, if both are georeferenced."""
    ours, theirs = image.header.grid, mask.header.grid
    if not (ours and theirs and ours.transform and theirs.transform):
        return mask
    mapping, shape = GridMapping(ours, theirs, mask.header.shape), image.header.shape
    probed = [np.linspace(0, count - 1, min(count, 65)) for count in shape]
    places = mapping.exact(*probed)
    own_places = np.array(np.meshgrid(*probed, indexing="ij")) + 0.5
    if shape == mask.header.shape and np.abs(places - own_places).max() < SAME_PLACE:
        return mask
    known = places.reshape(2, -1)[:, np.isfinite(places).all(axis=0).ravel()]
    ends = np.array(mask.header.shape)
    if not known.size or (known.max(axis=1) < 0).any() or (known.min(axis=1) >= ends).any():
        raise InputError(f"{mask.name}: by its coordinates it lies outside {image.name}")
    header = replace(mask.header, shape=shape, grid=ours)
    lookup = NearestNeighbour(mask, partial(_lookups, mapping))
    return replace(
        mask, header=header, decode=lookup.numbers, footprint=lookup.covered, decode_band=None
    )


def _lookups(mapping: GridMapping, plane: int, window: Window) -> Iterator[Lookup]:
    """Yield the mask's pixels under a window of the image, a block at a time."""
    for block, inside, places in mapping.blocks(window):
        yield Lookup(block.within(window).slices, inside, plane, *places.astype(np.intp))
