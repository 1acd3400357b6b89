"""ImageJ's ROIs and ROI sets, through roifile."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from math import comb
from pathlib import Path
from typing import Any

import numpy as np

from hmfseg.arrays import Floats
from hmfseg.errors import InputError
from hmfseg.extras import require
from hmfseg.io.labels.legends import LegendEntry
from hmfseg.io.labels.shapes.annotations import Annotation, Layer, Position, Program, as_points
from hmfseg.io.labels.shapes.attributes import cell_label, find_field
from hmfseg.io.labels.shapes.class_values import OBJECT, clean_name
from hmfseg.settings import MaskSettings

_LINES = ("LINE", "FREELINE", "POLYLINE", "ANGLE")
_NOTES = ("TEXT", "ARROW", "IMAGE")  # drawn over a picture, and no part of it
_CURVE_POINTS = 90  # to a quarter of an oval, or a piece of a curve
_SPLINE_FIT = 1  # among a ROI's options
_MOVE, _CLOSE = 0, 4  # steps of a Java path; those between are curves of their own degree
_AUTOMATIC_NAME = re.compile(r"\d{4,}(-\d{4,}){1,2}|roi|roiset|selection", re.IGNORECASE)
_SLICE_IN_NAME = re.compile(r"(\d{4,6})-\d{4,6}-\d{4,6}(?!\d)")  # slice, row and column
_MOST_NUMBERED_CLASSES = 8  # more names that differ only in a number are objects of one class


def _classify(
    annotations: Sequence[Annotation], settings: MaskSettings, path: Path
) -> list[LegendEntry]:
    """Return each ROI's class, from its group, its name or its multi-point counter."""
    field = settings.class_field and find_field(
        settings.class_field, ("name", "group", "counter"), path
    )
    classes = _by_group_or_name(annotations, None if field == "counter" else field)
    counters = [one.attributes.get("counter") for one in annotations]
    if field is None:
        pairs = {pair for pair in zip(classes, counters, strict=True) if pair[1] is not None}
        named = {label for label, _ in pairs}
        if len(pairs) > len(named) > 1:
            raise InputError(
                f"{path}: the counters of its points, and the names or groups of its ROIs, could "
                "both be the class; choose counter, name or group with --class-field"
            )
        field = "counter" if len(pairs) > len(named) else None
    if field != "counter":
        return classes
    are_values = 0 not in counters  # the value 0 would pass for background
    return [
        own
        if counter is None
        else LegendEntry(counter if are_values else None, f"counter {counter}")
        for own, counter in zip(classes, counters, strict=True)
    ]


def _by_group_or_name(annotations: Sequence[Annotation], field: str | None) -> list[LegendEntry]:
    groups = [int(one.attributes["group"]) for one in annotations]
    names = [clean_name(one.attributes["name"]) for one in annotations]
    # The ROI Manager adds -1, -2 to a name that is taken.
    names = [re.sub(r"(?<=.) ?(-\d{1,3})+$", "", name) for name in names]
    names = [OBJECT.name if _AUTOMATIC_NAME.fullmatch(name) else name for name in names]
    if field is None:
        bare = [re.sub(r"[\s_#.-]*\d+$", "", name) or OBJECT.name for name in names]
        words = {name.casefold() for name in bare}
        if len(words) > 1 or len(set(names)) > _MOST_NUMBERED_CLASSES:
            names = bare
        if len(set(groups)) > 1 or (any(groups) and words == {OBJECT.name}):
            field = "group"
    if field == "group":
        return [LegendEntry(group or None, f"group {group}") for group in groups]
    return [cell_label(name) or OBJECT for name in names]


IMAGEJ = Program("ImageJ", _classify, has_several_files=True)


def read_rois(path: Path, members: Sequence[str] = ()) -> list[Layer]:
    """Read one ROI, or those that are `members` of a zip archive."""
    require("formats", f"{path}: reading it", "roifile")
    from roifile import ImagejRoi

    if not members:
        files = [(path.name, path.read_bytes())]
    else:
        with zipfile.ZipFile(path) as archive:
            files = [(member, archive.read(member)) for member in members]
    rois = [(Path(name).stem, ImagejRoi.frombytes(data)) for name, data in files]
    annotations: list[Annotation] = []
    for file_name, roi in rois:
        attributes = {"name": roi.name or file_name, "group": roi.group}
        position = _position(roi, roi.name or file_name)
        if roi.roitype.name == "POINT":
            annotations += _points(roi, attributes, position)
        elif roi.subtype.name not in _NOTES:
            annotations.append(_annotation(roi, attributes=attributes, position=position))
    # ROIs may be saved one by one, in a folder that is named after their image.
    return [Layer(path, IMAGEJ, annotations, also_named=str(path.absolute().parent))]


