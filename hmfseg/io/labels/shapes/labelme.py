"""LabelMe. Its shapes are drawn with Pillow, outlines included, as its own exports draw them."""

import base64
import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from hmfseg.arrays import Bools
from hmfseg.errors import InputError
from hmfseg.io.labels.legends import LegendEntry
from hmfseg.io.labels.shapes.annotations import (
    Annotation,
    Layer,
    Program,
    as_points,
    bitmap_annotation,
)
from hmfseg.windows import Window

LABELME = Program("LabelMe", is_upright=True, is_ordered=True, has_background=True)
_LINE_WIDTH, _POINT_RADIUS = 10, 5  # LabelMe's own


def is_labelme(content: Any) -> bool:
    """Tell whether parsed JSON is in LabelMe's format."""
    return isinstance(content, dict) and "shapes" in content


def read_labelme(path: Path, content: dict[str, Any]) -> list[Layer]:
    """Read the shapes of one image from LabelMe's parsed JSON."""
    size = content.get("imageHeight"), content.get("imageWidth")
    shape = (int(size[0] or 0), int(size[1] or 0)) if all(size) else None
    annotations = [_annotation(path, one) for one in content["shapes"] if one["points"]]
    return [
        Layer(path, LABELME, annotations, also_named=content.get("imagePath") or "", shape=shape)
    ]


def _annotation(path: Path, shape: dict[str, Any]) -> Annotation:
    kind, points = shape.get("shape_type") or "polygon", as_points(shape["points"])
    label = LegendEntry(None, str(shape["label"]))
    group = None if shape.get("group_id") is None else (path, label, str(shape["group_id"]))
    if kind == "mask":
        with Image.open(io.BytesIO(base64.b64decode(shape["mask"])), formats=["PNG"]) as picture:
            pixels = np.asarray(picture.convert("L")) > 0
        left, top = points.min(axis=0).astype(int).tolist()
        return bitmap_annotation(pixels, top, left, label, group=group)
    if kind in ("polygon", "oriented_rectangle"):
        tool, groups = "polygon", [np.concatenate([points, points[:1]])]
    elif kind in ("line", "linestrip"):
        tool, groups = "line", [points]
    elif kind == "rectangle":
        tool, groups = "rectangle", [np.array([points.min(axis=0), points.max(axis=0)])]
    elif kind == "circle":
        radius = np.linalg.norm(points[1] - points[0])
        tool, groups = "ellipse", [np.array([points[0] - radius, points[0] + radius])]
    elif kind in ("point", "points"):
        tool, groups = "ellipse", [np.array([p - _POINT_RADIUS, p + _POINT_RADIUS]) for p in points]
    else:
        raise InputError(f"{path}: has a shape of the type {kind!r}, which is not read")
    groups = [np.trunc(group) for group in groups]

    def draw(window: Window) -> Bools:
        picture = Image.new("1", window.shape[::-1])
        options = {"width": _LINE_WIDTH, "joint": "curve"} if tool == "line" else {"outline": 1}
        for group in groups:
            corners = (group - (window.left, window.top)).clip(-(2**15), 2**15).ravel().tolist()
            getattr(ImageDraw.Draw(picture), tool)(corners, fill=1, **options)
        return np.asarray(picture)

    width = _LINE_WIDTH if tool == "line" else 1
    return Annotation("bitmap", groups, label, width=width, bitmap=draw, group=group)
