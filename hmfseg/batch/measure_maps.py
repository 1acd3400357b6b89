"""Measuring label maps that have been opened, with no file written.

The command and the library share all of this. The command streams the objects to a file, and
`measure_in_memory` gathers them.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from hmfseg.arrays import UNLABELLED, Array
from hmfseg.batch.label_maps import (
    LabelMap,
    open_label_map,
    read_together,
    with_all_instances,
    with_ids,
)
from hmfseg.classes import Classes
from hmfseg.errors import InputError
from hmfseg.io.images.stored import Cache, StoredImage
from hmfseg.io.labels.legends import Legend
from hmfseg.io.labels.masks import MaskReading, parse_unlabelled
from hmfseg.measuring.background import Background, find_background, list_classes
from hmfseg.measuring.columns import object_columns
from hmfseg.measuring.fractions import Tally, common_unit, summarise
from hmfseg.measuring.frames import INDICES, ReadKeys
from hmfseg.measuring.objects import ClassifiedMap, MapMeasurer
from hmfseg.measuring.regions import Table
from hmfseg.measuring.tables import fraction_table, object_table
from hmfseg.settings import MeasureSettings
from hmfseg.threads import ordered_map


@dataclass(frozen=True, slots=True, eq=False)
class Tables:
    """The columns of `objects.csv` and of `fractions.csv`, with NaN for a blank number."""

    objects: Table
    fractions: Table


def measure_in_memory(
    maps: Mapping[str, Path | Array | StoredImage],
    settings: MeasureSettings,
    legend: Legend | None = None,
    jobs: int = 1,
) -> Tables:
    """Measure arrays or files, each given under the name that it gets in the column `image`."""

    def open_map(name: str) -> LabelMap:
        return open_label_map(maps[name], settings.overrides, legend, settings.objects, name)

    opened = dict(zip(map(Path, maps), ordered_map(open_map, maps, jobs), strict=True))
    sources = as_classified_maps(opened, settings, legend)
    backgrounds = find_backgrounds(sources, settings, jobs)
    measurers = [MapMeasurer(one, settings, backgrounds[one.classes].indices) for one in sources]
    found = ordered_map(lambda measurer: list(measurer.tables()), measurers, jobs)
    batches = [
        (tally, source.header, table)
        for source, own in zip(sources, found, strict=True)
        for tally, table in own
    ]
    tallies = [tally for measurer in measurers for tally in measurer.tallies]
    names = object_columns((name for _, _, table in batches for name in table), tallies)
    unit = common_unit(tallies)
    summaries = list(summarise(tallies, unit))
    return Tables(object_table(batches, names), fraction_table(summaries, unit))


def as_classified_maps(
    maps: Mapping[Path, LabelMap], settings: MeasureSettings, legend: Legend | None
) -> list[ClassifiedMap]:
    """Decide the classes of the maps, which are given by their names in the tables."""
    opened = with_all_instances(list(maps.values()), legend)
    readings = read_together(opened, parse_unlabelled(settings.unlabelled), legend)
    return [_source(image, one, readings[one]) for image, one in zip(maps, opened, strict=True)]


def _source(image: Path, one: LabelMap, reading: MaskReading) -> ClassifiedMap:
    mask, counts = one.summary.mask, np.zeros(INDICES, np.int64)
    for code, count in one.summary.counts.items():
        counts[reading.indices[mask].get(code, UNLABELLED)] += count
    reader = partial(_keys, one, reading)
    return ClassifiedMap(image, mask, reading, reader, counts, bool(one.ids))


def _keys(one: LabelMap, reading: MaskReading, plane: int, cache: Cache) -> ReadKeys:
    read = reading.raster(one.summary.mask, plane, cache).read
    return with_ids(read, one.ids, plane, cache) if one.ids else read


def find_backgrounds(
    sources: Sequence[ClassifiedMap], settings: MeasureSettings, jobs: int
) -> dict[Classes, Background]:
    """Find the background of each set of classes. For --split it must be known beforehand."""

    def unsplit_tallies(source: ClassifiedMap) -> list[Tally]:
        measurer = MapMeasurer(source, replace(settings, split=False))
        for _ in measurer.tables():
            pass
        return measurer.tallies

    groups: dict[Classes, list[ClassifiedMap]] = defaultdict(list)
    for source in sources:
        groups[source.classes].append(source)
    backgrounds = {}
    for classes, group in groups.items():
        counts = np.sum([source.pixel_counts for source in group], axis=0)
        # Beside maps of classes, the option is for those: instance ids have 0 as their background.
        option = None if group[0].has_ids and len(groups) > 1 else settings.background
        background = find_background(classes, counts, option)
        if settings.split and background.is_presumed:
            each = ordered_map(unsplit_tallies, group, jobs)
            background = background.checked([tally for tallies in each for tally in tallies])
        if settings.split and not background.is_known:
            raise InputError(
                f"{group[0].image}: --split must leave the background whole, and cannot tell which "
                f"class that is; pass --background with none, or {list_classes(classes)}"
            )
        backgrounds[classes] = background
    return backgrounds


def mark_backgrounds(tallies: Sequence[Tally], backgrounds: Mapping[Classes, Background]) -> None:
    """Tell each tally which classes to leave out of headlines, now that the objects are known."""
    for classes, background in backgrounds.items():
        own = [tally for tally in tallies if tally.classes == classes]
        indices = background.checked(own).indices
        for tally in own:
            tally.background = indices
