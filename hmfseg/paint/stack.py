"""Finding one's way among the planes of a stack."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from hmfseg.io.images.header import Header

_AXIS_NAMES = {"T": "Time", "R": "Position", "M": "Position", "P": "Position"}
_MOST_LISTED = 12


@dataclass(frozen=True, slots=True)
class StackAxis:
    """One axis of a stack, such as depth or time."""

    name: str
    size: int
    stride: int  # in planes

    def at(self, plane: int) -> int:
        """Return a plane's place along this axis."""
        return plane // self.stride % self.size

    def moved(self, plane: int, to: int) -> int:
        """Return the plane at place `to` of this axis, or at its nearer end."""
        return plane + (min(max(to, 0), self.size - 1) - self.at(plane)) * self.stride


def stack_axes(header: Header) -> list[StackAxis]:
    """List the axes with more than one place. The first is the depth, if there is one."""
    depth, shape = header.depth_axis(assumed=True), header.stack_shape
    axes = []
    for number in sorted(range(len(shape)), key=lambda number: (number != depth, -number)):
        letter = header.stack_axes[number]
        name = "Plane" if number == depth else _AXIS_NAMES.get(letter, f"Axis {letter}")
        axes.append(StackAxis(name, shape[number], int(np.prod(shape[number + 1 :]))))
    return [axis for axis in axes if axis.size > 1]


def opening_plane(header: Header, painted: Collection[int]) -> int:
    """Choose the first plane with strokes, or else the middle, as ends are often empty."""
    planes = header.volume_of(0, assumed=True)
    return min(painted, default=planes[len(planes) // 2])


def describe_position(header: Header, plane: int, painted: Collection[int]) -> str:
    """Describe a plane's place: "Plane 3 of 20, time 1 of 5. Strokes on: 3, 9", say."""
    if not (axes := stack_axes(header)):
        return ""
    place = ", ".join(f"{axis.name} {axis.at(plane) + 1} of {axis.size}" for axis in axes)
    along = [axes[0].at(p) for p in painted if axes[0].moved(plane, axes[0].at(p)) == p]
    nearest = sorted(along, key=lambda at: abs(at - axes[0].at(plane)))[:_MOST_LISTED]
    marks = [str(at + 1) for at in sorted(nearest)]
    if others := len(painted) - len(marks):
        marks.append(f"{'and ' * bool(marks)}{others} elsewhere")
    return f"{place.capitalize()}. Strokes on: {', '.join(marks) or 'none'}"
