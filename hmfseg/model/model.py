"""A trained model: segmenting and scoring an image tile by tile, and saving it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from hmfseg.arrays import UNLABELLED, Floats, Indices
from hmfseg.classes import Classes
from hmfseg.errors import InputError, OutputError
from hmfseg.io.images.channels import with_channels
from hmfseg.io.images.opening import open_image
from hmfseg.io.images.planes import some_planes
from hmfseg.io.images.raster import Raster
from hmfseg.model.archive import FORMAT_VERSION, read_archive, write_archive
from hmfseg.model.scorer import Scorer
from hmfseg.model.segmenter import Segmenter
from hmfseg.model.training_record import TrainingRecord
from hmfseg.model.value_range import ValueRange
from hmfseg.records import Record
from hmfseg.settings import ScoreSettings, SegmentSettings, checked
from hmfseg.threads import ordered_map, usable_cores
from hmfseg.windows import Tile

_WEAK_IOU = 0.2
_SETTINGS_ORDER = (
    "emission preset structure transitions training block levels pyramid_levels states mixtures "
    "em_steps position turns exposure_jitter"
)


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


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Model:
    """Made by `hmfseg.train` or `hmfseg.load`."""

    classes: Classes
    value_range: ValueRange
    segmenter: Segmenter
    scorer: Scorer  # for a Gaussian model, the segmenter itself
    training: TrainingRecord
    format_version: int = FORMAT_VERSION  # of the file that it came from

    @classmethod
    def read(cls, record: Record, version: int) -> "Model":
        classes, own = Classes.read(record.part("classes")), not record.has("scorer")
        scorer = Scorer.read(record.part("segmenter" if own else "scorer"))
        segmenter = scorer if own else Segmenter.read(record.part("segmenter"))
        channels = segmenter.features.channels
        sizes = {(each.features.channels, each.emission.classes) for each in (segmenter, scorer)}
        fits = sizes == {(channels, len(classes))} and scorer.prior.tag == "tied"
        record.require(fits, "segmenter", "does not fit the classes and the scorer")
        value_range = ValueRange.read(record.part("images").part("value_range"), channels)
        training = TrainingRecord.read(record.part("training"), len(classes))
        return cls(classes, value_range, segmenter, scorer, training, version)

    def record(self) -> dict[str, Any]:
        return {
            "classes": self.classes.record(),
            "images": {"value_range": self.value_range.record()},  # what training saw
            "segmenter": self.segmenter.record(),
            "scorer": None if self.scorer is self.segmenter else self.scorer.record(),
            "training": self.training.record(),
        }

    def __repr__(self) -> str:
        kind = self.segmenter.emission.tag
        return f"<hmfseg.Model: {kind}, channels={self.channels}, classes={len(self.classes)}>"

    @property
    def channels(self) -> int:
        return self.segmenter.features.channels

    def segment(self, image: Any, *, jobs: int | None = None, **options: Any) -> Segmentation:
        """Label an array or a file. The options are those of `SegmentSettings`."""
        options.setdefault("probabilities", options.get("rule") != "viterbi")
        settings = SegmentSettings(**options)
        self.check(settings)
        with self._one_plane(image) as raster:
            tiles = self.segmenter.tiles(raster.shape, settings.tile)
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
        self.scorer.estimator(settings)
        with self._one_plane(image) as raster:

            def score_tile(tile: Tile) -> float:
                return self.scorer.score(raster.read(tile.padded), tile, settings)

            return sum(
                ordered_map(score_tile, self.scorer.score_tiles(raster.shape), _threads(jobs))
            )

    def save(self, path: str | PathLike[str], overwrite: bool = True) -> None:
        """Write the model file. If that fails, an earlier file at `path` stays whole."""
        if not overwrite and Path(path).exists():
            raise OutputError(f"{path}: exists; add --overwrite to replace it")
        write_archive(self.record(), Path(path))

    def describe(self) -> dict[str, Any]:
        """What `hmfseg info` shows, as JSON values."""
        classes, record = self.classes, self.training
        settings = self.segmenter.describe() | record.notes | {"seed": record.seed}
        held_out, weak = None, []
        if record.held_out:
            iou = dict(zip(classes.names, record.held_out.iou, strict=True))
            held_out = record.held_out.record() | {"iou": iou}
            weak = [name for name, value in iou.items() if value is None or value < _WEAK_IOU]
        return {
            "format_version": self.format_version,
            "hmfseg_version": record.hmfseg_version,
            "channels": self.channels,
            "classes": [
                {"value": value, "name": name, "colour": list(colour)}
                for value, name, colour in zip(
                    classes.values, classes.names, classes.colours, strict=True
                )
            ],
            "unlabelled": classes.unlabelled,
            "mask_reading": [row.record() for row in classes.reading],
            "settings": {key: settings[key] for key in _SETTINGS_ORDER.split() if key in settings}
            | settings,
            "training": {
                "images": record.images,
                "images_without_mask": record.images_without_mask,
                "held_out": held_out,
                "weak_classes": weak,
            },
        }

    def check(self, settings: SegmentSettings) -> None:
        """Raise UsageError for settings that have no meaning on this model."""
        self.segmenter.prior.check(settings)

    def accept(self, raster: Raster) -> Raster:
        """The plane with the model's channels, or an InputError that says why it cannot be used."""
        accepted = with_channels(raster, self.channels)
        stack = (with_channels(plane, self.channels) for plane in some_planes(raster))
        self.value_range.check(accepted, stack)
        return accepted

    def segment_tile(self, raster: Raster, tile: Tile, settings: SegmentSettings) -> Segmentation:
        """Label the core of one tile of an accepted plane."""
        pixels = raster.read(tile.padded)
        found, states = self.segmenter.segment(pixels, tile, settings)
        if pixels.valid is not None:
            missing = ~pixels.valid[tile.core.within(tile.padded).slices]
            found.indices[missing], found.confidence[missing] = UNLABELLED, np.nan
            if found.probabilities is not None:
                found.probabilities[missing] = np.nan
        return Segmentation(self.classes, *found, states)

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
    return read_archive(Path(path), Model.read)
