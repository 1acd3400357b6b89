"""What a model remembers of how it was trained. No label depends on it."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

from hmfseg.arrays import Indices
from hmfseg.metrics import Scores
from hmfseg.records import LARGE, Record

_MOST = 2**32 - 1
_LISTS = "on_nodata", "warnings"  # which are stored only if they hold something

Option = str | bool | int | float


@dataclass(frozen=True, slots=True)
class HeldOut:
    """The score on training labels that a trial model did not see."""

    accuracy: float
    mean_iou: float
    iou: tuple[float | None, ...]  # None for a class with no labels to hold out

    @classmethod
    def of(cls, scores: Scores, order: Indices) -> "HeldOut":
        """Keep some scores, whose class `order[k]` is the model's class k."""
        iou = tuple(None if math.isnan(value) else value for value in scores.iou[order].tolist())
        return cls(scores.accuracy, scores.mean_iou, iou)

    @classmethod
    def read(cls, record: Record, classes: int) -> "HeldOut":
        iou = record.each("iou", lambda items, n: items.number(n, 0, 1) if items.has(n) else None)
        record.require(len(iou) == classes, "iou", "does not fit the classes")
        return cls(record.number("accuracy", 0, 1), record.number("mean_iou", 0, 1), iou)

    def record(self) -> dict[str, Any]:
        return {"accuracy": self.accuracy, "mean_iou": self.mean_iou, "iou": self.iou}


@dataclass(frozen=True, slots=True)
class TrainingFile:
    """A file or an array that training read."""

    name: str  # with no folder
    digest: str
    role: str  # "image", "labels", "unlabelled image" or "model"

    @classmethod
    def read(cls, record: Record) -> "TrainingFile":
        return cls(record.text("name"), record.text("digest"), record.text("role"))


@dataclass(frozen=True, slots=True)
class TrainingRecord:
    """The facts of a training run that `hmfseg info` shows."""

    hmfseg_version: str
    seed: int
    images: int
    images_without_mask: int
    held_out: HeldOut | None
    notes: dict[str, Any]  # words and numbers from 0, which `info` lists with the settings
    on_nodata: tuple[str, ...] = ()  # the classes whose labels all lie where images have no data
    warnings: tuple[str, ...] = ()  # what looked wrong in the training data, each as a line
    files: tuple[TrainingFile, ...] = ()  # these two are empty before format 3
    options: dict[str, Option] = field(default_factory=dict)

    @classmethod
    def read(cls, record: Record, classes: int) -> "TrainingRecord":
        notes = record.part("notes")
        for key, value in notes.values.items():
            if not isinstance(value, str | bool):
                notes.number(key, 0, LARGE)
        counts = (record.integer(key, 0, _MOST) for key in ("images", "images_without_mask"))
        held_out = (
            HeldOut.read(record.part("held_out"), classes) if record.has("held_out") else None
        )
        version, seed = record.text("hmfseg_version"), record.integer("seed", 0, _MOST)
        on_nodata, warnings = (
            record.each(key, Record.text) if record.has(key) else () for key in _LISTS
        )
        listed = record.each("files", Record.part) if record.has("files") else ()
        files = tuple(map(TrainingFile.read, listed))
        options = _read_options(record.part("options")) if record.has("options") else {}
        facts = held_out, notes.values, on_nodata, warnings, files, options
        return cls(version, seed, next(counts), next(counts), *facts)

    def record(self) -> dict[str, Any]:
        names = "hmfseg_version", "seed", "images", "images_without_mask", "notes"
        held_out = self.held_out and self.held_out.record()
        lists = {key: list(getattr(self, key)) for key in _LISTS if getattr(self, key)}
        own = {name: getattr(self, name) for name in names} | {"held_out": held_out}
        return own | lists | self.provenance()

    def provenance(self) -> dict[str, Any]:
        """Return the files and the options as JSON values, if the model has them."""
        both = {"files": list(map(asdict, self.files)), "options": dict(self.options)}
        return {key: value for key, value in both.items() if value}


def _read_options(options: Record) -> dict[str, Option]:
    for key, value in options.values.items():
        if not isinstance(value, str | bool):
            options.number(key, 0, _MOST)
    return options.values
