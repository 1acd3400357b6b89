"""Reading a mask, from the painter or any other program, as strokes."""

from dataclasses import replace

import numpy as np

from hmfseg.io.images.stored import Cache, Stored
from hmfseg.io.labels.codes import TRANSPARENT
from hmfseg.io.labels.keys import MaskKeys
from hmfseg.io.labels.legends import Legend
from hmfseg.io.labels.masks import MaskReading, Precedent, listed_codes, read_masks
from hmfseg.io.labels.survey import mask_windows, survey
from hmfseg.paint.brushes import Brush, Brushes
from hmfseg.paint.strokes import Strokes

_LAYER = Precedent(ignored=frozenset([TRANSPARENT]), is_dense=True)
_BLANKS = 0, 255  # what a program fills a new layer with


def take_up(
    mask: Stored, legend: Legend | None, brushes: Brushes, strokes: Strokes
) -> tuple[Brushes, Strokes]:
    """Lay a mask that fits its image over `strokes`, and add the classes that are new."""
    reading = _reading(mask, legend)
    if reading is None:
        return brushes, strokes
    numbers, classes = np.zeros(256, np.uint8), reading.classes
    for index, (value, name) in enumerate(zip(classes.values, classes.names, strict=True)):
        brush = _known(brushes, reading, index)
        if brush is None:
            own = name if reading.named[index] else ""
            colour = classes.colours[index] if reading.shown[index] else None
            brushes = brushes.added(own, colour, None if reading.by_colour else value)
        numbers[index] = (brush or brushes.each[-1]).number
    cache = Cache()
    for plane in range(mask.header.planes):
        raster = reading.raster(mask, plane, cache)
        for window in mask_windows(mask):
            if (new := numbers.take(raster.read(window))).any():
                new = np.where(new, new, strokes.read(plane, window))
                strokes = strokes.written(plane, window, new)
    return brushes, strokes


def _known(brushes: Brushes, reading: MaskReading, index: int) -> Brush | None:
    if reading.named[index] and (brush := brushes.find(name=reading.classes.names[index])):
        return brush
    if reading.by_colour:
        return brushes.find(colour=reading.shown[index])
    return brushes.find(value=reading.classes.values[index])


def _reading(mask: Stored, legend: Legend | None) -> MaskReading | None:
    """By the rules of `train`, but among strokes a blank that fills the file is no class.

    None if nothing is painted.
    """
    found = survey(mask, listed_codes(legend), painted=not mask.holds_codes)
    keys = MaskKeys([found])
    entries = keys.look_up(legend) if legend else {}
    legend = replace(legend, entries=tuple(entries.values())) if legend and entries else None
    blank, count = keys.counts.most_common(1)[0]
    is_blank = blank in _BLANKS and blank not in entries and 2 * count > keys.counts.total()
    if is_blank and not (mask.note or mask.holds_codes) and TRANSPARENT not in keys.counts:
        unlabelled = frozenset([blank, TRANSPARENT])
    else:
        unlabelled = None
    void = {key for key, entry in entries.items() if not entry.is_class} | {mask.nodata}
    if all(key < 0 or key in void | (unlabelled or set()) for key in keys.counts):
        return None
    return read_masks([found], unlabelled, legend, _LAYER)
