"""How `measure` reads label maps, which may come from any program."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hmfseg.errors import InputError, LimitError
from hmfseg.io.images.opening import open_stored
from hmfseg.io.images.stored import Stored
from hmfseg.io.labels.legends import Legend, read_note, with_noted_size
from hmfseg.io.labels.masks import MaskReading, Precedent, read_masks
from hmfseg.io.labels.survey import FEWEST_INSTANCES, Survey, survey
from hmfseg.measuring.instances import INSTANCE_LEGEND, as_binary, holds_instances
from hmfseg.units import Overrides


@dataclass(frozen=True, slots=True, eq=False)
class LabelMap:
    survey: Survey  # of its classes
    ids: Stored | None = None  # the file itself, if it has a number for each object


def open_label_map(path: Path, overrides: Overrides, has_legend: bool) -> LabelMap:
    stored = open_stored(path, overrides=replace(overrides, fourth_axis="time"))
    stored = stored if overrides.pixel_size else with_noted_size(stored)
    try:
        held = survey(stored, painted=False)
    except LimitError:
        if not holds_instances(stored):
            raise
        return as_instances(stored)
    if len(held.counts) > FEWEST_INSTANCES and not has_legend and holds_instances(stored):
        return as_instances(stored)
    if note := read_note(stored):  # a class that the model found nowhere is still a class
        held.counts.update({entry.value or 0: 0 for entry in note.entries})
    return LabelMap(held)


def as_instances(stored: Stored) -> LabelMap:
    held = survey(as_binary(stored), painted=False)
    held.counts.update({0: 0, 1: 0})
    return LabelMap(held, stored)


def read_together(
    maps: Sequence[LabelMap], unlabelled: frozenset[int] | None, legend: Legend | None
) -> dict[LabelMap, MaskReading]:
    """All maps share their classes, unless they say that they come from different models."""
    groups = defaultdict(list)
    for one in maps:
        note = read_note(one.survey.mask)
        groups[INSTANCE_LEGEND.entries if one.ids else note.entries if note else ()].append(one)
    is_one_model = sum(map(bool, groups)) < 2 and INSTANCE_LEGEND.entries not in groups
    readings: dict[LabelMap, MaskReading] = {}
    for group in [list(maps)] if is_one_model else groups.values():
        surveys = [one.survey for one in group]
        if not any(code >= 0 for held in surveys for code in held.counts):
            raise InputError(f"{surveys[0].mask.name}: every pixel is unlabelled")
        rules = (None, INSTANCE_LEGEND) if group[0].ids else (unlabelled, legend)
        readings |= dict.fromkeys(group, read_masks(surveys, *rules, Precedent(is_dense=True)))
    return readings
