"""Finding the strokes that disagree with the rest, from their cross-validation.

A model that has not seen a stroke gets many correct ones wrong, so that alone proves nothing. A
stroke is suspect if it is wrong where its class is otherwise recognised, or if the model's opinion
changes along it just where the image does.
"""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
from scipy.ndimage import label as connected_components

from hmfseg.arrays import Bools, Floats, Indices
from hmfseg.training.crops import CropSampler
from hmfseg.training.patches import Patch, labels_of
from hmfseg.training.strokes.validation import Tested
from hmfseg.training.suspects import Suspect
from hmfseg.windows import Window

_FEWEST = 8  # tested pixels, that can speak against a stroke
# A mistaken stroke: this share of it lies so far along the way from its class to the other one,
_MISTAKEN, _ALONG = 0.6, 0.75
_CONFUSED = 0.06, 0.1  # while at most this much of its class, and of the other, is confused.
# A spill: this share of a stroke is so many of its class's deviations from the stroke's colour.
_SPILLED, _DEVIATIONS = 0.05, 3
_CHANCE = 0.04  # of the strokes; up to 3% of correct ones seem to spill, so fewer are let pass


def find_suspects(crops: CropSampler, tested: Tested) -> list[Suspect]:
    """Return the strokes that look like another class, and then those that cross a border."""
    strokes, colours = _describe(crops, tested.places)
    members = np.split(np.argsort(strokes, kind="stable"), np.cumsum(np.bincount(strokes))[:-1])
    members = [own for own in members if len(own)]
    found = tested.logits.argmax(axis=1)
    is_odd, is_like_found = _outlying_colours(tested, found, members, colours)
    mistaken, spills = [], []
    for own in (each for each in members if len(each) >= _FEWEST):
        is_wrong, odd = found[own] != tested.truth[own], is_odd[own]
        if not is_wrong.any():
            continue
        other = int(np.bincount(found[own[is_wrong]]).argmax())
        spilled = own[odd & is_wrong & is_like_found[own]]
        if is_wrong.mean() > _MISTAKEN and _is_mistaken(tested, own, other):
            mistaken.append(_suspect(crops.patches, tested, own, other, False))
        elif (
            odd.sum() >= max(_FEWEST, _SPILLED * len(own))
            and 2 * len(spilled) >= odd.sum()
            and 2 * np.sum(is_wrong & ~odd) <= np.sum(~odd)
        ):
            other = int(np.bincount(found[spilled]).argmax())
            spills.append(_suspect(crops.patches, tested, spilled, other, True))
    return mistaken + spills * (len(spills) > _CHANCE * len(members))


def _describe(crops: CropSampler, places: Indices) -> tuple[Indices, Floats]:
    """Return the number of each place's stroke, and its mean colour over 3 x 3 pixels."""
    strokes, colours, count = np.zeros(len(places), np.intp), np.zeros((len(places), 3)), 0
    for number, patch in enumerate(crops.patches):
        if not len(own := np.flatnonzero(places[:, 0] == number)):
            continue
        (rows, columns), labels = places[own, 1:].T, labels_of(patch)
        for label in np.unique(labels[rows, columns]):
            regions, more = connected_components(labels == label, np.ones((3, 3)))
            is_its = labels[rows, columns] == label
            strokes[own[is_its]], count = count + regions[rows, columns][is_its] - 1, count + more
        planes, (height, width) = crops.colours.planes(patch.pixels).values[:3], labels.shape
        for down, across in product((-1, 0, 1), repeat=2):
            near = (rows + down).clip(0, height - 1), (columns + across).clip(0, width - 1)
            colours[own, : len(planes)] += planes[:, near[0], near[1]].T / 9
    return strokes, colours


def _outlying_colours(
    tested: Tested, found: Indices, members: Sequence[Indices], colours: Floats
) -> tuple[Bools, Bools]:
    """Tell which pixels stand out from their stroke, and which are nearer the class `found`."""
    usual = np.empty_like(colours)
    for own in members:
        usual[own] = np.median(colours[own], axis=0)
    away = np.linalg.norm(colours - usual, axis=1)
    spread, is_nearer = np.zeros(len(away)), np.zeros(len(away), bool)
    for label in np.unique(tested.truth):
        spread[tested.truth == label] = np.median(away[tested.truth == label])
    for here in _by_patch(tested):  # each image has its own light and contrast
        for label in np.unique(tested.truth[here]):
            own, given = here[tested.truth[here] == label], here[found[here] == label]
            spread[own] = np.maximum(spread[own], np.median(away[own]))
            centre = np.median(colours[own], axis=0)
            distances = (np.linalg.norm(each[given] - centre, axis=1) for each in (colours, usual))
            is_nearer[given] = np.less(*distances)
    return away > _DEVIATIONS * spread, is_nearer


def _by_patch(tested: Tested) -> Iterator[Indices]:
    patches = tested.places[:, 0]
    return (np.flatnonzero(patches == number) for number in np.unique(patches))


def _is_mistaken(tested: Tested, own: Indices, other: int) -> bool:
    """Tell whether a stroke looks like a class that is otherwise not confused with its own."""
    label = tested.truth[own[0]]
    lead, is_fellow = tested.logits[:, other] - tested.logits[:, label], tested.truth == label
    is_fellow[own] = False
    fellows, others = lead[is_fellow], lead[tested.truth == other]
    if not (len(fellows) and len(others)):
        return False
    if np.mean(fellows > 0) > _CONFUSED[0] or np.mean(others < 0) > _CONFUSED[1]:
        return False
    least = max((1 - _ALONG) * np.median(fellows) + _ALONG * np.median(others), 0)
    return bool(np.mean(lead[own] > least) > _MISTAKEN)


def _suspect(
    patches: Sequence[Patch], tested: Tested, pixels: Indices, other: int, is_spill: bool
) -> Suspect:
    patch, places = patches[tested.places[pixels[0], 0]], tested.places[pixels, 1:]
    places = np.add(places, (patch.tile.padded.top, patch.tile.padded.left))
    window = Window(*places.min(axis=0).tolist(), *(places.max(axis=0) + 1).tolist())
    label, shape = int(tested.truth[pixels[0]]), patch.tile.image_shape
    return Suspect(patch.file, patch.plane, window, shape, label, other, is_spill)
