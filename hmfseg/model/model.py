"""A trained model: segmenting and scoring an image tile by tile, and saving it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from hmfseg.arrays import UNLABELLED, Floats, Indices
from hmfseg.classes import Classes
from hmfseg.errors import InputError, OutputError
from hmfseg.io.images.opening import open_image
from hmfseg.io.images.planes import some_planes, with_channels
from hmfseg.io.images.raster import Raster
from hmfseg.model.archive import FORMAT_VERSION, read_archive, write_archive
from hmfseg.model.gaussian import GaussianModel
from hmfseg.model.network.segmenter import NetworkModel
from hmfseg.model.parts import Segmenter
from hmfseg.model.value_range import ValueRange
from hmfseg.settings import ScoreSettings, SegmentSettings, checked
from hmfseg.threads import ordered_map, usable_cores
from hmfseg.windows import TILE_STEP, Shape, Tile, cut_tiles

_LARGEST_TILE = 2048
_TILE_BYTES = 300 * 2**20
_WEAK_IOU = 0.2


@dataclass(frozen=True, slots=True, eq=False)
class Segmentation:
    """What a model says about each pixel. Where the image has no data, numbers are NaN."""

    classes: Classes
    indices: Indices  # (rows, columns) uint8: the position in `classes`, or 255 with no data
    confidence: Floats  # (rows, columns) float32: the probability of the class chosen
    probabilities: Floats | None  # (rows, columns, classes) float32; None under Viterbi
    states: Indices | None  # (rows, columns): the hidden state, if asked for

    @property
    def labels(self) -> Indices:
        """(rows, columns), in the values of the training masks."""
        return self.classes.to_values(self.indices)


@dataclass(frozen=True, slots=True)
class HeldOut:
    """The score on training labels that a trial model did not see."""

    accuracy: float
    mean_iou: float
    iou: tuple[float | None, ...]  # None for a class with no labels to hold out


@dataclass(frozen=True, slots=True)
class TrainingRecord:
    hmfseg_version: str
    seed: int
    images: int
    images_without_mask: int
    held_out: HeldOut | None


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Model:
    """Made by `hmfseg.train` or `hmfseg.load`."""

    classes: Classes
    value_range: ValueRange
    gaussian: GaussianModel  # scores images, and segments them if there is no network
    network: NetworkModel | None
    training: TrainingRecord

    def __post_init__(self) -> None:
        if self.network and self.network.sizes != (self.channels, len(self.classes)):
            raise ValueError("the network does not fit the channels and classes")

    def __repr__(self) -> str:
        kind = "network" if self.network else "gaussian"
        return f"<hmfseg.Model: {kind}, channels={self.channels}, classes={len(self.classes)}>"

    @property
    def channels(self) -> int:
        return len(self.value_range.low)

    @property
    def segmenter(self) -> Segmenter:
        return self.network or self.gaussian

    def segment(self, image: Any, *, jobs: int | None = None, **options: Any) -> Segmentation:
        """Label an array or a file. The options are those of `SegmentSettings`."""
        options.setdefault("probabilities", options.get("rule") != "viterbi")
        settings = SegmentSettings(**options)
        self.check(settings)
        with self._one_plane(image) as raster:
            tiles = self.tiles(raster.shape, settings.tile)
            parts = ordered_map(
                lambda tile: self.segment_tile(raster, tile, settings), tiles, _threads(jobs)
            )
            whole: dict[str, Any] = dict.fromkeys(
                ("indices", "confidence", "probabilities", "states")
            )
            for tile, part in zip(tiles, parts, strict=True):
                for name, array in whole.items():
                    if (piece := getattr(part, name)) is not None:
                        if array is None:
                            whole[name] = np.empty(raster.shape + piece.shape[2:], piece.dtype)
                        whole[name][tile.core.slices] = piece
        return Segmentation(self.classes, **whole)

    def score(self, image: Any, *, jobs: int | None = None, **options: Any) -> float:
        """log P(image | model), in nats. The options are those of `ScoreSettings`."""
        settings = ScoreSettings(**options)
        self.gaussian.check_score(settings)
        with self._one_plane(image) as raster:

            def score_tile(tile: Tile) -> float:
                return self.gaussian.score_tile(raster.read(tile.padded), tile, settings)

            return sum(
                ordered_map(score_tile, self.gaussian.score_tiles(raster.shape), _threads(jobs))
            )

    def save(self, path: str | PathLike[str], overwrite: bool = True) -> None:
        """Write the model file. If that fails, an earlier file at `path` stays whole."""
        if not overwrite and Path(path).exists():
            raise OutputError(f"{path}: exists; add --overwrite to replace it")
        write_archive(self, Path(path))

    def describe(self) -> dict[str, Any]:
        """What `hmfseg info` shows, as JSON values."""
        classes, record = self.classes, self.training
        held_out, weak = None, []
        if record.held_out:
            iou = dict(zip(classes.names, record.held_out.iou, strict=True))
            held_out = asdict(record.held_out) | {"iou": iou}
            weak = [name for name, value in iou.items() if value is None or value < _WEAK_IOU]
        return {
            "format_version": FORMAT_VERSION,
            "hmfseg_version": record.hmfseg_version,
            "channels": self.channels,
            "classes": [
                {"value": value, "name": name, "colour": list(colour)}
                for value, name, colour in zip(
                    classes.values, classes.names, classes.colours, strict=True
                )
            ],
            "unlabelled": classes.unlabelled,
            "mask_reading": [asdict(row) for row in classes.reading],
            "settings": self.segmenter.describe() | {"seed": record.seed},
            "training": {
                "images": record.images,
                "images_without_mask": record.images_without_mask,
                "held_out": held_out,
                "weak_classes": weak,
            },
        }

    def check(self, settings: SegmentSettings) -> None:
        """Raise UsageError for settings that have no meaning on this model."""
        self.segmenter.check(settings)

    def accept(self, raster: Raster) -> Raster:
        """The plane with the model's channels, or an InputError that says why it cannot be used."""
        accepted = with_channels(raster, self.channels)
        stack = (with_channels(plane, self.channels) for plane in some_planes(raster))
        self.value_range.check(accepted, stack)
        return accepted

    def tiles(self, shape: Shape, size: int | None) -> list[Tile]:
        """The units of work for one plane, in row order. `size` is rounded up to line them up."""
        segmenter = self.segmenter
        if segmenter.alignment is None:
            return [Tile.whole(shape)]
        step = math.lcm(segmenter.alignment, TILE_STEP)
        if size is None:
            # Room for probabilities is always left, so that asking for them changes no label.
            per_pixel = segmenter.bytes_per_pixel + 10 * len(self.classes)
            affordable = math.isqrt(int(_TILE_BYTES / per_pixel))
            size = max(min(affordable, _LARGEST_TILE) // step, 1) * step
        return cut_tiles(shape, size + -size % step, segmenter.margin)

    def segment_tile(self, raster: Raster, tile: Tile, settings: SegmentSettings) -> Segmentation:
        """Label the core of one tile of an accepted plane."""
        pixels = raster.read(tile.padded)
        found = self.segmenter.segment(pixels, tile, settings)
        if pixels.valid is not None:
            missing = ~pixels.valid[tile.core.within(tile.padded).slices]
            found.indices[missing], found.confidence[missing] = UNLABELLED, np.nan
            if found.probabilities is not None:
                found.probabilities[missing] = np.nan
        return Segmentation(
            self.classes, found.indices, found.confidence, found.probabilities, found.states
        )

    @contextmanager
    def _one_plane(self, image: Any) -> Iterator[Raster]:
        with open_image(image) as file:
            if len(file.planes) > 1:
                raise InputError(
                    f"{file.name}: is a stack of {len(file.planes)} planes; pass them one by one"
                )
            yield self.accept(file.planes[0])


def _threads(jobs: int | None) -> int:
    return checked("jobs", jobs) or usable_cores()


def load(path: str | PathLike[str]) -> Model:
    """Read a model file."""
    return read_archive(Model, Path(path))
