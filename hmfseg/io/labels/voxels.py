"""Reading a mask on the voxels of its image, where either is a NIfTI or an OME-Zarr."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from hmfseg.arrays import Array, Bools, Floats, Indices
from hmfseg.errors import InputError
from hmfseg.io.images.blocks import BlockReader, sizes_of
from hmfseg.io.images.header import Header
from hmfseg.io.images.stored import Cache, Stored
from hmfseg.io.spool import BLOCK_BYTES, Box
from hmfseg.windows import Window

_SAME_PLACE = 0.25  # voxels
_LEAST_SHARED = 0.5  # of the smaller volume: with less, the two are not in the same coordinates
_REVERSED = np.eye(4)[[2, 1, 0, 3]]


def on_voxels(image: Stored, mask: Stored) -> Stored:
    """By their affines if both have one, and else voxel by voxel as the files store them."""
    ours, theirs = image.header, mask.header
    if not (ours.layout or theirs.layout) or sizes_of(ours)["T"] != sizes_of(theirs)["T"]:
        return mask
    by_place = _by_place(ours, theirs)
    in_files = _to_file(ours), np.linalg.inv(_to_file(theirs))
    ways = [in_files[1] @ in_files[0]]
    if by_place is None:  # as ITK and Fiji give a NIfTI's array, as we do, or as nibabel does
        ways += [np.eye(4)]
        ways += [in_files[1] @ _REVERSED @ in_files[0]] * (_is_nifti(ours) != _is_nifti(theirs))
    elif _is_nifti(ours):
        ways = [by_place, *ways] if _is_placeholder(ours, theirs) else [by_place]
    for way in ways:
        if _is_same_grid(way, _grid(ours), _grid(theirs)):
            return _rearranged(mask, ours, np.rint(way).astype(int))
    if by_place is None:
        return mask
    shared = (
        _share_inside(by_place, ours, theirs),
        _share_inside(np.linalg.inv(by_place), theirs, ours),
    )
    if max(shared) < _LEAST_SHARED:
        raise InputError(
            f"{mask.name}: by its coordinates it lies mostly outside {image.name}; save it with "
            "those of the image"
        )
    lookup = _Lookup(mask, by_place, _grid(ours)[0])
    return replace(
        mask, header=_like(theirs, ours), decode=lookup.numbers, footprint=lookup.covered
    )


def _grid(header: Header) -> Indices:
    return np.array([sizes_of(header)[axis] for axis in "ZYX"])


def _is_nifti(header: Header) -> bool:
    return header.layout is not None and header.layout.kind == "nifti"


def _to_file(header: Header) -> Floats:
    """Only a NIfTI's axes have no names to go by."""
    is_turned = header.layout and header.layout.is_turned
    return header.layout.to_file(_grid(header)) if header.layout and is_turned else np.eye(4)


def _by_place(ours: Header, theirs: Header) -> Floats | None:
    """From the image's (plane, row, column, 1) to the mask's."""
    first, second = ours.layout, theirs.layout
    if not (first and second) or first.affine is None or second.affine is None:
        return None
    return np.linalg.solve(second.affine, first.affine) if first.kind == second.kind else None


def _is_placeholder(*headers: Header) -> bool:
    """Whether one was saved with no thought of its place, as scripts do with `np.eye(4)`."""
    for header in headers:
        assert header.layout
        assert header.layout.affine is not None
        affine = header.layout.affine @ np.linalg.inv(_to_file(header)) @ _REVERSED
        sides = np.diag(affine)
        if (sides > 0).all() and np.allclose(affine, np.diag(sides), atol=1e-9):
            return True
    return False


def _is_same_grid(way: Floats, ours: Indices, theirs: Indices) -> bool:
    whole = np.rint(way)
    corners = np.array([(*ends, 1) for ends in itertools.product(*((0, n - 1) for n in ours))]).T
    places = (whole @ corners)[:3]
    return (
        np.array_equal(whole[:3, :3] @ whole[:3, :3].T, np.eye(3))
        and np.abs((way - whole) @ corners).max() < _SAME_PLACE
        and np.array_equal([places.min(axis=1), places.max(axis=1)], [0 * theirs, theirs - 1])
    )


