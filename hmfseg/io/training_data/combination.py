"""Settling what `--combine` makes of a folder, by what the masks are named after."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from hmfseg.errors import InputError
from hmfseg.io.bands import band_files, find_scenes, members, share_ground
from hmfseg.io.folders import FoundFile, is_folder
from hmfseg.io.labels.pairing import find_files, find_masks, is_file, pair
from hmfseg.io.labels.sources import find_shapes
from hmfseg.io.training_data.arguments import is_path


def as_labelled(images: Any, masks: Any, combine: str | None) -> str | None:
    """Return the `--combine` under which masks have images, if they have none under the given one.

    Dates that have one mask between them are a series, and the scenes of a mosaic that each have a
    mask are images of their own. Shapes fit either reading, so they change nothing.
    """
    images, masks = (each if isinstance(each, list | tuple) else [each] for each in (images, masks))
    if combine not in ("bands", "mosaic") or not all(map(is_path, [*images, *masks])):
        return combine
    with suppress(InputError):  # it is raised again when the files are opened
        given = find_scenes(images, combine)
        if find_shapes(list(map(Path, masks)), given):
            return combine
        found = find_masks(masks)

        def has_masks(files: list[FoundFile]) -> bool:
            return bool(pair(files, found, False, False).pairs)

        folder = Path(images[0])
        is_whole = len(images) == 1 and is_folder(folder) and is_file(masks)
        if has_masks(given) or (is_whole and [each.path for each in given] == [folder]):
            return combine
        if combine == "bands":
            has_one_mask = is_whole and _are_dates(folder)
            return "dates" if has_one_mask or has_masks(find_scenes(images, "dates")) else combine
        if any(members(each.path, combine).scenes for each in given if is_folder(each.path)):
            return "bands" if has_masks(find_scenes(images)) else combine
        return None if has_masks(find_files(images)) else combine
    return combine


def _are_dates(folder: Path) -> bool:
    """Tell whether the scenes in a folder cover the same ground."""
    scenes = members(folder, "dates").scenes
    return share_ground([band_files(each)[0] if each.is_dir() else each for each in scenes[:2]])
