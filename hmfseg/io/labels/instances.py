"""Instance masks, which have a number for each object, as Cellpose and StarDist write them."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import PurePath

import numpy as np

from hmfseg.arrays import Array, Indices
from hmfseg.errors import InputError
from hmfseg.io.images.stored import Cache, StoredImage
from hmfseg.io.labels.codes import COLOUR, NODATA, TRANSPARENT, CodeRuns, mask_windows, read_runs
from hmfseg.io.labels.legends import Legend, LegendEntry
from hmfseg.windows import Window

INSTANCE_LEGEND = Legend("instance ids", (LegendEntry(0, "background"), LegendEntry(1, "object")))
FEWEST_INSTANCES = 20  # fewer numbers in one mask are commonly classes
_CONNECTED = 0.8  # of an object's pixels lie in one piece; the rest may be stray pixels
_MOST = 2 / 3  # of the objects are connected; others may be cut in two by a neighbour
_FEWEST_PIXELS = 4  # of an object; in a 16-bit photograph, too, many numbers occur once


def may_hold_instances(mask: StoredImage) -> bool:
    """Tell whether the file leaves it open. Our own maps, and shapes, state their classes."""
    return mask.metadata is None and not mask.lossy and not mask.holds_codes


def is_named_as_instances(mask: StoredImage) -> bool:
    """Tell whether the file has the name that Cellpose gives to its objects."""
    return "_cp_masks." in PurePath(mask.name).name


def instances_error(mask: StoredImage) -> InputError:
    """Return the error for a mask that numbers objects where classes are expected."""
    return InputError(
        f"{mask.name}: looks like instance ids, with a number for each object; pass --objects "
        "to train or evaluate, or, if the numbers are classes, name them in a --legend"
    )


def strokes_error(name: object) -> InputError:
    """Return the error for the painter's or ilastik's strokes where objects are expected."""
    return InputError(f"{name}: holds brush strokes, but --objects needs whole objects")


def numbers_are_objects(mask: StoredImage, listed: Collection[int] = ()) -> bool:
    """Tell whether most numbers, other than 0 and those `listed`, are one connected piece each.

    Reading stops once `FEWEST_INSTANCES` numbers have been seen. Each window and plane is judged
    on its own, so a section through an object counts as the object.
    """
    cache, seen, connected = Cache(), set[int](), list[bool]()
    for plane in range(mask.header.planes):
        for window in mask_windows(mask):
            runs = read_runs(mask, plane, window, cache)
            codes = np.array(runs.codes)
            judged = (codes > 0) & ~np.isin(codes, list(listed))
            if judged.any():
                largest = _largest_pieces(runs)
                needed = np.maximum(_CONNECTED * runs.counts(), _FEWEST_PIXELS)
                connected += (largest >= needed)[judged].tolist()
                seen.update(codes[judged].tolist())
            if len(seen) >= FEWEST_INSTANCES:
                return sum(connected) > _MOST * len(connected)
    return sum(connected) > _MOST * len(connected)


def _largest_pieces(runs: CodeRuns) -> Indices:
    """Return the pixels of the largest connected component of each code."""
    from skimage.measure import label

    components = label(runs.expand(np.arange(1, len(runs.codes) + 1, dtype=np.int32))).ravel()
    of_run = components[np.cumsum(runs.lengths) - 1]
    largest = np.zeros(len(runs.codes), np.int64)
    np.maximum.at(largest, runs.which, np.bincount(components)[of_run])
    return largest


def read_ids(mask: StoredImage, plane: int, window: Window, cache: Cache) -> Indices:
    """Return each pixel's object number, with 0 for the background and below 0 for gaps."""
    runs = read_runs(mask, plane, window, cache)
    return runs.expand(_ids(mask, runs))


def read_narrow_ids(mask: StoredImage, plane: int, window: Window, cache: Cache) -> Array:
    """Return what `read_ids` does, but in the file's own type where that is quicker."""
    numbers = _plain_numbers(mask, plane, window, cache)
    return read_ids(mask, plane, window, cache) if numbers is None else numbers[..., 0]


def _plain_numbers(mask: StoredImage, plane: int, window: Window, cache: Cache) -> Array | None:
    """Read a window as it is stored, if it is one band of whole numbers with no gaps."""
    is_whole = mask.dtype.kind in "iu" and mask.dtype.itemsize <= 4 and not mask.lossy
    may_have_gaps = mask.nodata or mask.footprint or mask.transparent is not None
    if mask.bands > 1 or may_have_gaps or not is_whole:
        return None
    numbers = mask.read(plane, window, cache)
    return numbers if numbers.min() >= 0 else None


def _ids(mask: StoredImage, runs: CodeRuns) -> Indices:
    ids = np.array(runs.codes)
    ids[ids == TRANSPARENT] = 0
    if mask.bands >= 3 and 255 in runs.codes and _is_on_white(mask):
        ids[ids == 255] = 0
    if mask.nodata:
        ids[ids == mask.nodata] = NODATA
    return ids


def _is_on_white(mask: StoredImage) -> bool:
    """Tell whether a mask has coloured objects on white paper, and not a white one on black."""
    if _is_on_white not in mask.measured:
        cache, pixels = Cache(), Counter[int]()
        for plane in range(mask.header.planes):
            for window in mask_windows(mask):
                runs = read_runs(mask, plane, window, cache)
                pixels.update(dict(zip(runs.codes, runs.counts().tolist(), strict=True)))
        is_commoner = pixels[255] > pixels[0] + pixels[TRANSPARENT]
        mask.measured[_is_on_white] = is_commoner and max(pixels) >= COLOUR
    return bool(mask.measured[_is_on_white])


def as_binary(mask: StoredImage, gaps: Mapping[int, int] | None = None) -> StoredImage:
    """Return a mask of two classes: 1 for any object, and 0 between them.

    `gaps` gives the code of a gap for each number that is no object.
    """

    def decode(plane: int, window: Window, cache: Cache) -> Array:
        if not gaps and (numbers := _plain_numbers(mask, plane, window, cache)) is not None:
            return (numbers > 0).view(np.int8)
        runs = read_runs(mask, plane, window, cache)
        codes = np.minimum(_ids(mask, runs), 1).astype(np.int8)
        for number, gap in (gaps or {}).items():
            codes[np.equal(runs.codes, number)] = gap
        return runs.expand(codes)[..., None]

    plain = replace(mask, bands=1, alpha="no", palette=None, nodata=None, footprint=None)
    return replace(plain, dtype=np.dtype(np.int8), decode=decode, orientation=1, holds_codes=True)
