"""A TIFF that grows as compressed tiles arrive.

tifffile pulls tiles from an iterator, strictly in order and for one file at a time. So it writes
the headers with every tile left out, the tiles are appended, and their places are filled in last.
"""

import html
import itertools
import json
import math
import re
import uuid
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from hmfseg.io.images.stored import NOTE
from hmfseg.io.images.tiff import GDAL_METADATA, GDAL_NODATA
from hmfseg.io.maps.forms import MapForm, MapPiece
from hmfseg.windows import TILE_STEP

_MOST_CLASSIC_BYTES = 3.9e9  # offsets have 32 bits, and noise does not compress


class TiffWriter:
    def __init__(self, path: Path, form: MapForm) -> None:
        self.path, self.form = path, form
        self.places = np.zeros((0, 0, 0, 0, 2), np.int64)  # plane, page, row, column: start, length
        self.is_striped = False

    def add(self, piece: MapPiece) -> None:
        if not self.places.size:
            self._write_headers(self.form.is_striped(piece.core))
        core, tile = piece.core, TILE_STEP
        rows = slice(core.top // tile, -(-core.bottom // tile))
        columns = slice(core.left // tile, -(-core.right // tile))
        places = self.places[piece.plane, :, rows, columns]
        lengths = np.array([len(segment) for segment in piece.segments])
        with self.path.open("ab") as file:
            starts = file.tell() + np.cumsum(lengths) - lengths
            file.writelines(piece.segments)
        places[:] = np.stack([starts, lengths], axis=1).reshape(places.shape)

    def finish(self) -> None:
        kind = "Strip" if self.is_striped else "Tile"
        pages = self.places.reshape(math.prod(self.places.shape[:2]), -1, 2)
        with tifffile.TiffFile(self.path, mode="r+") as tiff:
            dtype = tifffile.DATATYPE.LONG8 if tiff.is_bigtiff else tifffile.DATATYPE.LONG
            for page, places in zip(tiff.pages, pages, strict=True):
                for name, column in zip(("Offsets", "ByteCounts"), places.T, strict=True):
                    page.aspage().tags[kind + name].overwrite(column.tolist(), dtype=dtype)

    def _write_headers(self, is_striped: bool) -> None:
        form, header, tile = self.form, self.form.header, TILE_STEP
        down, across = (-(-size // tile) for size in header.shape)
        grid = (header.planes, form.pages_per_plane, down, 1 if is_striped else across)
        self.places, self.is_striped = np.zeros((*grid, 2), np.int64), is_striped

        axes, shape = header.stack_axes + "YX", (*header.stack_shape, *header.shape)
        if form.pages_per_plane > 1:
            axes, shape = axes[:-2] + "CYX", (*shape[:-2], form.bands, *header.shape)
        elif form.bands > 1:
            axes, shape = axes + "S", (*shape, form.bands)
        is_rgb = form.bands == 3 and not form.band_names
        options: dict[str, Any] = {"rowsperstrip": tile} if is_striped else {"tile": (tile, tile)}
        options["photometric"] = "rgb" if is_rgb else "minisblack"
        # ImageJ has no 16-bit palettes, but stretches such values itself.
        if form.colours and (form.dtype == np.uint8 or header.dialect != "imagej"):
            options |= {"photometric": "palette", "colormap": form.palette().T * np.uint16(257)}
        if axes.endswith("S"):
            options["planarconfig"] = "contig"
        if header.resolution:
            options |= {"resolution": header.resolution, "resolutionunit": header.resolution_unit}
        most_bytes = header.planes * down * across * tile**2 * form.bands * form.dtype.itemsize
        is_big = most_bytes > _MOST_CLASSIC_BYTES
        tifffile.imwrite(
            self.path,
            itertools.repeat(b"", math.prod(grid)),
            shape=shape,
            dtype=form.dtype,
            bigtiff=is_big,
            compression="adobe_deflate",
            software="hmfseg",
            extratags=[(*tag, True) for tag in (*header.geo_tags, *self._gdal_tags())],
            **options,
            **self._description(axes, is_big),
        )

    def _description(self, axes: str, is_big: bool) -> dict[str, Any]:
        """Axes and calibration, in the input's dialect where that can hold the map."""
        form, header = self.form, self.form.header
        metadata = {**header.calibration, "axes": axes}
        fits_imagej = form.dtype.char in "BHf" and re.fullmatch("T?Z?C?YXS?", axes) and not is_big
        if header.dialect == "imagej" and fits_imagej:
            names = {"Labels": list(form.band_names) * header.planes} if form.band_names else {}
            return {"imagej": True, "metadata": metadata | names}
        if header.dialect == "ome" and set(axes) <= set("TZCYXS"):
            # The default identifier is made from the time and the network address.
            metadata["UUID"] = str(uuid.uuid5(uuid.NAMESPACE_OID, repr((header, form.note))))
            return {"ome": True, "metadata": metadata}
        return {"metadata": metadata}

    def _gdal_tags(self) -> list[tuple[int, int, int, str]]:
        items = [f'<Item name="{NOTE}">{_escape(json.dumps(self.form.note))}</Item>']
        for band, name in enumerate(self.form.band_names):
            attributes = f'name="DESCRIPTION" sample="{band}" role="description"'
            items.append(f"<Item {attributes}>{_escape(name)}</Item>")
        texts = {GDAL_METADATA: f"<GDALMetadata>{''.join(items)}</GDALMetadata>"}
        if self.form.nodata is not None:
            texts[GDAL_NODATA] = str(self.form.nodata)
        return [(code, tifffile.DATATYPE.ASCII, 0, text) for code, text in texts.items()]


def _escape(text: str) -> str:
    """Twice, as GDAL does, and into ASCII."""
    once = html.escape(text, quote=False).encode("ascii", "xmlcharrefreplace").decode()
    return html.escape(once, quote=False)
