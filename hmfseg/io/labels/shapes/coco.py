"""COCO: polygons and run lengths, for many images in one file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hmfseg.arrays import Bools
from hmfseg.errors import InputError
from hmfseg.io.labels.codes import BOXED
from hmfseg.io.labels.legends import LegendEntry
from hmfseg.io.labels.shapes.annotations import Annotation, Layer, Program, as_points, box_of
from hmfseg.windows import Shape, Window

COCO = Program("COCO", is_upright=True, has_background=True)
_BOX = LegendEntry(BOXED, "")


def is_coco(content: Any) -> bool:
    """Tell whether parsed JSON is in COCO's format."""
    return isinstance(content, dict) and bool(content.keys() & {"images", "annotations"})


def read_coco(path: Path, content: dict[str, Any]) -> list[Layer]:
    """Return a layer for each image that the file lists."""
    records = content["annotations"]
    if any("segments_info" in one for one in records):
        raise InputError(
            f"{path}: is panoptic COCO, whose shapes are in PNG files; export instances"
        )
    if records and not any(map(_outline, records)):
        raise InputError(
            f"{path}: holds only bounding boxes, which are no masks; export it with segmentation"
        )
    classes = {one["id"]: _label(one) for one in content.get("categories", ())}
    annotations: dict[Any, list[Annotation]] = {image["id"]: [] for image in content["images"]}
    shapes = {
        image["id"]: (int(image["height"]), int(image["width"]))
        for image in content["images"]
        if image.get("height") and image.get("width")
    }
    # A box has something in it, so it is no background; and any true shape covers it.
    for one in sorted(records, key=lambda one: bool(_outline(one))):
        for key, listed in (("image_id", annotations), ("category_id", classes)):
            if one[key] not in listed:
                raise InputError(f"{path}: an annotation has the unlisted {key} {one[key]!r}")
        annotations[one["image_id"]] += _annotations(
            one, classes[one["category_id"]], shapes.get(one["image_id"])
        )
    return [
        Layer(
            path,
            COCO,
            annotations[one["id"]],
            (str(one["file_name"]),),
            shape=shapes.get(one["id"]),
        )
        for one in content["images"]
    ]


def _label(category: dict[str, Any]) -> LegendEntry:
    number = category["id"]
    is_value = isinstance(number, int) and 0 <= number < 2**31
    return LegendEntry(number if is_value else None, str(category.get("name") or ""))


def _outline(record: dict[str, Any]) -> Any:
    """Return a record's run lengths, or those of its polygons that have three corners or more."""
    outline = record.get("segmentation") or []
    if isinstance(outline, dict):
        return outline if outline["counts"] else []
    rings = outline if outline and isinstance(outline[0], list) else [outline]
    return [ring for ring in rings if np.size(ring) >= 6]


def _annotations(
    record: dict[str, Any], label: LegendEntry, shape: Shape | None
) -> Iterator[Annotation]:
    outline = _outline(record)
    more: dict[str, Any] = {"group": object(), "role": "crowd" if record.get("iscrowd") else None}
    if isinstance(outline, dict):
        yield from _run_lengths(outline, label, shape, **more)
    elif outline:
        for ring in outline:
            yield Annotation("polygon", [as_points(np.reshape(ring, (-1, 2)))], label, **more)
    elif record.get("bbox"):
        left, top, width, height = record["bbox"]
        corners = np.multiply([(0, 0), (1, 0), (1, 1), (0, 1)], (width, height))
        yield Annotation("polygon", [as_points(np.add(corners, (left, top)))], _BOX)


def _run_lengths(
    outline: dict[str, Any], label: LegendEntry, shape: Shape | None, **more: Any
) -> Iterator[Annotation]:
    """Decode run lengths, which go down the columns, outside and inside by turns."""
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
        box = box_of(Window(0, left, rows, right))
        yield Annotation("bitmap", box, label, bitmap=inside, **more)


def _unpacked(text: str) -> list[int]:
    """Decode compressed run lengths.

    A letter holds five bits, lowest first, and a sixth that says whether more follow.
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
