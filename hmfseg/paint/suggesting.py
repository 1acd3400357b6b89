"""Where a stroke would teach the most.

A place is worth the share of each class's doubt that lies in it, so that a rare class counts as
much as a common one, as it does in mean IoU. Several classes in one place are worth more than
much of one, and a plane is worth less with each place that has been painted on it.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hmfseg.arrays import Array, Floats
from hmfseg.emissions.pretrained import TwoOpinions
from hmfseg.errors import InputError
from hmfseg.features.pretrained.stage import PretrainedFeatures
from hmfseg.io.images.planes import Plane
from hmfseg.io.images.stored import Cache
from hmfseg.model.model import Model
from hmfseg.paint.scribbles import Painting, Scribbles
from hmfseg.refiners.bilinear import Bilinear
from hmfseg.settings import SegmentSettings
from hmfseg.threads import ordered_map
from hmfseg.windows import Tile, Window

_CELL, _CELLS = 32, 3
SIDE = _CELL * _CELLS  # of a place, in pixels
_SEARCHED = 16_000_000  # pixels, which take about a second; a larger folder is sampled
_TILE = 768
_STEP = 4  # between the pixels that are looked at
_PROBABILITIES = SegmentSettings(probabilities=True)


@dataclass(frozen=True, slots=True)
class Place:
    image: int
    plane: int
    window: Window


@dataclass(frozen=True, slots=True, eq=False)
class _Searched:
    region: Place
    area: Floats  # (classes,): expected pixels
    doubt: Floats  # (rows, columns, classes): in the place that starts at each cell
    is_painted: Array  # (rows, columns): of those places


def suggest(
    model: Model,
    scribbles: Scribbles,
    painting: Painting,
    passed: Collection[Place],
    random: np.random.Generator,
    jobs: int,
) -> Place | None:
    """None if every place has strokes, or is one of those `passed` over before."""
    blocks = replace(model.segmenter, refiner=Bilinear())
    if isinstance(blocks.emission, TwoOpinions) and isinstance(blocks.features, PretrainedFeatures):
        # The pretrained network would take a minute over so many pixels.
        blocks = replace(blocks, features=blocks.features.alone, emission=blocks.emission.committee)
    model = replace(model, segmenter=blocks, familiarity=None)

    def search(task: tuple[int, Plane, Tile]) -> _Searched | None:
        with suppress(InputError):  # it is named when it is opened
            return _search(model, painting, passed, *task)
        return None

    searched = list(filter(None, ordered_map(search, _tiles(model, scribbles, random), jobs)))
    area = sum(each.area for each in searched) + 1
    best, most = None, 0.0
    for each in searched:
        region = each.region
        strokes = painting.on(region.image)
        worth = np.sqrt(each.doubt / area).sum(axis=2) * ~each.is_painted
        worth /= np.sqrt(1 + sum(plane == region.plane for plane, _, _ in strokes.squares))
        if worth.max() > most:
            row, column = (_CELL * at for at in divmod(int(worth.argmax()), worth.shape[1]))
            top, left = region.window.top + row, region.window.left + column
            window = region.window.overlap(Window(top, left, top + SIDE, left + SIDE))
            best, most = replace(region, window=window), worth.max()
    return best


def _tiles(
    model: Model, scribbles: Scribbles, random: np.random.Generator
) -> Iterator[tuple[int, Plane, Tile]]:
    """One from each image in turn, in random order, until enough pixels have been searched."""

    def of_image(image: int) -> Iterator[tuple[int, Plane, Tile]]:
        with suppress(InputError):
            stored = scribbles.stored(image)
            tiles = model.tiles(stored, _TILE)
            for number in random.permutation(stored.header.planes * len(tiles)).tolist():
                plane, tile = divmod(number, len(tiles))
                yield image, Plane(stored, plane, Cache()), tiles[tile]

    order = random.permutation(len(scribbles.images)).tolist()
    waiting = [of_image(image) for image in order if image not in scribbles.refusals]
    left = _SEARCHED
    while waiting and left > 0:
        tiles = waiting.pop(0)
        if task := next(tiles, None):
            left -= task[2].padded.area
            waiting.append(tiles)
            yield task


def _search(
    model: Model,
    painting: Painting,
    passed: Collection[Place],
    image: int,
    plane: Plane,
    tile: Tile,
) -> _Searched:
    found = model.segment_tile(model.accept(plane), tile, _PROBABILITIES).probabilities
    assert found is not None
    chances = np.nan_to_num(found[::_STEP, ::_STEP])
    painted = painting.on(image).read(plane.index, tile.core) != 0
    for place in passed:
        part = place.window.overlap(tile.core)
        if (place.image, place.plane) == (image, plane.index) and min(part.shape) > 0:
            painted[part.within(tile.core).slices] = True
    return _Searched(
        Place(image, plane.index, tile.core),
        np.square(chances).sum(axis=(0, 1)),
        _over_places(np.square(chances) * (1 - chances), _CELL // _STEP, np.add),
        _over_places(painted, _CELL, np.logical_or),
    )


def _over_places(values: Array, cell: int, combine: np.ufunc) -> Array:
    for axis in (0, 1):
        cells = combine.reduceat(values, np.arange(0, values.shape[axis], cell), axis)
        spans = sliding_window_view(cells, min(_CELLS, cells.shape[axis]), axis)
        values = combine.reduce(spans, axis=-1)
    return values
