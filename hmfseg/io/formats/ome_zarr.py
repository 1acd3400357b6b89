"""OME-Zarr, up to version 0.5: the finest level of an image, with its axes known by name."""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from hmfseg import limits
from hmfseg.arrays import Array, Floats
from hmfseg.errors import InputError
from hmfseg.io.format_table import convention_named
from hmfseg.io.images.blocks import BlockReader, box_of, in_order, sizes_of, stack_header
from hmfseg.io.images.header import Header, VoxelLayout, stated_names
from hmfseg.io.images.stored import METADATA_KEY, StoredImage, check_limit, damaged_error
from hmfseg.io.maps.specs import MapPiece, MapSpec
from hmfseg.io.maps.writer import MapWriter
from hmfseg.io.spool import BLOCK_BYTES, Box
from hmfseg.io.zarr_folders import attributes, image_group
from hmfseg.units import METRES, UNIT_NAMES, Overrides, PixelSize, plain_unit
from hmfseg.windows import Window

_TYPES = {"x": "space", "y": "space", "z": "space", "t": "time", "c": "channel"}
# Each call into zarr costs a millisecond, so small chunks are read together: up to this side
# within a plane, and across planes up to this size.
_BLOCK_SIDE, _LEAST_BLOCK_BYTES = 1024, 2**20

_CHUNK = 512  # larger chunks are rewritten by more tiles, and smaller ones make more files
_LARGEST_TOP_LEVEL = 2048  # a side that viewers show at once
_CHANNELS = {"axis": {"name": "c", "type": "channel"}, "scale": 1.0, "translation": 0.0}


def read_zarr(path: Path, overrides: Overrides) -> StoredImage:
    """Read the header of the finest level of an OME-Zarr image."""
    name = str(path)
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
        raise damaged_error(name, f"its multiscales are not as in 0.4 or 0.5: {error}") from error
    sizes = dict(zip(axes, array.shape, strict=True))
    described = {
        letter: {"axis": axis, "scale": float(step), "translation": float(start)}
        for (letter, axis), step, start in zip(axes.items(), scale, shift, strict=True)
    }
    record = json.dumps({"zarr_format": array.metadata.zarr_format, "axes": described}).encode()
    layout = VoxelLayout(
        convention_named("zarr"), "".join(axes), "", *_placement(described), record
    )
    header = stack_header(sizes, layout=layout)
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
    if Path(level).is_absolute() or ".." in Path(level).parts or ":" in level:
        raise InputError(f"{name}: refers to {level}, but only arrays inside it are read")
    if not (group / level).is_dir():
        raise damaged_error(name, f"its array {level} is missing")
    array = zarr.open_array(zarr.storage.LocalStore(group / level, read_only=True), mode="r")
    if "pickle" in repr(array.metadata.to_dict() | {"attributes": None}).lower():
        raise InputError(f"{name}: is stored with pickle, which could run any code; not read")
    return array


