"""CZI, ND2, LIF and the formats of other plugins, through bioio.

Each plugin's reader is used directly, since `BioImage` keeps only the first index of an axis that
it does not know, and stitches a LIF's tiles as if they always overlapped by one pixel.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import dask.array
import numpy as np

from hmfseg.arrays import Array
from hmfseg.errors import InputError
from hmfseg.io.formats.microscopes.lazy_series import (
    LazySeries,
    read_by,
    silence,
    stated_length,
    stored_series,
    while_unchanged,
)
from hmfseg.io.images.stored import StoredImage
from hmfseg.io.plugins import plugin_reader
from hmfseg.io.series_paths import chosen_series, file_of
from hmfseg.units import Overrides, PixelSize
from hmfseg.windows import Window

silence("bioio", "bioio_base", "bioio_czi", "bioio_lif", "bioio_nd2", "liffile", "nd2")

Place = tuple[int, int | None]  # a scene, and its tile if each tile is a series


class Plugin:
    """Reads a file through the plugin that claims it. Subclasses correct a plugin's habits."""

    library = "its bioio plugin"

    @classmethod
    def count(cls, file: Path) -> int:
        """Count the series in a file."""
        return len(_places(file, cls))

    @classmethod
    def read(cls, path: Path, overrides: Overrides) -> StoredImage:
        """Read the header of a file's only series, or of the one that `path` names."""
        file = file_of(path)
        with read_by(cls.library, str(path)):
            place = chosen_series(path, _places(file, cls))
            return stored_series(str(path), cls.library, partial(_series, file, cls, place))

    def __init__(self, file: Path) -> None:
        if "::" in str(file):  # fsspec would take it for a chain of addresses
            raise InputError(f"{file}: bioio cannot read a path with '::' in it; rename it")
        self.file, self.reader = file, self.open(file)

    def open(self, file: Path) -> Any:
        """Return the plugin's reader."""
        return plugin_reader(file)(file)

    def places(self) -> Sequence[Place]:
        """List the file's series."""
        return [(scene, None) for scene in range(len(self.reader.scenes))]

    def series(self, tile: int | None) -> LazySeries:
        """Describe the reader's current scene."""
        data = self.reader.xarray_dask_data
        if tile is not None:
            data = data.isel(M=tile)
        elif "M" in data.dims:
            with suppress(NotImplementedError):
                data = self.reader.mosaic_xarray_dask_data
        step, down, across = self.lengths()
        size = PixelSize(across, down, "um", step) if across and down else None
        names = tuple(map(str, data.coords["C"].values)) if "C" in data.coords else ()
        interval = self.reader.time_interval
        is_time = interval and set(data.squeeze().dims) <= set("TZYXCS")  # with no other frames
        seconds = stated_length(interval.total_seconds()) if is_time else None
        return LazySeries(data.data, "".join(data.dims), size, names, seconds)

    def lengths(self) -> list[float | None]:
        """Return the micrometres along Z, Y and X, as far as the file states them."""
        return list(map(stated_length, self.reader.physical_pixel_sizes))


class Czi(Plugin):
    """Zeiss, whose mosaics are stitched by the recorded positions of their tiles."""

    library = "bioio-czi"

    def open(self, file: Path) -> Any:
        return _czi_reader()(file, chunk_dims=list("YXA"))  # without A, all colours are blue

    def series(self, tile: int | None) -> LazySeries:
        from aicspylibczi import CziFile

        if (tiles := getattr(self.reader.dims, "M", 0)) < 2:
            return _from_bgr(super().series(0 if tiles else None))
        czi, scene = CziFile(self.file), self.reader.czi_scene_index
        whole = czi.get_mosaic_scene_bounding_box(scene)
        boxes = czi.get_all_mosaic_tile_bounding_boxes(S=scene).values()
        places = {(box.y - whole.y, box.x - whole.x, box.h, box.w) for box in boxes}
        scanned = tuple(Window(y, x, y + rows, x + columns) for y, x, rows, columns in places)
        return replace(_from_bgr(super().series(None)), scanned=scanned)


class Nd2(Plugin):
    """Nikon, which gives 1 for a length that it does not know."""

    library = "bioio-nd2"

    def open(self, file: Path) -> Any:
        return _nd2_reader()(file)

    def series(self, tile: int | None) -> LazySeries:
        return _from_bgr(super().series(tile))

    def lengths(self) -> list[float | None]:
        step, down, across = super().lengths()
        channels = self.reader.metadata["metadata"].channels
        volume = channels[0].volume if channels else None
        if not (volume and volume.axesCalibrated[0]) or "time" in volume.axesInterpretation:
            return [None] * 3
        return [step if volume.axesCalibrated[2] or step != 1 else None, down, across]


