"""Blocks of an array that is too large for memory, kept in a temporary file."""

import itertools
import math
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np

from hmfseg.arrays import Array
from hmfseg.errors import InputError

Corner = tuple[int, ...]
Box = tuple[slice, ...]

BLOCK_BYTES = 2**24  # larger blocks take more memory, and smaller ones more reads for each plane
_IN_MEMORY_BYTES = 2**21


class Spool:
    """A temporary file of blocks.

    Parts of a block are cheap to read if they are cut along its first axes. The file is not mapped,
    since every page that was touched would count as the process's memory.
    """

    def __init__(self, dtype: np.dtype, folder: Path | None = None) -> None:
        self.dtype, self.bytes = dtype, 0
        self.blocks: dict[Corner, tuple[int, tuple[int, ...]]] = {}  # offset and shape
        self._file, self._lock = _temporary_file(folder), threading.Lock()
        self.close = weakref.finalize(self, _discard, self._file)

    def add(self, corner: Corner, block: Array) -> None:
        """Store a block whose first element lies at `corner`."""
        with self._lock:
            self._file.seek(self.bytes)
            for box in slabs(block.shape, self.dtype.itemsize) if block.size else ():
                self._file.write(np.ascontiguousarray(block[box], self.dtype).data.cast("B"))
            self._file.flush()  # so that a full disk shows here, and not in a later read
            self.blocks[corner] = self.bytes, block.shape
            self.bytes += block.size * self.dtype.itemsize

    def read(self, box: Box, corners: Iterable[Corner]) -> Array:
        """Read the numbers in `box`, which the blocks at `corners` must cover."""
        numbers = np.empty(shape_of(box), self.dtype)
        for corner in corners:
            offset, shape = self.blocks[corner]
            steps = [math.prod(shape[axis + 1 :]) * self.dtype.itemsize for axis in range(len(box))]
            place, span = [], self.dtype.itemsize
            for wanted, start, size, step in zip(box, corner, shape, steps, strict=True):
                low, high = max(wanted.start, start), min(wanted.stop, start + size)
                place.append(slice(low - wanted.start, high - wanted.start))
                offset += (low - start) * step
                span += (high - low - 1) * step
            with self._lock:
                self._file.seek(offset)
                data = self._file.read(span)
            part = numbers[tuple(place)]
            part[...] = np.ndarray(part.shape, self.dtype, data, strides=steps)
        return numbers

    def block(self, corner: Corner) -> Array:
        """Read back the block that was stored at `corner`."""
        offset, shape = self.blocks[corner]
        block = np.empty(shape, self.dtype)
        with self._lock:
            self._file.seek(offset)
            self._file.readinto(block.reshape(-1).view(np.uint8).data)
        return block

    def in_order(self, shape: Sequence[int], whole_axes: int = 0) -> Iterator[Array]:
        """Yield the whole array as consecutive slabs, which do not cut the last `whole_axes`."""
        cut = len(shape) - whole_axes
        block = (*slab_shape(shape, self.dtype.itemsize)[:cut], *shape[cut:])
        corners = list(self.blocks)
        starts = np.array(corners)
        ends = starts + [size for _, size in self.blocks.values()]
        for box in boxes(shape, block):
            meets = (starts < [part.stop for part in box]) & (ends > corner_of(box))
            yield self.read(box, (corners[index] for index in np.flatnonzero(meets.all(axis=1))))


class DiskArray:
    """An array of (planes, rows, columns) in a temporary file, which any thread may use.

    It is indexed by a plane and two slices that state their ends. Only what was set can be read.
    """

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, folder: Path | None = None) -> None:
        self.shape, self.dtype = shape, dtype
        self._file, self._lock = _temporary_file(folder), threading.Lock()
        weakref.finalize(self, _discard, self._file)
        self._file.truncate(math.prod(shape) * dtype.itemsize)  # which moves a large one to disk

    def __getitem__(self, index: tuple[int, slice, slice]) -> Array:
        values = np.empty(shape_of(index[1:]), self.dtype)
        with self._lock:
            for line in self._seek_lines(index, values):
                self._file.readinto(line)
        return values

    def __setitem__(self, index: tuple[int, slice, slice], values: Array) -> None:
        with self._lock:
            for line in self._seek_lines(index, np.ascontiguousarray(values, self.dtype)):
                self._file.write(line)
            self._file.flush()

    def _seek_lines(self, index: tuple[int, slice, slice], values: Array) -> Iterator[memoryview]:
        """Yield each part of `values` that is contiguous in the file, after seeking its place."""
        (plane, rows, columns), (_, height, width) = index, self.shape
        lines = values.reshape(1, -1) if values.shape[1] == width else values
        for row, line in enumerate(lines, plane * height + rows.start):
            self._file.seek((row * width + columns.start) * self.dtype.itemsize)
            yield line.data


Planes = Array | DiskArray  # of (planes, rows, columns)


@contextmanager
def unpacking(name: str) -> Iterator[None]:
    """Name the image and the remedy if its pixels cannot be written to a temporary file."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{name}: cannot be unpacked in {tempfile.gettempdir()}: {error.strerror}; "
            "set TMPDIR to a folder with room for it"
        ) from error


def _temporary_file(folder: Path | None) -> "tempfile.SpooledTemporaryFile[bytes]":
    return tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=str(folder) if folder else None)


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # closing tries again to write what a full disk refused
        file.close()


def shape_of(box: Box) -> tuple[int, ...]:
    """Return the size of a box along each axis."""
    return tuple(part.stop - part.start for part in box)


def corner_of(box: Box) -> Corner:
    """Return the index of a box's first element."""
    return tuple(part.start for part in box)


def boxes(shape: Sequence[int], block: Sequence[int], within: Box | None = None) -> Iterator[Box]:
    """Yield the blocks of a regular grid that meet `within`, or all, with the last axis fastest."""
    within = within or tuple(slice(0, size) for size in shape)
    cuts = (
        [
            slice(at, min(at + side, size))
            for at in range(part.start // side * side, part.stop, side)
        ]
        for size, side, part in zip(shape, block, within, strict=True)
    )
    return itertools.product(*cuts)


def slab_shape(shape: Sequence[int], itemsize: int) -> tuple[int, ...]:
    """Return the shape of the largest contiguous block of an array, up to `BLOCK_BYTES`."""
    return tuple(
        min(max(BLOCK_BYTES // (itemsize * math.prod(shape[axis + 1 :])), 1), size)
        for axis, size in enumerate(shape)
    )


def slabs(shape: Sequence[int], itemsize: int) -> Iterator[Box]:
    """Yield contiguous blocks that follow one another in an array of this shape."""
    return boxes(shape, slab_shape(shape, itemsize))
