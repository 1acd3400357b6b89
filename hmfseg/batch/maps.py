"""A worker's part in `segment`: from one tile to its encoded piece of each map."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from hmfseg import __version__
from hmfseg.arrays import UNLABELLED, Array, Bools, Floats
from hmfseg.batch.sources import SavedModel, Source
from hmfseg.batch.statistics import class_totals
from hmfseg.io.images.ground import class_areas
from hmfseg.io.images.header import Header
from hmfseg.io.images.planes import Plane
from hmfseg.io.images.raster import Raster
from hmfseg.io.images.stored import StoredImage
from hmfseg.io.maps import specs
from hmfseg.io.maps.format_checks import check_map_format, map_format_warnings
from hmfseg.model.pipeline import Segmentation
from hmfseg.settings import SegmentSettings
from hmfseg.units import Overrides
from hmfseg.windows import Tile

LABELS = ""  # the other maps are known by their subfolders


@dataclass(frozen=True, slots=True, eq=False)
class TileMaps:
    plane: int
    pieces: list[specs.MapPiece]  # in the order of `MapMaker.forms`
    totals: Floats  # from `class_totals`
    areas: Floats  # (classes,), in the header's unit
    unfamiliar: int  # pixels


@dataclass(frozen=True, slots=True, eq=False)
class MapMaker:
    saved: SavedModel
    settings: SegmentSettings
    confidence: bool = False
    overlay: bool = False
    format: str | None = None  # a file ending; None follows the input

    title: ClassVar[str] = "Segmenting"

    @property
    def has_confidence(self) -> bool:
        return self.settings.rule != "viterbi"

    @property
    def overrides(self) -> Overrides:
        return self.settings.overrides.for_channels(self.saved.model.channels)

    def recipe(self) -> str:
        """Return a digest of all that a label map depends on, besides its image and region."""
        settings = self.settings
        options = settings.rule, settings.order, settings.trees, settings.seed, settings.tile
        text = repr((__version__, self.saved.digest, options, settings.overrides, self.format))
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def forms(self, header: Header) -> dict[str, specs.MapSpec]:
        model = self.saved.model
        header = specs.with_suffix(header, f".{self.format}") if self.format else header
        if model.sees_volumes:
            header = header.as_volumes()  # so that `measure` joins the planes too
        by_kind = {LABELS: specs.label_spec(model.classes, header)}
        if self.settings.probabilities:
            by_kind["probabilities"] = specs.probability_spec(model.classes, header)
        if self.confidence:
            by_kind["confidence"] = specs.confidence_spec(header)
        if self.overlay:
            by_kind["overlay"] = specs.overlay_spec(header)
        if self.settings.state_map:
            states = len(model.segmenter.emission.owners)
            by_kind["state-map"] = specs.state_spec(states, header)
        return by_kind

    def suffixes(self, header: Header) -> dict[str, str]:
        return {kind: form.suffix for kind, form in self.forms(header).items()}

    def parts(self, image: StoredImage) -> list[Tile]:
        check_map_format(image, self.format)
        return self.saved.model.tiles(image, self.settings.tile)

    def warnings(self, images: Iterable[Path]) -> Iterator[str]:
        """Say what other programs will not know of the maps of these images."""
        return map_format_warnings(images, self.format)

    def accept(self, plane: Plane) -> Raster:
        return self.saved.model.accept(plane)

    def slabs(self, image: StoredImage) -> list[range]:
        return self.saved.model.slabs(image.header)

    def run_slab(
        self, rasters: Sequence[Raster], source: Source, planes: range, tile: Tile
    ) -> Iterator[TileMaps]:
        header, outside = source.open().header, [source.outside(n, tile.core) for n in planes]
        results = self._segment(rasters, tile, outside)
        for plane, raster, found in zip(planes, rasters, results, strict=True):
            yield self._encode(found, raster, header, plane, tile)

    def _encode(
        self, found: Segmentation, raster: Raster, header: Header, plane: int, tile: Tile
    ) -> TileMaps:
        pieces = [
            form.encode(plane, tile.core, *self._values(kind, found, raster, tile))
            for kind, form in self.forms(header).items()
        ]
        totals = class_totals(found.indices, found.confidence, len(found.classes))
        areas = class_areas(header, tile.core, found.indices, totals[0])
        unfamiliar = 0 if found.unfamiliar is None else int(np.count_nonzero(found.unfamiliar))
        return TileMaps(plane, pieces, totals, areas, unfamiliar)

    def _segment(
        self, rasters: Sequence[Raster], tile: Tile, outside: Sequence[Bools | None]
    ) -> Iterator[Segmentation]:
        """Pixels outside the region lose their labels, but still serve as context."""
        model = self.saved.model
        if all(each is not None and each.all() for each in outside):
            bands = len(model.classes) if self.settings.probabilities else 0
            unknown = np.full((*tile.core.shape, 1 + bands), np.nan, np.float32)
            none = np.full(tile.core.shape, UNLABELLED, np.uint8)
            blank = Segmentation(model.classes, none, unknown[..., 0], unknown[..., 1:], none)
            yield from [blank] * len(rasters)
            return
        results = model.segment_chunk(rasters, tile, self.settings)
        for found, left_out in zip(results, outside, strict=True):
            if left_out is not None:
                found.indices[left_out] = UNLABELLED
                if found.unfamiliar is not None:
                    found.unfamiliar[left_out] = False
            yield found

    def _values(
        self, kind: str, found: Segmentation, raster: Raster, tile: Tile
    ) -> tuple[Array, Array | None]:
        """A map's values, and where they are valid if they do not say so themselves."""
        if kind == LABELS:
            return found.labels, None
        valid = found.indices != UNLABELLED
        if kind == "overlay":
            seen = self.saved.model.value_range
            low, high = (0, 1) if seen.storage == "uint8" else (seen.low, seen.high)
            picture = specs.as_rgb(raster.read(tile.core), low, high)
            values = specs.overlay(picture, found.indices, found.classes.colours)
        else:
            values = getattr(found, "states" if kind == "state-map" else kind)
        return values, None if valid.all() else valid