class Lif(Plugin):
    """Leica, whose tiles are series, since nothing proves how they overlap.

    The plugin's arrays cannot hold colours, wavelengths or a scan across Z, so the frames come
    from liffile, on which it is built.
    """

    library = "bioio-lif"

    def open(self, file: Path) -> Any:
        from bioio_lif import Reader

        return Reader(file)

    def places(self) -> Sequence[Place]:
        with _lif_images(self.file) as images:
            counts = [image.sizes.get("M") for image in images]
        tiles = [range(count) if count else [None] for count in counts]
        return [(scene, tile) for scene, own in enumerate(tiles) for tile in own]

    def series(self, tile: int | None) -> LazySeries:
        scene = self.reader.current_scene_index
        with _lif_images(self.file) as images:
            image = images[scene]
            sizes, frame, dtype = image.sizes, image.frames.frame_sizes, image.dtype
            coords, lengths = self.reader._get_coords_and_physical_px_sizes(
                image.xml_element.find("Data/Image"), sizes
            )
        outer = [axis for axis in sizes if axis not in frame and axis != "M"]

        def read_frame(block_id: tuple[int, ...]) -> Array:
            place = dict(zip(outer, block_id, strict=False)) | ({} if tile is None else {"M": tile})
            with _lif_images(self.file) as images:
                return images[scene].frame(**place)[(None,) * len(outer)]

        chunks = [(1,) * sizes[axis] for axis in outer] + [(size,) for size in frame.values()]
        array = dask.array.map_blocks(read_frame, chunks=chunks, meta=np.empty(0, dtype))
        rows = "Y" if "Y" in sizes else next(iter(frame))  # a cross-section has rows along Z
        letters = {rows: "Y", "λ": "C", "Λ": "C"}
        axes = "".join(letters.get(axis, axis[0]) for axis in (*outer, *frame))

        # An axis with no calibration has one unit for each pixel, and that unit may be a metre.
        steps = {
            axis: None if length in (1, 1e6) else stated_length(length)
            for axis, length in lengths._asdict().items()
        }
        down, across = steps.get(rows), steps["X"]
        size = PixelSize(across, down, "um", steps["Z"]) if across and down else None
        # A name is the colour of the display, which a widefield file follows with its filter cube.
        cubes = tuple(name.rpartition("--")[2] for name in coords["C"] if "--" in name)
        names = cubes if all(cubes) and len(set(cubes)) == len(cubes) else ()
        seconds = stated_length(coords["T"][1]) if "T" in coords else None
        return LazySeries(array, axes, size, names, seconds)


@contextmanager
def _lif_images(file: Path) -> Iterator[Any]:
    from liffile import LifFile

    with LifFile(file) as lif:
        yield lif.images


@while_unchanged
def _places(file: Path, plugin: type[Plugin]) -> Sequence[Place]:
    return plugin(file).places()


@while_unchanged
def _series(file: Path, plugin: type[Plugin], place: Place) -> LazySeries:
    opened = plugin(file)
    opened.reader.set_scene(place[0])
    return opened.series(place[1])


def _from_bgr(series: LazySeries) -> LazySeries:
    """Put the colours of a camera, which Zeiss and Nikon store with blue first, in RGB order."""
    index = tuple(slice(None, None, -1 if axis == "S" else 1) for axis in series.axes)
    return replace(series, array=series.array[index]) if "S" in series.axes else series


@cache
def _czi_reader() -> type:
    """Return bioio-czi's reader, made to open a file whose XML has no scale or lacks scenes."""
    from aicspylibczi import CziFile
    from bioio_base.types import PhysicalPixelSizes
    from bioio_czi.aicspylibczi_reader.reader import Reader
    from bioio_czi.channels import get_channel_names
    from bioio_czi.metadata import UnsupportedMetadataError

    class TolerantReader(Reader):
        @cached_property
        def scenes(self) -> tuple[str, ...]:
            shapes = CziFile(self._path).get_dims_shape()  # one for all scenes, or one for each
            return tuple(str(scene) for own in shapes for scene in range(*own.get("S", (0, 1))))

        @staticmethod
        def _get_coords_and_physical_px_sizes(xml: Any, scene_index: int, dims_shape: Any) -> Any:
            try:
                return Reader._get_coords_and_physical_px_sizes(xml, scene_index, dims_shape)
            except UnsupportedMetadataError:
                names = get_channel_names(xml, scene_index, dims_shape)
                return {"C": names} if names else {}, PhysicalPixelSizes(None, None, None)

    return TolerantReader


@cache
def _nd2_reader() -> type:
    """Return bioio-nd2's reader, kept from describing every frame of the file for each scene."""
    from bioio_nd2 import Reader

    class WithoutOme(Reader):
        @property
        def ome_metadata(self) -> Any:
            raise NotImplementedError

    return WithoutOme
