"""Arrays with named axes: reading an `xarray.DataArray`, and labelling the axes of its maps.

Nothing here imports xarray. Whoever holds a DataArray has imported it already.
"""

import math
import re
import sys
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from hmfseg.errors import InputError
from hmfseg.io.arrays import stored_volume
from hmfseg.io.images.ground import size_on_grid
from hmfseg.io.images.header import Grid, Header, stated_names
from hmfseg.io.images.stored import StoredImage
from hmfseg.io.opening import open_stored
from hmfseg.units import METRES, NO_OVERRIDES, Overrides, PixelSize, plain_unit

_LATITUDES, _LONGITUDES = ("lat", "latitude"), ("lon", "long", "longitude")
# In the order in which they are read. The first name of each is the one that we write.
_NAMES = {
    "T": ("time", "t", "frame"),
    "Z": ("z", "plane", "pln", "slice", "depth"),
    "Y": ("y", "row", "rows", "height", "northing", *_LATITUDES),
    "X": ("x", "col", "cols", "column", "columns", "width", "easting", *_LONGITUDES),
    "C": ("channel", "c", "ch", "channels", "band", "bands", "s", "rgb", "variable", "wavelength"),
}
_AXIS_OF = {name: axis for axis, names in _NAMES.items() for name in names}
_GRID_MAPPING = "spatial_ref"  # as rioxarray and odc-geo name the coordinate that holds the CRS
_EVEN = 0.01  # of a step: how far a coordinate may lie from its place on an even grid


@dataclass(frozen=True, slots=True, eq=False)
class NamedAxes:
    """The dimensions and coordinates of a map, in a form that `xarray.Dataset` takes."""

    dims: tuple[Any, ...]  # of the map's array
    order: tuple[Any, ...]  # as the user had them, with those of length 1
    coords: dict[Any, Any]


def stored_stack(array: Any, axes: str, name: str) -> StoredImage:
    """Open an array that has the `axes` of a stack, such as "TZ", before its rows."""
    if not axes:
        return open_stored(array, name)
    shape = array.shape[: len(axes)]
    stored = stored_volume(array.reshape(math.prod(shape), *array.shape[len(axes) :]), name)
    header = replace(stored.header.for_large_maps(), stack_axes=axes, stack_shape=shape)
    return replace(stored, header=header)


def is_data_array(item: object) -> bool:
    """Tell whether this is an `xarray.DataArray`, without importing xarray."""
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(item, xarray.DataArray)


def has_named_axes(item: Any) -> bool:
    """Tell whether it is a DataArray, other than one with xarray's stand-ins `dim_0` and so on."""
    if not is_data_array(item):
        return False
    return item.ndim == 2 or not all(re.fullmatch(r"dim_\d+", str(dim)) for dim in item.dims)


def open_named(array: Any, name: str, overrides: Overrides = NO_OVERRIDES) -> StoredImage:
    """Open a DataArray by its dimensions' names, with what its coordinates and attributes prove."""
    dims = _dims(array, name)
    extra = {dim: 0 for dim in array.dims if dim not in dims.values()}
    values = array.isel(extra).transpose(*dims.values()).values
    stored = stored_stack(values, "".join(axis for axis in dims if axis in "TZ"), name)
    header = _with_channels(_placed(stored.header, array, dims), array, dims, stored.bands)
    fills = [array.attrs.get(key) for key in ("_FillValue", "nodata", "missing_value")]
    nodata = next((float(f) for f in fills if isinstance(f, Real) and math.isfinite(f)), None)
    stored = replace(stored, header=header, nodata=None if values.dtype == bool else nodata)
    return open_stored(stored, name, overrides)


def axes_of(array: Any, name: str) -> NamedAxes:
    """Return the axes that the maps of a DataArray inherit: all but its channels."""
    dims = tuple(dim for axis, dim in _dims(array, name).items() if axis != "C")
    order = tuple(dim for dim in array.dims if dim in dims or _axis(dim) != "C")
    coords = {key: one.variable for key, one in array.coords.items() if set(one.dims) <= {*order}}
    return NamedAxes(dims, order, coords)


def axes_from(header: Header) -> NamedAxes:
    """Name the axes of any other image, with coordinates from its grid or its pixel size."""
    stack = [
        _NAMES[axis][0] if axis in "TZ" else f"axis_{place}" if place else "page"
        for place, axis in enumerate(header.stack_axes)
    ]
    (rows, columns), grid, size = header.shape, header.grid, header.pixel_size
    coords: dict[Any, Any] = {}
    if grid and grid.transform:
        a, b, c, d, e, f = grid.transform
        if not (b or d):  # a turned grid has no coordinates along its axes
            coords = {"y": f + e * (np.arange(rows) + 0.5), "x": c + a * (np.arange(columns) + 0.5)}
        if grid.crs:
            stated = {"crs_wkt": grid.crs, "GeoTransform": " ".join(map(str, (c, a, b, f, d, e)))}
            coords[_GRID_MAPPING] = (), 0, stated
    elif size:
        steps = {"y": (rows, size.down), "x": (columns, size.across)}
        if "z" in stack and header.plane_step:
            steps["z"] = header.stack_shape[stack.index("z")], header.plane_step
        for dim, (count, step) in steps.items():
            coords[dim] = dim, np.arange(count) * step, {"units": size.unit}
    return NamedAxes((*stack, "y", "x"), (*stack, "y", "x"), coords)


