"""COCO: polygons and run lengths, for many images in one file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hmfseg.arrays import Bools
from hmfseg.errors import InputError
from hmfseg.io.labels.codes import BOXED
from hmfseg.io.labels.legends import Meaning
from hmfseg.io.labels.shapes.marks import COCO, Drawing, Mark, box_of, points_of
from hmfseg.windows import Shape, Window

_BOX = Meaning(BOXED, "")


def read_coco(path: Path, content: dict[str, Any]) -> list[Drawing]:
    annotations = content["annotations"]
    if any("segments_info" in one for one in annotations):
        raise InputError(
            f"{path}: is panoptic COCO, whose shapes are in PNG files; export instances"
        )
    if annotations and not any(one.get("segmentation") for one in annotations):
        raise InputError(
            f"{path}: holds only bounding boxes, which are no masks; export it with segmentation"
        )
    classes = {one["id"]: _meaning(one) for one in content.get("categories", ())}
    marks: dict[Any, list[Mark]] = {image["id"]: [] for image in content["images"]}
    shapes = {
        image["id"]: (int(image["height"]), int(image["width"]))
        for image in content["images"]
        if image.get("height") and image.get("width")
    }
    # A box has something in it, so it is no background; and any true shape covers it.
    for one in sorted(annotations, key=lambda one: bool(one.get("segmentation"))):
        for key, listed in (("image_id", marks), ("category_id", classes)):
            if one[key] not in listed:
                raise InputError(f"{path}: an annotation has the unlisted {key} {one[key]!r}")
        marks[one["image_id"]] += _marks(
            one, classes[one["category_id"]], shapes.get(one["image_id"])
        )
    return [
        Drawing(path, COCO, marks[one["id"]], (str(one["file_name"]),), shape=shapes.get(one["id"]))
        for one in content["images"]
    ]


def _meaning(category: dict[str, Any]) -> Meaning:
    number = category["id"]
    is_value = isinstance(number, int) and 0 <= number < 2**31
    return Meaning(number if is_value else None, str(category.get("name") or ""))


def _marks(annotation: dict[str, Any], meaning: Meaning, shape: Shape | None) -> Iterator[Mark]:
    outline = annotation.get("segmentation")
    if isinstance(outline, dict):
        yield from _run_lengths(outline, meaning, shape)
    elif outline:
        for ring in filter(None, outline if isinstance(outline[0], list) else [outline]):
            yield Mark("area", [points_of(np.reshape(ring, (-1, 2)))], meaning)
    elif annotation.get("bbox"):
        left, top, width, height = annotation["bbox"]
        corners = np.multiply([(0, 0), (1, 0), (1, 1), (0, 1)], (width, height))
        yield Mark("area", [points_of(np.add(corners, (left, top)))], _BOX)


def _run_lengths(outline: dict[str, Any], meaning: Meaning, shape: Shape | None) -> Iterator[Mark]:
    """Runs go down the columns, outside and inside by turns."""
    counts, (rows, columns) = outline["counts"], outline["size"]
    lengths = np.array(_unpacked(counts) if isinstance(counts, str) else counts, np.int64)
    if (
        (lengths < 0).any()
        or lengths.sum() > rows * columns
        or shape not in (None, (rows, columns))
    ):
        raise ValueError("the run lengths of a shape do not fit its image")
    ends = np.cumsum(lengths)

    def inside(window: Window) -> Bools:
        places = np.arange(window.left, window.right)[:, None] * rows
        run = np.searchsorted(ends, places + np.arange(window.top, window.bottom), "right")
        return ((run % 2 == 1) & (run < len(ends))).T

    if lengths[1::2].any():
        left, right = ends[0] // rows, (ends[1::2][-1] - 1) // rows + 1
        yield Mark("picture", box_of(Window(0, left, rows, right)), meaning, picture=inside)


def _unpacked(text: str) -> list[int]:
    """A letter holds five bits, lowest first, and a sixth that says whether more follow.

    From the fourth on, a number is the signed difference from the last but one.
    """
    lengths: list[int] = []
    number = bits = 0
    for letter in text.encode("ascii"):
        more, part = divmod(letter - ord("0"), 32)
        number, bits = number + (part << bits), bits + 5
        if not more:
            number -= (part >= 16) << bits
            lengths.append(number + (lengths[-2] if len(lengths) > 2 else 0))
            number = bits = 0
    return lengths
