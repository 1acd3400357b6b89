"""Which class of the label maps is which class of the masks."""

from collections.abc import Hashable, Sequence

from hmfseg.arrays import Indices
from hmfseg.classes import Colour
from hmfseg.errors import InputError
from hmfseg.io.labels.codes import SMALL, code_colour
from hmfseg.io.labels.instances import instances_error, may_hold_instances, numbers_are_objects
from hmfseg.io.labels.masks import MaskReading

_FOREGROUNDS = (1, 255, 65535)


def by_meaning(found: MaskReading, truth: MaskReading, found_by_colour: bool) -> dict[int, int]:
    """Map class indices of `found` to those of `truth`, by whichever of these agrees most."""
    values = _same(found.classes.values, truth.classes.values)
    names = _same(_names(found), _names(truth))
    colours = _same(_looks(found), _looks(truth))
    if truth.by_colour or (found_by_colour and any(truth.shown)):
        ways = [colours, names]  # the numbers are only the order of the colours
    elif any(truth.shown) and any(found.shown):
        ways = [colours, names, values]
    else:
        ways = [names, values, _binary(found, truth), colours]
    if truth.by_colour and not found_by_colour and all(truth.named):
        ways.append(values)
    best = max(ways, key=len)
    are_several = min(len(found.classes), len(truth.classes)) > 1
    if not best and are_several:
        raise InputError(
            "the labels and the masks have no value, colour or name in common; "
            "pass --match to pair their classes by overlap"
        )
    return best


def _looks(side: MaskReading) -> list[Colour | None]:
    """Numbers without a palette are shades of grey, unless they are small indices."""
    values = side.classes.values
    if any(side.shown) or any(0 < value < SMALL for value in values):
        return list(side.shown)
    return [code_colour(value) for value in values]


def _names(side: MaskReading) -> list[str | None]:
    return [
        n if is_named else None for n, is_named in zip(side.classes.names, side.named, strict=True)
    ]


def _same(first: Sequence[Hashable], second: Sequence[Hashable]) -> dict[int, int]:
    """Pair the places of the items that occur once in each."""
    return {
        index: second.index(item)
        for index, item in enumerate(first)
        if item is not None and first.count(item) == second.count(item) == 1
    }


def _binary(found: MaskReading, truth: MaskReading) -> dict[int, int]:
    """Foreground is 1 in one program and white in another."""
    sides = (found.classes.values, truth.classes.values)
    is_binary = all(len(v) == 2 and v[0] == 0 and v[1] in _FOREGROUNDS for v in sides)
    return {0: 0, 1: 1} if is_binary else {}


def refuse_off_by_one(
    found: MaskReading, truth: MaskReading, same: dict[int, int], counts: Indices, has_zero: bool
) -> None:
    """napari counts classes from 1 and most data sets from 0, so equal values may not be a pair.

    `has_zero` says that the masks hold a 0 which could be a class, even if it was not read as one.
    """
    labels, masks = found.classes.values, truth.classes.values
    held = sorted({*masks, 0} if has_zero else masks)
    step = labels[0] - held[0] if labels else 0
    if truth.by_colour or abs(step) != 1 or [value + step for value in held] != list(labels):
        return
    if len(held) < 2 or any(labels[label] != masks[true] for label, true in same.items()):
        return  # names or colours have paired them
    agreeing = sum(counts[true, labels.index(value + step)] for true, value in enumerate(masks))
    if agreeing > counts.sum() / 2:
        raise InputError(
            f"the labels number their classes {labels[0]} to {labels[-1]}, but the masks seem to "
            f"number the same classes {held[0]} to {held[-1]}; pass --match to pair them by overlap"
            + ("" if held[0] in masks else ", or --unlabelled 0 if 0 is unpainted in the masks")
        )


def refuse_few_instances(found: MaskReading, truth: MaskReading, same: dict[int, int]) -> None:
    """Stop at a few numbered objects on one side, beside a foreground class on the other."""
    for side, other in ((found, truth), (truth, found)):
        is_binary = len(set(other.classes.values) - {0}) == 1
        if is_binary and len(side.classes) - len(same) > 1 and not any(side.named[2:]):
            masks = [one.mask for one in side.summaries.values() if max(one.counts) > 1]
            if masks and all(may_hold_instances(m) and numbers_are_objects(m) for m in masks):
                raise instances_error(masks[0])


def by_overlap(counts: Indices) -> dict[int, int]:
    """The one-to-one pairing with the most pixels right, from counts by (truth, found)."""
    from scipy.optimize import linear_sum_assignment

    true, found = linear_sum_assignment(counts, maximize=True)
    return dict(zip(found.tolist(), true.tolist(), strict=True))
