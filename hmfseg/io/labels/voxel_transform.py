"""Deciding which voxel of a mask lies on each voxel of its image.

A transform is a 4 x 4 matrix from the image's (plane, row, column, 1) to the mask's.
"""

import itertools
import math
from collections.abc import Collection

import numpy as np

from hmfseg.arrays import Floats, Indices
from hmfseg.errors import InputError
from hmfseg.io.images.geometry import grid_shape
from hmfseg.io.images.header import REVERSED, Header, VoxelLayout
from hmfseg.io.images.stored import StoredImage

_SAME_PLACE = 0.5  # voxels: any nearer, and the nearest voxel is the same
_ON_LATTICE = 0.02  # voxels: more than float32 affines lose, and too little to come about by chance
_LEAST_SHARED = 0.5  # of the smaller volume: with less, the two are not in the same coordinates

Transforms = dict[tuple[str, str], Floats]  # by the image's form and the mask's


def voxel_transform(image: StoredImage, mask: StoredImage) -> Floats | None:
    """Return the transform from an image's voxels to those of its mask.

    The affines decide if both files have one, and else the order in which they are stored. None
    means that the shapes differ, and nothing says how the two fit together.
    """
    ours, theirs = image.header, mask.header
    first, second = ours.layout, theirs.layout
    if not (
        first
        and second
        and first.convention == second.convention
        and first.affines
        and second.affines
    ):
        return _by_storage(image, mask)
    in_order = np.linalg.solve(_to_file(theirs), _to_file(ours))
    stated = _by_affines(ours, theirs, 1)
    # What the files' bare numbers say, should one of them have the wrong unit or none.
    bare = _by_affines(ours, theirs, (second.millimetres or 1) / (first.millimetres or 1))
    for transforms in stated, bare:
        same = {forms: one for forms, one in transforms.items() if is_same_grid(one, ours, theirs)}
        # A form that was copied from the image, with the voxels in its order, is the best proof.
        for forms, one in same.items():
            is_like = forms[0] == forms[1] or forms == next(iter(transforms))
            if is_like and np.array_equal(np.rint(one), in_order):
                return in_order
        if same:
            return _the_only(same, image, mask)
    # Most Zarr images start at the origin, so there only a mask's lack of a place says anything.
    is_unplaced = _is_at_origin(theirs) or (ours.is_anatomical and _is_at_origin(ours))
    if is_unplaced and is_same_grid(in_order, ours, theirs):
        return in_order
    if _is_identity(theirs) or (
        _is_identity(ours) and second.millimetres and not ours.is_anatomical
    ):
        return None
    if not (first.millimetres and second.millimetres):
        stated = min(stated, bare, key=_change_of_scale)
    inside = {forms: one for forms, one in stated.items() if _overlaps(one, ours, theirs)}
    if not inside:
        raise InputError(
            f"{mask.name}: by its coordinates it lies mostly outside {image.name}; save it with "
            "those of the image"
        )
    cropped = {forms: one for forms, one in inside.items() if _is_on_lattice(one, ours)}
    return _the_only(cropped or inside, image, mask)


def is_same_grid(transform: Floats, ours: Header, theirs: Header) -> bool:
    """Tell whether each voxel of either lies on exactly one voxel of the other."""
    places, last = (np.rint(transform) @ _corners(ours))[:3], grid_shape(theirs) - 1
    ends = [places.min(axis=1), places.max(axis=1)]
    return _is_on_lattice(transform, ours, _SAME_PLACE) and np.array_equal(ends, [0 * last, last])


def flat_transforms(ours: Header, theirs: Header) -> list[Indices]:
    """List the ways in which single slices fit: in the order of the files, and transposed."""
    # Either of the file's two long axes may be the rows, whichever axis has length 1.
    to_file, from_file = _to_file(ours), np.linalg.inv(_to_file(theirs))
    swaps = (np.eye(4)[[*order, 3]] for order in itertools.permutations(range(3)))
    ways = (from_file @ swap @ to_file for swap in swaps)
    return [np.rint(one).astype(int) for one in ways if is_same_grid(one, ours, theirs)]


def _by_storage(image: StoredImage, mask: StoredImage) -> Floats | None:
    """Pair voxel by voxel: as ITK and Fiji give a NIfTI's array, as we do, or as nibabel does."""
    ours, theirs = image.header, mask.header
    to_file, from_file = _to_file(ours), np.linalg.inv(_to_file(theirs))
    orders = {"itk": from_file @ to_file, "ours": np.eye(4)}
    if ours.is_anatomical != theirs.is_anatomical:
        orders["nibabel"] = from_file @ REVERSED @ to_file
    fitting = {name: one for name, one in orders.items() if is_same_grid(one, ours, theirs)}
    chosen = next(iter(fitting.values()), None)
    if chosen is not None and not np.array_equal(chosen, fitting.get("nibabel", chosen)):
        nifti, plain = (image, mask) if ours.is_anatomical else (mask, image)
        names_its_planes = "Z" in plain.header.stack_axes or plain.metadata
        if not ("itk" in fitting and names_its_planes):
            raise InputError(
                f"{plain.name}: its planes could lie along the first or another axis of "
                f"{nifti.name}; save it as a NIfTI with that file's affine, or as an ImageJ or OME "
                "stack whose Z is the third axis"
            )
    return chosen


