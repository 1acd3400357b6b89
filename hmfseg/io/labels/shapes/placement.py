"""Assigning layers to images: by their coordinates on a map, or else by name."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from hmfseg.errors import InputError
from hmfseg.io.folders import FoundFile
from hmfseg.io.images.stored import StoredImage
from hmfseg.io.labels.shapes.annotations import Layer
from hmfseg.io.labels.shapes.coordinates import PlacedShapes, Placer
from hmfseg.io.labels.shapes.files import read_shapes
from hmfseg.io.labels.shapes.image_names import ImageNames


class Placement:
    """Reads layers and places them on images. What fails is listed in `problems`."""

    def __init__(
        self,
        images: Sequence[FoundFile],
        open_image: Callable[[FoundFile], StoredImage],
        one_image: bool,
        must_fit: bool = False,
    ) -> None:
        """Prepare to place layers on these images.

        With `one_image`, the other files in a folder are for images that were not asked for. With
        `must_fit`, shapes in pixels are refused if they lie mostly outside their image.
        """
        self._must_fit = must_fit
        self.images, self.one_image = images, one_image
        self.placed: dict[FoundFile, dict[Layer, PlacedShapes]] = defaultdict(dict)
        self.opened: dict[FoundFile, StoredImage] = {}
        self.problems: list[tuple[Path, str]] = []
        self._open_image, self._names = open_image, ImageNames(images)
        self._unreadable: set[FoundFile] = set()

    def read(self, files: Sequence[Path]) -> list[Layer]:
        """Read the layers of all files, and list the files that fail in `problems`."""
        layers = []
        for path in files:
            try:
                layers += read_shapes(path)
            except InputError as error:
                self.problems.append((path, str(error)))
        return layers

    def place(self, layers: Sequence[Layer], one_file: bool, keep_missed: bool = False) -> None:
        """Fill `placed` with the layers of each image.

        `one_file` says that the file was given itself, and not found in a folder.
        `keep_missed` gives a layer with no shapes to an image on a map that they all miss, and
        to one whose own file is empty.
        """
        by_file: dict[Path, list[Layer]] = defaultdict(list)
        for layer in layers:
            by_file[layer.path].append(layer)
        named = {layer: self._names.of(layer) for layer in layers}
        closest: dict[FoundFile, int] = defaultdict(int)
        for images, agreement in named.values():
            for image in images:
                closest[image] = max(closest[image], agreement)
        # One image is a pair with one file, or with loose ROIs, whatever their names.
        is_pair = len(self.images) == 1 and not closest
        is_pair &= one_file or all(one.path.suffix.lower() == ".roi" for one in layers)
        unclaimed = [image for image in self.images if image not in closest]

        unasked = []
        for path, own in by_file.items():
            causes, is_used = [], False
            for layer in own:
                images, agreement = named[layer]
                if layer.program.uses_maps:
                    # In a folder, a file that is named after an image is that image's own.
                    tried = self.images if one_file else images or unclaimed
                    cause = self._on_map(layer, tried, tried if is_pair else images, keep_missed)
                elif (is_pair and (len(own) == 1)) or (images and agreement == closest[images[0]]):
                    cause = self._by_name(layer, images or self.images)
                else:
                    cause = _no_image(layer)
                is_used |= cause is None
                causes += [cause] if cause else []
            if causes and not is_used:
                unasked.append((path, f"{path}: {causes[0]}"))
        is_subset = self.one_image or any(layer.names for layer in layers)
        self.problems += [] if self.placed and is_subset else unasked

    def _open(self, image: FoundFile) -> StoredImage | None:
        if image not in self.opened and image not in self._unreadable:
            try:
                self.opened[image] = self._open_image(image)
            except InputError as error:
                self._unreadable.add(image)
                self.problems.append((image.path, str(error)))
        return self.opened.get(image)

    def _by_name(self, layer: Layer, images: Sequence[FoundFile]) -> str | None:
        """Place a layer on its image, or note the problem."""
        image, path = images[0], layer.path
        others = [one for one in self.placed.get(image, ()) if not one.program.has_several_files]
        try:
            if len(images) > 1:
                raise InputError(f"{path}: fits both {image.path} and {images[1].path}")
            if others:
                raise InputError(
                    f"{image.path}: has two sets of shapes, in {others[0].path} and {path}"
                )
            if stored := self._open(image):
                placed = Placer(layer).on(stored)
                self._check_fit(layer, placed, stored)
                self.placed[image][layer] = placed
        except InputError as error:
            self.problems.append((path, str(error)))
        return None

    def _check_fit(self, layer: Layer, placed: PlacedShapes, image: StoredImage) -> None:
        """Raise an InputError if shapes in pixels were drawn at another scale or offset."""
        # A file that states its image's size has proved its scale.
        fits = layer.shape or placed.inside >= 0.5 or not self._must_fit
        if not layer.annotations or (placed.annotations and fits):
            return
        rows, columns = image.header.shape
        points = Placer(layer).points
        (left, top), (right, bottom) = points.min(axis=0), points.max(axis=0)
        raise InputError(
            f"{layer.path}: its shapes {'mostly' if placed.annotations else 'all'} lie outside the "
            f"{columns} x {rows} pixels of {image.name}, since they run from "
            f"({left:.0f}, {top:.0f}) to ({right:.0f}, {bottom:.0f}); "
            "were they drawn at another scale, or on a larger image?"
        )

    def _on_map(
        self,
        layer: Layer,
        images: Sequence[FoundFile],
        named: Sequence[FoundFile],
        keep_missed: bool,
    ) -> str | None:
        """Place a layer on each image that it meets, or say why there is none.

        Images that have no place on a map can only go by name.
        """
        if not layer.annotations:
            for image in named if keep_missed else ():
                if stored := self._open(image):
                    self.placed[image][layer] = Placer(layer).on(stored)
            return ""
        placer, is_met, has_map = Placer(layer), False, False
        for image in images:
            if not (stored := self._open(image)):
                continue
            is_on_map = bool(stored.header.grid and stored.header.grid.transform)
            has_map |= is_on_map
            if is_on_map or image in named:
                placed = placer.on(stored)
                if placed.annotations and not is_on_map:
                    try:
                        self._check_fit(layer, placed, stored)
                    except InputError as error:
                        self.problems.append((layer.path, str(error)))
                        return None
                is_met |= bool(placed.annotations)
                if placed.annotations or (keep_missed and is_on_map):
                    self.placed[image][layer] = placed
        if is_met:
            return None
        if has_map:
            unstated = "" if layer.crs else ", and it names no coordinate system"
            return f"by their coordinates, its shapes lie outside every image{unstated}"
        if not images:
            return "is left over, since every image has a file of its own name"
        if placer.needs_map:
            return "has the coordinates of a map, but no image is georeferenced"
        return "its shapes lie outside the image" if named else _no_image(layer)


def _no_image(layer: Layer) -> str:
    if layer.names:
        return f"none of its images, such as {layer.names[0]}, is among those given"
    return "has no image; shapes in pixels have their image's name"
