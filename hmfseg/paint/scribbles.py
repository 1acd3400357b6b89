"""The images, and the folder that holds their strokes.

Only files that say that they are the painter's are ever replaced. Another program's file stays as
it is: its strokes are copied into one of ours, which `train` then reads in its place.
"""

import shutil
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from hmfseg.arrays import Indices
from hmfseg.errors import HmfsegError, InputError, OutputError, UsageError
from hmfseg.io.atomic import replacing, writing
from hmfseg.io.bands import find_scenes
from hmfseg.io.folders import Found, is_image, walk
from hmfseg.io.images.opening import open_stored
from hmfseg.io.images.stored import Stored
from hmfseg.io.labels.fitting import fit_mask
from hmfseg.io.labels.legends import LEGEND_NAMES, Legend, find_legend, read_legend
from hmfseg.io.labels.opening import open_mask
from hmfseg.io.labels.orientation import oriented
from hmfseg.io.labels.pairing import (
    PAINTED_SUFFIX,
    file_digest,
    find_files,
    find_masks,
    note_of,
    pair,
)
from hmfseg.io.labels.shapes.masks import draw_masks
from hmfseg.io.labels.sources import find_shapes
from hmfseg.io.maps.sidecars import aux_xml
from hmfseg.paint.brushes import Brushes
from hmfseg.paint.strokes import Strokes, stroke_form, write_strokes
from hmfseg.paint.taking_up import take_up
from hmfseg.settings import TrainSettings


@dataclass(frozen=True, slots=True, eq=False)
class Painting:
    """All that the user has made, at one moment."""

    brushes: Brushes
    strokes: Mapping[int, Strokes] = field(default_factory=dict)  # by the number of the image

    def on(self, image: int) -> Strokes:
        return self.strokes.get(image) or Strokes()

    def with_strokes(self, image: int, strokes: Strokes) -> "Painting":
        return replace(self, strokes={**self.strokes, image: strokes})

    def counts(self) -> Indices:
        """Painted pixels, by brush number."""
        return sum((each.counts for each in self.strokes.values()), np.zeros(256, np.int64))

    def used(self) -> Brushes:
        """The classes that have strokes."""
        counts = self.counts()
        return self.brushes.without(*(b.number for b in self.brushes if not counts[b.number]))


