"""Stitching an image's tiles into staged maps, and adding up their statistics."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from hmfseg.batch.maps import OutputMaps
from hmfseg.batch.outputs import Target
from hmfseg.batch.segment_tiles import SegmentedTile
from hmfseg.batch.shared import SharedImage
from hmfseg.io.images.header import Header
from hmfseg.io.maps.writing import open_map


@dataclass(frozen=True, slots=True)
class StagedMaps:
    """The maps of one image in the staging folder. The files exist once it is closed."""

    files: dict[str, Path]  # by their final names, the label map first
    statistics: dict[str, Any]  # as the journal keeps them
    writers: ExitStack | None = None

    def closed(self) -> "StagedMaps":
        """Finish writing the files, and return a copy that can be pickled."""
        if self.writers:
            self.writers.close()
        return StagedMaps(self.files, self.statistics)


def stitch(
    maps: OutputMaps, target: Target, stem: Path, image: SharedImage, tiles: Iterator[SegmentedTile]
) -> StagedMaps:
    """Add each tile to the image's maps, in files whose paths start with `stem`."""
    first = next(tiles)  # an image that the model refuses fails here, before any file is made
    header = image.open().header
    files = {name: Path(f"{stem}-{number}") for number, name in enumerate(target.names)}
    totals = _Totals(header, len(first.areas))
    with ExitStack() as writers:
        specs = zip(files.values(), maps.specs(header).values(), strict=True)
        adders = [writers.enter_context(open_map(file, spec)) for file, spec in specs]
        for tile in chain([first], tiles):
            totals.add(tile)
            for add, piece in zip(adders, tile.pieces, strict=True):
                add(piece)
        return StagedMaps(files, totals.statistics(maps, target), writers.pop_all())


class _Totals:
    """The sums over an image's tiles, by plane and class."""

    def __init__(self, header: Header, classes: int) -> None:
        self.header = header
        self.pixels, self.confidence, self.areas = np.zeros((3, header.planes, classes))
        self.unfamiliar = [0] * header.planes
        self.requested = 0

    def add(self, tile: SegmentedTile) -> None:
        self.pixels[tile.plane] += tile.pixels
        self.confidence[tile.plane] += tile.confidence
        self.areas[tile.plane] += tile.areas
        self.unfamiliar[tile.plane] += tile.unfamiliar
        self.requested += tile.requested

    def statistics(self, maps: OutputMaps, target: Target) -> dict[str, Any]:
        """Return the sums as JSON values, with None for what the run did not measure."""
        header, grid = self.header, self.header.grid
        frames = np.zeros(header.planes, int)  # of each plane, as `measure` numbers them
        for number, planes in enumerate(header.volumes(), 1):
            frames[planes] = number
        return {
            "image": target.image.relative.as_posix(),
            "frames": frames.tolist(),
            "areas": self.areas.tolist() if header.pixel_size else None,
            "area_unit": header.area_unit,
            "pixels": self.pixels.astype(np.int64).tolist(),
            "requested": self.requested,
            "ground": grid
            and {"shape": header.shape, "crs": grid.crs, "transform": grid.transform},
            "confidence": self.confidence.round(6).tolist() if maps.has_confidence else None,
            "unfamiliar": self.unfamiliar if maps.saved.model.familiarity else None,
        }
