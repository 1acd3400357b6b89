"""What every reader of shapes gives, and which pixels a shape covers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image, ImageDraw

from hmfseg.arrays import Bools, Floats
from hmfseg.io.labels.legends import Meaning
from hmfseg.windows import Shape, Window

GIS, QUPATH, LABELME, COCO, IMAGEJ, ILASTIK = (
    "GIS",
    "QuPath",
    "LabelMe",
    "COCO",
    "ImageJ",
    "ilastik",
)


@dataclass(frozen=True, slots=True, eq=False)
class Mark:
    """One shape. In pixels, the image's corner is at 0, 0 and its first pixel's centre at 0.5."""

    form: Literal["area", "line", "points", "picture"]
    paths: list[Floats]  # each (points, 2), across and down; of a picture, its box's corners
    meaning: Meaning | None = None  # its class; a negative value is a kind of gap
    attributes: Mapping[str, Any] = field(default_factory=dict)  # that may hold its class
    width: int = 1  # of a line
    picture: Callable[[Window], Bools] | None = None  # for a window inside its box
    plane: tuple[int, int] | None = None  # in depth and time; None is every plane
    page: int | None = None  # in place of `plane`: counted over channels too, as ImageJ does


@dataclass(frozen=True, slots=True, eq=False)
class Drawing:
    """The shapes of one image, or one layer of shapes on a map. Later ones cover earlier ones."""

    path: Path
    source: str
    marks: list[Mark]
    names: tuple[str, ...] = ()  # of its image, if the file holds the shapes of several
    also_named: str = ""  # what a file for one image calls it
    shape: Shape | None = None  # of its image
    planes: int | None = None
    crs: str | None = None
    may_be_degrees: bool = False  # GeoJSON that names no coordinate system


def points_of(numbers: Any) -> Floats:
    """(points, 2), without any heights."""
    points = np.atleast_2d(np.array(numbers, float))
    if points.ndim != 2 or points.shape[1] < 2 or not np.isfinite(points[:, :2]).all():
        raise ValueError("a shape's coordinates are not pairs of numbers")
    return points[:, :2]


def box_of(window: Window) -> list[Floats]:
    """`Mark.paths` of a picture that fills a window."""
    return [np.array([(window.left, window.top), (window.right - 1, window.bottom - 1)], float)]


def picture_mark(pixels: Bools, top: int, left: int, meaning: Meaning, **more: Any) -> Mark:
    box = Window(top, left, top + pixels.shape[0], left + pixels.shape[1])
    return Mark(
        "picture",
        box_of(box),
        meaning,
        picture=lambda part: pixels[part.within(box).slices],
        **more,
    )


def covered(mark: Mark, window: Window) -> Bools:
    """A window has the same pixels as that part of the whole would have."""
    if mark.picture:
        return mark.picture(window)
    if mark.form == "area":
        return _filled(mark.paths, window)
    paths = [np.floor(path) - (window.left, window.top) for path in mark.paths]
    size = window.shape[::-1]
    if mark.form == "points":
        points, found = np.concatenate(paths), np.zeros(window.shape, bool)
        columns, rows = points[((points >= 0) & (points < size)).all(axis=1)].astype(int).T
        found[rows, columns] = True
        return found
    picture = Image.new("1", size)
    for path in paths:
        corners = np.concatenate([path, path[-1:]]).clip(-(2**24), 2**24).ravel().tolist()
        ImageDraw.Draw(picture).line(corners, 1, mark.width, joint="curve")
    return np.asarray(picture)


def _filled(rings: list[Floats], window: Window) -> Bools:
    """The pixels whose centres lie inside an odd number of the rings."""
    starts = np.concatenate(rings)
    ends = np.concatenate([part for ring in rings for part in (ring[1:], ring[:1])])
    first, last = (
        np.floor(end(starts[:, 1], ends[:, 1]) + 0.5).clip(window.top, window.bottom).astype(int)
        for end in (np.minimum, np.maximum)
    )
    side = np.repeat(np.arange(len(starts)), last - first)
    rows = np.arange(len(side)) + (last - np.cumsum(last - first))[side]
    (across, down), (wide, high) = starts[side].T, (ends - starts)[side].T
    crossings = np.floor(across + (rows + 0.5 - down) * wide / high + 0.5)
    columns = crossings.clip(window.left, window.right).astype(int)
    flips = np.zeros((window.shape[0], window.shape[1] + 1), np.uint8)
    np.bitwise_xor.at(flips, (rows - window.top, columns - window.left), 1)
    return np.bitwise_xor.accumulate(flips[:, :-1], axis=1).view(bool)
