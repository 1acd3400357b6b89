"""ImageJ's ROIs and ROI sets, through roifile."""

import zipfile
from math import comb
from pathlib import Path
from typing import Any

import numpy as np

from hmfseg.arrays import Floats
from hmfseg.extras import require
from hmfseg.io.labels.shapes.marks import IMAGEJ, Drawing, Mark, points_of

_LINES = ("LINE", "FREELINE", "POLYLINE", "ANGLE")
_NOTES = ("TEXT", "ARROW", "IMAGE")  # drawn over a picture, and no part of it
_CURVE_POINTS = 90  # to a quarter of an oval, or a piece of a curve
_SPLINE_FIT = 1  # among a ROI's options
_MOVE, _CLOSE = 0, 4  # steps of a Java path; those between are curves of their own degree


def read_rois(path: Path, members: list[str] | None = None) -> list[Drawing]:
    require("formats", f"{path}: reading it", "roifile")
    from roifile import ImagejRoi

    if members is None:
        files = [(path.name, path.read_bytes())]
    else:
        with zipfile.ZipFile(path) as archive:
            files = [(member, archive.read(member)) for member in members]
    rois = [(Path(name).stem, ImagejRoi.frombytes(data)) for name, data in files]
    marks = [_mark(roi, name) for name, roi in rois if roi.subtype.name not in _NOTES]
    return [Drawing(path, IMAGEJ, marks)]


def _mark(roi: Any, file_name: str) -> Mark:
    more: dict[str, Any] = {"attributes": {"name": roi.name or file_name, "group": roi.group}}
    if roi.z_position or roi.t_position:
        more["plane"] = max(roi.z_position - 1, 0), max(roi.t_position - 1, 0)
    elif roi.position > 0:
        more["page"] = roi.position - 1
    kind = roi.roitype.name
    if roi.composite:
        return Mark("area", _rings(roi.multi_coordinates.tolist()), **more)
    if kind in ("RECT", "OVAL"):
        return Mark("area", [_rounded_box(roi, kind == "OVAL")], **more)
    points = points_of(roi.coordinates())
    if roi.options & _SPLINE_FIT and kind != "POINT":
        points = _spline(points, is_closed=kind not in _LINES)
    if kind == "POINT":  # points and lines count from the centre of the first pixel
        return Mark("points", [points + 0.5], **more)
    if kind in _LINES:
        width = max(round(roi.float_stroke_width or roi.stroke_width), 1)
        return Mark("line", [points + 0.5], width=width, **more)
    return Mark("area", [points], **more)


def _rounded_box(roi: Any, is_oval: bool) -> Floats:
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
    return points_of(np.concatenate(arcs))


def _spline(points: Floats, is_closed: bool) -> Floats:
    """The file holds only the handles of a fitted spline."""
    from scipy.interpolate import CubicSpline

    points = np.concatenate([points, points[:1]]) if is_closed else points
    steps = np.sqrt(np.linalg.norm(np.diff(points, axis=0), axis=1)).clip(1e-3)
    knots = np.append(0, np.cumsum(steps))
    curve = CubicSpline(knots, points, bc_type="periodic" if is_closed else "natural")
    return curve(np.linspace(0, knots[-1], _CURVE_POINTS * len(steps)))


def _rings(path: list[float]) -> list[Floats]:
    """The outlines and holes of a composite shape. roifile's own function refuses curves."""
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
    return [points_of(ring) for ring in rings]