def _axes(name: str, multiscale: dict[str, Any], count: int) -> dict[str, dict[str, Any]]:
    """Return each axis under our letter for it, in the order of the file."""
    listed = multiscale.get("axes", "tczyx")  # before 0.4: bare names, or always these five
    axes = [{"name": axis} if isinstance(axis, str) else dict(axis) for axis in listed]
    names = [str(axis["name"]).lower() for axis in axes]
    types = [axis.get("type") or _TYPES.get(own) for axis, own in zip(axes, names, strict=True)]
    space = [own for own, axis_type in zip(names, types, strict=True) if axis_type == "space"]
    if set(space) <= set("xyz"):
        space.sort(reverse=True)
    of_space = dict(zip(space[::-1], "XYZ", strict=False))
    letters = [
        of_space.get(own, "") if axis_type == "space" else "T" if axis_type == "time" else "C"
        for own, axis_type in zip(names, types, strict=True)
    ]
    if not (len(letters) == len(set(letters) - {""}) == count and "Y" in letters):
        raise InputError(
            f"{name}: has the axes {', '.join(names)} for {count} dimensions; an image has two or "
            "three of space, and at most one each of time and channels"
        )
    return {
        letter: axis | ({"type": axis_type} if axis_type else {})
        for letter, axis, axis_type in zip(letters, axes, types, strict=True)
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
        raise damaged_error(name, "its scale is not a number")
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


class ZarrWriter(MapWriter):
    """Writes a map in the version, the coordinates and the order of axes of its image."""

    def __init__(self, spec: MapSpec, path: Path) -> None:
        super().__init__(spec, path)
        self.sizes = sizes_of(spec.header, spec.bands)
        layout = spec.header.layout
        source = json.loads(layout.record) if layout else _described(spec.header)
        axes: dict[str, Any] = source["axes"]
        if spec.bands == 1:
            axes.pop("C", None)
        else:  # after time, as the standard has it
            first = {"T": axes["T"]} if next(iter(axes)) == "T" else {}
            axes = axes | {"C": _CHANNELS} if "C" in axes else first | {"C": _CHANNELS} | axes
        self.axes, is_new = "".join(axes), source["zarr_format"] == 3
        levels = ((max(spec.header.shape) - 1) // _LARGEST_TOP_LEVEL).bit_length() + 1
        group = zarr.create_group(
            zarr.storage.LocalStore(path),
            zarr_format=source["zarr_format"],
            attributes=_attributes(spec, axes, levels, is_new),
        )
        names = [own["axis"]["name"] for own in axes.values()]
        options: dict[str, Any] = {"dimension_names": names} if is_new else {}
        if not is_new:
            options["chunk_key_encoding"] = {"name": "v2", "separator": "/"}
            options["compressors"] = {"id": "blosc", "cname": "zstd", "clevel": 1, "shuffle": 1}
        self.levels = []
        for level in range(levels):
            sides = {axis: -(-self.sizes[axis] // 2**level) for axis in "YX"}
            shape = tuple(sides.get(axis, self.sizes[axis]) for axis in axes)
            chunks = tuple(min(sides.get(axis, 1), _CHUNK) for axis in axes)
            self.levels.append(
                group.create_array(
                    str(level),
                    shape=shape,
                    dtype=spec.dtype,
                    chunks=chunks,
                    fill_value=0,
                    **options,
                )
            )

    def add(self, piece: MapPiece) -> None:
        """Write a piece to every level. They subsample, as a mean of classes is another class."""
        core, block = piece.core, self.spec.decode(piece)
        for level, array in enumerate(self.levels):
            step = 2**level
            ends = core.top, core.left, core.bottom, core.right
            box = box_of(piece.plane, Window(*(-(-end // step) for end in ends)), self.sizes, "")
            pixels = block[-core.top % step :: step, -core.left % step :: step]
            if pixels.size:
                array[tuple(box[axis] for axis in self.axes)] = in_order(pixels, "YXC", self.axes)

    def save(self) -> None:
        """Do nothing, since `add` has put each piece in its place."""


def _described(header: Header) -> dict[str, Any]:
    """Describe the axes of an image in another format, for 0.4, which more programs read."""
    size, sizes, axes = header.pixel_size, sizes_of(header), {}
    sides = {}
    if size and size.unit in METRES:
        sides = {"Z": header.plane_step, "Y": size.down, "X": size.across}
    for letter in (letter for letter in "TZYX" if sizes[letter] > 1 or letter in "YX"):
        axis = {"name": letter.lower(), "type": "time" if letter == "T" else "space"}
        if size and sides.get(letter):
            axis["unit"] = UNIT_NAMES[size.unit]
        axes[letter] = {"axis": axis, "scale": sides.get(letter) or 1.0, "translation": 0.0}
    return {"zarr_format": 2, "axes": axes}


def _attributes(spec: MapSpec, axes: dict[str, Any], levels: int, is_new: bool) -> dict[str, Any]:
    version = {} if is_new else {"version": "0.4"}
    shift = [own["translation"] for own in axes.values()]
    datasets = []
    for level in range(levels):
        scale = [own["scale"] * (2**level if axis in "YX" else 1) for axis, own in axes.items()]
        steps = [{"type": "scale", "scale": scale}]
        steps += [{"type": "translation", "translation": shift}] if any(shift) else []
        datasets.append({"path": str(level), "coordinateTransformations": steps})
    multiscale = {"name": spec.metadata["map"], "axes": [own["axis"] for own in axes.values()]}
    stated: dict[str, Any] = {"multiscales": [version | multiscale | {"datasets": datasets}]}
    if spec.metadata["map"] in ("labels", "states"):
        stated["image-label"] = version | _label_table(spec)
    else:
        stated["omero"] = version | {"channels": _channels(spec)}
    return ({"ome": {"version": "0.5", **stated}} if is_new else stated) | {
        METADATA_KEY: spec.metadata
    }


def _label_table(spec: MapSpec) -> dict[str, Any]:
    names = spec.class_names
    colours = {
        value: colour for value, _, colour in spec.metadata.get("classes", ())
    } | spec.colours
    table: dict[str, Any] = {
        "colors": [
            {"label-value": value, "rgba": [*map(int, colour), 0 if value == spec.nodata else 255]}
            for value, colour in colours.items()
        ]
    }
    if names:
        table["properties"] = [{"label-value": value, "name": names[value]} for value in names]
    return table


def _channels(spec: MapSpec) -> list[dict[str, Any]]:
    if spec.is_rgb:
        shown = {"red": "FF0000", "green": "00FF00", "blue": "0000FF"}
    else:
        shown = dict.fromkeys(spec.band_names or [spec.metadata["map"]], "FFFFFF")
    most = 255 if spec.is_rgb else 1
    window = {"min": 0, "max": most, "start": 0, "end": most}
    return [
        {"label": name, "color": colour, "active": True, "window": window}
        for name, colour in shown.items()
    ]
