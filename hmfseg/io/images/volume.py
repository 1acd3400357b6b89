"""Reading a plane of a volume together with its neighbours, which come as further channels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hmfseg.io.images.header import Header
from hmfseg.io.images.raster import Raster
from hmfseg.io.images.rescaled import at_size
from hmfseg.pixels import Pixels, stored_as
from hmfseg.records import Record
from hmfseg.windows import Shape, Window

FARTHEST = 64  # planes, of a neighbour in training
_BLENDED = 0.75  # planes: a neighbour that should be nearer than this is interpolated


@dataclass(frozen=True, slots=True)
class DepthSpec:
    """The step between the planes of training, and which neighbours a model reads."""

    step: float  # pixels between the planes of training
    neighbours: tuple[int, ...] = ()  # how many such planes away it reads one on each side

    @classmethod
    def read(cls, record: Record) -> "DepthSpec":
        """Read and check the `depth` entry of a model file."""
        neighbours = record.each("neighbours", Record.integer, 1, FARTHEST)
        record.require(len(neighbours) <= 8, "neighbours")
        return cls(record.number("step", 1e-9, 1e9), neighbours)

    def record(self) -> dict[str, Any]:
        """Return the `depth` entry of a model file."""
        return {"step": self.step, "neighbours": list(self.neighbours)}

    @property
    def layers(self) -> int:
        """The number of planes that are read at once, which are a plane and its neighbours."""
        return 1 + 2 * len(self.neighbours)


def step_in_pixels(header: Header, working: Shape) -> float | None:
    """Return the stated step between planes, in the pixels of the image at the size `working`."""
    if not (header.plane_step and header.pixel_area):
        return header.bare_step
    zoom = Window.whole(working).area / Window.whole(header.shape).area
    return min(max(header.plane_step * (zoom / header.pixel_area) ** 0.5, 1e-9), 1e9)


@dataclass(frozen=True, slots=True, eq=False)
class Volume:
    """The planes of one time point and position. A single image is a volume of one plane."""

    plane: Callable[[int], Raster]  # by its place in Z
    planes: int
    depth: DepthSpec
    step: float  # its own, in pixels

    def around(self, place: int) -> Iterator[tuple[int, float]]:
        """Yield the place of each neighbour, before and then after, and its weight against `place`.

        They lie as far away as in training. Beyond either end, the last plane repeats.
        """
        for distance in self.depth.neighbours:
            away = distance * self.depth.step / self.step
            whole, weight = (1, away) if away < _BLENDED else (round(away), 1.0)
            yield max(place - whole, 0), weight
            yield min(place + whole, self.planes - 1), weight


class Slab:
    """One window of a volume. It reads each plane once, and keeps it."""

    def __init__(self, volume: Volume, window: Window) -> None:
        self.volume, self.window = volume, window
        self._read: dict[int, Pixels] = {}

    def alone(self, place: int) -> Pixels:
        """Return the pixels of one plane, without its neighbours."""
        if place not in self._read:
            self._read[place] = self.volume.plane(place).read(self.window)
        return self._read[place]

    def layered(self, place: int) -> Pixels:
        """Return a plane's channels, followed by those of each neighbour.

        Gaps in a neighbour are filled from the plane itself.
        """
        own = self.alone(place)
        if not self.volume.depth.neighbours:
            return own
        rows, columns, channels = own.values.shape
        layers = np.empty((self.volume.depth.layers, channels, rows, columns), own.values.dtype)
        layers[0] = np.moveaxis(own.values, 2, 0)
        for layer, (other, weight) in zip(layers[1:], self.volume.around(place), strict=True):
            pixels = self.alone(other)
            layer[:] = np.moveaxis(pixels.values, 2, 0)
            if pixels.valid is not None:
                np.copyto(layer, layers[0], where=~pixels.valid)
            if weight < 1:
                with np.errstate(all="ignore"):  # gaps hold anything
                    mixed = layer * np.float32(weight) + layers[0] * np.float32(1 - weight)
                    layer[:] = stored_as(mixed, layer.dtype)
        return Pixels(np.moveaxis(layers.reshape(-1, rows, columns), 0, 2), own.valid)


class VolumePlane:
    """A `Raster` that also knows its volume, and its place along Z."""

    def __init__(self, volume: Volume, place: int) -> None:
        self.volume, self.place, self._own = volume, place, volume.plane(place)
        self.name, self.shape, self.dtype = self._own.name, self._own.shape, self._own.dtype
        self.channels = self._own.channels

    def read(self, window: Window) -> Pixels:
        return self._own.read(window)

    def at_size(self, shape: Shape) -> "VolumePlane":
        """Return the plane and its volume, resampled to `shape`.

        The volume's `step` is in the model's pixels already.
        """
        own = self.volume.plane
        volume = replace(self.volume, plane=lambda place: at_size(own(place), shape))
        return self if shape == self.shape else VolumePlane(volume, self.place)


class LayeredPlane(VolumePlane):
    """A `Raster` that has the plane's neighbours as further channels."""

    def __init__(self, volume: Volume, place: int) -> None:
        super().__init__(volume, place)
        self.channels *= volume.depth.layers

    def read(self, window: Window) -> Pixels:
        return Slab(self.volume, window).layered(self.place)
