"""Interpolation, and then a small network for the pixels where no class is sure."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hmfseg._kernels import kernel
from hmfseg._kernels.simd import LANES, load, padded, splat, store
from hmfseg.arrays import Floats, Indices
from hmfseg.field.softmax import softmax
from hmfseg.nn.perceptron import Perceptron
from hmfseg.pixels import Planes
from hmfseg.records import Record
from hmfseg.settings import SegmentSettings
from hmfseg.stages.features.planes import ColourSpace
from hmfseg.stages.features.pyramid import ENERGY_FLOOR
from hmfseg.stages.features.stretching import between
from hmfseg.stages.protocols import Emission, Evidence, Features, PixelLabels, Refiner
from hmfseg.stages.refiners.bilinear import interpolate
from hmfseg.windows import Window

_RADIUS = 3  # of the square of brightness that the network sees
_COLOURS = 2  # planes after brightness of which it sees 3 x 3 pixels; of the rest it sees one
_FLOOR = 1e-3  # added to the probabilities whose logarithms it sees
_CHUNK = 2048  # pixels whose inputs fit in cache together


@dataclass(frozen=True, slots=True, eq=False)
class Surroundings:
    """The arrays from which the pixel network's inputs are gathered."""

    planes: Planes
    block: int
    cells: Floats  # (block rows, block columns, whole vectors)
    classes: int

    @classmethod
    def of(
        cls,
        evidence: Evidence,
        posterior: Floats,
        colours: ColourSpace | None = None,
        floor: float = _FLOOR,
    ) -> "Surroundings":
        """Collect the arrays. Features that have no planes need `colours` to make some."""
        maps, classes, block = evidence.maps, len(posterior), evidence.maps.features.stride
        width = _cell_width(classes)
        cells = np.zeros((*posterior.shape[1:], padded(width)), np.float32)
        layers = np.moveaxis(cells, 2, 0)
        if colours and maps.pixels:
            planes = colours.planes(maps.pixels)
            layers[0], layers[1] = _brightness_of_blocks(planes, block)
        else:
            assert maps.planes
            planes, layers[0], layers[1] = (
                maps.planes,
                maps.levels[0].means[0],
                maps.levels[0].log_variance,
            )
        layers[2 : width - classes] = np.log(softmax(evidence.logs[0]) + floor)
        layers[width - classes : width] = np.log(posterior + floor)
        return cls(planes, block, cells, classes)

    def at(self, rows: Indices, columns: Indices) -> Floats:
        """Return (pixels, inputs), ending in log probabilities before and after the field."""
        count = input_count(len(self.planes.values), self.classes)
        out = np.empty(len(rows) * count + LANES, np.float32)
        sizes = self.block, _cell_width(self.classes), count
        _gather(self.planes.values, self.cells, sizes, rows, columns, out)
        return out[:-LANES].reshape(len(rows), count)


