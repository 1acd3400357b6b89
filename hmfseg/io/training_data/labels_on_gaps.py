"""Labels that lie where their image has no data, and so teach nothing."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hmfseg.arrays import UNLABELLED, Indices
from hmfseg.classes import Classes, MaskValue
from hmfseg.io.images.stored import StoredImage
from hmfseg.io.labels.codes import GAPS, ON_GAPS
from hmfseg.io.training_data.examples import Example
from hmfseg.threads import ordered_map
from hmfseg.windows import cut_tiles

_WINDOW = 1024


def may_have_gaps(image: StoredImage) -> bool:
    """Tell from the header alone, so that plain photographs need not be decoded."""
    marks = image.nodata, image.footprint, image.collar, image.transparent, image.palette
    has_marks = any(mark is not None for mark in marks) or image.alpha != "no"
    return has_marks or image.dtype.kind in "if" or image.header.data_bar > 0


def without_labels_on_gaps(
    classes: Classes, examples: Sequence[Example], pixels: int, jobs: int
) -> Classes:
    """Return the classes with shares that count only labels on data, and a row for the others.

    `examples` are those that may have gaps, and `pixels` is the area of all examples.
    """
    lost = sum(ordered_map(_labels_on_gaps, examples, jobs), np.zeros(UNLABELLED + 1)) / pixels
    if not lost[:UNLABELLED].any():
        return classes
    rows = list(classes.reading)  # which start with the classes, in order
    for index in range(len(classes)):
        rows[index] = replace(rows[index], share=max(round(rows[index].share - lost[index], 12), 0))
    share = min(float(lost[:UNLABELLED].sum()), 1)
    return replace(classes, reading=(*rows, MaskValue(GAPS[ON_GAPS], "", share, False)))


def _labels_on_gaps(example: Example) -> Indices:
    """Count them by class index. Only windows that have labels are read from the image."""
    assert example.labels
    image, labels, counts = example.image(), example.labels(), np.zeros(UNLABELLED + 1, np.int64)
    for tile in cut_tiles(example.shape, _WINDOW):
        indices = labels.read(tile.core)
        if (indices != UNLABELLED).any() and (valid := image.read(tile.core).valid) is not None:
            counts += np.bincount(indices[~valid], minlength=len(counts))
    return counts
