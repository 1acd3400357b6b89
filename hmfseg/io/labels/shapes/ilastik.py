"""The strokes in an ilastik project. Only numbers and text are read, and nothing is unpickled."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hmfseg.errors import InputError
from hmfseg.extras import require
from hmfseg.io.images.stored import check_decodable
from hmfseg.io.labels.legends import LegendEntry
from hmfseg.io.labels.shapes.annotations import (
    Annotation,
    Layer,
    Position,
    Program,
    bitmap_annotation,
)

ILASTIK = Program("ilastik", has_strokes=True, is_ordered=True)
_OBJECT_WORKFLOW = "Object Classification (from pixel classification)"


def read_ilastik(path: Path) -> list[Layer]:
    """Return a layer for each input image that has strokes."""
    require("formats", f"{path}: reading it", "h5py")
    import h5py

    # ilastik locks a project that it has open.
    with h5py.File(path, "r", locking=False) as project:
        if "PixelClassification/LabelSets" not in project:
            raise InputError(f"{path}: is not a project of ilastik's pixel classification")
        applet = project["PixelClassification"]
        names = [_text(name) for name in applet.get("LabelNames", ())]
        colours = [tuple(map(int, colour[:3])) for colour in applet.get("LabelColors", ())]
        labels = {
            value: LegendEntry(value, name, colours[value - 1] if value <= len(colours) else None)  # type: ignore[arg-type]
            for value, name in enumerate(names, 1)
        }
        lanes, axes = project["Input Data/infos"], _fixed_axes(project)
        return [
            _lane(path, lanes[f"lane{int(name[6:]):04}/Raw Data"], blocks, labels, axes)
            for name, blocks in applet["LabelSets"].items()
            if len(blocks)
        ]


def _fixed_axes(project: Any) -> str | None:
    """Return the axes of the strokes, if they are not those of their image.

    One workflow of two releases saved them so (see ilastik's pixelClassificationSerializer.py).
    """
    version, workflow = (
        _text(project[key][()]) if key in project else ""
        for key in ("ilastikVersion", "workflowName")
    )
    is_affected = re.fullmatch(r"1\.3\.3(\.?post[01])?", version) and workflow == _OBJECT_WORKFLOW
    return "txyzc" if is_affected else None


def _text(stored: Any) -> str:
    return stored.decode() if isinstance(stored, bytes) else str(stored)


def _axes(tags: Any) -> str:
    return "".join(axis["key"] for axis in json.loads(_text(tags))["axes"])


def _lane(
    path: Path, image: Any, blocks: Any, labels: dict[int, LegendEntry], stroke_axes: str | None
) -> Layer:
    axes, shape, planes = _axes(image["axistags"][()]), None, None
    if "shape" in image:
        size = dict(zip(axes, map(int, image["shape"][()]), strict=True))
        shape, planes = (size["y"], size["x"]), size.get("z", 1) * size.get("t", 1)
    file = re.sub(r"(\.(h5|hdf5|npz|n5|zarr))[/\\].*", r"\1", _text(image["filePath"][()]))
    names = (file, *([_text(image["nickname"][()])] if "nickname" in image else []))
    axes = stroke_axes or axes
    annotations = [
        annotation
        for block in blocks.values()
        for annotation in _strokes(path, block, axes, labels)
    ]
    return Layer(path, ILASTIK, annotations, names, shape=shape, planes=planes)


def _strokes(
    path: Path, block: Any, axes: str, labels: dict[int, LegendEntry]
) -> Iterator[Annotation]:
    """Yield a bitmap for each class on each plane of one block of strokes."""
    starts = [int(start) for start in re.findall(r"(\d+):", _text(block.attrs["blockSlice"]))]
    if "axistags" in block.attrs:
        axes = _axes(block.attrs["axistags"])
    elif len(starts) > len(axes):  # strokes always have an axis of channels
        axes += "c"
    corner = dict(zip(axes, starts, strict=True))
    check_decodable(str(path), block.size, block.dtype.itemsize)
    missing = [axis for axis in "tzyxc" if axis not in axes]
    values = block[()].reshape(*block.shape, *[1] * len(missing))
    values = values.transpose([[*axes, *missing].index(axis) for axis in "tzyxc"])[..., 0]
    for time, depth in np.argwhere(values.any(axis=(2, 3))).tolist():
        position = Position(corner.get("z", 0) + depth, corner.get("t", 0) + time)
        for value in filter(None, np.unique(values[time, depth]).tolist()):
            label = labels.get(value, LegendEntry(value, ""))
            painted = values[time, depth] == value
            yield bitmap_annotation(painted, corner["y"], corner["x"], label, position=position)