def _position(roi: Any, name: str) -> Position:
    """Find a ROI's plane, in the order in which ImageJ's `RoiManager.restore` looks for it."""
    if max(roi.c_position, roi.z_position, roi.t_position) > 0:
        depth, time = (at - 1 if at > 0 else None for at in (roi.z_position, roi.t_position))
        return Position(depth, time)
    named = _SLICE_IN_NAME.match(name)
    number = roi.position or (int(named[1]) if named else 0)
    return Position(page=number - 1, may_be_slice=True) if number > 0 else Position()


def _points(roi: Any, attributes: dict[str, Any], position: Position) -> Iterator[Annotation]:
    """Yield each point of a multi-point ROI, with its own counter and stack index."""
    points = as_points(roi.coordinates()) + 0.5  # they count from the centre of the first pixel
    counters, pages = (
        [0] * len(points) if stated is None else stated.tolist()
        for stated in (roi.counters, roi.counter_positions)
    )
    # A slice and a frame hold whatever the number of channels, which a stack index does not.
    is_settled = len(set(pages)) == 1 and None not in (position.depth, position.time)
    for point, counter, page in zip(points, counters, pages, strict=True):
        yield Annotation(
            "points",
            [point[None]],
            attributes=attributes | {"counter": counter},
            position=Position(page=page - 1) if page and not is_settled else position,
        )


def _annotation(roi: Any, **more: Any) -> Annotation:
    kind = roi.roitype.name
    if roi.composite:
        return Annotation("polygon", _rings(roi.multi_coordinates.tolist()), **more)
    if kind in ("RECT", "OVAL"):
        return Annotation("polygon", [_rounded_box(roi, kind == "OVAL")], **more)
    points = as_points(roi.coordinates())
    if roi.options & _SPLINE_FIT:
        points = _spline(points, is_closed=kind not in _LINES)
    if kind in _LINES:  # they count from the centre of the first pixel
        width = max(round(roi.float_stroke_width or roi.stroke_width), 1)
        return Annotation("line", [points + 0.5], width=width, **more)
    return Annotation("polygon", [points], **more)


def _rounded_box(roi: Any, is_oval: bool) -> Floats:
    """Return the outline of an oval, or of a rectangle that may have round corners."""
    corner, size = np.array([roi.xd, roi.yd]), np.array([roi.widthd, roi.heightd])
    if not size.all():
        corner = np.array([roi.left, roi.top])
        size = np.array([roi.right, roi.bottom]) - corner
    radii = (size if is_oval else np.minimum(size, roi.rounded_rect_arc_size)) / 2
    arcs = []
    for quarter, side in enumerate([(1, 1), (-1, 1), (-1, -1), (1, -1)]):
        turn = np.linspace(quarter, quarter + 1, _CURVE_POINTS if radii.any() else 1) * np.pi / 2
        centre = corner + size / 2 + (size / 2 - radii) * side
        arcs.append(centre + radii * np.column_stack([np.cos(turn), np.sin(turn)]))
    return as_points(np.concatenate(arcs))


def _spline(points: Floats, is_closed: bool) -> Floats:
    """Fit a spline through its handles, which are all that the file holds."""
    from scipy.interpolate import CubicSpline

    points = np.concatenate([points, points[:1]]) if is_closed else points
    steps = np.sqrt(np.linalg.norm(np.diff(points, axis=0), axis=1)).clip(1e-3)
    knots = np.append(0, np.cumsum(steps))
    curve = CubicSpline(knots, points, bc_type="periodic" if is_closed else "natural")
    return curve(np.linspace(0, knots[-1], _CURVE_POINTS * len(steps)))


def _rings(path: list[float]) -> list[Floats]:
    """Return the outlines and holes of a composite shape. roifile's function refuses curves."""
    rings: list[list[Any]] = []
    at = 0
    while at < len(path):
        step = int(path[at])
        count = {_MOVE: 1, 1: 1, 2: 2, 3: 3, _CLOSE: 0}[step]
        handles, at = np.reshape(path[at + 1 : at + 1 + 2 * count], (count, 2)), at + 1 + 2 * count
        if step == _MOVE:
            rings.append([])
        if count > 1:
            along, power = np.linspace(0, 1, _CURVE_POINTS)[:, None], np.arange(count + 1)
            shares = along**power * (1 - along) ** (count - power) * [comb(count, k) for k in power]
            handles = shares @ np.vstack([rings[-1][-1], handles])
        rings[-1].extend(handles)
    return [as_points(ring) for ring in rings]
