"""A trained model: segmenting and scoring an image tile by tile, and saving it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from hmfseg.arrays import UNLABELLED, Bools, Floats, Indices
from hmfseg.classes import Classes
from hmfseg.errors import InputError, OutputError
from hmfseg.io.images.channels import with_channels
from hmfseg.io.images.kind import ImageKind
from hmfseg.io.images.opening import open_image
from hmfseg.io.images.planes import Plane, some_planes
from hmfseg.io.images.raster import Raster
from hmfseg.io.images.rescaled import at_size
from hmfseg.io.images.stored import Stored
from hmfseg.model.archive import FORMAT_VERSION, read_archive, write_archive
from hmfseg.model.familiarity import Familiarity, doubt
from hmfseg.model.scaling import ScaledTile, scaled_tiles
from hmfseg.model.scorer import Scorer
from hmfseg.model.segmenter import Segmenter
from hmfseg.model.training_record import TrainingRecord
from hmfseg.model.value_range import ValueRange
from hmfseg.pixels import Pixels
from hmfseg.records import Record
from hmfseg.settings import ImageSettings, ScoreSettings, SegmentSettings, checked
from hmfseg.stages import PixelLabels
from hmfseg.threads import ordered_map, usable_cores
from hmfseg.windows import Shape, Tile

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
    unfamiliar: Bools | None = (
        None  # (rows, columns): unlike anything in training; None in format 1
    )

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
    kind: ImageKind | None = None  # files of format 1 do not describe their training images
    familiarity: Familiarity | None = None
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
        images = record.part("images")
        value_range = ValueRange.read(images.part("value_range"), channels)
        kind = ImageKind.read(images.part("kind"), channels) if images.has("kind") else None
        training = TrainingRecord.read(record.part("training"), len(classes))
        familiarity = None
        if record.has("familiarity"):
            familiarity = Familiarity.read(record.part("familiarity"), channels, scorer)
        return cls(classes, value_range, segmenter, scorer, training, kind, familiarity, version)

    def record(self) -> dict[str, Any]:
        return {
            "classes": self.classes.record(),
            "images": {  # what training saw
                "value_range": self.value_range.record(),
                "kind": self.kind and self.kind.record(),
            },
            "segmenter": self.segmenter.record(),
            "scorer": None if self.scorer is self.segmenter else self.scorer.record(),
            "familiarity": self.familiarity and self.familiarity.record(self.scorer),
            "training": self.training.record(),
        }

    def __repr__(self) -> str:
        kind = self.segmenter.describe()["emission"]
        return f"<hmfseg.Model: {kind}, channels={self.channels}, classes={len(self.classes)}>"

    @property
    def channels(self) -> int:
        return self.segmenter.features.channels

    def segment(self, image: Any, *, jobs: int | None = None, **options: Any) -> Segmentation:
        """Label an array or a file. The options are those of `SegmentSettings`."""
        options.setdefault("probabilities", options.get("rule") != "viterbi")
        settings = SegmentSettings(**options)
        self.check(settings)
        with _one_plane(image, settings) as plane:
            raster, tiles = self.accept(plane), self.tiles(plane.stored, settings.tile)
            parts = ordered_map(
                lambda tile: self.segment_tile(raster, tile, settings), tiles, _threads(jobs)
            )
            whole: dict[str, Any] = dict.fromkeys(
                ("indices", "confidence", "probabilities", "states", "unfamiliar")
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
        with _one_plane(image, settings) as plane:
            raster = at_size(self.accept(plane), self.working_shape(plane.stored))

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
        kind = (self.kind or ImageKind()).record()
        held_out, weak = None, []
        if record.held_out:
            iou = dict(zip(classes.names, record.held_out.iou, strict=True))
            held_out = record.held_out.record() | {"iou": iou}
            weak = [name for name, value in iou.items() if value is None or value < _WEAK_IOU]
        return {
            "format_version": self.format_version,
            "hmfseg_version": record.hmfseg_version,
            "channels": self.channels,
            "channel_names": kind["channel_names"] or None,
            "pixel_size": kind["pixel_size"],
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
        """Refuse settings that have no meaning on this model, and load any pretrained weights."""
        self.segmenter.prior.check(settings)
        self.segmenter.features.prepare()

    def conformed(self, plane: Plane) -> Raster:
        """The plane, at its own size, with the channels and units of training."""
        if self.kind:
            return self.kind.conformed(plane, self.channels)
        # Its training images were read with their display settings.
        has_marks = plane.stored.palette is not None and not plane.stored.has_display_table
        shown = Plane(plane.stored, plane.index, plane.cache, as_shown=True)
        return with_channels(plane if has_marks and self.channels == 1 else shown, self.channels)

    def accept(self, plane: Plane) -> Raster:
        """`conformed`, or an InputError that says why the plane cannot be used."""
        accepted = self.conformed(plane)
        self.value_range.check(accepted, map(self.conformed, some_planes(plane)))
        return accepted

    def working_shape(self, image: Stored) -> Shape:
        """The size of an image at the scale of training."""
        return (
            self.kind.working_shape(image.header, image.name) if self.kind else image.header.shape
        )

    def tiles(self, image: Stored, size: int | None = None) -> list[Tile]:
        """The units of work for one plane, whose cores cover it at its own size."""
        shape, working = image.header.shape, self.working_shape(image)
        if working == shape:
            return self.segmenter.tiles(shape, size)
        return scaled_tiles(self.segmenter, shape, working, size)

    def segment_tile(self, raster: Raster, tile: Tile, settings: SegmentSettings) -> Segmentation:
        """Label the core of one tile of an accepted plane."""
        pixels = raster.read(tile.padded)
        if isinstance(tile, ScaledTile):
            asked = replace(settings, probabilities=settings.rule != "viterbi")
            inner = self.segment_tile(at_size(raster, tile.inner.image_shape), tile.inner, asked)
            labels = PixelLabels(inner.indices, inner.confidence, inner.probabilities)
            found = tile.labels(labels, settings.probabilities)
            states = None if inner.states is None else tile.nearest(inner.states)
            unfamiliar = None if inner.unfamiliar is None else tile.nearest(inner.unfamiliar)
        else:
            found, states = self.segmenter.segment(pixels, tile, settings)
            unfamiliar = self._doubt(found, raster, pixels, tile)
        if pixels.valid is not None:
            missing = ~pixels.valid[tile.core.within(tile.padded).slices]
            found.indices[missing], found.confidence[missing] = UNLABELLED, np.nan
            if found.probabilities is not None:
                found.probabilities[missing] = np.nan
            if unfamiliar is not None:
                unfamiliar[missing] = False
        return Segmentation(self.classes, *found, states, unfamiliar)

    def _doubt(
        self, found: PixelLabels, raster: Raster, pixels: Pixels, tile: Tile
    ) -> Bools | None:
        """Find the unfamiliar pixels of a tile's core, and lower their confidence."""
        if not self.familiarity:
            return None
        window = self.familiarity.window(tile)
        core = tile.core.within(window).slices
        if window == tile.core:  # which has been read already
            pixels = pixels.crop(window.within(tile.padded).slices)
        else:
            pixels = raster.read(window)
        unfamiliar = self.familiarity.unfamiliar(pixels, tile.image_shape)[core]
        doubt(found, unfamiliar, len(self.classes))
        return unfamiliar


@contextmanager
def _one_plane(image: Any, settings: ImageSettings) -> Iterator[Plane]:
    with open_image(image, overrides=settings.overrides) as file:
        if len(file.planes) > 1:
            raise InputError(
                f"{file.name}: is a stack of {len(file.planes)} planes; pass them one by one"
            )
        yield file.planes[0]


def _threads(jobs: int | None) -> int:
    return checked("jobs", jobs) or usable_cores()


def load(path: str | PathLike[str]) -> Model:
    """Read a model file."""
    return read_archive(Path(path), Model.read)
