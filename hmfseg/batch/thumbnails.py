"""Small pictures of images of any size, for reports."""

from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

from hmfseg.arrays import UNLABELLED, Array, Indices
from hmfseg.classes import Colour
from hmfseg.io.images.raster import Raster
from hmfseg.io.maps.rendering import as_rgb, outlines
from hmfseg.pixels import Pixels
from hmfseg.windows import Window, cut_tiles

Read = Callable[[Window], Array]

_OVERSAMPLING = 3  # samples along a side of each pixel of a picture, against aliasing
_TINT, _FADE = 0.14, 0.75  # towards the colour of a class, and towards white where there is none
_CROWDED, _STRONG_TINT = 0.3, 0.4  # more outlines than this would hide the image; a tint does less


def shown_values(image: Raster, window: Window) -> Array:
    """Read the unit values of the first three channels, with NaN at gaps."""
    pixels = image.read(window)
    shown = Pixels(pixels.values[..., :3], pixels.valid).unit_values()
    if pixels.valid is not None:
        shown[~pixels.valid] = np.nan
    return shown


def stretched(values: Array, is_ready: bool = False) -> Array:
    """Draw `shown_values` in 8 bits, with their contrast stretched unless it `is_ready`."""
    valid = ~np.isnan(values[..., 0])
    is_ready = is_ready or not valid.any()
    low, high = (0, 1) if is_ready else np.percentile(values[valid], [1, 99], axis=0)
    return as_rgb(Pixels(values, valid), low, high)


def subsampled(read: Read, window: Window, side: int) -> Array:
    """Subsample a window until no side is longer than `side`, reading a tile at a time."""
    step = -(-max(window.shape) // side)
    origin = Window(-window.top, -window.left, 0, 0)
    rows: dict[int, list[Array]] = {}
    for tile in cut_tiles(window.shape, 1024):
        core = tile.core
        part = read(core.within(origin))[-core.top % step :: step, -core.left % step :: step]
        rows.setdefault(core.top, []).append(part.copy())
    return np.concatenate([np.concatenate(row, axis=1) for row in rows.values()])


def outlined(
    image: Raster,
    read_classes: Read,
    read_objects: Read | None,
    colours: Sequence[Colour],
    window: Window,
    side: int,
) -> Image.Image:
    """Draw a window with its classes tinted, and them or its objects outlined in their colours."""
    rows, columns = (max(round(n * side / max(window.shape)), 1) for n in window.shape)
    size, samples = (columns, rows), _OVERSAMPLING * side
    values = subsampled(lambda part: shown_values(image, part), window, samples)
    shown = Image.fromarray(np.ascontiguousarray(stretched(values, image.dtype == np.uint8)))
    picture = np.asarray(shown.resize(size, Image.Resampling.BICUBIC), np.float32)

    indices = subsampled(read_classes, window, samples)
    if read_objects:
        indices = _nearest(indices, size)
        edges = outlines(_nearest(subsampled(read_objects, window, samples), size))
    else:
        indices = _majority(indices, size)
        edges = outlines(indices + np.uint8(1))  # which makes 0 of the pixels with no class
    table = np.full((UNLABELLED + 1, 3), 255, np.float32)
    table[: len(colours)] = colours
    tint = _STRONG_TINT if edges.mean() > _CROWDED else np.where(edges, 1, _TINT)
    weights = np.where(indices == UNLABELLED, _FADE, tint)
    picture += (table[indices] - picture) * weights[..., None]
    return Image.fromarray(np.rint(picture).astype(np.uint8))


def _nearest(values: Array, size: tuple[int, int]) -> Array:
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int)
        for new, old in zip(size[::-1], values.shape, strict=True)
    )
    return values[rows][:, columns]


def _majority(indices: Indices, size: tuple[int, int]) -> Indices:
    """Resize class indices, giving each pixel the class that covers most of it."""
    chosen, most = np.zeros((2, *size[::-1]), np.uint8)
    for index in np.flatnonzero(np.bincount(indices.ravel())):
        inside = Image.fromarray((indices == index) * np.uint8(255))
        share = np.asarray(inside.resize(size, Image.Resampling.BILINEAR))
        chosen[share > most] = index
        np.maximum(most, share, out=most)
    return chosen
