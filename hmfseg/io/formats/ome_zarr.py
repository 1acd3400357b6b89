"""OME-Zarr, up to version 0.5: the finest level of an image, with its axes known by name."""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hmfseg import limits
from hmfseg.arrays import Array, Floats
from hmfseg.errors import InputError
from hmfseg.extras import require
from hmfseg.io.images.blocks import BlockReader, stack_header
from hmfseg.io.images.header import Layout, stated_names
from hmfseg.io.images.stored import METADATA_KEY, StoredImage, check_limit, truncated
from hmfseg.io.spool import BLOCK_BYTES, Box
from hmfseg.io.zarr_folders import attributes, image_group
from hmfseg.units import METRES, PixelSize, plain_unit

_TYPES = {"x": "space", "y": "space", "z": "space", "t": "time", "c": "channel"}
# Each call into zarr costs a millisecond, so small chunks are read together: up to this side
# within a plane, and across planes up to this size.
_BLOCK_SIDE, _LEAST_BLOCK_BYTES = 1024, 2**20


def open_zarr(path: Path) -> StoredImage:
    name = str(path)
    require("formats", f"{name}: OME-Zarr", "zarr")
    group = image_group(path)
    if group is None:
        raise InputError(
            f"{name}: is not an OME-Zarr image, whose .zattrs or zarr.json lists its multiscales"
        )
    stated = attributes(group)
    try:
        multiscale = stated["multiscales"][0]
        array = _open_array(name, group, multiscale["datasets"][0]["path"])
        axes = _axes(name, multiscale, array.ndim)
        scale, shift = _transform(name, multiscale, array.ndim)
    except (KeyError, IndexError, TypeError) as error:
        raise truncated(name, f"its multiscales are not as in 0.4 or 0.5: {error}") from error
    sizes = dict(zip(axes, array.shape, strict=True))
    described = {
        letter: {"axis": axis, "scale": float(step), "translation": float(start)}
        for (letter, axis), step, start in zip(axes.items(), scale, shift, strict=True)
    }
    record = json.dumps({"zarr_format": array.metadata.zarr_format, "axes": described}).encode()
    layout = Layout("zarr", "".join(axes), "", *_placement(described), record)
    header = stack_header(sizes, layout=layout, container=".zarr")
    bands, dtype = sizes.get("C", 1), np.dtype(array.dtype).newbyteorder("=")
    channels = (stated.get("omero") or {}).get("channels") or ()
    names = [str(one.get("label") or "") for one in channels]
    if len(names) == bands > 1:
        header = replace(header, channel_names=stated_names(names))
    check_limit(name, header.planes * bands, limits.MAX_PAGES, "planes and channels")
    chunk_bytes = math.prod(array.chunks) * dtype.itemsize
    advice = "; save it in smaller chunks, such as 64 x 256 x 256"
    check_limit(name, chunk_bytes, limits.MAX_CHUNK_BYTES, "bytes in a chunk", advice)

    def load(wanted: list[Box]) -> Iterator[tuple[Box, Array]]:
        return ((box, array[box]) for box in wanted)

    return StoredImage(
        name,
        replace(header.calibrated(_pixel_size(described)), bare_step=_bare_step(described)),
        bands,
        dtype,
        BlockReader(name, sizes, _block(sizes, array.chunks, dtype.itemsize), dtype, load),
        windowed=True,
        orientation=1,
        metadata=json.dumps(stated[METADATA_KEY]) if METADATA_KEY in stated else None,
    )


def _open_array(name: str, group: Path, level: str) -> Any:
    """Open a level from a store that reads only this disk, so that no address is ever followed."""
    import zarr

    if Path(level).is_absolute() or ".." in Path(level).parts or ":" in level:
        raise InputError(f"{name}: refers to {level}, but only arrays inside it are read")
    if not (group / level).is_dir():
        raise truncated(name, f"its array {level} is missing")
    array = zarr.open_array(zarr.storage.LocalStore(group / level, read_only=True), mode="r")
    if "pickle" in repr(array.metadata.to_dict() | {"attributes": None}).lower():
        raise InputError(f"{name}: is stored with pickle, which could run any code; not read")
    return array


