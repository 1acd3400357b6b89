"""Drawing a stratified random sample of pixels from label maps, with their classes as strata.

Each pixel gets a random exponential key, divided by its area, and each class keeps those with the
least keys (Efraimidis and Spirakis, 2006). So one pass is enough, and each place on the ground is
as likely as any other of its class.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hmfseg.arrays import UNLABELLED, Array, Floats, Indices
from hmfseg.batch.label_maps import LabelMap, MapInput, find_label_maps, open_label_map
from hmfseg.batch.measure_maps import as_classified_maps
from hmfseg.batch.overlaps import is_on_ground, repeated_ground
from hmfseg.batch.shared_ground import ReadClasses, SharedGround, bands
from hmfseg.classes import Classes
from hmfseg.errors import InputError
from hmfseg.io.folders import FoundFile
from hmfseg.io.images.ground import projected, run_areas
from hmfseg.io.images.stored import StoredImage
from hmfseg.measuring.frames import count_classes
from hmfseg.measuring.objects import ClassifiedMap
from hmfseg.settings import MeasureSettings, SampleSettings
from hmfseg.threads import Progress, check_cancelled, no_progress, ordered_map

_PIXEL = np.dtype(
    [("key", float), *((name, np.int64) for name in ("index", "map", "plane", "row", "column"))]
)


@dataclass(frozen=True, slots=True, eq=False)
class DrawnPoints:
    """The sampled pixels in random order, so that any first part of them is a sample too."""

    sources: Sequence[ClassifiedMap]
    pixels: Array  # records of a class's `index`, and a `map`, `plane`, `row` and `column`
    class_pixels: Indices  # how many each class had to draw from

    @property
    def classes(self) -> Classes:
        return self.sources[0].classes

    @property
    def class_points(self) -> Indices:
        return np.bincount(self.pixels["index"], minlength=len(self.classes))

    def places(self, crs: str | None) -> Floats:
        """Return the x and y of the pixels' centres, in `crs` if the maps have a system.

        They are in pixels if the maps are not georeferenced.
        """
        places = np.column_stack([self.pixels["column"], self.pixels["row"]]) + 0.5
        for number in np.unique(self.pixels["map"]):
            grid, own = self.sources[number].header.grid, self.pixels["map"] == number
            if grid and grid.transform:
                matrix = np.reshape(np.array(grid.transform), (2, 3))
                places[own] = places[own] @ matrix[:, :2].T + matrix[:, 2]
                if grid.crs and crs and grid.crs != crs:
                    places[own] = projected(grid.crs, crs, places[own])[:, :2]
        return places


def draw_points(
    labels: Sequence[Path | StoredImage],
    settings: SampleSettings,
    jobs: int,
    progress: Progress = no_progress,
) -> DrawnPoints:
    """Draw the points of each class from all the maps together. Any bad map stops it."""
    as_stored = MeasureSettings()
    files, legend = find_label_maps(labels, as_stored)

    def open_map(found: FoundFile) -> LabelMap:
        return open_label_map(MapInput(files[found]), as_stored, legend)

    opened = zip(
        (found.relative for found in files), ordered_map(open_map, files, jobs), strict=True
    )
    sources = as_classified_maps(dict(opened), as_stored, legend)
    _check_one_population(sources)
    ground, by_area = SharedGround(sources), len({one.header.area_unit for one in sources}) == 1

    def draw(number: int) -> tuple[Array, Indices]:
        random = np.random.default_rng([settings.seed, number + 1])
        source = sources[number]
        return _draw(source, ground.reader(source), random, settings.per_class, by_area)

    kept, counts = np.zeros(0, _PIXEL), np.zeros(len(sources[0].classes), np.int64)
    for number, (pixels, own) in enumerate(ordered_map(draw, range(len(sources)), jobs)):
        pixels["map"] = number
        kept = _least(np.concatenate([kept, pixels]), settings.per_class)
        counts += own
        progress("Sampling", number + 1, len(sources))
    if not len(kept):
        raise InputError(f"{sources[0].mask.name}: has no labelled pixel to draw")
    return DrawnPoints(sources, np.random.default_rng(settings.seed).permutation(kept), counts)


def _check_one_population(sources: Sequence[ClassifiedMap]) -> None:
    """Refuse maps that one file of points cannot serve."""

    def placing(one: ClassifiedMap) -> tuple[bool, bool]:
        return is_on_ground(one.header), bool(one.header.grid and one.header.grid.transform)

    def refuse(first: ClassifiedMap, second: ClassifiedMap, cause: str) -> None:
        raise InputError(f"{first.mask.name} and {second.mask.name} {cause}; sample each alone")

    for one in sources:
        if one.header.layout and one.header.layout.is_reoriented:
            raise InputError(f"{one.mask.name}: points cannot be placed on it; save it as a TIFF")
        if one.reading is not sources[0].reading:
            refuse(sources[0], one, "have different classes")
        if placing(one) != placing(sources[0]):
            refuse(sources[0], one, "are not both georeferenced")
        if one.header.stack_shape != sources[0].header.stack_shape:
            refuse(sources[0], one, "have different numbers of planes")
    if is_on_ground(sources[0].header) and (both := repeated_ground([s.header for s in sources])):
        refuse(sources[both[0]], sources[both[1]], "cover the same ground")


def _draw(
    source: ClassifiedMap, read: ReadClasses, random: np.random.Generator, count: int, by_area: bool
) -> tuple[Array, Indices]:
    """Return the pixels of one map with the least keys in each class, and each class's pixels."""
    header, classes = source.header, len(source.classes)
    kept, totals = np.zeros(0, _PIXEL), np.zeros(classes, np.int64)
    bars = np.where(np.arange(UNLABELLED + 1) < classes, np.inf, 0)  # that a key must be under
    for plane in range(header.planes):
        for band in bands(header.shape):
            check_cancelled()
            indices, keys = read(plane, band), random.standard_exponential(band.shape)
            totals += count_classes(indices)[:classes]
            if by_area and header.size_varies:
                rows, columns = np.ogrid[band.slices]
                keys /= run_areas(header, rows, columns, columns + 1)
            elif by_area:
                keys /= header.pixel_area or 1
            places = np.flatnonzero(keys < bars[indices])
            indices, keys = indices.ravel()[places], keys.ravel()[places]
            for index in np.unique(indices):
                own = np.flatnonzero(indices == index)
                own = own[np.argpartition(keys[own], min(count, len(own)) - 1)[:count]]
                new = np.zeros(len(own), _PIXEL)
                new["key"], new["index"], new["plane"] = keys[own], index, plane
                new["row"], new["column"] = np.divmod(places[own], header.shape[1])
                new["row"] += band.top
                kept = np.concatenate([kept, new])
            kept = _least(kept, count)
            last = kept[_ranks(kept) == count - 1]
            bars[last["index"]] = last["key"]
    return kept, totals


def _least(pixels: Array, count: int) -> Array:
    """Keep so many of each class, in the order of their classes and keys."""
    pixels = pixels[np.lexsort((pixels["key"], pixels["index"]))]
    return pixels[_ranks(pixels) < count]


def _ranks(pixels: Array) -> Indices:
    return np.arange(len(pixels)) - np.searchsorted(pixels["index"], pixels["index"])