class Scribbles:
    def __init__(self, images: Path, folder: Path, settings: TrainSettings) -> None:
        self.source, self.folder, self.settings = images, folder, settings
        home = folder.resolve()
        found = find_scenes([images], settings.combine) if settings.combine else find_files(images)
        self._is_one = [each.path for each in found] == [images]
        self.images = [each for each in found if not _folder_of(each).is_relative_to(home)]
        if not self.images:
            raise UsageError(f"{folder}: holds the images; give the strokes a folder of their own")
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        self.problems: list[str] = []  # with files that belong to no image
        self.refusals = self._namesakes()  # why an image cannot be painted on
        self._stored: dict[int, Stored] = {}
        self._paths: dict[int, Path] = {}
        self._continues: dict[int, str] = {}
        self._legend = find_legend(None, [folder])
        self._saved = Painting(Brushes.of(self._legend))

    def stored(self, image: int) -> Stored:
        if image not in self._stored:
            path = self.images[image].path
            self._stored[image] = open_stored(path, overrides=self.settings.overrides)
        return self._stored[image]

    def read(self) -> Painting:
        """What the folder holds. `write` then saves whatever came from other programs."""
        has_pictures = any(map(is_image, walk(self.folder)))
        masks = find_masks(self.folder, self.settings.combine) if has_pictures else []
        notes = {mask: note for mask in masks if (note := note_of(mask.path)) and note.is_strokes}
        painting = self._saved
        for image, mask in self._paired(list(notes)):
            painting = self._with_file(painting, image, mask.path)
            self._paths[image] = mask.path
            if digest := notes[mask].continues:
                self._continues[image] = digest
        self._saved = replace(painting, brushes=self._saved.brushes)
        if shapes := find_shapes([self.folder], self.images):
            return self._with_shapes(painting, shapes)
        for image, mask in self._paired([mask for mask in masks if mask not in notes]):
            if (digest := file_digest(mask.path)) != self._continues.get(image):
                painting = self._with_file(painting, image, mask.path)
                if image not in self.refusals:
                    self._continues[image] = digest
                    painting = painting.with_strokes(image, replace(painting.on(image)))
        return painting

    def write(self, painting: Painting) -> None:
        """Save what has changed. Between any two files, the legend lists all that they hold."""
        if len(painting.brushes) >= len(self._saved.brushes):
            self._write_legend(painting.brushes)
        for image in sorted({*painting.strokes, *self._saved.strokes} - self.refusals.keys()):
            strokes = painting.strokes.get(image)
            if strokes is not self._saved.strokes.get(image):
                self._write_strokes(image, painting.on(image), painting.brushes)
                self._saved = self._saved.with_strokes(image, painting.on(image))
        self._write_legend(painting.brushes)
        self._saved = painting

    def _namesakes(self) -> dict[int, str]:
        stems = [each.relative.with_name(each.stem) for each in self.images]
        uses = Counter(stems)
        return {
            image: f"{each.path}: shares its name with another file, so their strokes could not "
            "be told apart; rename one"
            for image, (each, stem) in enumerate(zip(self.images, stems, strict=True))
            if uses[stem] > 1
        }

    def _paired(self, masks: list[Found]) -> list[tuple[int, Found]]:
        with suppress(InputError):  # a lone image with no mask
            pairing = pair(self.images, masks, self._is_one, False)
            self.problems += [message for _, message in pairing.problems]
            numbers = {found: image for image, found in enumerate(self.images)}
            return [(numbers[found], mask) for found, mask in pairing.pairs]
        return []

    def _with_file(self, painting: Painting, image: int, path: Path) -> Painting:
        try:
            stored = self.stored(image)
            (mask,) = oriented([stored], [open_mask(path, stored)])
            return _with_mask(painting, image, fit_mask(stored, mask), self._legend)
        except HmfsegError as error:
            self.refusals[image] = str(error)
            self.problems.append(str(error))
            return painting

    def _with_shapes(self, painting: Painting, shapes: list[Path]) -> Painting:
        def open_image(found: Found) -> Stored:
            return self.stored(self.images.index(found))

        is_one = self._is_one
        drawn = draw_masks(shapes, self.images, open_image, self.settings.masks, is_one, False)
        self.problems += [message for _, message in drawn.problems]
        for found, (_, mask) in drawn.pairs.items():
            painting = _with_mask(painting, self.images.index(found), mask, drawn.legend)
        return painting

    def _write_strokes(self, image: int, strokes: Strokes, brushes: Brushes) -> None:
        continues = self._continues.get(image)
        form, found = stroke_form(self.stored(image).header, brushes, continues), self.images[image]
        suffixes = (PAINTED_SUFFIX, "") if continues else ("",)
        names = (found.relative.with_name(found.stem + each + form.suffix) for each in suffixes)
        paths = [self._paths[image]] if image in self._paths else [self.folder / n for n in names]
        if not (path := next(filter(_may_replace, paths), None)):
            raise OutputError(f"{paths[0]}: another program has written it; open the painter again")
        if strokes or continues:
            write_strokes(path, form, strokes, brushes)
        else:
            with writing(path):
                path.unlink(missing_ok=True)
                aux_xml(path).unlink(missing_ok=True)

    def _write_legend(self, brushes: Brushes) -> None:
        """A legend that the painter did not write is kept, as NAME.original."""
        if brushes == self._saved.brushes:
            return
        path = self.folder / LEGEND_NAMES[0]
        with writing(path):
            others = [old for old in self.folder.iterdir() if old.name.lower() in LEGEND_NAMES]
            for old in others:
                if old.read_bytes() != Brushes.of(read_legend(old)).as_csv():
                    shutil.copy2(old, _free_name(old))
            with replacing(path) as temporary:
                temporary.write_bytes(brushes.as_csv())
            for old in others:
                if not old.samefile(path):
                    old.unlink()
        self._saved = replace(self._saved, brushes=brushes)


def _folder_of(image: Found) -> Path:
    """With --combine, an image is a folder itself."""
    return (image.path if image.path.is_dir() else image.path.parent).resolve()


def _with_mask(painting: Painting, image: int, mask: Stored, legend: Legend | None) -> Painting:
    brushes, strokes = take_up(mask, legend, painting.brushes, painting.on(image))
    return replace(painting, brushes=brushes).with_strokes(image, strokes)


def _may_replace(path: Path) -> bool:
    return not path.exists() or bool((note := note_of(path)) and note.is_strokes)


def _free_name(path: Path) -> Path:
    while path.exists():
        path = path.with_name(path.name + ".original")
    return path
