"""What a model remembers of how it was trained. No label depends on it."""

import math
from dataclasses import dataclass
from typing import Any

from hmfseg.arrays import Indices
from hmfseg.metrics import Scores
from hmfseg.records import LARGE, Record

_MOST = 2**32 - 1
_LISTS = "on_nodata", "warnings"  # which are stored only if they hold something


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
        lists = (record.each(key, Record.text) if record.has(key) else () for key in _LISTS)
        return cls(version, seed, next(counts), next(counts), held_out, notes.values, *lists)

    def record(self) -> dict[str, Any]:
        names = "hmfseg_version", "seed", "images", "images_without_mask", "notes"
        held_out = self.held_out and self.held_out.record()
        lists = {key: list(getattr(self, key)) for key in _LISTS if getattr(self, key)}
        return {name: getattr(self, name) for name in names} | {"held_out": held_out} | lists
