"""A TIFF made from compressed tiles that arrive in any order.

tifffile pulls tiles from an iterator, strictly in order. So they wait in a spool file until the
last has come, which also tells whether the map needs an alpha band or 64-bit offsets.
"""

import html
import json
import re
import tempfile
import uuid
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from imagecodecs import deflate_decode

from hmfseg.arrays import Array, Indices
from hmfseg.io.formats.tiff.reader import GDAL_METADATA, GDAL_NODATA
from hmfseg.io.images.stored import METADATA_KEY
from hmfseg.io.maps.specs import MapPiece, MapSpec, compressed, with_alpha
from hmfseg.io.maps.writer import MapWriter
from hmfseg.windows import TILE_STEP, Window

# Offsets have 32 bits. This leaves room for overviews, and for tiles that compress worse as strips.
_MOST_CLASSIC_BYTES = 2.5e9


class TiffWriter(MapWriter):
    """Keeps compressed segments in a temporary file, and writes them in order at the end."""

    def __init__(self, spec: MapSpec, path: Path) -> None:
        header = spec.header
        if header.shape[1] == 1 < header.planes and header.dialect == "plain":
            # In its own dialect, tifffile would take a stack one pixel wide for a single page.
            header = replace(header, dialect="ome", stack_axes="Z", stack_shape=(header.planes,))
            spec = replace(spec, header=header)
        super().__init__(spec, path)
        self.spool = tempfile.TemporaryFile(dir=path.parent)  # noqa: SIM115
        # By plane, page, row and column: the start, length, samples and width of each segment.
        self.places = np.zeros(0, np.int64)

    @staticmethod
    def encode(
        spec: MapSpec, plane: int, core: Window, values: Array, valid: Array | None
    ) -> MapPiece:
        """Compress a piece as the tiles or strips that the file will hold."""
        (rows, columns), width = core.shape, _segment_width(spec, core)
        segments = []
        for page in np.split(values, _pages_per_plane(spec), axis=2):
            for top in range(0, rows, TILE_STEP):
                for left in range(0, columns, width):
                    part = np.s_[top : top + TILE_STEP, left : left + width]
                    block = spec.quantised(page[part], None if valid is None else valid[part])
                    if spec.is_tiled and block.shape[:2] != (TILE_STEP, TILE_STEP):
                        lacking = [(0, TILE_STEP - size) for size in block.shape[:2]]
                        block = np.pad(block, [*lacking, (0, 0)])
                    segments.append((compressed(block), block.shape))
        return MapPiece(plane, core, segments=segments)

    def add(self, piece: MapPiece) -> None:
        spec, core, width = self.spec, piece.core, _segment_width(self.spec, piece.core)
        if not self.places.size:
            down, across = spec.header.shape
            grid = spec.header.planes, _pages_per_plane(spec), -(-down // TILE_STEP)
            self.places = np.zeros((*grid, -(-across // width), 4), np.int64)
        rows = slice(core.top // TILE_STEP, -(-core.bottom // TILE_STEP))
        places = self.places[piece.plane, :, rows, core.left // width : -(-core.right // width)]
        for place, (segment, shape) in zip(
            np.ndindex(places.shape[:3]), piece.segments, strict=True
        ):
            places[place] = self.spool.tell(), len(segment), shape[2], shape[1]
            self.spool.write(segment)

    def save(self) -> None:
        spec, header, samples = self.spec, self.spec.header, int(self.places[..., 2].max())
        axes, shape = header.stack_axes + "YX", (*header.stack_shape, *header.shape)
        options: dict[str, Any] = {"photometric": "rgb" if spec.is_rgb else "minisblack"}
        if _pages_per_plane(spec) > 1:
            axes, shape = axes[:-2] + "CYX", (*shape[:-2], spec.bands, *header.shape)
        elif samples > 1:
            axes, shape, options["planarconfig"] = axes + "S", (*shape, samples), "contig"
        if samples > spec.bands:
            options["extrasamples"] = ["unassalpha"]
        options |= (
            {"tile": (TILE_STEP, TILE_STEP)} if spec.is_tiled else {"rowsperstrip": TILE_STEP}
        )
        # ImageJ has no 16-bit palettes, but stretches such values itself.
        if spec.colours and (spec.dtype == np.uint8 or header.dialect != "imagej"):
            options |= {"photometric": "palette", "colormap": spec.palette().T * np.uint16(257)}
        if header.resolution:
            options |= {"resolution": header.resolution, "resolutionunit": header.resolution_unit}
        is_big = self.spool.tell() > _MOST_CLASSIC_BYTES
        options |= self._description(axes, is_big)
        if options.get("imagej") and samples == 1:  # or a width of 1 would pass for the samples
            shape, options["metadata"]["axes"] = (*shape, 1), axes + "S"
        tifffile.imwrite(
            self.path,
            self._segments(samples),
            shape=shape,
            dtype=spec.dtype,
            bigtiff=is_big,
            compression="adobe_deflate",
            software="hmfseg",
            extratags=self._gdal_tags(),
            **options,
        )
        if header.grid:
            from hmfseg.io.formats.gdal.georeferencing import georeference_tiff

            georeference_tiff(self.path, spec, header.grid)

    def close(self) -> None:
        self.spool.close()

    def _segments(self, samples: int) -> Iterator[bytes]:
        """Yield the segments in order, given an alpha band or joined into strips if need be."""
        for row in self.places.reshape(-1, *self.places.shape[-2:]):
            if len(row) > 1 and not self.spec.is_tiled:
                yield compressed(np.hstack([self._pixels(place, samples) for place in row]))
                continue
            for place in row:
                is_ready = place[2] == samples
                yield self._read(place) if is_ready else compressed(self._pixels(place, samples))

    def _read(self, place: Indices) -> bytes:
        self.spool.seek(place[0])
        return self.spool.read(place[1])

    def _pixels(self, place: Indices, samples: int) -> Array:
        values = np.frombuffer(deflate_decode(self._read(place)), self.spec.dtype)
        values = values.reshape(-1, place[3], place[2])
        return values if place[2] == samples else with_alpha(values, True)

    def _description(self, axes: str, is_big: bool) -> dict[str, Any]:
        """Describe the axes and calibration, in the input's dialect where that can hold the map."""
        spec, header = self.spec, self.spec.header
        if header.grid and header.planes == 1:  # overviews would contradict any description
            return {"metadata": None}
        metadata = {**header.calibration, "axes": axes}
        has_bands = "S" in axes and not spec.is_rgb
        if header.dialect == "ome" and set(axes) <= set("TZCYXS"):
            if "S" not in axes:
                metadata["Channel"] = {"Name": list(spec.band_names or [spec.metadata["map"]])}
            # The default identifier is made from the time and the network address.
            return {"ome": True, "metadata": metadata | {"UUID": str(uuid.uuid4())}}
        if spec.band_names:
            metadata["Labels"] = list(spec.band_names) * header.planes
        fits_imagej = spec.dtype.char in "BHf" and re.fullmatch("T?Z?C?YXS?", axes)
        wants_imagej = header.dialect == "imagej" or _pages_per_plane(spec) > 1
        is_imagej = wants_imagej and fits_imagej and not (is_big or has_bands)
        if is_imagej:
            metadata |= {key: _imagej_value(own) for key, own in header.calibration.items()}
        return {"imagej": bool(is_imagej), "metadata": metadata}

    def _gdal_tags(self) -> list[tuple[int, int, int, str, bool]]:
        items = [f'<Item name="{METADATA_KEY}">{_escape(json.dumps(self.spec.metadata))}</Item>']
        for band, name in enumerate(self.spec.band_names):
            attributes = f'name="DESCRIPTION" sample="{band}" role="description"'
            items.append(f"<Item {attributes}>{_escape(name)}</Item>")
        texts = {GDAL_METADATA: f"<GDALMetadata>{''.join(items)}</GDALMetadata>"}
        if self.spec.nodata is not None:
            texts[GDAL_NODATA] = str(self.spec.nodata)
        return [(code, tifffile.DATATYPE.ASCII, 0, text, True) for code, text in texts.items()]


def _pages_per_plane(spec: MapSpec) -> int:
    """Count a plane's pages: one for each channel in microscopy, and one in all for a GIS."""
    return spec.bands if spec.band_names and not spec.header.grid else 1


def _segment_width(spec: MapSpec, core: Window) -> int:
    """Return the width of a piece's segments. One as wide as the image is cut into strips."""
    is_strip = core.shape[1] == spec.header.shape[1] and not spec.is_tiled
    return core.shape[1] if is_strip else TILE_STEP


def _imagej_value(value: Any) -> Any:
    """Escape all but printable ASCII, as ImageJ does in its description."""
    if not isinstance(value, str):
        return value
    return re.sub("[^ -~]", lambda found: f"\\u{ord(found[0]):04X}", value)


def _escape(text: str) -> str:
    """Escape text twice, as GDAL does, and into ASCII."""
    once = html.escape(text, quote=False).encode("ascii", "xmlcharrefreplace").decode()
    return html.escape(once, quote=False)