def ordered_like(mask: Any, axes: NamedAxes, name: str) -> Any:
    """Put a DataArray in the order of another's coordinates, as where one has south at the top."""
    theirs = {_axis(dim) or dim: dim for dim in axes.dims}
    for axis, dim in _dims(mask, name).items():
        if dim in mask.coords and (wanted := axes.coords.get(theirs.get(axis))) is not None:
            own, wanted = mask[dim].values, np.asarray(wanted)
            if own.shape == wanted.shape and np.array_equal(np.sort(own), np.sort(wanted)):
                mask = mask.isel({dim: np.argsort(own)[np.argsort(np.argsort(wanted))]})
    return mask


def _axis(dim: object) -> str | None:
    return _AXIS_OF.get(str(dim).casefold())


def _dims(array: Any, name: str) -> dict[str, Any]:
    """Return the dimension that stands for each axis, without spare ones of length 1."""
    if array.ndim == 2 and not any(map(_axis, array.dims)):
        return dict(zip("YX", array.dims, strict=True))
    problem = f"{name}: has the dimensions {', '.join(repr(dim) for dim in array.dims)}"
    advice = "rename them to y and x, and to z, time or channel, or select one index of the others"
    found: dict[str, Any] = {}
    for dim, length in array.sizes.items():
        axis = _axis(dim)
        if length == 1 and axis not in ("Y", "X"):
            continue
        if axis is None:
            raise InputError(f"{problem}, and what {dim!r} stands for is not known; {advice}")
        if found.setdefault(axis, dim) != dim:
            both = f"{found[axis]!r} and {dim!r} both stand for {_NAMES[axis][0]}"
            raise InputError(f"{problem}, and {both}; {advice}")
    if not {"Y", "X"} <= found.keys():
        raise InputError(f"{problem}, but an image needs y and x; {advice}")
    return {axis: found[axis] for axis in _NAMES if axis in found}


def _step(array: Any, dim: Any) -> float | None:
    """Return the step of a coordinate, if its numbers are evenly spaced."""
    if dim not in array.coords or array[dim].dtype.kind not in "iuf" or array.sizes[dim] < 2:
        return None
    stored = array[dim].values
    values = stored.astype(float)
    even, step = np.linspace(values[0], values[-1], len(values), retstep=True)
    rounding = np.spacing(np.abs(stored).max()) if stored.dtype.kind == "f" else 0
    is_even = step and np.abs(values - even).max() <= max(_EVEN * abs(step), rounding)
    return float(f"{step:.12g}") if is_even else None


def _placed(header: Header, array: Any, dims: dict[str, Any]) -> Header:
    """Add the grid or the pixel size, if even coordinates come with a CRS or a unit of length."""
    steps = {axis: _step(array, dims[axis]) for axis in "XYZ" if axis in dims}
    if not ((across := steps["X"]) and (down := steps["Y"])):
        return header
    if crs := _crs(array, dims):
        left, top = float(array[dims["X"]][0]) - across / 2, float(array[dims["Y"]][0]) - down / 2
        grid = Grid(crs, (across, 0.0, left, 0.0, down, top))
        size, varies = size_on_grid(grid, header.shape)
        return replace(header, grid=grid, pixel_size=size, size_varies=varies)
    stated = {axis: array[dims[axis]].attrs for axis, step in steps.items() if step}
    units = {axis: plain_unit(own.get("units", own.get("unit"))) for axis, own in stated.items()}
    if not {units["X"], units["Y"]} <= METRES.keys():
        return header
    lengths = {
        axis: abs(steps[axis] or 0) * (METRES[unit] / METRES[units["X"]])
        for axis, unit in units.items()
        if unit in METRES
    }
    return header.calibrated(PixelSize(lengths["X"], lengths["Y"], units["X"], lengths.get("Z")))


def _crs(array: Any, dims: dict[str, Any]) -> str | None:
    """Return the stated CRS as WKT. Bare latitudes and longitudes are taken for WGS 84."""
    mappings = [one.attrs for one in array.coords.values() if not one.dims]
    stated = [own.get(key) for own in mappings for key in ("crs_wkt", _GRID_MAPPING)]
    crs = next(filter(None, [*stated, array.attrs.get("crs")]), None)
    names = str(dims["Y"]).casefold(), str(dims["X"]).casefold()
    if crs is None and names[0] in _LATITUDES and names[1] in _LONGITUDES:
        crs = "EPSG:4326" if np.abs(array[dims["Y"]].values).max() <= 90 else None
    if crs is None:
        return None
    from rasterio import CRS, Env
    from rasterio.errors import CRSError

    # GDAL's general parser would also take the text for a file or an address, and open it.
    text = str(crs.to_wkt() if hasattr(crs, "to_wkt") else crs).strip()
    code = re.fullmatch(r"(?:(?:\+init=)?epsg:)?(\d{1,9})", text, re.IGNORECASE)
    try:
        with Env():
            if code:
                return str(CRS.from_epsg(int(code[1])).to_wkt())
            return str((CRS.from_proj4 if text.startswith("+") else CRS.from_wkt)(text).to_wkt())
    except CRSError:
        return None  # it proves nothing


def _with_channels(header: Header, array: Any, dims: dict[str, Any], bands: int) -> Header:
    """Add the channels' names, and the scale of numbers that have not been unpacked."""
    listed = array[dims["C"]].values.tolist() if "C" in dims else []
    for names in listed, array.attrs.get("long_name"):  # where rioxarray keeps them
        is_text = isinstance(names, list | tuple) and all(isinstance(one, str) for one in names)
        if is_text and len(names) == bands:
            header = replace(header, channel_names=stated_names(list(names)))
            break
    scale, offset = array.attrs.get("scale_factor", 1), array.attrs.get("add_offset", 0)
    is_packed = array.dtype.kind in "iu" and isinstance(scale, Real) and isinstance(offset, Real)
    if is_packed and (scale, offset) != (1, 0):
        return replace(header, scales=(float(scale),) * bands, offsets=(float(offset),) * bands)
    return header
