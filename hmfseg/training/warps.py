"""Ways to move the pixels of a crop. A move holds the flat index of each new pixel's source."""

import numpy as np

from hmfseg._kernels import kernel
from hmfseg.arrays import Floats, Indices
from hmfseg.pixels import Planes
from hmfseg.stages.features.projection import empty_planes
from hmfseg.stages.features.stretching import stretched
from hmfseg.windows import Shape

_STEEPEST = 0.4  # radians
_BLOBS = 3, 6  # the range of their sizes, in pixels, as powers of two
_COVER = 0.17  # noise above this is pasted over: two fifths of a crop
_PIECES = 8, 16  # sides of the squares in a crop of one class: purer, or with more texture


def tilt(shape: Shape, random: np.random.Generator) -> Indices:
    """Rotate about the centre, with no interpolation, which would smooth fine texture away."""
    return _rotation(*shape, random.uniform(-_STEEPEST, _STEEPEST))


def flip(shape: Shape, transposed: bool) -> Indices:
    """Left to right; after transposing, that is a quarter turn."""
    places = np.arange(shape[0] * shape[1], dtype=np.uint32).reshape(shape)
    return (places.T if transposed else places)[:, ::-1].copy()


def paste(shape: Shape, random: np.random.Generator) -> Indices:
    """Cover the crop with blobs of a shifted copy of itself."""
    size = int(2 ** random.uniform(*_BLOBS))
    noise = random.standard_normal((1, shape[0] // size + 1, shape[1] // size + 1), np.float32)
    places = np.arange(shape[0] * shape[1], dtype=np.uint32).reshape(shape)
    shifted = np.roll(places, tuple(random.integers(shape)), (0, 1))
    return np.where(stretched(noise, size, shape)[0] > _COVER, shifted, places)


def alone(
    planes: Planes, labels: Indices, label: int, classes: int, random: np.random.Generator
) -> Indices:
    """A mosaic of squares around pixels of one class: those least likely to hold another."""
    rows, columns = labels.shape
    places = np.arange(labels.size, dtype=np.uint32).reshape(rows, columns)
    own = places[labels == label]
    if not own.size:
        return places
    side = int(random.choice(_PIECES))
    centres, steps = np.divmod(random.choice(own, 128), columns), np.arange(side) - side // 2
    down, across = (
        np.clip(at[:, None] + steps, 0, n - 1) for at, n in zip(centres, labels.shape, strict=True)
    )
    squares = (down[:, :, None] * columns + across[:, None]).astype(np.uint32)
    seen = labels.take(squares)
    others = np.count_nonzero((seen != label) & (seen < classes), axis=(1, 2))
    unevenness = planes.values[0, down[:, :, None], across[:, None]].var(axis=(1, 2))
    purest = np.lexsort([unevenness, others])[: len(squares) // 4]
    grid = -(-rows // side), -(-columns // side)
    mosaic = random.choice(squares[purest], grid)
    return mosaic.swapaxes(1, 2).reshape(grid[0] * side, -1)[:rows, :columns].copy()


def moved(planes: Planes, move: Indices) -> Planes:
    rows, columns = planes.shape
    out = empty_planes(len(planes.values), move.shape)
    _gather(np.ascontiguousarray(planes.values[:, :rows, :columns]), move, out.values)
    return out


@kernel
def _gather(planes: Floats, move: Indices, out: Floats) -> None:
    rows, columns = move.shape
    for p in range(len(out)):
        source = planes[p].reshape(-1)
        for r in range(out.shape[1]):
            sources, line = move[min(r, rows - 1)], out[p, r]
            for c in range(columns):
                line[c] = source[sources[c]]
            for c in range(columns, len(line)):
                line[c] = line[columns - 1]


@kernel
def _rotation(rows: int, columns: int, angle: float) -> Indices:
    out = np.empty((rows, columns), np.uint32)
    cosine, sine = np.float32(np.cos(angle)), np.float32(np.sin(angle))
    height, width = np.float32(rows), np.float32(columns)
    half, zero, one = np.float32(0.5), np.float32(0), np.float32(1)
    for r in range(rows):
        down = np.float32(r) + half - height * half
        for c in range(columns):
            across = np.float32(c) + half - width * half
            # Beyond its edges the crop is mirrored.
            row = height - abs(height - abs(down * cosine - across * sine + height * half))
            column = width - abs(width - abs(down * sine + across * cosine + width * half))
            row, column = min(max(row, zero), height - one), min(max(column, zero), width - one)
            out[r, c] = np.int32(row) * np.int32(columns) + np.int32(column)
    return out
