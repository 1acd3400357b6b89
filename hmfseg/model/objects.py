"""What a model of objects adds to a segmenter of depth bands."""

from dataclasses import dataclass
from typing import Any, Self

from hmfseg.objects.bands import DepthBands
from hmfseg.objects.decoder import Decoder
from hmfseg.records import LARGE, Record


@dataclass(frozen=True, slots=True, eq=False)
class ObjectModel:
    """The meaning of the segmenter's states, and the decoder that turns them into objects."""

    bands: DepthBands
    decoder: Decoder
    count: int  # of the objects that it learned from
    diameter: float  # their median, in pixels
    held_out_f1: float | None  # at an IoU of 0.5

    @classmethod
    def read(cls, record: Record, classes: int) -> Self:
        return cls(
            DepthBands.read(record.part("bands"), classes),
            Decoder.read(record.part("decoder")),
            record.integer("count", 1, 2**63),
            record.number("diameter", 0, LARGE),
            record.number("held_out_f1", 0, 1) if record.has("held_out_f1") else None,
        )

    def record(self) -> dict[str, Any]:
        return self.describe() | {"bands": self.bands.record()}

    def describe(self) -> dict[str, Any]:
        """Return what `hmfseg info` shows, as JSON values."""
        facts = {"count": self.count, "diameter": self.diameter, "held_out_f1": self.held_out_f1}
        return facts | {"decoder": self.decoder.record()}