def _share_inside(way: Floats, ours: Header, theirs: Header) -> float:
    spread = (np.linspace(0, count - 1, 9) for count in _grid(ours))
    places = (np.array([(*point, 1) for point in itertools.product(*spread)]) @ way.T)[:, :3]
    return float(((places >= -0.51) & (places <= _grid(theirs) - 0.49)).all(axis=1).mean())


def _like(theirs: Header, ours: Header) -> Header:
    stack = {"stack_axes": ours.stack_axes, "stack_shape": ours.stack_shape}
    return replace(theirs, shape=ours.shape, layout=ours.layout, **stack)  # type: ignore[arg-type]


def _rearranged(mask: Stored, ours: Header, way: Indices) -> Stored:
    """`way` only swaps and flips axes."""
    if np.array_equal(way, np.eye(4)):
        return mask
    axes = ["ZYX"[index] for index in np.abs(way[:3, :3]).argmax(axis=1)]
    flipped = "".join(axis for axis, row in zip(axes, way, strict=False) if row[:3].sum() < 0)
    own, whole = sizes_of(mask.header, mask.bands), Window.whole(mask.header.shape)
    sizes = dict(zip(("T", *axes, "C"), own.values(), strict=True))

    def load(wanted: list[Box]) -> Iterator[tuple[Box, Array]]:
        cache = Cache()
        for box in wanted:
            planes = range(box[0].start * own["Z"], box[0].stop * own["Z"])[box[1]]
            yield box, np.stack([mask.read(plane, whole, cache) for plane in planes])[None]

    depth = max(BLOCK_BYTES // (whole.area * mask.bands * mask.dtype.itemsize), 1)
    block = 1, min(depth, own["Z"]), *whole.shape, mask.bands
    reader = BlockReader(mask.name, sizes, block, mask.dtype, load, flipped)
    covered = _Lookup(mask, way.astype(float), _grid(ours)[0]).covered if mask.footprint else None
    header = _like(mask.header, ours)
    return replace(mask, header=header, decode=reader, footprint=covered, orientation=1)


@dataclass(frozen=True, slots=True, eq=False)
class _Lookup:
    """Each voxel of the image gets the mask's voxel under its centre."""

    mask: Stored
    way: Floats
    depth: int  # of the image

    def numbers(self, plane: int, window: Window, cache: Cache) -> Array:
        numbers = np.zeros((window.area, self.mask.bands), self.mask.dtype)
        for own, held, ours, theirs in self._parts(plane, window):
            numbers[ours] = self.mask.read(own, held, cache)[theirs]
        return numbers.reshape(*window.shape, -1)

    def covered(self, plane: int, window: Window, cache: Cache) -> Bools:
        covered, footprint = np.zeros(window.area, bool), self.mask.footprint
        for own, held, ours, theirs in self._parts(plane, window):
            covered[ours] = footprint(own, held, cache)[theirs] if footprint else True
        return covered.reshape(window.shape)

    def _parts(
        self, plane: int, window: Window
    ) -> Iterator[tuple[int, Window, Indices, tuple[Indices, Indices]]]:
        """For each plane of the mask that it meets: a window, our pixels, and theirs in that."""
        (time, level), grid = divmod(plane, self.depth), _grid(self.mask.header)
        rows, columns = np.ogrid[window.slices]
        # A centre on the border of two voxels falls into the first.
        places = np.array(
            [
                np.ceil(a * level + b * rows + c * columns + (d - 0.5001))
                for a, b, c, d in self.way[:3]
            ],
            np.int32,
        ).reshape(3, -1)
        inside = np.flatnonzero(((places >= 0) & (places < grid[:, None])).all(axis=0))
        inside = inside[np.argsort(places[0, inside], kind="stable")]
        for ours in np.split(inside, np.flatnonzero(np.diff(places[0, inside])) + 1):
            if ours.size:
                own, down, across = places[:, ours]
                held = Window(
                    *map(int, (down.min(), across.min(), down.max() + 1, across.max() + 1))
                )
                yield (
                    int(time * grid[0] + own[0]),
                    held,
                    ours,
                    (down - held.top, across - held.left),
                )
