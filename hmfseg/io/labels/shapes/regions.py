"""Shapes as the regions of `segment`: whatever they cover, of any class but the background."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from hmfseg.errors import InputError
from hmfseg.io.folders import Found
from hmfseg.io.images.stored import Stored
from hmfseg.io.labels.codes import BOXED
from hmfseg.io.labels.legends import Meaning
from hmfseg.io.labels.shapes.burning import Placed, Placer, burnt
from hmfseg.io.labels.shapes.files import read_shapes
from hmfseg.io.labels.shapes.marks import GIS, Drawing
from hmfseg.io.labels.shapes.naming import is_background
from hmfseg.io.labels.shapes.owners import ImageNames
from hmfseg.io.labels.shapes.placement import Placement


def _areas(path: Path) -> list[Drawing]:
    """A point or a thin line outlines nothing. Shapes that are all on one plane serve a stack."""
    drawings = []
    for drawing in read_shapes(path):
        marks = [m for m in drawing.marks if m.form in ("area", "picture") or m.width > 1]
        if len({(mark.plane, mark.page) for mark in marks}) == 1:
            marks = [replace(mark, plane=None, page=None) for mark in marks]
        drawings.append(replace(drawing, marks=marks))
    if not any(drawing.marks for drawing in drawings):
        raise InputError(f"{path}: holds no shape with an area, as a region needs")
    return drawings


def region_files(
    files: Sequence[Path],
    images: Sequence[Found],
    open_image: Callable[[Found], Stored],
    alone: bool,
) -> tuple[dict[Found, list[Path]], list[tuple[Path, str]]]:
    """The files for each image, and the problems. A file given `alone` serves every image."""
    placement, drawings = Placement(images, open_image, one_image=True), []
    for path in files:
        try:
            drawings += _areas(path)
        except InputError as error:
            placement.problems.append((path, str(error)))
    is_for_all = alone and bool(drawings) and (len(drawings) == 1 or drawings[0].source == GIS)
    if is_for_all:
        for image in images:  # one image that it meets is enough
            trial = Placement([image], open_image, one_image=True)
            trial.place(drawings, one_file=True)
            if trial.layers:
                return {image: list(files) for image in images}, []
            placement.problems += trial.problems
    else:
        placement.place(drawings, one_file=alone)
    if not placement.layers:
        raise InputError(placement.problems[0][1])
    found = {
        image: list(dict.fromkeys(d.path for d in own)) for image, own in placement.layers.items()
    }
    return found, placement.problems


@lru_cache(maxsize=2)
def _placers(path: Path, version: tuple[int, int]) -> list[Placer]:
    """One file may serve thousands of images."""
    return list(map(Placer, _areas(path)))


def region_mask(image: Stored, path: Path) -> Stored:
    """1 inside the region."""
    status = path.stat()
    placers = _placers(path.absolute(), (status.st_size, status.st_ctime_ns))
    if len(placers) > 1 and placers[0].drawing.source != GIS:
        names = ImageNames([Found(Path(image.name), Path(image.name))])
        fits = [names.of(placer.drawing) for placer in placers]
        placers = [placers[max(range(len(fits)), key=lambda i: (len(fits[i][0]), fits[i][1]))]]
    grid = image.header.grid
    if placers[0].needs_map and not (grid and grid.transform):
        raise InputError(f"{image.name}: is not georeferenced, so {path} cannot be placed on it")
    layers: list[Placed] = [placer.on(image) for placer in placers]
    meanings = {mark.meaning for layer in layers for mark in layer.marks}
    return burnt(str(path), image, layers, {one: int(_is_inside(one)) for one in meanings}, 0)


def _is_inside(meaning: Meaning | None) -> bool:
    if meaning is None:
        return True
    return meaning.is_class and meaning.value != BOXED and not is_background(meaning)
