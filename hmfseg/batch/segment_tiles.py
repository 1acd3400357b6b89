"""A worker's part in `segment`: from one tile of an image to its encoded piece of each map."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hmfseg.arrays import UNLABELLED, Array, Bools, Floats
from hmfseg.batch.maps import LABELS, OutputMaps
from hmfseg.batch.shared import SharedImage
from hmfseg.batch.statistics import class_totals
from hmfseg.batch.tiles import TileJob
from hmfseg.io.images.ground import class_areas
from hmfseg.io.images.planes import Plane
from hmfseg.io.images.raster import Raster
from hmfseg.io.images.stored import StoredImage
from hmfseg.io.maps.format_checks import check_map_format
from hmfseg.io.maps.rendering import as_rgb, overlay
from hmfseg.io.maps.specs import MapPiece
from hmfseg.model.prediction import Prediction
from hmfseg.windows import Tile


@dataclass(frozen=True, slots=True, eq=False)
class SegmentedTile:
    """One tile of one plane: its piece of each map, and its sums for `summary.csv`."""

    plane: int
    pieces: list[MapPiece]  # in the order of `OutputMaps.specs`
    pixels: Floats  # (classes,)
    confidence: Floats  # (classes,): the sum over each class's pixels
    areas: Floats  # (classes,), in the header's unit
    unfamiliar: int  # pixels
    requested: int  # pixels inside the region, or all; those without a label are gaps


@dataclass(frozen=True, slots=True, eq=False)
class TileSegmenter(TileJob):
    """The job of labelling tiles, and encoding them for the output maps."""

    maps: OutputMaps

    def tiles(self, image: StoredImage) -> list[Tile]:
        check_map_format(image, self.maps.format)
        return self.maps.saved.model.tiles(image, self.maps.settings.tile)

    def slabs(self, image: StoredImage) -> list[range]:
        return self.maps.saved.model.slabs(image.header)

    def preprocess(self, plane: Plane) -> Raster:
        return self.maps.saved.model.preprocess(plane)

    def run(
        self, rasters: Sequence[Raster], image: SharedImage, planes: range, tile: Tile
    ) -> Iterator[SegmentedTile]:
        header = image.open().header
        specs = self.maps.specs(header)
        outsides = [image.outside_region(plane, tile.core) for plane in planes]
        results = self._segment(rasters, tile, outsides)
        for plane, raster, outside, result in zip(planes, rasters, outsides, results, strict=True):
            pieces = [
                spec.encode(plane, tile.core, *self._map_values(kind, result, raster, tile))
                for kind, spec in specs.items()
            ]
            pixels, sums = class_totals(result.indices, result.confidence, len(result.classes))
            areas = class_areas(header, tile.core, result.indices, pixels)
            unfamiliar, requested = _count(result.unfamiliar), tile.core.area - _count(outside)
            yield SegmentedTile(plane, pieces, pixels, sums, areas, unfamiliar, requested)

    def _segment(
        self, rasters: Sequence[Raster], tile: Tile, outsides: Sequence[Bools | None]
    ) -> Iterator[Prediction]:
        """Label a tile in each plane. Pixels outside the region give context, and get no label."""
        model, settings = self.maps.saved.model, self.maps.settings
        if all(outside is not None and outside.all() for outside in outsides):
            bands = len(model.classes) if settings.probabilities else 0
            unknown = np.full((*tile.core.shape, 1 + bands), np.nan, np.float32)
            none = np.full(tile.core.shape, UNLABELLED, np.uint8)
            blank = Prediction(model.classes, none, unknown[..., 0], unknown[..., 1:], none)
            yield from [blank] * len(rasters)
            return
        results = model.segment_chunk(rasters, tile, settings)
        for result, outside in zip(results, outsides, strict=True):
            if outside is not None:
                result.indices[outside] = UNLABELLED
                if result.unfamiliar is not None:
                    result.unfamiliar[outside] = False
            yield result

    def _map_values(
        self, kind: str, result: Prediction, raster: Raster, tile: Tile
    ) -> tuple[Array, Array | None]:
        """Return a tile's values in one map, and a mask of the valid ones if it needs one."""
        if kind == LABELS:
            return result.labels, None
        valid = result.indices != UNLABELLED
        if kind == "overlay":
            seen = self.maps.saved.model.value_range
            low, high = (0, 1) if seen.storage == "uint8" else (seen.low, seen.high)
            picture = as_rgb(raster.read(tile.core), low, high)
            values = overlay(picture, result.indices, result.classes.colours)
        else:
            values = getattr(result, "states" if kind == "state-map" else kind)
        return values, None if valid.all() else valid


def _count(mask: Bools | None) -> int:
    return 0 if mask is None else int(np.count_nonzero(mask))
