"""The types that every reader of shapes returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from hmfseg.arrays import Bools, Floats
from hmfseg.io.labels.legends import LegendEntry
from hmfseg.settings import MaskSettings
from hmfseg.windows import Shape, Window


@dataclass(frozen=True, slots=True)
class Position:
    """Where in a stack an annotation lies, counted from 0. With nothing set, it is everywhere."""

    depth: int | None = None  # None is every slice
    time: int | None = None  # None is every frame
    page: int | None = None  # ImageJ's stack index, over channels, then slices, then frames
    may_be_slice: bool = False  # `page` may have been counted on a stack with a single axis


@dataclass(frozen=True, slots=True, eq=False)
class Annotation:
    """One shape. In pixels, the image's corner is at 0, 0 and its first pixel's centre at 0.5."""

    geometry: Literal["polygon", "line", "points", "bitmap"]
    paths: list[Floats]  # each (points, 2), across and down; of a bitmap, its box's corners
    label: LegendEntry | None = None  # its class; a negative value is a kind of gap
    attributes: Mapping[str, Any] = field(default_factory=dict)  # that may hold its class
    width: int = 1  # of a line
    bitmap: Callable[[Window], Bools] | None = None  # for a window inside its box
    position: Position = field(default_factory=Position)
    group: object = None  # what it shares with the other parts of its object, if it may have any
    # Among objects: a region in which all of them were outlined, or a crowd in which none was.
    role: Literal["region", "crowd"] | None = None


Classifier = Callable[[Sequence[Annotation], MaskSettings, Path], Sequence[LegendEntry | None]]


@dataclass(frozen=True, slots=True, eq=False)
class Program:
    """The conventions of the program that wrote a file of shapes."""

    name: str
    classify: Classifier | None = None  # finds classes in attributes, unless the reader sets them
    uses_maps: bool = False  # its coordinates may be those of a map
    is_upright: bool = False  # it applies an image's EXIF orientation before showing it
    is_ordered: bool = False  # the author chose which shape lies on top
    has_background: bool = False  # what lies outside all shapes is background
    has_strokes: bool = False  # its shapes are brush strokes, which outline nothing
    has_several_files: bool = False  # one image's shapes may be spread over several files


@dataclass(frozen=True, slots=True, eq=False)
class Layer:
    """The annotations of one image, or of one layer on a map, in the order of their file."""

    path: Path
    program: Program
    annotations: list[Annotation]
    names: tuple[str, ...] = ()  # of its image, if the file holds the shapes of several
    also_named: str = ""  # what else a file for one image may call it
    shape: Shape | None = None  # of its image
    planes: int | None = None
    crs: str | None = None
    may_be_degrees: bool = False  # GeoJSON that names no coordinate system


def as_points(numbers: Any) -> Floats:
    """Return coordinates as a (points, 2) array, without any heights."""
    points = np.atleast_2d(np.array(numbers, float))
    if points.ndim != 2 or points.shape[1] < 2 or not np.isfinite(points[:, :2]).all():
        raise ValueError("a shape's coordinates are not pairs of numbers")
    return points[:, :2]


def box_of(window: Window) -> list[Floats]:
    """Return the `Annotation.paths` of a bitmap that fills a window."""
    return [np.array([(window.left, window.top), (window.right - 1, window.bottom - 1)], float)]


def bitmap_annotation(
    pixels: Bools, top: int, left: int, label: LegendEntry, **more: Any
) -> Annotation:
    """Make an annotation of a binary array whose first pixel lies at `top`, `left`."""
    box = Window(top, left, top + pixels.shape[0], left + pixels.shape[1])
    return Annotation(
        "bitmap", box_of(box), label, bitmap=lambda part: pixels[part.within(box).slices], **more
    )
