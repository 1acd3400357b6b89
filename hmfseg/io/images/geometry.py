"""The affines of a NIfTI or an OME-Zarr, kept in the metadata of a map that has another format."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from hmfseg.arrays import Indices
from hmfseg.io.format_table import convention_named
from hmfseg.io.images.blocks import sizes_of
from hmfseg.io.images.header import REVERSED, Header, VoxelLayout
from hmfseg.io.images.stored import StoredImage, reading

GEOMETRY = "geometry"  # its key in the metadata


def grid_shape(header: Header) -> Indices:
    """Return the planes, rows and columns of one volume."""
    return np.array([sizes_of(header)[axis] for axis in "ZYX"])


def geometry_record(header: Header) -> dict[str, Any] | None:
    """Describe where a map lies. Each affine takes its (column, row, plane, 1), as in a NIfTI."""
    layout, shape = header.layout, grid_shape(header)
    if not (layout and layout.affines):
        return None
    to_file = layout.to_file(shape)
    to_unit = np.diag([*[1 / (layout.millimetres or 1)] * 3, 1])
    to_unit = to_unit if layout.convention.is_anatomical else to_unit @ REVERSED  # x first
    return {
        "format": layout.convention.name,
        "shape": (np.abs(to_file[:3, :3]) @ shape).astype(int).tolist(),
        "millimetres": layout.millimetres,
        "affines": {
            form: (to_unit @ affine @ np.linalg.inv(to_file) @ REVERSED).tolist()
            for form, affine in layout.affines.items()
        },
    }


def with_recorded_layout(stored: StoredImage, other: StoredImage) -> StoredImage:
    """Give a map the layout of the file that it came from, unless its own format is `other`'s.

    The record is ignored if a program has changed the map's shape since.
    """
    own, theirs = stored.header.layout, other.header.layout
    if own and (own.is_reoriented or (theirs and own.convention == theirs.convention)):
        return stored
    with reading(stored.name):
        recorded = json.loads(stored.metadata or "{}").get(GEOMETRY)
        if not recorded or recorded["shape"] != grid_shape(stored.header).tolist():
            return stored
        from_unit = np.diag([*[recorded["millimetres"] or 1] * 3, 1])
        convention = convention_named(recorded["format"])
        from_unit = from_unit if convention.is_anatomical else from_unit @ REVERSED
        affines = {form: from_unit @ each @ REVERSED for form, each in recorded["affines"].items()}
        layout = VoxelLayout(convention, "ZYX", "", affines, recorded["millimetres"])
    return replace(stored, header=replace(stored.header, layout=layout))