def _brightness_of_blocks(planes: Planes, block: int) -> tuple[Floats, Floats]:
    """Return each block's mean and log variance of brightness."""
    rows, columns = planes.shape
    plane = np.pad(
        planes.values[0, :rows, :columns], [(0, -n % block) for n in planes.shape], "edge"
    )
    blocks = plane.reshape(len(plane) // block, block, -1, block)
    return blocks.mean(axis=(1, 3)), np.log(blocks.var(axis=(1, 3)) + ENERGY_FLOOR)


def _cell_width(classes: int) -> int:
    return 2 + 2 * classes


def input_count(planes: int, classes: int) -> int:
    """Count the inputs of the pixel network."""
    return (
        (2 * _RADIUS + 1) ** 2 + 8 * min(planes - 1, _COLOURS) + planes - 1 + _cell_width(classes)
    )


@dataclass(frozen=True, eq=False)
class PixelNetwork(Refiner):
    """A refiner that classifies each unsure pixel from the raw pixels around it."""

    perceptron: Perceptron
    threshold: float  # it decides the pixels whose confidence is lower
    colours: ColourSpace | None = None  # None to use the planes of the features
    floor: float = _FLOOR

    tag = "pixel-network"

    @classmethod
    def read(cls, record: Record, features: Features, emission: Emission) -> "PixelNetwork":
        record.expect(radius=_RADIUS, colour_planes=_COLOURS)
        colours = ColourSpace.read(record.part("colours")) if record.has("colours") else None
        planes, channels = colours.matrix.shape if colours else (features.planes, features.channels)
        classes = emission.classes
        fits = planes and channels == features.channels and len(emission.owners) == classes
        record.require(fits and not features.needs_whole((1, 1)), "tag", "does not fit the model")
        network = Perceptron.read(record.part("perceptron"), input_count(planes, classes), classes)
        return cls(
            network, record.number("threshold", 0, 1), colours, record.number("floor", 1e-9, 1)
        )

    def record(self) -> dict[str, Any]:
        numbers = {"threshold": self.threshold, "floor": self.floor}
        parts = {
            "perceptron": self.perceptron.record(),
            "colours": self.colours and self.colours.record(),
        }
        return {"radius": _RADIUS, "colour_planes": _COLOURS, **numbers, **parts}

    def describe(self) -> dict[str, Any]:
        return {"pixel_stage_below": self.threshold}

    def bytes_per_pixel(self, stride: int, states: int) -> float:
        return 12 + 5 * len(self.colours.matrix) if self.colours else 0

    def probabilities(self, inputs: Floats) -> Floats:
        """Return (classes, pixels) probabilities, from `Surroundings.at`."""
        return softmax(self.perceptron.logits(inputs))

    def refine(
        self, evidence: Evidence, posterior: Floats, core: Window, settings: SegmentSettings
    ) -> PixelLabels:
        labels = interpolate(posterior, evidence.maps.features.stride, core, settings.probabilities)
        if settings.rule == "viterbi":
            return labels
        indices, confidence, probabilities = labels
        surroundings = Surroundings.of(evidence, posterior, self.colours, self.floor)
        unsure = np.flatnonzero(confidence < self.threshold)
        for start in range(0, len(unsure), _CHUNK):
            places = unsure[start : start + _CHUNK]
            rows = places // core.shape[1]
            columns = places - rows * core.shape[1]
            found = self.probabilities(surroundings.at(rows + core.top, columns + core.left))
            _keep_best(found, places, indices.reshape(-1), confidence.reshape(-1))
            if probabilities is not None:
                probabilities[rows, columns] = found.T
        return labels


@kernel
def _gather(
    planes: Floats,
    cells: Floats,
    sizes: tuple[int, int, int],
    rows: Indices,
    columns: Indices,
    out: Floats,
) -> None:
    """Write each pixel's inputs to `out`.

    Each vector stored runs past its end, into what the next one overwrites.
    """
    block, cell_width, count = sizes
    depth, height, width = planes.shape
    cell_rows, cell_columns, stride = cells.shape
    cell = np.empty(stride, np.float32)
    for n in range(len(rows)):
        r, c, at = rows[n], columns[n], n * count
        upper, lower, down = between(r, block, cell_rows)
        left, right, across = between(c, block, cell_columns)
        for f in range(0, stride, LANES):
            above, below = upper * cell_columns * stride + f, lower * cell_columns * stride + f
            first, second = load(cells, above + left * stride), load(cells, below + left * stride)
            first += (load(cells, above + right * stride) - first) * splat(across)
            second += (load(cells, below + right * stride) - second) * splat(across)
            store(cell, f, first + (second - first) * splat(down))
        for p in range(depth):
            radius = _RADIUS if p == 0 else int(p <= _COLOURS)
            level = cell[0] if p == 0 else np.float32(0)
            for i in range(r - radius, r + radius + 1):
                row = min(max(i, 0), height - 1)
                if radius <= c <= width - LANES:
                    store(
                        out,
                        at,
                        load(planes, (p * height + row) * width + c - radius) - splat(level),
                    )
                else:
                    for j in range(2 * radius + 1):
                        out[at + j] = planes[p, row, min(max(c - radius + j, 0), width - 1)] - level
                at += 2 * radius + 1
        for f in range(0, cell_width, LANES):
            store(out, at + f, load(cell, f))


@kernel
def _keep_best(found: Floats, places: Indices, indices: Indices, confidence: Floats) -> None:
    for n in range(len(places)):
        winner = 0
        for k in range(1, len(found)):
            winner = k if found[k, n] > found[winner, n] else winner
        indices[places[n]], confidence[places[n]] = winner, found[winner, n]
