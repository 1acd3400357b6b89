"""Reference points: which attribute is their truth, and where on the label maps they lie."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from hmfseg.errors import InputError, UsageError
from hmfseg.io.folders import FoundFile
from hmfseg.io.images.header import Header
from hmfseg.io.images.stored import StoredImage
from hmfseg.io.labels.codes import IGNORED
from hmfseg.io.labels.map_metadata import read_map_metadata
from hmfseg.io.labels.shapes.annotations import Layer, Position, Program
from hmfseg.io.labels.shapes.attributes import classify_by_attribute, read_column
from hmfseg.io.labels.shapes.class_values import OBJECT
from hmfseg.io.labels.shapes.coordinates import Placer
from hmfseg.io.labels.shapes.files import read_shapes
from hmfseg.io.labels.shapes.geojson import GIS
from hmfseg.io.labels.shapes.image_names import ImageNames
from hmfseg.io.labels.shapes.point_table import SUFFIXES, read_point_table
from hmfseg.settings import MaskSettings

# The attributes that `sample` writes. The last two say where a point lies in a folder or a stack.
SAMPLE_ID, CLASS, IMAGE, PLANE = "sample_id", "class", "image", "plane"
DEGREES = "EPSG:4326"

_IN_PIXELS = Program("points", classify_by_attribute, is_upright=True, has_several_files=True)
_CRS_FIELD = re.compile(r"crs|epsg|srid", re.IGNORECASE)
# An attribute that holds what a map said, and so is never taken for the truth unasked.
_MAP_FIELD = re.compile(
    r"(map(ped)?|pred(icted|iction)?|classified|strat(um|a))[ _.-]?(class|label|value|code)?",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class PointCounts:
    """How a file of reference points was read."""

    total: int
    without_class: int
    assumed_crs: str | None  # the system in which coordinates were read, if nothing named one


def is_point_table(path: Path) -> bool:
    """Tell whether a file's name is that of a table, which can hold only points."""
    return path.suffix.lower() in SUFFIXES and not path.is_dir()


def read_truth(
    path: Path,
    maps: Sequence[FoundFile],
    open_map: Callable[[FoundFile], StoredImage],
    settings: MaskSettings,
) -> tuple[list[Layer], PointCounts | None]:
    """Read a file of shapes or a table of points. Count them too, if all its shapes are points."""
    table = read_point_table(path) if is_point_table(path) else None
    if table:
        if not table.points:
            raise InputError(f"{path}: has no points below its header")
        layers = [Layer(path, GIS, table.points, crs=DEGREES if table.are_degrees else None)]
    else:
        layers = read_shapes(path)
    points = [one for layer in layers for one in layer.annotations]
    are_points = points and all(one.geometry == "points" for one in points)
    if not are_points or layers[0].program is not GIS:
        settings.check_no_crs()
        return layers, None

    opened = []
    for found in maps:
        with suppress(InputError):  # which placing the points reports
            opened.append(open_map(found))
    on_maps = [one for one in opened if one.header.grid and one.header.grid.transform]
    layers, assumed = _with_crs(layers, on_maps, settings.crs)

    fields = {name for one in points for name in one.attributes}
    is_sample = fields >= {SAMPLE_ID, CLASS}
    if is_sample and PLANE in fields and opened:
        layers = [_on_planes(layer, opened[0].header) for layer in layers]
    if (is_sample or is_point_table(path)) and IMAGE in fields and not (on_maps or layers[0].crs):
        layers, fields = _by_image(layers, maps), fields - {IMAGE}
    if not settings.class_field:
        others = {name for name in fields if not _MAP_FIELD.fullmatch(name)}
        kept = {CLASS} if is_sample else others or fields
        layers = [_with_attributes(layer, kept) for layer in layers]

    points = [one for layer in layers for one in layer.annotations]
    if is_sample:
        classes = read_column(
            [one.attributes for one in points], settings.class_field or CLASS, path
        )
    else:
        classes = classify_by_attribute(points, settings, path)
    if is_sample and not any(classes):
        raise InputError(
            f"{path}: no point has its true class yet; fill in `{settings.class_field or CLASS}`, "
            "or name the attribute that holds it with --class-field"
        )
    if is_point_table(path) and classes[0] is OBJECT and not settings.objects:
        raise InputError(f"{path}: has no column for the true class; add one named {CLASS}")
    if table and table.is_guessed:
        _check_guessed_names({one.name for one in classes if one and one.name}, opened, path)
    blank = sum(not (one and one.is_class and one.value != IGNORED) for one in classes)
    return layers, PointCounts(len(points), blank, assumed)


def _check_guessed_names(names: set[str], maps: Sequence[StoredImage], path: Path) -> None:
    """Accept letters beyond ASCII in a guessed encoding only where they spell a class of a map."""
    records = filter(None, map(read_map_metadata, maps))
    known = {(entry.name or "").casefold() for record in records for entry in record.entries}
    if odd := sorted(name for name in names if not name.isascii() and name.casefold() not in known):
        raise InputError(
            f"{path}: is not UTF-8 text, and {odd[0]!r} may be misread; save it as CSV UTF-8"
        )


def _with_attributes(layer: Layer, kept: set[str]) -> Layer:
    # The parts of a multipoint go on sharing one mapping.
    shared = {id(one.attributes): one.attributes for one in layer.annotations}
    own = {key: {name: row[name] for name in row if name in kept} for key, row in shared.items()}
    points = [replace(one, attributes=own[id(one.attributes)]) for one in layer.annotations]
    return replace(layer, annotations=points)


