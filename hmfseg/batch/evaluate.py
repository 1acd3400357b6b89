"""Comparing label maps with masks, file by file and window by window."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from hmfseg import limits
from hmfseg.arrays import UNLABELLED, Indices
from hmfseg.batch import matching
from hmfseg.batch.overlaps import Neighbour, SharedGround, find_neighbours
from hmfseg.batch.references import Maps, find_references, name_of
from hmfseg.batch.runner import Failure, Runner
from hmfseg.classes import Colour, distinct_colours
from hmfseg.errors import InputError
from hmfseg.io.folders import FoundFile
from hmfseg.io.images.stored import Cache, StoredImage
from hmfseg.io.labels.codes import UNPAINTED, colour_code, mask_windows
from hmfseg.io.labels.map_metadata import MapMetadata, read_map_metadata
from hmfseg.io.labels.masks import (
    NO_KNOWN_CODES,
    UNSETTLED,
    KnownCodes,
    MaskReading,
    listed_codes,
    parse_unlabelled,
    read_masks,
)
from hmfseg.io.labels.summary import MaskSummary, summarise_labels, summarise_mask
from hmfseg.metrics import Scores
from hmfseg.settings import MaskSettings
from hmfseg.threads import Progress, no_progress


@dataclass(frozen=True, slots=True)
class ScoredClass:
    name: str
    colour: Colour
    mask_value: int | None  # None if only the labels know the class
    label_value: int | None  # None if only the masks do


@dataclass(frozen=True, slots=True, eq=False)
class ScoredFile:
    found: FoundFile  # the label map
    labels: StoredImage
    mask: StoredImage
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
    failures: list[Failure]
    without_mask: list[Path]
    matched: bool  # whether classes were paired by overlap
    truth: MaskReading
    found: MaskReading
    columns: Indices  # for each class index of `found`, or UNLABELLED: its column in `confusion`
    at_points: bool  # whether the truth is a sample of points
    neighbours: dict[StoredImage, list[Neighbour]]  # of the label maps that share ground
    pixels_shared: int  # that were left out of the totals, because a neighbour counts them


@dataclass(frozen=True, slots=True, eq=False)
class _Pair:
    found: FoundFile
    labels: MaskSummary
    mask: MaskSummary

    @property
    def path(self) -> Path:
        return self.found.path


@dataclass(frozen=True, slots=True, eq=False)
class _Counts:
    """The pixels of one file, with an entry for each combination that occurs."""

    plane: Indices
    true: Indices  # a class index of the masks, or UNSETTLED
    label: Indices  # a class index of the label maps, or UNLABELLED
    pixels: Indices
    own_pixels: Indices  # less those that a neighbouring map counts


def evaluate(
    labels: Maps,
    masks: Maps,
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
    runner = Runner(jobs, progress, on_failure)

    def look(file: FoundFile) -> _Pair:
        label_map, mask = references.open(file)
        held = summarise_labels(label_map, listed)
        return _Pair(file, held, summarise_mask(mask, listed, painted=not references.are_shapes))

    runner.fail(*(Failure(*problem) for problem in references.problems))
    pairs = list(runner.map_files("Reading", look, references.maps).values())
    if not pairs:
        raise InputError(
            f"no label map in {name_of(labels)} could be compared with a mask in {name_of(masks)}"
        )

    notes = list(
        dict.fromkeys(filter(None, (read_map_metadata(both.labels.mask) for both in pairs)))
    )
    precedent = NO_KNOWN_CODES if match else _precedent(notes, [both.labels for both in pairs])
    surveys = [both.mask for both in pairs]
    truth = read_masks(surveys, unlabelled, references.legend, precedent, settings.rest, True)
    if not len(truth.classes):
        raise InputError(
            f"{name_of(masks)}: every pixel is unlabelled, so there is nothing to score"
        )
    # Programs label densely, so 0 is a class; and so is 255, if it is one in the masks.
    dense = KnownCodes(frozenset([0, *(() if match else truth.classes.values)]), is_dense=True)
    found = read_masks([both.labels for both in pairs], None, None, dense, listed=listed)
    neighbours = find_neighbours([(both.labels.mask, both.mask.mask) for both in pairs])

    def count(both: _Pair) -> _Counts:
        labels = both.labels.mask
        shared = SharedGround(labels, neighbours[labels], found) if labels in neighbours else None
        return _count(labels, both.mask.mask, found, truth, shared)

    marked = runner.map_files("Comparing", count, pairs).items()
    counted = [(both, _as_background(counts, both.mask.mask, truth)) for both, counts in marked]
    overlap = np.zeros((len(truth.classes), UNLABELLED + 1), np.int64)
    for _, counts in counted:
        np.add.at(overlap, (counts.true, counts.label), counts.own_pixels)
    if not overlap.any():
        raise InputError(f"{name_of(masks)}: no labelled pixel could be compared")
    if match:
        same = matching.by_overlap(overlap[:, : len(found.classes)])
    else:
        same = matching.by_meaning(found, truth, found.by_colour or any(n.by_colour for n in notes))
        has_zero = unlabelled is None and any(0 in both.mask.counts for both in pairs)
        matching.refuse_off_by_one(found, truth, same, overlap, has_zero)
        matching.refuse_few_instances(found, truth, same)
    classes, columns = _classes(found, truth, same, match)
    for both, counts in marked:
        _refuse_unsettled(both, counts, truth, columns)
    true, label = np.nonzero(overlap)
    confusion = _confusion(true, label, overlap[true, label], columns, len(classes))
    return Evaluation(
        classes,
        confusion,
        Scores.of(confusion),
        [_scored(both, counts, columns, len(classes)) for both, counts in counted],
        runner.failures,
        [label_map.path for label_map in references.without_mask],
        match,
        truth,
        found,
        columns,
        references.are_points,
        neighbours,
        sum(int((counts.pixels - counts.own_pixels).sum()) for _, counts in counted),
    )


def _precedent(notes: list[MapMetadata], labels: list[MaskSummary]) -> KnownCodes:
    """Our own label maps say how their model read its masks. Others only show their values."""
    if not notes:
        return KnownCodes(frozenset(c for found in labels for c in found.counts if 0 <= c != 255))
    classes = {
        colour_code(entry.colour) if note.by_colour and entry.colour else entry.value or 0
        for note in notes
        for entry in note.entries
    }
    ignored = {code for note in notes for code in note.ignored}
    return KnownCodes(frozenset(classes), frozenset(ignored - classes))


def _count(
    labels: StoredImage,
    mask: StoredImage,
    found: MaskReading,
    truth: MaskReading,
    shared: SharedGround | None,
) -> _Counts:
    label_cache, mask_cache = Cache(), Cache()
    rows = []
    for plane in range(mask.header.planes):
        counts, elsewhere = np.zeros((2, 256**2), np.int64)
        for window in mask_windows(mask):
            true = truth.raster(mask, plane, mask_cache, mark_unsettled=True).read(window)
            label = found.raster(labels, plane, label_cache).read(window)
            both = true.astype(np.uint16) << 8 | label
            counts += np.bincount(both.ravel(), minlength=len(counts))
            if shared and (true != UNLABELLED).any():
                theirs = shared.counted_elsewhere(plane, window, label != UNLABELLED, truth)
                elsewhere += np.bincount(both[theirs], minlength=len(counts))
        cells = np.flatnonzero(counts[: UNLABELLED << 8])
        own = counts[cells] - elsewhere[cells]
        rows.append([np.full(len(cells), plane), cells >> 8, cells & 255, counts[cells], own])
    return _Counts(*np.concatenate(rows, axis=1))


def _as_background(counts: _Counts, mask: StoredImage, truth: MaskReading) -> _Counts:
    if mask not in truth.unsettled:
        return counts
    background = truth.indices[mask][min(truth.unsettled[mask])]
    return replace(counts, true=np.where(counts.true == UNSETTLED, background, counts.true))


def _refuse_unsettled(both: _Pair, counts: _Counts, truth: MaskReading, columns: Indices) -> None:
    """Stop if the map has objects where the mask may be either empty or unpainted."""
    mask = both.mask.mask
    is_wrong = _as_background(counts, mask, truth).true != columns[counts.label]
    planes = counts.plane[is_wrong & (counts.true == UNSETTLED)].tolist()
    if blank := sorted(truth.summaries[mask].unpainted.intersection(planes)):
        where = f"plane {blank[0] + 1}" + (" and others" if len(blank) > 1 else "")
    elif planes and truth.unsettled[mask] == {UNPAINTED}:
        where = "some slices"
    elif planes:
        raise InputError(
            f"{mask.name}: covers only a part of {both.labels.mask.name}, which has labels outside "
            "it; pass --rest background if the mask was cropped to its objects, or --rest "
            "unlabelled if the rest was not looked at"
        )
    else:
        return
    raise InputError(
        f"{mask.name}: is blank in {where}, where {both.labels.mask.name} is not; pass "
        "--unlabelled none if blank planes are truly empty, or --unlabelled planes if nobody "
        "painted them"
    )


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


def _scored(both: _Pair, counts: _Counts, columns: Indices, classes: int) -> ScoredFile:
    plane, true, label, pixels = counts.plane, counts.true, counts.label, counts.pixels
    files = (both.found, both.labels.mask, both.mask.mask)
    if not len(pixels):
        return ScoredFile(*files, 0, np.nan, np.nan, 0)
    scores = Scores.of(_confusion(true, label, pixels, columns, classes))
    wrong = np.bincount(plane, pixels * (true != columns[label]))
    return ScoredFile(
        *files, int(pixels.sum()), scores.accuracy, scores.mean_iou, int(wrong.argmax())
    )
