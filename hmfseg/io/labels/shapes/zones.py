"""Shapes as the zones of `measure`: reading them, naming them, and laying them on label maps."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from hmfseg.arrays import Bools, Floats
from hmfseg.errors import InputError
from hmfseg.io.folders import FoundFile, walk
from hmfseg.io.images.stored import StoredImage, reading
from hmfseg.io.labels.codes import BOXED
from hmfseg.io.labels.legends import LegendEntry
from hmfseg.io.labels.shapes.annotations import Annotation, Layer
from hmfseg.io.labels.shapes.attributes import find_field
from hmfseg.io.labels.shapes.class_values import clean_name
from hmfseg.io.labels.shapes.coordinates import PlacedShapes
from hmfseg.io.labels.shapes.files import has_shape_suffix, holds_shapes
from hmfseg.io.labels.shapes.footprints import footprints
from hmfseg.io.labels.shapes.placement import Placement
from hmfseg.io.labels.shapes.rasterize import in_window
from hmfseg.io.labels.shapes.regions import can_serve_all, read_areas
from hmfseg.windows import Shape, Window


@dataclass(frozen=True, slots=True, eq=False)
class ZoneShapes:
    """The shapes of a file or a folder, as zones.

    The value of a shape's label is the index of its zone. Its one attribute, `share`, is its part
    of that zone's area in its layer.
    """

    path: Path
    layers: list[Layer]
    names: list[str]  # of the zones, in the order of their first shapes
    repeated: list[str]  # the names that several shapes of one layer have

    @classmethod
    def read(cls, path: Path, field: str | None) -> "ZoneShapes":
        """Read the shapes that have an area, and name them by the attribute `field`."""
        layers = [layer for file in _files(path) for layer in read_areas(file, "a zone")]
        features = [{one.group or one: one for one in layer.annotations} for layer in layers]
        field = _name_field([list(own.values()) for own in features], field, path)
        indices: dict[str, int] = {}
        named, repeated = [], []
        for layer, own in zip(layers, features, strict=True):
            if field and not any(field in one.attributes for one in own.values()):
                continue  # another layer of the file, such as provinces beside districts
            names = {
                key: _name(one, field) or (f"shape {number}" if field else str(number))
                for number, (key, one) in enumerate(own.items(), 1)
                if not (one.label and one.label.value == BOXED)
            }
            repeated += [name for name, count in Counter(names.values()).items() if count > 1]
            parts = [(one, names.get(one.group or one), _area(one)) for one in layer.annotations]
            totals: dict[str | None, float] = defaultdict(float)
            for _, name, area in parts:
                totals[name] += area
            annotations = [
                replace(
                    one,
                    label=LegendEntry(indices.setdefault(name, len(indices)), name),
                    attributes={"share": area and area / totals[name]},
                )
                for one, name, area in parts
                if name
            ]
            named.append(replace(layer, annotations=annotations))
        return cls(path, named, list(indices), list(dict.fromkeys(repeated)))

    def place(self, maps: Mapping[FoundFile, StoredImage]) -> dict[FoundFile, "PlacedZones"]:
        """Lay the zones on each map that they meet or are named for. There must be one."""
        is_alone = not self.path.is_dir()
        is_for_all = is_alone and can_serve_all(self.layers)
        placed: dict[FoundFile, dict[Layer, PlacedShapes]] = {}
        problems = []
        for group in [[one] for one in maps] if is_for_all else [list(maps)]:
            placement = Placement(group, maps.__getitem__, one_image=True)
            placement.place(self.layers, is_alone)
            placed |= placement.placed
            problems += [message for _, message in placement.problems]
        if not placed:
            first, *others = (stored.name for stored in maps.values())
            cause = problems[0] if problems else f"{self.path}: has only boxes"
            raise InputError(f"no zone overlaps {first}{' or the others' * bool(others)}: {cause}")
        if problems and not is_for_all:
            raise InputError(problems[0])
        for stored in map(maps.__getitem__, placed):
            if stored.header.layout and stored.header.layout.is_reoriented:
                raise InputError(f"{self.path}: shapes cannot be placed on {stored.name}")
        return {found: PlacedZones(list(own.values())) for found, own in placed.items()}


class PlacedZones:
    """The zones that meet one map, in its pixels."""

    def __init__(self, layers: Sequence[PlacedShapes]) -> None:
        self._layers, self.shapes = layers, PlacedShapes.joined(layers)

    def cut_areas(self, shape: Shape) -> dict[int, float]:
        """Return the whole area, in pixels, of each zone that reaches beyond this shape."""
        areas: dict[int, float] = defaultdict(float)
        for layer in self._layers:
            by_zone = defaultdict(list)
            for one in layer.annotations:
                by_zone[_zone(one)].append(one)
            for zone, parts in by_zone.items():
                # Parts that miss the map were not placed, so they take the scale of the others.
                share = sum(one.attributes["share"] for one in parts)
                corners = np.concatenate([ring for one in parts for ring in one.paths])
                is_beyond = corners.min() < 0 or (corners > shape[::-1]).any()
                if share and (is_beyond or not math.isclose(share, 1)):
                    areas[zone] += sum(map(_area, parts)) / share
        return areas

    def footprints(self, chosen: Bools, window: Window) -> Iterator[tuple[int, Window, Bools]]:
        """Yield each zone of the `chosen` shapes in a window: its index, a box, and its pixels."""
        by_zone = defaultdict(list)
        for index, box in in_window(self.shapes, chosen, window):
            annotation = self.shapes.annotations[index]
            by_zone[_zone(annotation)].append((annotation, box))
        pixels = footprints(part for parts in by_zone.values() for part in parts)
        for zone, parts in by_zone.items():
            edges = [(box.top, box.left, box.bottom, box.right) for _, box in parts]
            tops, lefts, bottoms, rights = zip(*edges, strict=True)
            whole = Window(min(tops), min(lefts), max(bottoms), max(rights))
            inside = np.zeros(whole.shape, bool)
            for _, box in parts:
                inside[box.within(whole).slices] |= next(pixels)
            yield zone, whole, inside


def _files(path: Path) -> list[Path]:
    with reading(str(path)):
        files = list(filter(holds_shapes, walk(path))) if path.is_dir() else [path]
    if not (files and has_shape_suffix(files[0])):
        raise InputError(
            f"{path}: holds no shapes; --zones takes polygons, as in a GeoPackage, a Shapefile, "
            "GeoJSON or a set of ROIs"
        )
    return files


def _name_field(
    layers: Sequence[Sequence[Annotation]], field: str | None, path: Path
) -> str | None:
    """Return the attribute that names the zones, given one annotation of each shape in each layer.

    By default that is `name`, or else the only attribute, or else the only text that tells the
    shapes apart.
    """
    shapes = [one for layer in layers for one in layer]
    fields = list(dict.fromkeys(name for one in shapes for name in one.attributes))
    if field:
        return find_field(field, fields, path)
    filled = [name for name in fields if any(_text(one.attributes.get(name)) for one in shapes)]
    if titled := [name for name in filled if name.casefold() == "name"]:
        return titled[0]
    if not filled or any("classification" in one.attributes for one in shapes):  # from QuPath
        return None

    def tells_apart(name: str) -> bool:
        columns = [[one.attributes.get(name) for one in layer] for layer in layers]
        is_text = all(isinstance(cell, str) for cells in columns for cell in cells)
        return is_text and all(len(set(cells)) == len(cells) for cells in columns)

    fitting = filled if len(filled) == 1 else list(filter(tells_apart, filled))
    if len(fitting) != 1:
        listed = ", ".join(f"{name} ({_text(shapes[0].attributes.get(name))})" for name in filled)
        raise InputError(
            f"{path}: several attributes could name the zones: {listed}; "
            "choose one with --zone-field"
        )
    return fitting[0]


def _name(shape: Annotation, field: str | None) -> str:
    return _text(shape.attributes.get(field or "")) or _text(shape.label and shape.label.name)


def _text(cell: object) -> str:
    if isinstance(cell, float) and not cell % 1 > 0:  # a whole number, or an empty cell
        cell = int(cell) if math.isfinite(cell) else None
    return "" if cell is None else clean_name(str(cell))


def _zone(annotation: Annotation) -> int:
    assert annotation.label
    return annotation.label.value or 0


def _area(annotation: Annotation) -> float:
    """Return a polygon's area, in which a ring within the first one's box is a hole."""
    if annotation.geometry != "polygon":
        return 0

    def enclosed(ring: Floats) -> float:
        across, down = (ring - ring[0]).T
        return abs(float(across[:-1] @ down[1:] - across[1:] @ down[:-1])) / 2

    first, *others = annotation.paths
    return enclosed(first) + sum(
        enclosed(ring) * (-1 if ((first.min(0) <= ring) & (ring <= first.max(0))).all() else 1)
        for ring in others
    )
