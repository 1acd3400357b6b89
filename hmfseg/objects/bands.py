"""Depth bands, the hidden states of a class of objects, and the height that they give a pixel."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hmfseg._kernels import kernel
from hmfseg.arrays import Array, Floats, Indices
from hmfseg.records import Record
from hmfseg.stages.protocols import PixelLabels


@dataclass(frozen=True, slots=True, eq=False)
class DepthBands:
    """What each of a segmenter's states means."""

    owners: Indices  # (states,): the class of each
    heights: Floats  # (states,): up to 1 in the middle of an object, and 0 for the background

    @classmethod
    def read(cls, record: Record, classes: int) -> Self:
        owners = record.array("owners", np.int64, (None,), 0, classes - 1)
        record.require(len(np.unique(owners)) == classes, "owners", "does not fit the classes")
        return cls(owners, record.array("heights", np.float32, owners.shape, 0, 1))

    def record(self) -> dict[str, Any]:
        return {"owners": self.owners, "heights": self.heights}

    def __len__(self) -> int:
        return len(self.owners)

    @property
    def has_objects(self) -> Array:
        """Whether each class is one of objects, and not the background."""
        return np.bincount(self.owners, self.heights) > 0

    def fold(self, by_state: PixelLabels, keep: bool) -> tuple[PixelLabels, Array]:
        """Sum the states' probabilities by class, and return each pixel's uint8 height too.

        That is the expected height of its state, at least 1 in an object and 0 elsewhere.
        """
        levels = self.heights * np.float32(255)
        assert by_state.probabilities is not None
        shape, classes = by_state.indices.shape, self.has_objects
        indices, height = np.empty((2, *shape), np.uint8)
        confidence = np.empty(shape, np.float32)
        everything = np.empty((*(shape if keep else (0, 0)), len(classes)), np.float32)
        probabilities = np.ascontiguousarray(by_state.probabilities)
        _fold(
            probabilities, (self.owners, levels, classes), (indices, confidence, everything), height
        )
        return PixelLabels(indices, confidence, everything if keep else None), height


@kernel
def _fold(
    by_state: Floats,
    meaning: tuple[Indices, Floats, Array],
    labels: tuple[Indices, Floats, Floats],
    height: Array,
) -> None:
    (owners, heights, has_objects), (indices, confidence, everything) = meaning, labels
    (rows, columns, states), classes = by_state.shape, len(has_objects)
    sums = np.empty((classes + 2, columns), np.float32)
    expected, inside = sums[classes], sums[classes + 1]
    for r in range(rows):
        sums[:] = 0
        for s in range(states):
            own, level = sums[owners[s]], heights[s]
            for c in range(columns):
                own[c] += by_state[r, c, s]
                expected[c] += by_state[r, c, s] * level
        winner, best = indices[r], confidence[r]
        best[:] = -1
        for k in range(classes):
            own, is_object = sums[k], np.float32(has_objects[k])
            for c in range(columns):
                wins = own[c] > best[c]
                winner[c], inside[c] = k if wins else winner[c], is_object if wins else inside[c]
                best[c] = min(max(best[c], own[c]), np.float32(1))
            for c in range(everything.shape[1]):
                everything[r, c, k] = min(own[c], np.float32(1))
        for c in range(columns):
            level = min(max(expected[c] + np.float32(0.5), np.float32(1)), np.float32(255))
            height[r, c] = np.int32(level * inside[c])
