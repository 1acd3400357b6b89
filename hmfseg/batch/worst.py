"""Drawing thumbnails of the least accurate label maps, with their images and their truth."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from hmfseg.arrays import UNLABELLED, Array
from hmfseg.batch.evaluate import Comparison, ScoredFile
from hmfseg.errors import InputError
from hmfseg.io.folders import FoundFile
from hmfseg.io.images.planes import ImageFile
from hmfseg.io.labels.conforming import check_same_size
from hmfseg.io.labels.pairing import pair
from hmfseg.io.labels.voxels import on_voxels
from hmfseg.io.maps.rendering import as_rgb
from hmfseg.io.opening import open_stored
from hmfseg.pixels import Pixels
from hmfseg.units import Overrides
from hmfseg.windows import Shape, Window, cut_tiles

MOST_SHOWN = 8
_THUMBNAIL_SIDE = 640
_WRONG, _RIGHT, _BLANK = (213, 94, 0), (232, 232, 232), (255, 255, 255)


@dataclass(frozen=True, slots=True, eq=False)
class Thumbnails:
    """The four thumbnails of one label map, all of one size and (rows, columns, 3) uint8."""

    file: ScoredFile
    image: Array | None  # None if it is missing or cannot be read
    truth: Array
    labels: Array
    errors: Array


def worst_files(
    evaluation: Comparison,
    images: list[FoundFile],
    on_failure: Callable[[str], None],
    overrides: Overrides,
) -> list[Thumbnails]:
    """Draw the least accurate files, the worst first. A missing image goes to `on_failure`."""
    scored = [file for file in evaluation.files if file.pixels]
    shown = sorted(scored, key=lambda file: file.accuracy)[:MOST_SHOWN]
    pairing = pair(images, [file.source for file in shown], False, False)
    image_of = {label_map: image.path for image, label_map in pairing.pairs}
    if len(images) == len(evaluation.files) == 1:
        image_of = {shown[0].source: images[0].path}
    problems = dict(pairing.problems)

    thumbnails = []
    for file in shown:
        image = None
        try:
            if file.source not in image_of:
                raise InputError(
                    problems.get(file.source.path, f"{file.source.path}: has no image")
                )
            image = _draw_image(image_of[file.source], file, overrides)
        except InputError as error:
            on_failure(str(error))
        thumbnails.append(Thumbnails(file, image, *_draw_maps(evaluation, file)))
    return thumbnails


def _draw_maps(evaluation: Comparison, file: ScoredFile) -> tuple[Array, Array, Array]:
    """Draw the truth, the labels and the errors of a file's worst plane."""
    shape, plane = file.mask.header.shape, file.worst_plane
    truth = _thumbnail(evaluation.truth.raster(file.mask, plane).read, shape)
    labels = evaluation.columns[
        _thumbnail(evaluation.predicted.raster(file.labels, plane).read, shape)
    ]
    colours = np.array([*(scored.colour for scored in evaluation.classes), _BLANK], np.uint8)
    known = truth != UNLABELLED
    errors = np.array([_BLANK, _RIGHT, _WRONG], np.uint8)[known * (1 + (truth != labels))]
    return colours[np.where(known, truth.astype(int), -1)], colours[labels], errors


def _draw_image(path: Path, file: ScoredFile, overrides: Overrides) -> Array:
    """Draw the image of a file's worst plane, with its contrast stretched unless it is 8-bit."""
    fourth_axis = "time" if "T" in file.labels.header.stack_axes else "channels"
    stored = open_stored(path, overrides=replace(overrides, fourth_axis=fourth_axis))
    if stored.header.is_anatomical:
        stored = on_voxels(file.labels, stored)  # a map in another format is not turned
    with ImageFile(stored) as image:
        check_same_size(image.stored, file.labels)
        plane = image.planes[file.worst_plane]

        def read(window: Window) -> Array:
            pixels = plane.read(window)
            shown = Pixels(pixels.values[..., :3], pixels.valid).unit_values()
            if pixels.valid is not None:
                shown[~pixels.valid] = np.nan
            return shown

        values = _thumbnail(read, plane.shape)
    valid = ~np.isnan(values[..., 0])
    is_ready = plane.dtype == np.uint8 or not valid.any()
    low, high = (0, 1) if is_ready else np.percentile(values[valid], [1, 99], axis=0)
    return as_rgb(Pixels(values, valid), low, high)


def _thumbnail(read: Callable[[Window], Array], shape: Shape) -> Array:
    """Subsample a plane to the size of a thumbnail, reading a window at a time."""
    step = -(-max(shape) // _THUMBNAIL_SIDE)
    rows: dict[int, list[Array]] = {}
    for tile in cut_tiles(shape, 1024):
        core = tile.core
        part = read(core)[-core.top % step :: step, -core.left % step :: step]
        rows.setdefault(core.top, []).append(part.copy())
    return np.concatenate([np.concatenate(row, axis=1) for row in rows.values()])
