"""Which drawings lie on which images: by their coordinates on a map, or else by name."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from hmfseg.errors import InputError
from hmfseg.io.folders import Found
from hmfseg.io.images.stored import Stored
from hmfseg.io.labels.shapes.burning import Placed, Placer
from hmfseg.io.labels.shapes.files import read_shapes
from hmfseg.io.labels.shapes.marks import GIS, IMAGEJ, Drawing
from hmfseg.io.labels.shapes.owners import ImageNames


class Placement:
    """What cannot be read or placed goes into `problems`, and the rest is done."""

    def __init__(
        self, images: Sequence[Found], open_image: Callable[[Found], Stored], one_image: bool
    ) -> None:
        """With `one_image`, the other files in a folder are for images that were not asked for."""
        self.images, self.one_image = images, one_image
        self.layers: dict[Found, dict[Drawing, Placed]] = defaultdict(dict)
        self.opened: dict[Found, Stored] = {}
        self.problems: list[tuple[Path, str]] = []
        self._open_image, self._names = open_image, ImageNames(images)
        self._unreadable: set[Found] = set()

    def read(self, files: Sequence[Path]) -> list[Drawing]:
        drawings = []
        for path in files:
            try:
                drawings += read_shapes(path)
            except InputError as error:
                self.problems.append((path, str(error)))
        return drawings

    def place(self, drawings: Sequence[Drawing], one_file: bool, keep_missed: bool = False) -> None:
        """`one_file` says that the file was given itself, and not found in a folder.

        `keep_missed` gives a layer with no shapes to an image on a map that they all miss.
        """
        by_file: dict[Path, list[Drawing]] = defaultdict(list)
        for drawing in drawings:
            by_file[drawing.path].append(drawing)
        named = {drawing: self._names.of(drawing) for drawing in drawings}
        closest: dict[Found, int] = defaultdict(int)
        for images, agreement in named.values():
            for image in images:
                closest[image] = max(closest[image], agreement)
        # One image is a pair with one file, or with loose ROIs, whatever their names.
        is_pair = len(self.images) == 1 and not closest
        is_pair &= one_file or all(one.path.suffix.lower() == ".roi" for one in drawings)
        unclaimed = [image for image in self.images if image not in closest]

        unasked = []
        for path, own in by_file.items():
            causes, is_used = [], False
            for drawing in own:
                images, agreement = named[drawing]
                if drawing.source == GIS:
                    # In a folder, a file that is named after an image is that image's own.
                    tried = self.images if one_file else images or unclaimed
                    cause = self._on_map(drawing, tried, tried if is_pair else images, keep_missed)
                elif (is_pair and (len(own) == 1)) or (images and agreement == closest[images[0]]):
                    cause = self._by_name(drawing, images or self.images)
                else:
                    cause = _no_image(drawing)
                is_used |= cause is None
                causes += [cause] if cause else []
            if causes and not is_used:
                unasked.append((path, f"{path}: {causes[0]}"))
        is_subset = self.one_image or any(drawing.names for drawing in drawings)
        self.problems += [] if self.layers and is_subset else unasked

    def _open(self, image: Found) -> Stored | None:
        if image not in self.opened and image not in self._unreadable:
            try:
                self.opened[image] = self._open_image(image)
            except InputError as error:
                self._unreadable.add(image)
                self.problems.append((image.path, str(error)))
        return self.opened.get(image)

    def _by_name(self, drawing: Drawing, images: Sequence[Found]) -> str | None:
        """Lay it on its image, or note the problem."""
        image, path = images[0], drawing.path
        others = [one for one in self.layers.get(image, ()) if one.source not in (GIS, IMAGEJ)]
        try:
            if len(images) > 1:
                raise InputError(f"{path}: fits both {image.path} and {images[1].path}")
            if others:
                raise InputError(
                    f"{image.path}: has two sets of shapes, in {others[0].path} and {path}"
                )
            if stored := self._open(image):
                placed = Placer(drawing).on(stored)
                if drawing.marks and not placed.marks:
                    rows, columns = stored.header.shape
                    raise InputError(
                        f"{path}: its shapes all lie outside the {columns} x {rows} pixels of "
                        f"{stored.name}; were they drawn on a larger image?"
                    )
                self.layers[image][drawing] = placed
        except InputError as error:
            self.problems.append((path, str(error)))
        return None

    def _on_map(
        self, drawing: Drawing, images: Sequence[Found], named: Sequence[Found], keep_missed: bool
    ) -> str | None:
        """Lay it on each image that it meets, or say why there is none.

        Images that have no place on a map can only go by name.
        """
        if not drawing.marks:
            return ""
        placer, is_met, has_map = Placer(drawing), False, False
        for image in images:
            if not (stored := self._open(image)):
                continue
            is_on_map = bool(stored.header.grid and stored.header.grid.transform)
            has_map |= is_on_map
            if is_on_map or image in named:
                placed = placer.on(stored)
                is_met |= bool(placed.marks)
                if placed.marks or (keep_missed and is_on_map):
                    self.layers[image][drawing] = placed
        if is_met:
            return None
        if has_map:
            unstated = "" if drawing.crs else ", and it names no coordinate system"
            return f"by their coordinates, its shapes lie outside every image{unstated}"
        if not images:
            return "is left over, since every image has a file of its own name"
        if placer.needs_map:
            return "has the coordinates of a map, but no image is georeferenced"
        return "its shapes lie outside the image" if named else _no_image(drawing)


def _no_image(drawing: Drawing) -> str:
    if drawing.names:
        return f"none of its images, such as {drawing.names[0]}, is among those given"
    return "has no image; shapes in pixels have their image's name"
