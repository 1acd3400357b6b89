"""Active learning: choosing where a stroke would teach the most.

A place is worth the share of each class's uncertainty that lies in it, so that a rare class counts
as much as a common one, as it does in mean IoU. Several classes in one place are worth more than
much of one, and a plane is worth less the more of it has been painted. Uncertainty alone would
return to one odd kind of place, so a place must also look like others that nothing painted does.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hmfseg.arrays import Array, Floats
from hmfseg.errors import InputError
from hmfseg.io.images.planes import Plane
from hmfseg.io.images.stored import Cache
from hmfseg.model.pipeline import Pipeline
from hmfseg.paint.painting import Painting
from hmfseg.paint.scribbles import Scribbles
from hmfseg.pixels import Pixels
from hmfseg.settings import SegmentSettings
from hmfseg.stages.emissions.pretrained import EnsembleWithProbe
from hmfseg.stages.features.pretrained.stage import PretrainedFeatures
from hmfseg.stages.refiners.bilinear import Bilinear
from hmfseg.threads import ordered_map
from hmfseg.windows import Tile, Window

_CELL, _CELLS = 32, 3
SIDE = _CELL * _CELLS  # of a place, in pixels
_SEARCHED = 16_000_000  # pixels, which take about a second; a larger folder is sampled
_TILE = 768
_LEAST_COST = 50_000  # pixels: a smaller plane takes about as long
_STEP = 4  # between the pixels that are looked at
_REFERENCES = 800  # places that stand for the whole folder
_SIMILARITY_DECAY = (
    2.0  # how fast it falls with the mean squared difference of standardised descriptors
)
_PROBABILITIES = SegmentSettings(probabilities=True)


@dataclass(frozen=True, slots=True)
class Place:
    """A window of one plane of one image."""

    image: int
    plane: int
    window: Window


@dataclass(frozen=True, slots=True, eq=False)
class _Searched:
    region: Place
    area: Floats  # (classes,): expected pixels
    uncertainty: Floats  # (rows, columns, classes): in the place that starts at each cell
    descriptors: Floats  # (rows, columns, features)
    is_painted: Array  # (rows, columns): of those places


def suggest(
    model: Pipeline,
    scribbles: Scribbles,
    painting: Painting,
    passed: Collection[Place],
    random: np.random.Generator,
    jobs: int,
) -> Place | None:
    """Choose where to paint next, or None if every place is painted or was `passed` over."""
    prior = model.segmenter.prior.without_slab_margin()
    blocks = replace(model.segmenter, prior=prior, refiner=Bilinear())
    if isinstance(blocks.emission, EnsembleWithProbe) and isinstance(
        blocks.features, PretrainedFeatures
    ):
        # The pretrained network would take a minute over so many pixels.
        blocks = replace(blocks, features=blocks.features.alone, emission=blocks.emission.ensemble)
    model = replace(model, segmenter=blocks, familiarity=None)

    def search(task: tuple[int, Plane, Tile]) -> _Searched | None:
        with suppress(InputError):  # it is named when it is opened
            return _search(model, painting, passed, *task)
        return None

    searched = list(filter(None, ordered_map(search, _tiles(model, scribbles, random), jobs)))
    if not searched:
        return None
    area, worths = sum(each.area for each in searched) + 1, []
    for each in searched:
        squares = painting.on(each.region.image).squares
        painted = sum(plane == each.region.plane for plane, _, _ in squares)
        worths.append(np.sqrt(each.uncertainty / area).sum(axis=2).ravel() / np.sqrt(1 + painted))
    is_painted = np.concatenate([each.is_painted.ravel() for each in searched])
    descriptors = np.vstack(
        [each.descriptors.reshape(each.is_painted.size, -1) for each in searched]
    )
    worth = np.concatenate(worths) * ~is_painted
    if not worth.any():
        return None
    best = int(np.argmax(worth * np.sqrt(_newly_covered(descriptors, worth, is_painted, random))))
    for each in searched:
        if best < each.is_painted.size:
            break
        best -= each.is_painted.size
    whole, (row, column) = each.region.window, divmod(best, each.is_painted.shape[1])
    top, left = whole.top + _CELL * row, whole.left + _CELL * column
    return replace(each.region, window=whole.overlap(Window(top, left, top + SIDE, left + SIDE)))


def _newly_covered(
    descriptors: Floats, worth: Floats, is_painted: Array, random: np.random.Generator
) -> Floats:
    """Measure how much more each place resembles valuable places than painted ones do."""
    descriptors = (
        (descriptors - descriptors.mean(axis=0))
        / (descriptors.std(axis=0) + 1e-6)
        / descriptors.shape[1] ** 0.5
    )
    probabilities = worth.astype(float) / worth.sum(dtype=float)
    references = descriptors[random.choice(len(descriptors), _REFERENCES, p=probabilities)]
    squares = np.square(descriptors).sum(axis=1)[:, None] + np.square(references).sum(axis=1)
    similarity = np.exp(
        -np.minimum(_SIMILARITY_DECAY * (squares - 2 * descriptors @ references.T), 30)
    )
    covered = similarity[is_painted].max(axis=0, initial=0)
    return np.maximum(similarity - covered, 1e-9).mean(axis=1)


def _tiles(
    model: Pipeline, scribbles: Scribbles, random: np.random.Generator
) -> Iterator[tuple[int, Plane, Tile]]:
    """Yield a random tile from each image in turn, until enough pixels have been searched."""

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
            left -= max(task[2].padded.area, _LEAST_COST)
            waiting.append(tiles)
            yield task


def _search(
    model: Pipeline,
    painting: Painting,
    passed: Collection[Place],
    image: int,
    plane: Plane,
    tile: Tile,
) -> _Searched:
    raster = model.preprocess(plane)
    found = model.segment_tile(raster, tile, _PROBABILITIES).probabilities
    assert found is not None
    probabilities = np.nan_to_num(found[::_STEP, ::_STEP])
    painted = painting.on(image).read(plane.index, tile.core) != 0
    for place in passed:
        part = place.window.overlap(tile.core)
        if (place.image, place.plane) == (image, plane.index) and min(part.shape) > 0:
            painted[part.within(tile.core).slices] = True
    return _Searched(
        Place(image, plane.index, tile.core),
        np.square(probabilities).sum(axis=(0, 1)),
        _over_places(np.square(probabilities) * (1 - probabilities), _CELL // _STEP, np.add),
        _descriptors(raster.read(tile.core), probabilities),
        _over_places(painted, _CELL, np.logical_or),
    )


def _descriptors(pixels: Pixels, probabilities: Floats) -> Floats:
    """Describe each place by its classes' shares, its colour, and contrast at three distances."""
    known = (
        pixels.values
        if pixels.valid is None
        else np.where(pixels.valid[..., None], pixels.values, 0)
    )

    def shifted(by: int) -> Floats:
        rows, columns = (np.minimum(np.arange(0, n, _STEP) + by, n - 1) for n in pixels.shape)
        return Pixels(known[rows][:, columns]).unit_values()

    def mean(values: Floats) -> Floats:
        sums = _over_places(
            np.dstack([values, np.ones_like(values[..., 0])]), _CELL // _STEP, np.add
        )
        return sums[..., :-1] / sums[..., -1:]

    here = shifted(0)
    contrast = mean(np.dstack([np.abs(shifted(by) - here).mean(axis=2) for by in (1, 4, 16)]))
    colour = mean(here[..., :: -(-here.shape[2] // 3)])
    return np.dstack([np.sqrt(mean(probabilities)), colour, np.sqrt(contrast)])


def _over_places(values: Array, cell: int, combine: np.ufunc) -> Array:
    for axis in (0, 1):
        cells = combine.reduceat(values, np.arange(0, values.shape[axis], cell), axis)
        spans = sliding_window_view(cells, min(_CELLS, cells.shape[axis]), axis)
        values = combine.reduce(spans, axis=-1)
    return values
