"""Comparing label maps with masks, file by file and window by window."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from hmfseg import limits
from hmfseg.arrays import UNLABELLED, Indices
from hmfseg.batch import matching
from hmfseg.batch.references import find_references
from hmfseg.classes import Colour, distinct_colours
from hmfseg.errors import InputError
from hmfseg.io.folders import Found
from hmfseg.io.images.stored import Cache, Stored
from hmfseg.io.labels.codes import colour_code
from hmfseg.io.labels.legends import Note, read_note
from hmfseg.io.labels.masks import (
    NO_PRECEDENT,
    MaskReading,
    Precedent,
    listed_codes,
    parse_unlabelled,
    read_masks,
)
from hmfseg.io.labels.survey import Survey, mask_windows, survey
from hmfseg.io.labels.unpainted import set_unpainted_aside
from hmfseg.metrics import Scores
from hmfseg.settings import MaskSettings
from hmfseg.threads import Progress, no_progress, ordered_map

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True, slots=True)
class ScoredClass:
    name: str
    colour: Colour
    mask_value: int | None  # None if only the labels know the class
    label_value: int | None  # None if only the masks do


@dataclass(frozen=True, slots=True, eq=False)
class ScoredFile:
    found: Found  # the label map
    labels: Stored
    mask: Stored
    pixels: int  # those that the mask labels
    accuracy: float  # NaN if there are none
    mean_iou: float
    worst_plane: int


@dataclass(frozen=True, slots=True, eq=False)
class Evaluation:
    classes: list[ScoredClass]  # those of the masks come first, in the order of `truth`
    confusion: Indices  # (classes, classes + 1): pixels by true class and class found, or none
    scores: Scores
    files: list[ScoredFile]
    failures: list[tuple[Path, str]]
    without_mask: list[Path]
    matched: bool  # whether classes were paired by overlap
    truth: MaskReading
    found: MaskReading
    columns: Indices  # for each class index of `found`, or UNLABELLED: its column in `confusion`
    at_points: bool  # whether the truth is a sample of points


@dataclass(frozen=True, slots=True, eq=False)
class _Pair:
    found: Found
    labels: Survey
    mask: Survey


def evaluate(
    labels: Path,
    masks: Path,
    *,
    match: bool = False,
    settings: MaskSettings,
    combine: str | None = None,
    jobs: int = 1,
    progress: Progress = no_progress,
    on_failure: Callable[[str], None] = lambda message: None,
) -> Evaluation:
    """Score what can be scored. Each file that cannot is passed to `on_failure`, and listed."""
    unlabelled = parse_unlabelled(settings.unlabelled)
    references = find_references(labels, masks, settings, match, combine)
    listed = listed_codes(references.legend)
    if references.are_shapes:  # they leave no doubt about what is a class
        unlabelled = unlabelled or frozenset()
    failures: list[tuple[Path, str]] = []

    def fail(path: Path, message: str) -> None:
        failures.append((path, message))
        on_failure(message)

    def each(
        stage: str, work: Callable[[Item], Result], items: Sequence[Item], paths: list[Path]
    ) -> Iterator[tuple[Item, Result]]:
        def attempt(item: Item) -> Result | InputError:
            try:
                return work(item)
            except InputError as error:
                return error

        for index, result in enumerate(ordered_map(attempt, items, jobs)):
            progress(stage, index + 1, len(items))
            if isinstance(result, InputError):
                fail(paths[index], str(result))
            else:
                yield items[index], result

    def look(file: Found) -> _Pair:
        label_map, mask = references.open(file)
        held = survey(label_map, painted=False)
        if note := read_note(label_map):  # a class that the model found nowhere is still a class
            held.counts.update({entry.value or 0: 0 for entry in note.entries})
        return _Pair(file, held, survey(mask, listed, painted=not references.are_shapes))

    for problem in references.problems:
        fail(*problem)
    paths = [found.path for found in references.maps]
    pairs = [both for _, both in each("reading", look, references.maps, paths)]
    if not pairs:
        raise InputError(f"no label map in {labels} could be compared with a mask in {masks}")

    # Sparse planes are no claim that the others are empty; the report lists what was left out.
    if not references.are_shapes and (unlabelled is None or (unlabelled and 0 not in unlabelled)):
        set_unpainted_aside([both.mask for both in pairs if both.mask.mask.nodata != 0])
    notes = list(dict.fromkeys(filter(None, (read_note(both.labels.mask) for both in pairs))))
    precedent = NO_PRECEDENT if match else _precedent(notes, [both.labels for both in pairs])
    truth = read_masks([both.mask for both in pairs], unlabelled, references.legend, precedent)
    if not len(truth.classes):
        raise InputError(f"{masks}: every pixel is unlabelled, so there is nothing to score")
    # Programs label densely, so 0 is a class; and so is 255, if it is one in the masks.
    dense = Precedent(frozenset([0, *(() if match else truth.classes.values)]), is_dense=True)
    found = read_masks([both.labels for both in pairs], None, None, dense)

    def count(both: _Pair) -> Indices:
        return _count(both.labels.mask, both.mask.mask, found, truth)

    counted = list(each("comparing", count, pairs, [both.found.path for both in pairs]))
    overlap = np.zeros((len(truth.classes), UNLABELLED + 1), np.int64)
    for _, (_, true, label, pixels) in counted:
        np.add.at(overlap, (true, label), pixels)
    if not overlap.any():
        raise InputError(f"{masks}: no labelled pixel could be compared")
    if match:
        same = matching.by_overlap(overlap[:, : len(found.classes)])
    else:
        same = matching.by_meaning(found, truth, found.by_colour or any(n.by_colour for n in notes))
        has_zero = unlabelled is None and any(0 in both.mask.counts for both in pairs)
        matching.refuse_off_by_one(found, truth, same, overlap, has_zero)
    classes, columns = _classes(found, truth, same, match)
    true, label = np.nonzero(overlap)
    confusion = _confusion(true, label, overlap[true, label], columns, len(classes))
    return Evaluation(
        classes,
        confusion,
        Scores.of(confusion),
        [_scored(both, counts, columns, len(classes)) for both, counts in counted],
        failures,
        [label_map.path for label_map in references.without_mask],
        match,
        truth,
        found,
        columns,
        references.are_points,
    )


def _precedent(notes: list[Note], labels: list[Survey]) -> Precedent:
    """Our own label maps say how their model read its masks. Others only show their values."""
    if not notes:
        return Precedent(frozenset(c for found in labels for c in found.counts if 0 <= c != 255))
    classes = {
        colour_code(entry.colour) if note.by_colour and entry.colour else entry.value or 0
        for note in notes
        for entry in note.entries
    }
    ignored = {code for note in notes for code in note.ignored}
    return Precedent(frozenset(classes), frozenset(ignored - classes))


def _count(labels: Stored, mask: Stored, found: MaskReading, truth: MaskReading) -> Indices:
    """Four rows: plane, true class, class found, and how many pixels have the three."""
    label_cache, mask_cache = Cache(), Cache()
    rows = []
    for plane in range(mask.header.planes):
        counts = np.zeros(256**2, np.int64)
        for window in mask_windows(mask):
            both = truth.raster(mask, plane, mask_cache).read(window).astype(np.uint16) << 8
            both |= found.raster(labels, plane, label_cache).read(window)
            counts += np.bincount(both.ravel(), minlength=len(counts))
        cells = np.flatnonzero(counts[: UNLABELLED << 8])
        rows.append([np.full(len(cells), plane), cells >> 8, cells & 255, counts[cells]])
    return np.concatenate(rows, axis=1)


def _classes(
    found: MaskReading, truth: MaskReading, same: dict[int, int], match: bool
) -> tuple[list[ScoredClass], Indices]:
    """The classes of the masks, then those that only the labels have; and `Evaluation.columns`."""
    label_of = {true: label for label, true in same.items()}
    classes = []
    for index, value in enumerate(truth.classes.values):
        label = label_of.get(index)
        name, colour = truth.classes.names[index], truth.classes.colours[index]
        if label is not None and found.named[label] and not (match or truth.named[index]):
            name, colour = found.classes.names[label], found.classes.colours[label]
        label_value = None if label is None else found.classes.values[label]
        classes.append(ScoredClass(name, colour, value, label_value))

    columns = np.full(UNLABELLED + 1, -1)
    for index, value in enumerate(found.classes.values):
        columns[index] = same.get(index, len(classes))
        if index not in same:
            name = f"unmatched {value}" if match else found.classes.names[index]
            classes.append(ScoredClass(name, found.classes.colours[index], None, value))
    columns[columns < 0] = len(classes)
    return _told_apart(classes), columns


def _told_apart(classes: list[ScoredClass]) -> list[ScoredClass]:
    """Two sides that name or colour different classes alike would be confused in the report."""
    taken = {scored.colour for scored in classes}
    spare = (c for c in distinct_colours(4 * limits.MAX_CLASSES) if c not in taken)
    apart: list[ScoredClass] = []
    for scored in classes:
        name, colour = scored.name, scored.colour
        if any(name == other.name for other in apart):
            name += f" (label {scored.label_value})"
        if any(colour == other.colour for other in apart):
            colour = next(spare)
        apart.append(ScoredClass(name, colour, scored.mask_value, scored.label_value))
    return apart


def _confusion(
    true: Indices, label: Indices, pixels: Indices, columns: Indices, classes: int
) -> Indices:
    confusion = np.zeros((classes, classes + 1), np.int64)
    np.add.at(confusion, (true, columns[label]), pixels)
    return confusion


def _scored(both: _Pair, counts: Indices, columns: Indices, classes: int) -> ScoredFile:
    plane, true, label, pixels = counts
    files = (both.found, both.labels.mask, both.mask.mask)
    if not len(pixels):
        return ScoredFile(*files, 0, np.nan, np.nan, 0)
    scores = Scores.of(_confusion(true, label, pixels, columns, classes))
    wrong = np.bincount(plane, pixels * (true != columns[label]))
    return ScoredFile(
        *files, int(pixels.sum()), scores.accuracy, scores.mean_iou, int(wrong.argmax())
    )
