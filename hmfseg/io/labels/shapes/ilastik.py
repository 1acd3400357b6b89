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
from hmfseg.io.labels.legends import Meaning
from hmfseg.io.labels.shapes.marks import ILASTIK, Drawing, Mark, picture_mark


def read_ilastik(path: Path) -> list[Drawing]:
    require("formats", f"{path}: reading it", "h5py")
    import h5py

    # ilastik locks a project that it has open.
    with h5py.File(path, "r", locking=False) as project:
        if "PixelClassification/LabelSets" not in project:
            raise InputError(f"{path}: is not a project of ilastik's pixel classification")
        applet = project["PixelClassification"]
        names = [_text(name) for name in applet.get("LabelNames", ())]
        colours = [tuple(map(int, colour[:3])) for colour in applet.get("LabelColors", ())]
        meanings = {
            value: Meaning(value, name, colours[value - 1] if value <= len(colours) else None)  # type: ignore[arg-type]
            for value, name in enumerate(names, 1)
        }
        return [
            _lane(
                path, project[f"Input Data/infos/lane{int(name[6:]):04}/Raw Data"], blocks, meanings
            )
            for name, blocks in applet["LabelSets"].items()
            if len(blocks)
        ]


def _text(stored: Any) -> str:
    return stored.decode() if isinstance(stored, bytes) else str(stored)


def _axes(tags: Any) -> str:
    return "".join(axis["key"] for axis in json.loads(_text(tags))["axes"])


def _lane(path: Path, image: Any, blocks: Any, meanings: dict[int, Meaning]) -> Drawing:
    axes, shape, planes = _axes(image["axistags"][()]), None, None
    if "shape" in image:
        size = dict(zip(axes, map(int, image["shape"][()]), strict=True))
        shape, planes = (size["y"], size["x"]), size.get("z", 1) * size.get("t", 1)
    file = re.sub(r"(\.(h5|hdf5|npz|n5|zarr))[/\\].*", r"\1", _text(image["filePath"][()]))
    names = (file, *([_text(image["nickname"][()])] if "nickname" in image else []))
    marks = [mark for block in blocks.values() for mark in _strokes(path, block, axes, meanings)]
    return Drawing(path, ILASTIK, marks, names, shape=shape, planes=planes)


def _strokes(path: Path, block: Any, axes: str, meanings: dict[int, Meaning]) -> Iterator[Mark]:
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
        plane = corner.get("z", 0) + depth, corner.get("t", 0) + time
        for value in filter(None, np.unique(values[time, depth]).tolist()):
            meaning = meanings.get(value, Meaning(value, ""))
            painted = values[time, depth] == value
            yield picture_mark(painted, corner["y"], corner["x"], meaning, plane=plane)