def _axes(name: str, multiscale: dict[str, Any], count: int) -> dict[str, dict[str, Any]]:
    """Return each axis under our letter for it, in the order of the file."""
    listed = multiscale.get("axes", "tczyx")  # before 0.4: bare names, or always these five
    axes = [{"name": axis} if isinstance(axis, str) else dict(axis) for axis in listed]
    names = [str(axis["name"]).lower() for axis in axes]
    kinds = [axis.get("type") or _TYPES.get(own) for axis, own in zip(axes, names, strict=True)]
    space = [own for own, kind in zip(names, kinds, strict=True) if kind == "space"]
    if set(space) <= set("xyz"):
        space.sort(reverse=True)
    of_space = dict(zip(space[::-1], "XYZ", strict=False))
    letters = [
        of_space.get(own, "") if kind == "space" else "T" if kind == "time" else "C"
        for own, kind in zip(names, kinds, strict=True)
    ]
    if not (len(letters) == len(set(letters) - {""}) == count and "Y" in letters):
        raise InputError(
            f"{name}: has the axes {', '.join(names)} for {count} dimensions; an image has two or "
            "three of space, and at most one each of time and channels"
        )
    return {
        letter: axis | ({"type": kind} if kind else {})
        for letter, axis, kind in zip(letters, axes, kinds, strict=True)
    }


def _transform(name: str, multiscale: dict[str, Any], count: int) -> tuple[Floats, Floats]:
    """Compose the finest level's scale and translation with those that all levels share."""
    scale, shift = np.ones(count), np.zeros(count)
    for owner in (multiscale["datasets"][0], multiscale):
        for step in owner.get("coordinateTransformations") or ():
            if step["type"] == "scale":
                scale, shift = scale * step["scale"], shift * step["scale"]
            elif step["type"] == "translation":
                shift = shift + step["translation"]
    if not np.isfinite([scale, shift]).all():
        raise truncated(name, "its scale is not a number")
    return scale, shift


def _metres(described: dict[str, Any], letter: str) -> float | None:
    """Return the length of an axis's unit."""
    own = described.get(letter)
    return METRES.get(plain_unit(own["axis"].get("unit"))) if own and own["scale"] else None


def _pixel_size(described: dict[str, Any]) -> PixelSize | None:
    units = [_metres(described, letter) for letter in "XYZ"]
    if not (units[0] and units[1]):
        return None
    across, down, step = (
        unit and abs(described[letter]["scale"]) * (unit / units[0])
        for letter, unit in zip("XYZ", units, strict=True)
    )
    return PixelSize(across or 1, down or 1, plain_unit(described["X"]["axis"]["unit"]), step)


def _bare_step(described: dict[str, Any]) -> float | None:
    """Return the step in pixels from scales with no unit, unless they are the default of 1."""
    axes = [described[letter] for letter in "ZYX" if letter in described]
    scales = [abs(own["scale"]) for own in axes if own["scale"] and not own["axis"].get("unit")]
    if len(scales) < 3 or set(scales) == {1}:
        return None
    return min(max(scales[0] / math.sqrt(scales[1]) / math.sqrt(scales[2]), 1e-9), 1e9)


def _placement(described: dict[str, Any]) -> tuple[dict[str, Floats], float | None]:
    """Return a layout's affines and unit. There are none if only some axes have a unit."""
    space = {letter: described[letter] for letter in "ZYX" if letter in described}
    units = {letter: _metres(described, letter) for letter in space}
    is_flat = not all(own["scale"] for own in space.values())
    if is_flat or (any(units.values()) and not all(units.values())):
        return {}, None
    affine, millimetres = np.eye(4), None
    for letter, own in space.items():
        row, metres = "ZYX".index(letter), units[letter]
        millimetres = metres / METRES["mm"] if metres else None
        affine[row, [row, 3]] = np.array([own["scale"], own["translation"]]) * (millimetres or 1)
    return {"affine": affine}, millimetres


def _block(sizes: dict[str, int], chunks: tuple[int, ...], itemsize: int) -> list[int]:
    """Choose the block that is read at once, as a whole number of chunks along each axis."""
    block = dict(zip(sizes, chunks, strict=True))
    for axis in (axis for axis in "XYCZ" if axis in sizes):
        budget = _LEAST_BLOCK_BYTES if axis == "Z" else BLOCK_BYTES
        fitting = budget // max(math.prod(block.values()) * itemsize, 1)
        wanted = -(-min(sizes[axis], _BLOCK_SIDE) // block[axis])
        block[axis] *= max(min(fitting, wanted), 1)
    return list(block.values())
