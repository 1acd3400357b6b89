"""Where a block lies in its image, as two more inputs of a network."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hmfseg.arrays import Floats
from hmfseg.stages.features.pyramid import Level
from hmfseg.stages.protocols import FeatureMaps

POSITIONS = 2


def position_features(rows: Floats, columns: Floats) -> Floats:
    """Return (..., 2) inputs from fractions of the image. Left and right are alike."""
    return np.stack(np.broadcast_arrays(rows, _off_centre(columns)), axis=-1).astype(np.float32)


def _off_centre(columns: Floats) -> Floats:
    return np.abs(columns - 0.5)


def block_places(maps: FeatureMaps) -> tuple[Floats, Floats]:
    """Return where the rows and the columns of blocks lie, as fractions of the image."""
    window, (height, width), step = maps.tile.padded, maps.tile.image_shape, maps.features.stride
    rows, columns = (
        np.arange(window.top, window.bottom, step),
        np.arange(window.left, window.right, step),
    )
    return (rows + 0.5) / height, (columns + 0.5) / width


def with_places(levels: Sequence[Level], places: tuple[Floats, ...]) -> list[Level]:
    """Return the levels with the position before the first level's own features."""
    finest, columns = levels[0].features, levels[0].shape[1]
    features = np.empty((POSITIONS + len(finest), *finest.shape[1:]), np.float32)
    features[:POSITIONS, :, columns:], features[POSITIONS:] = 0, finest
    features[0, :, :columns], features[1, :, :columns] = places[0][:, None], _off_centre(places[1])
    return [replace(levels[0], features=features), *levels[1:]]
