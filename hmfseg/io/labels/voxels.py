"""Reading a mask on the voxels of its image, where either is a NIfTI or an OME-Zarr."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from hmfseg.arrays import Array, Floats, Indices
from hmfseg.errors import InputError
from hmfseg.io.images.blocks import BlockReader, sizes_of
from hmfseg.io.images.geometry import grid_shape, with_recorded_layout
from hmfseg.io.images.header import Header
from hmfseg.io.images.stored import Cache, StoredImage
from hmfseg.io.labels.orientation import fits_clearly_better
from hmfseg.io.labels.resampling import Lookup, NearestNeighbour
from hmfseg.io.labels.voxel_transform import flat_transforms, is_same_grid, voxel_transform
from hmfseg.io.spool import BLOCK_BYTES, Box
from hmfseg.io.zarr_folders import is_label_image
from hmfseg.windows import Window


def on_voxels(image: StoredImage, mask: StoredImage) -> StoredImage:
    """Lay a mask on its image's voxels. Its `footprint` is False where it does not reach."""
    check_holds_labels(mask, image)
    image, placed = with_recorded_layout(image, mask), with_recorded_layout(mask, image)
    ours, theirs = image.header, placed.header
    if not (ours.layout or theirs.layout) or sizes_of(ours)["T"] != sizes_of(theirs)["T"]:
        return mask
    if _is_flat_nifti_and_picture(image, placed):
        return _by_rows_or_columns(image, mask, theirs)
    transform = voxel_transform(image, placed)
    if transform is None:
        return mask
    if is_same_grid(transform, ours, theirs):
        return _transposed(mask, ours, np.rint(transform).astype(int))
    lookup = _nearest_voxels(mask, transform, ours)
    return replace(
        mask, header=_like(theirs, ours), decode=lookup.numbers, footprint=lookup.covered
    )


def _is_flat_nifti_and_picture(image: StoredImage, mask: StoredImage) -> bool:
    """Tell whether one is a single slice, and the other does not say along which axis rows run."""
    nifti, plain = (image, mask) if image.header.is_anatomical else (mask, image)
    is_bare = not (plain.header.layout or plain.metadata or plain.holds_codes)
    is_flat = nifti.header.planes == plain.header.planes == 1
    return nifti.header.is_anatomical and is_bare and is_flat


def _by_rows_or_columns(image: StoredImage, mask: StoredImage, theirs: Header) -> StoredImage:
    """Read a picture's rows as a NIfTI's second axis, as ITK does, or first, as nibabel does.

    The size decides where it can. A square is read as ITK does, unless the image contradicts that.
    """
    ways = [_transposed(mask, image.header, one) for one in flat_transforms(image.header, theirs)]
    if len(ways) == 2 and fits_clearly_better(image, ways[1], ways[0]):
        raise InputError(
            f"{mask.name}: fits {image.name} only with its rows and columns swapped, as in "
            "nibabel's array; transpose the picture, or save both as NIfTI with one affine"
        )
    return ways[0] if ways else mask


def with_slices_first(image: StoredImage, mask: StoredImage) -> StoredImage:
    """Read a TIFF of nibabel's (i, j, k) array, whose slices pass for channels, as (k, j, i)."""
    header = with_recorded_layout(image, mask).header
    layout, own = header.layout, mask.header
    is_plain_stack = not (own.map_format.is_picture or own.map_format.convention)
    if not (layout and header.is_anatomical and is_plain_stack):
        return mask
    sizes = sizes_of(header)
    depth, rows, columns = (sizes[axis] for axis in layout.axes)
    is_last = mask.bands > 1 and mask.channel_axis is None
    if not is_last or (own.planes, *own.shape, mask.bands) != (1, columns, rows, depth):
        return mask

    def decode(plane: int, window: Window, cache: Cache) -> Array:
        turned = Window(window.left, window.top, window.right, window.bottom)
        return mask.read(0, turned, cache)[..., plane : plane + 1].swapaxes(0, 1)

    stack = replace(own, shape=(rows, columns), stack_axes="Z", stack_shape=(depth,))
    return replace(mask, header=stack, bands=1, alpha="no", decode=decode, orientation=1)


def check_holds_labels(mask: StoredImage, image: StoredImage | None = None) -> None:
    """Refuse an OME-Zarr that is known to hold intensities, as it is if it is the image itself."""
    if not mask.header.map_format.is_folder:
        return
    path = Path(mask.name)
    is_the_image = image is not None and Path(image.name).resolve() == path.resolve()
    is_labels = is_label_image(path)
    if is_labels is False or (is_labels is None and is_the_image):
        raise InputError(f"{path}: is an OME-Zarr image with no label image in its labels group")


def _like(theirs: Header, ours: Header) -> Header:
    header = replace(theirs, stack_axes=ours.stack_axes, stack_shape=ours.stack_shape)
    return replace(header, shape=ours.shape, layout=ours.layout)


def _transposed(mask: StoredImage, ours: Header, transform: Indices) -> StoredImage:
    """Apply a transform that only swaps and flips axes."""
    if np.array_equal(transform, np.eye(4)):
        return mask
    axes = ["ZYX"[index] for index in np.abs(transform[:3, :3]).argmax(axis=1)]
    flipped = "".join(axis for axis, row in zip(axes, transform, strict=False) if row[:3].sum() < 0)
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
    lookup = _nearest_voxels(mask, transform.astype(float), ours)
    covered = lookup.covered if mask.footprint else None
    header = _like(mask.header, ours)
    return replace(mask, header=header, decode=reader, footprint=covered, orientation=1)


def _nearest_voxels(mask: StoredImage, transform: Floats, image: Header) -> NearestNeighbour:
    """Return a reader that gives each voxel of the image the mask's voxel under its centre."""
    depth, grid = grid_shape(image)[0], grid_shape(mask.header)

    def lookups(plane: int, window: Window) -> Iterator[Lookup]:
        time, level = divmod(plane, depth)
        rows, columns = np.ogrid[window.slices]
        # A centre on the border of two voxels falls into the first.
        along = [a * level + b * rows + c * columns + (d - 0.5001) for a, b, c, d in transform[:3]]
        places = np.ceil(along).astype(np.int32).reshape(3, -1)
        inside = np.flatnonzero(((places >= 0) & (places < grid[:, None])).all(axis=0))
        inside = inside[np.argsort(places[0, inside], kind="stable")]
        for group in np.split(inside, np.flatnonzero(np.diff(places[0, inside])) + 1):
            if group.size:  # the pixels that fall on one plane of the mask
                levels, down, across = places[:, group]
                pixels, own = np.divmod(group, window.shape[1]), int(time * grid[0] + levels[0])
                yield Lookup(np.s_[:, :], pixels, own, down, across)

    return NearestNeighbour(mask, lookups)
