"""An OME-Zarr map, in the version, the coordinates and the order of axes of its image."""

import json
from pathlib import Path
from typing import Any

import zarr

from hmfseg.io.images.blocks import box_of, in_order, sizes_of
from hmfseg.io.images.header import Header
from hmfseg.io.images.stored import METADATA_KEY
from hmfseg.io.maps.specs import MapPiece, MapSpec
from hmfseg.units import METRES, UNIT_NAMES
from hmfseg.windows import Window

_CHUNK = 512  # larger chunks are rewritten by more tiles, and smaller ones make more files
_LARGEST_TOP_LEVEL = 2048  # a side that viewers show at once
_CHANNELS = {"axis": {"name": "c", "type": "channel"}, "scale": 1.0, "translation": 0.0}


class ZarrWriter:
    def __init__(self, spec: MapSpec, path: Path) -> None:
        self.spec, self.sizes = spec, sizes_of(spec.header, spec.bands)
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

    def save(self, path: Path) -> None:
        """Each piece is already in its place."""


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
