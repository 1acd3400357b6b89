"""How each kind of map is stored, and the encoding of its pieces."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hmfseg.arrays import Array
from hmfseg.classes import Classes, Colour, distinct_colours
from hmfseg.io.format_table import TIFF, Format, map_formats
from hmfseg.io.images.dialects import size_fields
from hmfseg.io.images.geometry import geometry_record
from hmfseg.io.images.header import Header
from hmfseg.units import METRES
from hmfseg.windows import Window

# Rounding probabilities to this step halves their files and the time to compress them.
_PROBABILITY_STEPS = 2**16
_LARGE = 1024  # a side from which a GIS is slow to show a whole map without tiles and overviews
_NOT_IN_XML = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_TIME_UNITS = {"sec": "s", "s": "s", "msec": "ms", "ms": "ms", "min": "min", "hr": "h", "h": "h"}
_NO_CLASS_COLOURS = ((0, 0, 0), (255, 255, 255), (128, 128, 128), (255, 0, 255))


@dataclass(frozen=True, slots=True, eq=False)
class MapPiece:
    """The part of a map that one tile answers for."""

    plane: int
    core: Window
    pixels: Array | None = None  # uncompressed, for a writer that keeps the map in memory
    # For a TIFF, by page, then row, then column: compressed blocks, each with its shape.
    # By default one such block, since the pieces of several chunks wait in memory.
    segments: Sequence[tuple[bytes, tuple[int, ...]]] = ()


@dataclass(frozen=True, slots=True, eq=False)
class MapSpec:
    """How one kind of map of one image is stored."""

    header: Header
    dtype: np.dtype
    metadata: dict[str, Any]  # kept in the file, so that it reads back as it was meant
    bands: int = 1
    band_names: tuple[str, ...] = ()
    colours: dict[int, Colour] = field(default_factory=dict)  # the palette, by value
    nodata: float | None = None

    @property
    def format(self) -> Format:
        """The header's format, or TIFF for numbers that are too wide for a picture."""
        wanted = self.header.map_format
        return TIFF if wanted.is_picture and self.dtype.itemsize > 2 else wanted

    @property
    def suffix(self) -> str:
        return self.format.suffixes[0]

    @property
    def needs_file_order(self) -> bool:
        """Whether its volume was reoriented, and its format has no affine to say so."""
        layout = self.header.layout
        return layout is not None and layout.is_reoriented and not self.format.holds_affine

    @property
    def is_rgb(self) -> bool:
        """Whether it is a colour picture, which gets an alpha band if it has gaps."""
        return self.bands == 3 and not self.band_names

    @property
    def is_large(self) -> bool:
        return max(self.header.shape) >= _LARGE

    @property
    def is_tiled(self) -> bool:
        """Whether a TIFF gets tiles. ImageJ opens only strips, but a GIS pans faster over tiles."""
        return self.header.tiled or (self.is_large and self.header.grid is not None)

    @property
    def class_names(self) -> dict[int, str]:
        """The name of each value of a label map."""
        classes = self.metadata["classes"] if self.metadata["map"] == "labels" else ()
        return {value: xml_safe(name) for value, name, _ in classes}

    def palette(self) -> Array:
        """Return the colour of every value, as (entries, 3) uint8."""
        palette = np.zeros((256**self.dtype.itemsize, 3), np.uint8)
        palette[list(self.colours)] = list(self.colours.values())
        return palette

    def encode(
        self, plane: int, core: Window, values: Array, valid: Array | None = None
    ) -> MapPiece:
        """Prepare `values`, which cover `core`. Where not `valid` they are nodata, clear or 0."""
        encode = MapSpec.encode_block if self.needs_file_order else self.format.load_writer().encode
        return encode(self, plane, core, np.atleast_3d(values), valid)

    def encode_block(
        self, plane: int, core: Window, values: Array, valid: Array | None
    ) -> MapPiece:
        """Compress (rows, columns, bands) as one block. An overlay gets no alpha band."""
        block = self.quantised(values, valid)[..., : self.bands]
        return MapPiece(plane, core, segments=[(compressed(block), block.shape)])

    def decode(self, piece: MapPiece) -> Array:
        """Return the (rows, columns, bands) of a piece that is one block."""
        from imagecodecs import deflate_decode

        ((data, shape),) = piece.segments
        block = np.empty(shape, self.dtype)
        deflate_decode(data, out=block.data.cast("B"))
        return block

    def quantised(self, values: Array, valid: Array | None) -> Array:
        """Convert values to the map's type, with nodata or an alpha band where not `valid`."""
        if values.dtype.kind == "f":
            values = values * (_PROBABILITY_STEPS if self.dtype.kind == "f" else 255)
            np.rint(values, out=values)
            if self.dtype.kind == "f":
                values *= 1 / _PROBABILITY_STEPS
        if valid is not None and self.is_rgb:
            values = with_alpha(values, valid)
        elif valid is not None:
            values = np.where(valid[..., None], values, self.nodata or 0)
        return values.astype(self.dtype, copy=False)


def xml_safe(text: str) -> str:
    """Replace the characters that XML cannot hold. The metadata keeps the names as they were."""
    return _NOT_IN_XML.sub(lambda found: " " if found[0].isspace() else "\ufffd", text)