def _by_affines(ours: Header, theirs: Header, scale: float) -> Transforms:
    """Pair each form with each, the preferred ones first. `scale` multiplies our coordinates."""
    first, second = _layout(ours), _layout(theirs)
    transforms = {
        (own, other): np.linalg.solve(second.affines[other], np.diag([*[scale] * 3, 1]) @ affine)
        for own, affine in first.affines.items()
        for other in second.affines
    }
    if not ours.is_anatomical and grid_shape(ours)[0] == grid_shape(theirs)[0] == 1:
        for transform in transforms.values():
            transform[0] = 1, 0, 0, 0  # a flat image need not have a Z axis
    return transforms


def _the_only(transforms: Transforms, image: StoredImage, mask: StoredImage) -> Floats:
    """Return the placement on which the forms agree, or stop."""
    alike = [one for forms, one in transforms.items() if forms[0] == forms[1]]
    for agreeing in list(transforms.values()), alike if len(alike) == 2 else []:
        if agreeing and _spread(agreeing, mask.header) < _SAME_PLACE:
            return agreeing[0]
    raise InputError(
        f"{mask.name}: the qform and the sform place it differently on {image.name}; in the file "
        "where they disagree, copy the right one over the other, as fslorient -copyqform2sform or "
        "-copysform2qform does"
    )


def _spread(transforms: Collection[Floats], theirs: Header) -> float:
    """Return how far apart the transforms put the mask's corners, in the image's voxels."""
    places = [np.linalg.solve(transform, _corners(theirs)) for transform in transforms]
    return float(np.ptp(places, axis=0).max())


def _change_of_scale(transforms: Transforms) -> float:
    return abs(math.log(np.linalg.norm(next(iter(transforms.values()))[:3, 2])))


def _is_on_lattice(transform: Floats, ours: Header, tolerance: float = _ON_LATTICE) -> bool:
    """Tell whether it only swaps and flips axes, and shifts by whole voxels."""
    whole = np.rint(transform)
    return bool(
        np.array_equal(whole[:3, :3] @ whole[:3, :3].T, np.eye(3))
        and np.abs((transform - whole) @ _corners(ours)).max() <= tolerance
    )


def _overlaps(transform: Floats, ours: Header, theirs: Header) -> bool:
    """Tell whether much of either volume lies in the other."""
    inverse = np.linalg.inv(transform)
    shares = _share_inside(transform, ours, theirs), _share_inside(inverse, theirs, ours)
    return max(shares) >= _LEAST_SHARED


def _share_inside(transform: Floats, ours: Header, theirs: Header) -> float:
    spread = (np.linspace(0, count - 1, 9) for count in grid_shape(ours))
    places = (np.array([(*point, 1) for point in itertools.product(*spread)]) @ transform.T)[:, :3]
    return float(((places >= -0.51) & (places <= grid_shape(theirs) - 0.49)).all(axis=1).mean())


def _corners(header: Header) -> Floats:
    ends = ((0, count - 1) for count in grid_shape(header))
    return np.array([(*corner, 1) for corner in itertools.product(*ends)], float).T


def _layout(header: Header) -> VoxelLayout:
    assert header.layout
    return header.layout


def _to_file(header: Header) -> Floats:
    return header.layout.to_file(grid_shape(header)) if header.layout else np.eye(4)


def _stored_affine(header: Header) -> Floats:
    """Return the preferred affine as the file has it, in its own unit and order of axes."""
    layout = _layout(header)
    affine = next(iter(layout.affines.values())) @ np.linalg.inv(_to_file(header))
    affine[:3] /= layout.millimetres or 1
    return affine @ REVERSED if header.is_anatomical else affine


def _is_at_origin(header: Header) -> bool:
    """Tell whether it states only a voxel size, as when a script saves a diagonal matrix."""
    affine = _stored_affine(header)
    sides = np.diag(affine)
    return bool((sides > 0).all() and np.allclose(affine, np.diag(sides), atol=1e-9))


def _is_identity(header: Header) -> bool:
    """Tell whether it states nothing at all, as when a script saves `np.eye(4)`."""
    return not _layout(header).millimetres and np.allclose(_stored_affine(header), np.eye(4))
