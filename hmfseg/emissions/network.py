"""A perceptron on the feature pyramid, which gives each block its class logits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hmfseg.arrays import Floats, Indices
from hmfseg.emissions.perceptron import Perceptron, add_product
from hmfseg.features.interpolation import add_doubled
from hmfseg.features.pyramid import Level
from hmfseg.records import Record
from hmfseg.stages import Emission, FeatureMaps, Features

POSITIONS = 2
_STRIP = 512  # blocks that go through all layers together, so that their units stay in cache


def position_features(rows: Floats, columns: Floats) -> Floats:
    """(..., 2), from fractions of the image's height and width. Left and right are alike."""
    return np.stack(np.broadcast_arrays(rows, np.abs(columns - 0.5)), axis=-1).astype(np.float32)


def block_places(maps: FeatureMaps) -> tuple[Floats, Floats]:
    """Of the rows and the columns of blocks, as fractions of the image."""
    window, (height, width), step = maps.tile.padded, maps.tile.image_shape, maps.features.stride
    rows, columns = (
        np.arange(window.top, window.bottom, step),
        np.arange(window.left, window.right, step),
    )
    return (rows + 0.5) / height, (columns + 0.5) / width


@dataclass(frozen=True, eq=False)
class PyramidNetwork(Emission):
    """Its inputs are perhaps the position, then the features of each level, finest first."""

    perceptron: Perceptron
    uses_position: bool

    tag = "network"

    @classmethod
    def read(cls, record: Record, features: Features) -> "PyramidNetwork":
        position = record.flag("uses_position")
        inputs = POSITIONS * position + sum(features.widths)
        perceptron = Perceptron.read(record.part("perceptron"), inputs)
        record.require(features.planes, "perceptron", "does not fit the features")
        return cls(perceptron, position)

    def record(self) -> dict[str, Any]:
        return {"uses_position": self.uses_position, "perceptron": self.perceptron.record()}

    def describe(self) -> dict[str, Any]:
        return {"emission": "network", "position": self.uses_position}

    @property
    def classes(self) -> int:
        return len(self.perceptron.biases[-1])

    @property
    def owners(self) -> Indices:
        return np.arange(self.classes)

    def log_likelihoods(self, maps: FeatureMaps) -> list[Floats]:
        return [self.logits(maps.levels, block_places(maps))]

    def logits(self, levels: Sequence[Level], places: tuple[Floats, ...]) -> Floats:
        """(classes, rows, columns) on the first level, whose rows and columns lie at `places`."""
        weights, bias = self.perceptron.weights[0], self.perceptron.biases[0]
        widths = [POSITIONS * self.uses_position, *(len(level.features) for level in levels[:-1])]
        place, *parts = np.split(weights, np.cumsum(widths))
        above, above_columns = None, 0
        for level, part in zip(levels[:0:-1], parts[:0:-1], strict=True):
            units = _first_layer(level.features, part)
            if above is None:
                units += bias
            else:
                add_doubled(above, 0, above_columns, -np.inf, units)
            above, above_columns = units, level.shape[1]
        assert above is not None

        finest = levels[0]
        height, width = finest.shape
        out = np.empty((len(self.perceptron.biases[-1]), height, width), np.float32)
        step = max(_STRIP // width, 1)
        for top in range(0, height, step):
            units = _first_layer(finest.features[:, top : top + step], parts[0])
            if self.uses_position:
                units[:, :width] += (
                    position_features(places[0][top : top + step, None], places[1]) @ place
                )
            add_doubled(above, top, above_columns, 0.0, units)
            logits = self.perceptron.logits(units.reshape(-1, len(bias)), first_layer=1)
            out[:, top : top + step] = logits.reshape(len(out), len(units), -1)[..., :width]
        return out


def _first_layer(features: Floats, weights: Floats) -> Floats:
    count, rows, columns = features.shape
    units = np.zeros((rows * columns, weights.shape[1]), np.float32)
    add_product(units, features.reshape(count, -1).T, weights, -np.inf)
    return units.reshape(rows, columns, -1)
