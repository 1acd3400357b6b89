"""Colour moments and DCT bands of square blocks, at one scale (Jiten and Merialdo, section 3).

Every feature is in the units of the pixels, and nothing here is fitted. So any two models with the
same block and channels are densities of the same numbers, and their likelihoods can be compared.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from hmfseg.arrays import Array, Floats, Indices
from hmfseg.limits import MAX_BANDS, MAX_BLOCK
from hmfseg.pixels import Pixels
from hmfseg.records import Record
from hmfseg.stages.protocols import FeatureMaps, Features
from hmfseg.windows import Shape, Tile, Window

_PLANES = 4  # mixes of the channels whose spread and skew are taken
_OCTAVES = 4  # of DCT frequencies; the lowest takes all that are lower still
_CHUNK = 2**16  # values worked on at once, which keeps them in cache


@dataclass(frozen=True, slots=True, eq=False)
class Blocks:
    """The features of one level's blocks."""

    # (rows, columns, features): each channel's mean, each plane's spread, each plane's skew, and
    # the root mean square of the first plane in each DCT band
    features: Floats
    share: Floats  # (rows, columns): how much of the block holds data


@dataclass(frozen=True)
class MomentFeatures(Features):
    """The papers' features. At each further level, a block sees a square twice as wide."""

    channel_count: int
    block: int
    levels: int = 1
    fixed_grid: Shape | None = None  # blocks down and across, to which every image is resampled

    tag = "moments"

    @classmethod
    def read(cls, record: Record) -> "MomentFeatures":
        record.expect(planes=_PLANES, octaves=_OCTAVES)
        grid = (
            record.each("fixed_grid", Record.integer, 1, 64) if record.has("fixed_grid") else None
        )
        record.require(grid is None or len(grid) == 2, "fixed_grid")
        sizes = record.integer("channels", 1, MAX_BANDS), record.integer("block", 1, MAX_BLOCK)
        return cls(*sizes, record.integer("levels", 1, 8), grid)

    def record(self) -> dict[str, Any]:
        sizes = {"channels": self.channels, "block": self.block, "levels": self.levels}
        return sizes | {"fixed_grid": self.fixed_grid, "planes": _PLANES, "octaves": _OCTAVES}

    def describe(self) -> dict[str, Any]:
        return {"preset": self.fixed_grid and "paper", "block": self.block, "levels": self.levels}

    @property
    def channels(self) -> int:
        return self.channel_count

    @property
    def stride(self) -> int:
        return self.block

    @property
    def alignment(self) -> int:
        return self.block << self.levels - 1

    @property
    def widths(self) -> tuple[int, ...]:
        return (feature_count(self.channels, self.block),) * self.levels

    def margin(self, stride: int) -> int:
        return self.alignment

    def needs_whole(self, shape: Shape) -> bool:
        return self.fixed_grid is not None

    def bytes_per_pixel(self, stride: int, states: int) -> float:
        return 16 + 10 * self.channels + 40 * self.widths[0] / stride**2

    def grid(self, shape: Shape) -> Shape:
        """Count the rows and columns of blocks in so many pixels."""
        return self.fixed_grid or (-(-shape[0] // self.block), -(-shape[1] // self.block))

    def blocks_at(self, window: Window, shape: Shape) -> tuple[Indices, Indices]:
        if not self.fixed_grid:
            return super().blocks_at(window, shape)
        (down, across), (rows, columns) = self.fixed_grid, np.ogrid[window.slices]
        rows, columns = 2 * rows.ravel() + 1, 2 * columns.ravel() + 1
        return rows * down // (2 * shape[0]), columns * across // (2 * shape[1])

    def extract(self, pixels: Pixels, tile: Tile) -> FeatureMaps:
        seen = pixels
        if grid := self.fixed_grid:
            seen = resampled(pixels, (grid[0] * self.block, grid[1] * self.block))
        levels = [block_features(seen, self.block)]
        while len(levels) < self.levels:
            levels.append(block_features(seen := halved(seen), self.block))
        return FeatureMaps(self, levels, tile, pixels)


def feature_count(channels: int, block: int) -> int:
    """Count the features of a block."""
    return (
        channels if block == 1 else channels + 2 * min(channels, _PLANES) + len(band_masks(block))
    )


def block_features(pixels: Pixels, block: int) -> Blocks:
    """Describe each block. The last in a row or column moves inwards to stay in the image."""
    channels, (rows, columns) = pixels.values.shape[2], (-(-n // block) for n in pixels.shape)
    features = np.empty((rows, columns, feature_count(channels, block)))
    share = np.ones((rows, columns), np.float32)
    across = max(1, _CHUNK // (block * block * channels))
    down = max(1, across // columns)
    for top in range(0, rows, down):
        for left in range(0, columns, across):
            place = slice(top, top + down), slice(left, left + across)
            part = _whole_blocks(pixels, place, block)
            valid = None if part.valid is None else _by_block(part.valid[..., None], block)
            values = _by_block(part.unit_values(), block)
            features[place] = _describe(values, valid, block).reshape(features[place].shape)
            if valid is not None:
                share[place] = valid.mean(axis=2).reshape(share[place].shape)
    return Blocks(features, share)


def _whole_blocks(pixels: Pixels, place: tuple[slice, slice], block: int) -> Pixels:
    def cut(array: Array) -> Array:
        for axis, blocks in enumerate(place):
            array = array.swapaxes(0, axis)
            start, stop = blocks.start * block, min(blocks.stop * block, len(array))
            if len(array) < block:
                mirrored = np.pad(np.arange(len(array)), (0, block - len(array)), "symmetric")
                array = array[mirrored]
            elif stop % block:
                array = np.concatenate([array[start : stop - stop % block], array[-block:]])
            else:
                array = array[start:stop]
            array = array.swapaxes(0, axis)
        return array

    return Pixels(cut(pixels.values), None if pixels.valid is None else cut(pixels.valid))


def _by_block(values: Array, block: int) -> Floats:
    """Reshape to (blocks, channels, pixels), in float64, where cubes of any float32 fit."""
    rows, columns, channels = values.shape
    split = values.reshape(rows // block, block, columns // block, block, channels)
    ordered = split.transpose(0, 2, 4, 1, 3).astype(np.float64, order="C")
    return ordered.reshape(-1, channels, block * block)


def _describe(values: Floats, valid: Floats | None, block: int) -> Floats:
    count = block * block if valid is None else np.maximum(valid.sum(axis=2), 1)
    means = values.sum(axis=2) / count
    if block == 1:
        return means
    values -= means[..., None]
    if valid is not None:
        values *= valid
    # Cosines across the channels: for RGB, brightness and Ohta's two opponent colours.
    planes = cosine_basis(values.shape[1], min(values.shape[1], _PLANES)) @ values
    squares = planes * planes
    energy = squares.sum(axis=2)
    skews = np.vecdot(squares, planes) / np.where(energy > 0, energy, 1)

    cosines = cosine_basis(block, block)
    across = planes[:, 0].reshape(-1, block) @ cosines.T
    spectrum = (cosines @ across.reshape(-1, block, block)).reshape(len(values), -1)
    bands = np.square(spectrum, out=spectrum) @ band_masks(block).T
    return np.hstack([means, np.sqrt(energy / count), skews, np.sqrt(bands / count)])


@cache
def cosine_basis(size: int, count: int) -> Floats:
    """Return the first rows of the orthonormal DCT-II."""
    basis = np.cos(np.pi / size * np.outer(np.arange(count), np.arange(size) + 0.5))
    return basis / np.linalg.norm(basis, axis=1, keepdims=True)


@cache
def band_masks(block: int) -> Floats:
    """Return (bands, coefficients) masks for each octave: across, down and diagonal."""
    down, across = np.indices((block, block)).reshape(2, -1)
    higher = np.maximum(down, across)
    octave = np.minimum(np.log2((block - 1) / np.maximum(higher, 1)).astype(int), _OCTAVES - 1)
    direction = np.where(2 * down < across, 0, np.where(2 * across < down, 1, 2))
    band = np.where(higher > 0, 3 * octave + direction, -1)
    return (band == np.flatnonzero(np.bincount(band[1:]))[:, None]).astype(np.float64)


def resampled(pixels: Pixels, shape: Shape) -> Pixels:
    """Resize a picture from its valid pixels only, with antialiasing."""
    from PIL import Image

    def resize(plane: Array) -> Floats:
        image = Image.fromarray(plane.astype(np.float32, copy=False))
        return np.asarray(image.resize(shape[::-1], Image.Resampling.BILINEAR))

    channels = np.split(pixels.values, pixels.values.shape[2], axis=2)
    values = np.dstack([resize(Pixels(c, pixels.valid).unit_values()[..., 0]) for c in channels])
    return Pixels(values) if pixels.valid is None else _over_cover(values, resize(pixels.valid))


def halved(pixels: Pixels) -> Pixels:
    """Average the valid pixels in each 2 x 2 square."""

    def shrink(values: Floats) -> Floats:
        if values.shape[0] % 2 or values.shape[1] % 2:
            values = np.pad(values, [(0, n % 2) for n in values.shape[:2]] + [(0, 0)], "edge")
        values /= 4
        values = values[::2] + values[1::2]
        return values[:, ::2] + values[:, 1::2]

    values = shrink(pixels.unit_values())
    if pixels.valid is None:
        return Pixels(values)
    return _over_cover(values, shrink(pixels.valid[..., None].astype(np.float32))[..., 0])


def _over_cover(values: Floats, cover: Floats) -> Pixels:
    valid = cover > 1e-6
    return Pixels(values / np.where(valid, cover, 1)[..., None], valid)
