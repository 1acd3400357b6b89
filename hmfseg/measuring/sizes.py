"""From the sums over an object's pixels to its sizes, and to its weight in counts."""

from dataclasses import replace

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
    [("index", "u1"), ("pixels", "i8"), ("plane", "i4"), ("touches_border", "?")]
    + [(name, "f8") for name in (*_NUMBERS.split(), *_WEIGHTS)]
)
_SOLID_NUMBERS = "volume middle_axis z depth extent_x extent_y extent_z"  # depth is z in planes
SOLID_SIZES = np.dtype(SIZES.descr + [(name, "f8") for name in _SOLID_NUMBERS.split()])


def _for_lengths(header: Header, dimensions: int) -> Header:
    """With no step between its planes, the lengths of a volume can only be counted in voxels."""
    if dimensions == 3 and not header.plane_step:
        return replace(header, pixel_size=None, size_varies=False)
    return header


def length_unit(header: Header, dimensions: int) -> str:
    size = _for_lengths(header, dimensions).pixel_size
    return size.unit if size else PIXELS


def pixel_proportions(header: Header, dimensions: int) -> tuple[float, ...]:
    """Between planes if there are three dimensions, down, and across."""
    size = _for_lengths(header, dimensions).pixel_size
    return ((header.plane_step or 1, size.down, size.across) if size else (1, 1, 1))[-dimensions:]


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
    _allow_for_border(sizes, blobs, header.shape)
    return sizes


def solid_sizes_of(blobs: Blobs, header: Header, planes: int) -> Array:
    """An array of `SOLID_SIZES`. The area is that of the largest section, and the orientation is
    seen from above. The axes are those of the ellipsoid with the same second moments.
    """
    scaled, step = _for_lengths(header, 3), pixel_proportions(header, 3)[0]
    rows = {name: getattr(blobs, name)[1:] for name in ("centre", "low", "high")}
    area = blobs.area if scaled.size_varies else blobs.pixels
    flat = sizes_of(replace(blobs, area=area, scatter=blobs.scatter[3:], **rows), scaled)
    sizes = np.zeros(len(blobs), SOLID_SIZES)
    sizes[list(SIZES.names or ())] = flat
    sizes["volume"] = flat["area"] * step
    sizes["diameter"] = np.cbrt(6 / np.pi * sizes["volume"])
    each = blobs.area / blobs.pixels if header.size_varies else header.pixel_area or 1
    sizes["area"] = blobs.high[4] * each
    sizes["depth"], sizes["z"] = blobs.centre[0], (blobs.centre[0] + 0.5) * step

    across, down, skew = pixel_sides(scaled, *blobs.centre[1:])
    extents = blobs.high[:3] - blobs.low
    for axis, extent, side in zip("zyx", extents, (step, down, across), strict=True):
        sizes[f"extent_{axis}"] = extent * side
    moments = (blobs.scatter / blobs.pixels).T[:, [[0, 1, 2], [1, 3, 4], [2, 4, 5]]]
    sides = np.zeros_like(moments)
    sides[:, 0, 0], sides[:, 1, 1], sides[:, 2, 1], sides[:, 2, 2] = step, down, skew, across
    if scaled.pixel_size and any(scaled.shear):
        sides[:] = edges = scaled.voxel_edges
        sizes["y"], sizes["x"] = edges[1:] @ (blobs.centre + 0.5)
        for axis, slopes in ("x", scaled.shear[:2]), ("y", scaled.shear[2:]):
            if any(slopes):  # a box of slanted voxels is not the object's
                sizes[f"extent_{axis}"] = np.nan
    spreads = np.maximum(np.linalg.eigvalsh(sides @ moments @ sides.swapaxes(1, 2)), 0)
    spreads[spreads < 1e-14 * spreads[:, 2:]] = 0  # all that rounding leaves of a flat object
    sizes["minor_axis"], sizes["middle_axis"], sizes["major_axis"] = np.sqrt(20 * spreads).T
    _allow_for_border(sizes, blobs, (planes, *header.shape))
    return sizes


def _allow_for_border(sizes: Array, blobs: Blobs, field: tuple[int, ...]) -> None:
    """An object on an edge is shared with the next field, and one in a corner with three.

    A large object is less likely to lie clear of the edges, so each that does stands for more
    (the correction of Miles and Lantuéjoul).
    """
    shape, high = np.array(field)[:, None], blobs.high[: len(field)]
    edges = (blobs.low == 0).astype(int) + (high == shape)
    # Where gaps are all that surrounds an object, they are its background and not a border.
    meets_gap = (blobs.contacts > 0).all(axis=0)
    sizes["touches_border"] = is_cut = edges.any(axis=0) | meets_gap
    sizes["count"] = (1 - edges / 2).prod(axis=0) * (1 - meets_gap / 2)
    room = np.maximum(shape - (high - blobs.low) - 1, 1)
    sizes["weight"] = np.where(is_cut, 0, (shape / room).prod(axis=0))
