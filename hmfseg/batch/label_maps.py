"""Opening the label maps of `measure`, which may come from any program."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hmfseg.arrays import Array
from hmfseg.errors import InputError
from hmfseg.io.bands import as_scenes
from hmfseg.io.folders import FoundFile
from hmfseg.io.images.stored import Cache, StoredImage
from hmfseg.io.labels.instances import INSTANCE_LEGEND, as_binary, may_hold_instances, read_ids
from hmfseg.io.labels.legends import Legend, find_legend
from hmfseg.io.labels.map_metadata import read_map_metadata, with_recorded_size
from hmfseg.io.labels.masks import KnownCodes, MaskReading, listed_codes, read_masks
from hmfseg.io.labels.pairing import find_maps
from hmfseg.io.labels.summary import MaskSummary, instance_masks, summarise_labels, summarise_mask
from hmfseg.io.labels.voxels import check_holds_labels
from hmfseg.io.opening import open_stored
from hmfseg.measuring.frames import ReadKeys
from hmfseg.settings import MeasureSettings
from hmfseg.units import Overrides
from hmfseg.windows import Window


@dataclass(frozen=True, slots=True, eq=False)
class LabelMap:
    """An open map of classes or of instance ids."""

    summary: MaskSummary  # of its classes
    ids: StoredImage | None = None  # the file itself, if it has a number for each object


def find_label_maps(
    given: Sequence[Path | StoredImage], settings: MeasureSettings
) -> tuple[dict[FoundFile, Path | StoredImage], Legend | None]:
    """Return the maps, with folders opened up, and the legend that is given or lies among them."""
    maps: list[Path | StoredImage] = []
    folders = []
    for one in given:
        if not isinstance(one, Path):
            maps.append(one)
            continue
        files = find_maps(one)
        folders += [one] * one.is_dir() + [found.path.parent for found in files]
        files = as_scenes(one, files, settings.combine) if settings.combine else files
        if len(given) == 1:
            return {found: found.path for found in files}, find_legend(settings.legend, folders)
        maps += [found.path for found in files]
    return by_name(maps), find_legend(settings.legend, folders)


def by_name(maps: Sequence[Path | StoredImage]) -> dict[FoundFile, Path | StoredImage]:
    """Name each map of a list, with as many of its folders as tell it from the others."""
    paths = [one if isinstance(one, Path) else Path(one.name) for one in maps]
    whole = [Path(os.path.normpath(path.absolute())) for path in paths]
    root = os.path.commonpath([path.parent for path in whole]) if maps else ""
    named: dict[FoundFile, Path | StoredImage] = {}
    seen: Counter[Path] = Counter()
    for one, path, place in zip(maps, paths, whole, strict=True):
        seen[place] += 1
        name = place.relative_to(root)
        named[FoundFile(path, name if seen[place] == 1 else Path(f"{name} ({seen[place]})"))] = one
    return named


def open_label_map(
    source: Path | Array | StoredImage,
    overrides: Overrides,
    legend: Legend | None,
    objects: bool = False,
    name: str = "the label map",
) -> LabelMap:
    """Open a map and count its values. With `objects`, they are instance ids however few."""
    stored = open_stored(source, name, replace(overrides, fourth_axis="time"))
    check_holds_labels(stored)
    stored = stored if overrides.pixel_size else with_recorded_size(stored)
    summary = None if objects else summarise_labels(stored, listed_codes(legend))
    return as_instances(stored) if summary is None or summary.has_instances else LabelMap(summary)


def as_instances(stored: StoredImage) -> LabelMap:
    """Read a map as instance ids, whose two classes are the background and the objects."""
    summary = summarise_mask(as_binary(stored), painted=False)
    summary.counts.update({0: 0, 1: 0})
    return LabelMap(summary, stored)


def with_all_instances(maps: Sequence[LabelMap], legend: Legend | None) -> list[LabelMap]:
    """Read every map from another program as objects if any is: few objects look like classes."""
    if not any(one.ids for one in maps):
        if doubtful := instance_masks([one.summary for one in maps], listed_codes(legend)):
            raise InputError(
                f"{doubtful[0].name} and the other maps: each number is one piece, as with "
                "instance ids; pass --objects if they are, or name the classes in a --legend"
            )
        return list(maps)
    return [
        as_instances(one.summary.mask) if may_hold_instances(one.summary.mask) else one
        for one in maps
    ]


def with_ids(read: ReadKeys, stored: StoredImage, plane: int, cache: Cache) -> ReadKeys:
    """Return keys that keep touching objects apart, from the class indices of `as_binary`."""

    def keys(window: Window) -> Array:
        indices = read(window)
        return read_ids(stored, plane, window, cache) * (indices == 1) << 8 | indices

    return keys


def read_together(
    maps: Sequence[LabelMap], unlabelled: frozenset[int] | None, legend: Legend | None
) -> dict[LabelMap, MaskReading]:
    """Decide the classes of the maps, which are shared unless they record different models."""
    groups = defaultdict(list)
    for one in maps:
        metadata = read_map_metadata(one.summary.mask)
        groups[INSTANCE_LEGEND.entries if one.ids else metadata.entries if metadata else ()].append(
            one
        )
    is_one_model = sum(map(bool, groups)) < 2 and INSTANCE_LEGEND.entries not in groups
    readings: dict[LabelMap, MaskReading] = {}
    for group in [list(maps)] if is_one_model else groups.values():
        summaries = [one.summary for one in group]
        rules = (None, INSTANCE_LEGEND) if group[0].ids else (unlabelled, legend)
        readings |= dict.fromkeys(group, read_masks(summaries, *rules, KnownCodes(is_dense=True)))
    return readings
