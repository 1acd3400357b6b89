"""From the sums over an object's pixels to its sizes, and to its weight in counts."""

import numpy as np

from hmfseg.arrays import Array
from hmfseg.io.images.ground import pixel_sides
from hmfseg.io.images.header import Header
from hmfseg.measuring.blobs import Blobs

PIXELS = "px"  # the unit of length where the pixel size is not known

# Lengths and areas are in the header's unit, or in pixels.
_NUMBERS = "area diameter perimeter major_axis minor_axis orientation x y row column"
_WEIGHTS = (
    "count",  # the share of the object that is this image's to count
    "weight",  # in a distribution of sizes; 0 for an object that is cut
)
SIZES = np.dtype(
    [("index", "u1"), ("pixels", "i8"), ("touches_border", "?")]
    + [(name, "f8") for name in (*_NUMBERS.split(), *_WEIGHTS)]
)


def length_unit(header: Header) -> str:
    return header.pixel_size.unit if header.pixel_size else PIXELS


def sizes_of(blobs: Blobs, header: Header) -> Array:
    """An array of `SIZES`. The axes are those of the ellipse with the same second moments."""
    sizes = np.zeros(len(blobs), SIZES)
    sizes["index"], sizes["pixels"] = blobs.index, blobs.pixels
    sizes["row"], sizes["column"] = row, column = blobs.centre
    sizes["area"] = blobs.area * (1 if header.size_varies else header.pixel_area or 1)
    sizes["diameter"] = np.sqrt(4 / np.pi * sizes["area"])

    across, down, skew = pixel_sides(header, row, column)
    diagonal = (np.hypot(across + skew, down) + np.hypot(across - skew, down)) / 2
    lengths = np.hypot(down, skew), across, diagonal
    sizes["perimeter"] = sum(n * length for n, length in zip(blobs.steps, lengths, strict=True))

    rows, both, columns = blobs.scatter / blobs.pixels
    wide = across**2 * columns + 2 * across * skew * both + skew**2 * rows
    tall, rising = down**2 * rows, -down * (across * both + skew * rows)
    mean, apart = (wide + tall) / 2, np.hypot((wide - tall) / 2, rising)
    sizes["major_axis"] = 4 * np.sqrt(mean + apart)
    sizes["minor_axis"] = 4 * np.sqrt(np.maximum(mean - apart, 0))
    angle = np.degrees(np.arctan2(2 * rising, wide - tall) / 2).round(6)
    sizes["orientation"] = np.where(apart > 1e-9 * mean, np.where(angle == -90, 90, angle), 0) + 0.0

    transform = header.grid and header.grid.transform
    matrix = np.reshape(transform, (2, 3)) if transform else np.diag([across, down, 0])[:2]
    sizes["x"], sizes["y"] = matrix[:, :2] @ (blobs.centre[::-1] + 0.5) + matrix[:, 2:]
    _allow_for_border(sizes, blobs, header)
    return sizes


def _allow_for_border(sizes: Array, blobs: Blobs, header: Header) -> None:
    """An object on an edge is shared with the next field, and one in a corner with three.

    A large object is less likely to lie clear of the edges, so each that does stands for more
    (the correction of Miles and Lantuéjoul).
    """
    shape = np.array(header.shape)[:, None]
    edges = (blobs.low == 0).astype(int) + (blobs.high[:2] == shape)
    # Where gaps are all that surrounds an object, they are its background and not a border.
    meets_gap = (blobs.contacts > 0).all(axis=0)
    sizes["touches_border"] = is_cut = edges.any(axis=0) | meets_gap
    sizes["count"] = (1 - edges / 2).prod(axis=0) * (1 - meets_gap / 2)
    room = np.maximum(shape - (blobs.high[:2] - blobs.low) - 1, 1)
    sizes["weight"] = np.where(is_cut, 0, (shape / room).prod(axis=0))