def compressed(block: Array) -> bytes:
    """Compress an array's bytes with deflate, at its quickest level."""
    from imagecodecs import deflate_encode

    return bytes(deflate_encode(block.tobytes(), level=1))


def with_alpha(rgb: Array, opaque: Array | bool) -> Array:
    """Add an alpha band to a colour picture."""
    return np.dstack([rgb, np.broadcast_to(opaque, rgb.shape[:2]) * np.uint8(255)])


def with_suffix(header: Header, suffix: str) -> Header:
    """Return the header for maps with this file ending, with all that places its image."""
    target, layout = map_formats()[suffix.lstrip(".")], header.layout
    is_own = layout and layout.convention == target.convention
    return replace(
        header,
        layout=layout if layout and (is_own or layout.is_reoriented) else None,
        source_geometry=None if is_own else geometry_record(header),
        grid=header.grid if target.gdal_driver else None,
    ).in_format(target)


def label_spec(classes: Classes, header: Header) -> MapSpec:
    """Describe a map of the user's own values, as `Classes.to_values` gives them."""
    colours = dict(zip(classes.values, classes.colours, strict=True))
    spare = [colour for colour in _NO_CLASS_COLOURS if colour not in classes.colours]
    colours[classes.unlabelled] = spare[0] if spare else (1, 2, 3)
    metadata: dict[str, Any] = {
        "map": "labels",
        "classes": list(zip(classes.values, classes.names, classes.colours, strict=True)),
        "unlabelled": classes.unlabelled,
        "by_colour": any(row.is_class and row.value.startswith("#") for row in classes.reading),
        "ignored": [row.value for row in classes.reading if not row.is_class],
    } | ({"turned_by": header.turned_by} if header.turned_by else {})
    if (
        (size := header.pixel_size)
        and not header.size_varies
        and (header.grid or not header.map_format.has_exact_size or size.unit == "inch")
    ):
        # A PNG's resolution cannot hold every size, a grid would overrule --pixel-size, and
        # inches pass for a resolution in print.
        metadata["pixel_size"] = {
            "size": [size.across, size.down, size.unit],
            "on": header.pixels_key,
        }
        metadata["pixel_size"] |= {"step": header.plane_step} if header.plane_step else {}
    elif not size and (header.grid or header.map_format.convention):  # or --pixel-size none
        metadata["pixel_size"] = {"size": None, "on": header.pixels_key}
    if header.channel_pages > 1 and header.planes > 1:  # by which ImageJ counts a ROI's position
        metadata["channel_pages"] = header.channel_pages
    if header.slice_names:
        metadata["slices"] = header.slice_names
    dtype = np.min_scalar_type(max(colours))
    shown = colours if dtype.itemsize <= 2 else {}
    return MapSpec(header, dtype, metadata, colours=shown, nodata=classes.unlabelled)


def object_spec(classes: Classes, header: Header, count: int, volumes: bool) -> MapSpec:
    """Describe a map of objects numbered from 1 to `count`, from a model of `volumes` or of planes.

    Gaps are 0 like the background, since other programs take any other number for an object.
    """
    dtype = np.promote_types(np.min_scalar_type(count), np.uint16)
    if dtype.itemsize > 2 and header.dialect == "imagej" and not header.grid:
        header = _in_ome(header)  # ImageJ's own format has no such numbers
    volumes = volumes and len(header.volume_of(0, assumed=True)) > 1
    metadata = label_spec(classes, header).metadata | {"map": "objects", "volumes": volumes}
    return MapSpec(header, dtype, metadata)


def _in_ome(header: Header) -> Header:
    """Restate ImageJ's voxel size and frame interval in the words of OME."""
    size, own = header.pixel_size, header.calibration
    if size is None or size.unit not in METRES:
        return header
    fields = size_fields("ome", {}, replace(size, step=header.plane_step))
    if "finterval" in own and (unit := _TIME_UNITS.get(own.get("tunit", "sec"))):
        fields["calibration"] |= {"TimeIncrement": own["finterval"], "TimeIncrementUnit": unit}
    return replace(header, dialect="ome", **fields)


def probability_spec(classes: Classes, header: Header) -> MapSpec:
    """Describe a map of (rows, columns, classes) floats with each class named. It is no PNG."""
    metadata, header = {"map": "probabilities"}, header.for_large_maps()
    names = tuple(map(xml_safe, classes.names))
    return MapSpec(header, np.dtype(np.float32), metadata, len(classes), names, nodata=np.nan)


def confidence_spec(header: Header) -> MapSpec:
    """Describe a map of floats from 0 to 1, which run from 0 to 255 in a PNG."""
    metadata = {"map": "confidence"}
    if not header.map_format.is_picture:
        return MapSpec(header, np.dtype(np.float32), metadata, nodata=np.nan)
    return MapSpec(header, np.dtype(np.uint8), metadata)


def overlay_spec(header: Header) -> MapSpec:
    """Describe a map of what `overlay` gives."""
    return MapSpec(header, np.dtype(np.uint8), {"map": "overlay"}, bands=3)


def state_spec(states: int, header: Header) -> MapSpec:
    """Describe a map of hidden states from 0. The largest number of its type means no data."""
    dtype = np.min_scalar_type(states)
    colours = dict(enumerate(distinct_colours(states)))
    return MapSpec(header, dtype, {"map": "states"}, colours=colours, nodata=np.iinfo(dtype).max)