def _with_crs(
    layers: list[Layer], on_maps: Sequence[StoredImage], option: str | int | None
) -> tuple[list[Layer], str | None]:
    """Give the layers their coordinate system. Return its name too, if it had to be inferred."""
    first = layers[0]
    is_unnamed = is_point_table(first.path) and not first.crs
    stated = _stated_crs(first) if option is None and is_unnamed else option
    if stated is not None:
        crs = _parsed_crs(str(stated), first.path, on_maps)
        return [replace(layer, crs=crs) for layer in layers], None
    if is_unnamed and any(map(_crs_of, on_maps)):
        crs, name = _only_fitting_crs(first, on_maps)
        return [replace(first, crs=crs)], name
    return layers, None


def _crs_of(stored: StoredImage) -> str | None:
    return stored.header.grid.crs if stored.header.grid else None


def _stated_crs(layer: Layer) -> str | None:
    """Return the coordinate system that a column of a table gives."""
    cells = (one.attributes.items() for one in layer.annotations)
    codes = {
        str(cell) for row in cells for name, cell in row if _CRS_FIELD.fullmatch(name) and cell
    }
    if len(codes) > 1:
        raise InputError(f"{layer.path}: names several coordinate systems; convert them to one")
    return codes.pop() if codes else None


def _parsed_crs(text: str, path: Path, on_maps: Sequence[StoredImage]) -> str:
    """Read a code such as EPSG:32616. Other text is refused, since GDAL would fetch an address."""
    from rasterio import CRS, Env
    from rasterio.errors import CRSError

    if text.casefold() == "map":
        systems = set(filter(None, map(_crs_of, on_maps)))
        if len(systems) != 1:
            raise UsageError(f"--crs map needs maps in one coordinate system, not {len(systems)}")
        return systems.pop()
    if found := re.fullmatch(r"(?:(EPSG|ESRI)[:\s]*)?(\d{4,6})", text.strip(), re.IGNORECASE):
        with Env(), suppress(CRSError):
            return CRS.from_authority((found[1] or "EPSG").upper(), found[2]).to_wkt()
    raise InputError(
        f"{path}: {text!r} is no known coordinate system; "
        "--crs takes a code such as EPSG:32616, or map"
    )


def _only_fitting_crs(layer: Layer, on_maps: Sequence[StoredImage]) -> tuple[str, str]:
    """Return the one system that puts every point on a map, and its name.

    The candidates are the maps' own systems, and longitude and latitude.
    """
    from rasterio import CRS

    systems = {crs: CRS.from_wkt(crs) for crs in filter(None, map(_crs_of, on_maps))}
    points = Placer(layer).points
    if (np.abs(points) <= (360, 90)).all() and not any(s.is_geographic for s in systems.values()):
        systems[DEGREES] = CRS.from_user_input(DEGREES)
    names = {crs: ":".join(one.to_authority() or ["map"]) for crs, one in systems.items()}
    numbered = [replace(one, group=number) for number, one in enumerate(layer.annotations)]
    fitting = {}
    for crs, name in names.items():
        placer = Placer(replace(layer, annotations=numbered, crs=crs))
        if len({one.group for each in on_maps for one in placer.on(each).annotations}) == len(
            points
        ):
            fitting[name] = crs
    if len(fitting) != 1:
        cause = "they fit several" if fitting else "in that of the maps, not all lie on a map"
        raise InputError(
            f"{layer.path}: does not name the coordinate system of its points, and {cause}; give "
            f"it with --crs, which is {next(iter(names.values()))} for {on_maps[0].name}"
        )
    ((name, crs),) = fitting.items()
    return crs, name


def _on_planes(layer: Layer, header: Header) -> Layer:
    """Put each point on the plane that it names, counted from 1 in the file's order."""
    planes = np.arange(header.planes).reshape(header.stack_shape)
    time = header.stack_axes.find("T")
    by_time = np.moveaxis(planes, time, 0) if time >= 0 else planes[None]
    positions = {
        str(plane + 1): Position(depth, frame)
        for (frame, depth), plane in np.ndenumerate(by_time.reshape(len(by_time), -1))
    }
    points = []
    for one in layer.annotations:
        plane = str(one.attributes.get(PLANE)).removesuffix(".0")
        if plane not in positions:
            raise InputError(f"{layer.path}: has a point on plane {plane}, which the maps lack")
        points.append(replace(one, position=positions[plane]))
    return replace(layer, annotations=points)


def _by_image(layers: Sequence[Layer], maps: Sequence[FoundFile]) -> list[Layer]:
    """Give each map a layer of points in pixels. One with no point is still part of the sample."""
    by_name, path = defaultdict(list), layers[0].path
    for one in (one for layer in layers for one in layer.annotations):
        # A GIS shows an image that has no place below the axis.
        by_name[str(one.attributes.get(IMAGE))].append(replace(one, paths=[np.abs(one.paths[0])]))
    named = [Layer(path, _IN_PIXELS, points, (name,)) for name, points in by_name.items()]
    names = ImageNames(maps)
    claimed = {image for layer in named for image in names.of(layer)[0]}
    rest = [found for found in maps if claimed and found not in claimed]
    return named + [Layer(path, _IN_PIXELS, [], (str(found.path.absolute()),)) for found in rest]
