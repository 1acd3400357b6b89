"""Whether a folder's labels are its mask pictures or its shapes."""

from collections.abc import Sequence
from pathlib import Path

from hmfseg.errors import InputError
from hmfseg.io.folders import Found, is_image, walk
from hmfseg.io.images.opening import open_stored
from hmfseg.io.images.stored import reading
from hmfseg.io.labels.pairing import has_mask_suffix, without_foreign
from hmfseg.io.labels.shapes.files import has_shape_ending, holds_shapes
from hmfseg.io.labels.survey import survey

_TRIED = 3  # pictures in a folder, to see whether they are masks


def find_shapes(places: Sequence[Path], images: Sequence[Found] = ()) -> list[Path]:
    """The files of shapes among `places`; or none, if the masks there are pictures."""
    shapes = []
    for place in places:
        if not place.is_dir():
            shapes += [place] if has_shape_ending(place) else []
            continue
        with reading(str(place)):
            files = list(walk(place))
            found = list(filter(holds_shapes, files))
        if found and not _has_masks(files, found, images):
            shapes += found
    return shapes


def _has_masks(files: list[Path], shapes: list[Path], images: Sequence[Found]) -> bool:
    """Shapes often lie beside their photographs, and masks beside their own shapes."""
    folders, given = {path.parent for path in shapes}, {image.path.resolve() for image in images}
    pictures = [Found(path, Path(path.name)) for path in files if is_image(path)]
    near = without_foreign([one for one in pictures if one.path.parent in folders] or pictures)
    others = [one for one in near if one.path.resolve() not in given]
    suffixed = list(filter(has_mask_suffix, near))
    return any(map(_is_mask, (suffixed or others)[:_TRIED]))


def _is_mask(found: Found) -> bool:
    try:
        survey(open_stored(found.path))
    except InputError:
        return False
    return True
