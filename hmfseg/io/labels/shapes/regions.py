"""Shapes as the regions of `segment`: whatever they cover, of any class but the background."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from hmfseg.errors import InputError
from hmfseg.io.folders import FoundFile
from hmfseg.io.images.stored import StoredImage
from hmfseg.io.labels.codes import BOXED
from hmfseg.io.labels.legends import LegendEntry
from hmfseg.io.labels.shapes.annotations import Layer, Position
from hmfseg.io.labels.shapes.class_values import is_background
from hmfseg.io.labels.shapes.coordinates import PlacedShapes, Placer
from hmfseg.io.labels.shapes.files import read_shapes
from hmfseg.io.labels.shapes.image_names import ImageNames
from hmfseg.io.labels.shapes.placement import Placement
from hmfseg.io.labels.shapes.rasterize import rasterize


def read_areas(path: Path, use: str = "a region") -> list[Layer]:
    """Read the shapes that have an area. If all are on one plane, they serve the whole stack."""
    layers = []
    for layer in read_shapes(path):
        annotations = [
            m for m in layer.annotations if m.geometry in ("polygon", "bitmap") or m.width > 1
        ]
        if len({annotation.position for annotation in annotations}) == 1:
            annotations = [replace(annotation, position=Position()) for annotation in annotations]
        layers.append(replace(layer, annotations=annotations))
    if not any(layer.annotations for layer in layers):
        raise InputError(f"{path}: holds no shape with an area, as {use} needs")
    return layers


def can_serve_all(layers: Sequence[Layer]) -> bool:
    """Tell whether one file's layers can lie on any image, and name none of their own."""
    return bool(layers) and (len(layers) == 1 or layers[0].program.uses_maps)


def region_files(
    files: Sequence[Path],
    images: Sequence[FoundFile],
    open_image: Callable[[FoundFile], StoredImage],
    alone: bool,
) -> tuple[dict[FoundFile, list[Path]], list[tuple[Path, str]]]:
    """Return the files for each image, and the problems. A file `alone` serves every image."""
    placement, layers = Placement(images, open_image, one_image=True), []
    for path in files:
        try:
            layers += read_areas(path)
        except InputError as error:
            placement.problems.append((path, str(error)))
    if alone and can_serve_all(layers):
        for image in images:  # one image that it meets is enough
            trial = Placement([image], open_image, one_image=True)
            trial.place(layers, one_file=True)
            if trial.placed:
                return {image: list(files) for image in images}, []
            placement.problems += trial.problems
    else:
        placement.place(layers, one_file=alone)
    if not placement.placed:
        raise InputError(placement.problems[0][1])
    found = {
        image: list(dict.fromkeys(d.path for d in own)) for image, own in placement.placed.items()
    }
    return found, placement.problems


@lru_cache(maxsize=2)
def _placers(path: Path, version: tuple[int, int]) -> list[Placer]:
    """Read a file once, since it may serve thousands of images."""
    return list(map(Placer, read_areas(path)))


def region_mask(image: StoredImage, path: Path) -> StoredImage:
    """Return a mask that is 1 inside the region."""
    status = path.stat()
    placers = _placers(path.absolute(), (status.st_size, status.st_ctime_ns))
    if len(placers) > 1 and not placers[0].layer.program.uses_maps:
        names = ImageNames([FoundFile(Path(image.name), Path(image.name))])
        fits = [names.of(placer.layer) for placer in placers]
        placers = [placers[max(range(len(fits)), key=lambda i: (len(fits[i][0]), fits[i][1]))]]
    grid = image.header.grid
    if placers[0].needs_map and not (grid and grid.transform):
        raise InputError(f"{image.name}: is not georeferenced, so {path} cannot be placed on it")
    placed = PlacedShapes.joined([placer.on(image) for placer in placers])
    codes = {one.label: int(_is_inside(one.label)) for one in placed.annotations}
    return rasterize(str(path), image, placed, codes, 0)


def _is_inside(label: LegendEntry | None) -> bool:
    if label is None:
        return True
    return label.is_class and label.value != BOXED and not is_background(label)
