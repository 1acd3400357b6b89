"""The one description of an image, which every reader gives."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hmfseg.arrays import Floats
from hmfseg.io.format_table import PNG, TIFF, Convention, Format
from hmfseg.io.images.dialects import Dialect, size_fields, stated_step, without_pixel_size
from hmfseg.units import METRES, PixelSize, plain_unit
from hmfseg.windows import Shape

Coefficients = tuple[float, float, float, float, float, float]

REVERSED = np.eye(4)[[2, 1, 0, 3]]  # between (k, j, i, 1) and (i, j, k, 1)
NO_SHEAR = (0.0, 0.0, 0.0)
INCH = 2  # as a TIFF's resolution unit
# Cameras, editors and scanners write resolutions up to this, whatever the picture shows.
_MOST_PRINT_DPI = 1201
_UNNAMED_AXES = ("Q", "I")  # as tifffile calls the pages of a plain TIFF


@dataclass(frozen=True, slots=True)
class Grid:
    """Where the pixels lie on a map."""

    crs: str | None  # WKT; None with a bare world file
    transform: Coefficients | None  # affine a to f; None with only control points or RPCs
    gcps: tuple[tuple[float, float, float, float, float], ...] = ()  # row, column, x, y, z
    rpcs: dict[str, str] = field(default_factory=dict, hash=False)  # in GDAL's words


@dataclass(frozen=True, slots=True, eq=False)
class VoxelLayout:
    """How a NIfTI or an OME-Zarr stores the planes (Z), rows (Y) and columns (X) that we see."""

    convention: Convention
    axes: str  # slowest first; of a NIfTI, only those of space
    flipped: str  # those that run the other way in the file
    # From (plane, row, column, 1) to millimetres, or to the file's numbers if it has no unit.
    # A NIfTI has its "sform" and its "qform", in that order, as far as it states them.
    affines: dict[str, Floats]
    millimetres: float | None  # in the file's unit of length; None if it states none
    record: bytes = b""  # what its maps inherit, in the format's own terms

    @property
    def is_reoriented(self) -> bool:
        """Whether programs that read the bare array see other planes than we do."""
        return self.convention.is_anatomical and (self.axes, self.flipped) != ("ZYX", "")

    def to_file(self, sizes: Any) -> Floats:
        """Return the matrix from (plane, row, column, 1), of these sizes, to the file's indices.

        Those are (k, j, i, 1) in a NIfTI. An OME-Zarr names its axes, so they stay as they are.
        """
        if not self.is_reoriented:
            return np.eye(4)
        matrix = np.diag([0.0, 0, 0, 1])
        for row, axis in zip(matrix, self.axes, strict=False):
            own = "ZYX".index(axis)
            row[[own, 3]] = (-1, sizes[own] - 1) if axis in self.flipped else (1, 0)
        return matrix


@dataclass(frozen=True, slots=True)
class Header:
    """What a file says of its image, and the maps of that image inherit."""

    shape: Shape  # upright
    map_format: Format = PNG  # in which its maps are written
    tiled: bool = False
    stack_axes: str = ""  # such as "TZ"; planes are counted with the last axis fastest
    stack_shape: tuple[int, ...] = ()
    resolution: tuple[float, float] | None = None  # pixels a unit, across and down
    resolution_unit: int = 1  # as in TIFF: 1 is unstated, 2 the inch, 3 the centimetre
    dialect: Dialect = "plain"
    calibration: dict[str, Any] = field(default_factory=dict)  # in the dialect's own words
    grid: Grid | None = None
    pixel_size: PixelSize | None = None
    size_varies: bool = False  # the projection distorts, and `pixel_size` is only a typical one
    bare_step: float | None = None  # between planes, in pixels, where a file's scale has no unit
    # Slopes of a slanted grid, as from a tilted CT gantry: across for each length down, and
    # across and down for each length between planes.
    shear: tuple[float, float, float] = NO_SHEAR
    channel_names: tuple[str, ...] = ()  # empty, or one a band
    # Empty, or one a band: a stored number stands for number * scale + offset.
    scales: tuple[float, ...] = ()
    offsets: tuple[float, ...] = ()
    turned_by: int = 0  # the EXIF orientation that was applied, if it changes anything
    channel_pages: int = 1  # the pages of a TIFF that hold one plane
    data_bar: int = 0  # rows at the bottom in which a microscope wrote its settings
    layout: VoxelLayout | None = None
    # Of a map in another format than its NIfTI or OME-Zarr: that file's affines, for its metadata.
    source_geometry: dict[str, Any] | None = None
    slice_names: tuple[str, ...] = ()  # of the files that are its planes

    @property
    def planes(self) -> int:
        return math.prod(self.stack_shape)

    def depth_axis(self, assumed: bool = False) -> int | None:
        """Return the place of Z in `stack_axes`.

        A last axis with no name stands for Z if a step is given or a volume is `assumed`.
        """
        if "Z" in self.stack_axes:
            return self.stack_axes.index("Z")
        if self.stack_axes.endswith(_UNNAMED_AXES) and (assumed or self.plane_step):
            return len(self.stack_axes) - 1
        return None

    def as_volumes(self) -> "Header":
        """Give the name Z to the axis that is assumed to be Z."""
        if "Z" in self.stack_axes or self.depth_axis(assumed=True) is None:
            return self
        return replace(self, stack_axes=self.stack_axes[:-1] + "Z")

    def volume_of(self, plane: int, assumed: bool = False) -> range:
        """Return the planes of the same time point and position, in Z order."""
        axis = self.depth_axis(assumed)
        if axis is None:
            return range(plane, plane + 1)
        depth, stride = self.stack_shape[axis], math.prod(self.stack_shape[axis + 1 :])
        first = plane - plane // stride % depth * stride
        return range(first, first + depth * stride, stride)

    def volumes(self, assumed: bool = False) -> list[range]:
        """List the planes of each volume. Without a Z axis, each plane is a volume."""
        return list(dict.fromkeys(self.volume_of(plane, assumed) for plane in range(self.planes)))

    @property
    def plane_step(self) -> float | None:
        """The distance between the planes of a volume, in the unit of `pixel_size`."""
        size = self.pixel_size
        if size is None or size.step:
            return size.step if size else None
        step, unit = stated_step(self.dialect, self.calibration)
        unit = plain_unit(unit)
        if unit != size.unit and not {unit, size.unit} <= METRES.keys():
            return None
        try:
            step = abs(float(step or 0)) * METRES.get(unit, 1) / METRES.get(size.unit, 1)
        except ValueError:
            return None
        return step if 0 < step < math.inf else None

    @property
    def voxel_edges(self) -> Floats:
        """The matrix from a step in (planes, rows, columns) to lengths along perpendicular axes.

        It is diagonal unless the grid is sheared. An unknown side counts as 1.
        """
        if (size := self.pixel_size) is None:
            return np.eye(3)
        slopes = np.eye(3)
        slopes[[2, 2, 1], [1, 0, 0]] = self.shear
        return slopes * [self.plane_step or 1, size.down, size.across]

    @property
    def pixel_area(self) -> float | None:
        return None if self.pixel_size is None else self.pixel_size.across * self.pixel_size.down

    @property
    def area_unit(self) -> str | None:
        return None if self.pixel_size is None else f"{self.pixel_size.unit}2"

    @property
    def pixels_key(self) -> str:
        """A text that changes when a program resizes or reprojects the image."""
        transform = self.grid.transform if self.grid else None
        return " ".join(f"{number + 0.0:.9g}" for number in (*self.shape, *(transform or ())))

    def calibrated(self, size: PixelSize | None) -> "Header":
        """Set another pixel size, in words that the maps will pass on to other programs."""
        header = replace(self, pixel_size=size, size_varies=False, resolution=None, bare_step=None)
        header = replace(header, shear=NO_SHEAR)
        if size and size.step and self.stack_axes in _UNNAMED_AXES:
            header = replace(header, stack_axes="Z")  # or its maps could not hold the step
        if self.grid:
            return header
        if size is None:
            return replace(
                header, resolution_unit=1, calibration=without_pixel_size(self.calibration)
            )
        if self.map_format.is_picture:
            inch = METRES["inch"] / METRES[size.unit]
            dpi = inch / size.across, inch / size.down
            fits = min(dpi) >= 1 and max(dpi) < 1e8  # a PNG counts whole pixels a metre
            return replace(header, resolution=dpi if fits else None, resolution_unit=INCH)
        return replace(header, **size_fields(self.dialect, self.calibration, size))

    def in_format(self, map_format: Format) -> "Header":
        """Return the header for maps of another format, with the pixel size in its own terms."""
        size, header = self.pixel_size, replace(self, map_format=map_format)
        if map_format.is_picture == self.map_format.is_picture:
            return header
        if size and (not map_format.is_picture or size.unit in METRES):
            return header.calibrated(size)
        keeps_resolution = not map_format.is_picture or header.resolution_unit == INCH
        return header if keeps_resolution else replace(header, resolution=None)

    def for_large_maps(self) -> "Header":
        """Return the header for maps that no picture can hold, which become TIFFs."""
        return self.in_format(TIFF) if self.map_format.is_picture else self

    @property
    def is_anatomical(self) -> bool:
        """Whether it is a scan with no natural planes, which may be viewed along any axis."""
        return self.layout is not None and self.layout.convention.is_anatomical


def size_from_dpi(across: float, down: float) -> PixelSize | None:
    """Convert dots an inch to a pixel size, unless they may be meant for screen or print."""
    if min(across, down) <= _MOST_PRINT_DPI:
        return None
    return PixelSize(25400 / across, 25400 / down, "um")


def stated_names(names: list[str]) -> tuple[str, ...]:
    """Tidy channel names, and drop those that only count, as "Band 1" and "Channel:0:1" do."""
    names = [" ".join(name.split()) for name in names]
    words = {name.rstrip("0123456789").strip(" _:-").casefold() for name in names}
    numbers = [name[len(name.rstrip("0123456789")) :] for name in names]
    if len(words) == 1 and words <= {"", "band", "c", "ch", "channel", "channel:0", "layer"}:
        counted = [int(number) - place for place, number in enumerate(numbers) if number]
        if set(counted) in (set(), {0}, {1}):
            return ()
    return tuple(names)
