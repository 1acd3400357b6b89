"""Which mask goes with which image. Names decide, never order."""

import hashlib
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from hmfseg.errors import InputError
from hmfseg.io.band_names import split_fields
from hmfseg.io.bands import as_volumes
from hmfseg.io.folders import FoundFile, PathLike, exported_from, find_images, is_folder, is_foreign
from hmfseg.io.images.stored import reading
from hmfseg.io.labels.map_metadata import MapMetadata, read_map_metadata
from hmfseg.io.opening import open_stored
from hmfseg.io.series_paths import file_of, split_series
from hmfseg.io.zarr_folders import files_of, label_images

_TOOL_SUFFIXES = ("_gtFine_labelIds", "_Simple Segmentation", " - Labels", "_labelIds")
PAINTED_SUFFIX = "_painted"  # of the painter's file, beside one from another program
_CELLPOSE_SUFFIXES = "_cp_masks", "_masks"
_COMMON_SUFFIXES = "_labels", "_label", "_mask", "_seg", "_gt", "_L"
MASK_SUFFIXES = (*_TOOL_SUFFIXES, *_CELLPOSE_SUFFIXES, PAINTED_SUFFIX, *_COMMON_SUFFIXES)
_FIRST_CHANNEL, _SECOND_CHANNEL = "_0000", "_0001"  # of nnU-Net, which has a file for each
_IMAGE_SUFFIXES = "_leftimg8bit", "_img", _FIRST_CHANNEL  # of Cityscapes, Cellpose and nnU-Net
_SAME_NAME = "the two must have the same name, apart from a suffix such as _mask"
_CELLPOSE_EXTRAS = re.compile(r"(.+?)(_cp)?_(flows|dp|outlines|output)(_cp_masks)?")


@dataclass(frozen=True, slots=True)
class Pairing:
    """The result of pairing images with masks."""

    pairs: list[tuple[FoundFile, FoundFile]]  # image, mask
    without_mask: list[FoundFile]
    problems: list[tuple[Path, str]]  # a mask that cannot be paired, and a message that says why


def find_files(paths: PathLike | Sequence[PathLike]) -> list[FoundFile]:
    """Find images as `find_images` does, but keep the folders that tell listed files apart."""
    if isinstance(paths, str | os.PathLike) or len(paths) == 1:
        return find_images(paths)
    files = [found.path for found in find_images(paths)]
    root = os.path.commonpath([file.absolute().parent for file in files])
    return [FoundFile(file, file.absolute().relative_to(root)) for file in files]


def without_foreign(files: list[FoundFile]) -> list[FoundFile]:
    """Drop the files in formats that hmfseg does not read, unless there are no others.

    Tools keep arrays and project files beside the pictures that they export, and a microscope's
    own file yields to its export too.
    """
    natives = exported_from(files)
    return [found for found in files if not (is_foreign(found.path) or found in natives)] or files


def _own_labels(found: FoundFile) -> FoundFile:
    """Return the label image inside an OME-Zarr image that is given as a mask."""
    inside = label_images(found.path) if found.path.is_dir() else []
    if len(inside) > 1:
        raise InputError(f"{found.path}: holds several label images; name one, as {inside[0]}")
    return FoundFile(inside[0], found.relative) if inside else found


def find_masks(paths: PathLike | Sequence[PathLike], combine: str | None = None) -> list[FoundFile]:
    """Find masks or label maps, without the other maps that `segment` writes beside its labels."""
    if is_file(paths):
        return list(map(_own_labels, find_files(paths)))
    if combine == "planes":
        places = map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths)
        return [
            mask
            for place in places
            for mask in (
                as_volumes(place, find_masks(place)) if is_folder(place) else find_masks(place)
            )
        ]
    masks = _cellpose_masks(without_foreign(find_files(paths)))
    return _without_replaced([_own_labels(mask) for mask in masks if not _is_extra_map(mask)])


def _without_cellpose_extras(files: list[FoundFile]) -> list[FoundFile]:
    """Drop the flows, outlines and project files that Cellpose leaves beside its masks."""
    masked = {
        (found.path.parent, bare)
        for found in files
        if _stem(found).endswith(_CELLPOSE_SUFFIXES)
        for bare in _bare_stems(found)
    }

    def is_extra(found: FoundFile) -> bool:
        extra = _CELLPOSE_EXTRAS.fullmatch(_stem(found))
        is_named = bool(extra and (found.path.parent, extra[1]) in masked)
        return is_named or found.path.name.endswith("_seg.npy")

    return [found for found in files if not is_extra(found)] if masked else files


def _cellpose_masks(files: list[FoundFile]) -> list[FoundFile]:
    """Keep only the masks of each folder in which Cellpose's lie beside their images."""
    files = _without_cellpose_extras(files)
    shared = {found.path.parent for found in _masks_beside_images(files)}
    return [found for found in files if found.path.parent not in shared or has_mask_suffix(found)]


def without_cellpose_outputs(files: list[FoundFile]) -> list[FoundFile]:
    """Drop the masks, flows and other files that Cellpose leaves beside its images."""
    if not (masks := _masks_beside_images(files)):
        return files
    return [found for found in _without_cellpose_extras(files) if found not in masks]


def _masks_beside_images(files: list[FoundFile]) -> set[FoundFile]:
    present = {(found.path.parent, _stem(found)) for found in files}
    return {
        found
        for found in files
        if _stem(found).endswith(_CELLPOSE_SUFFIXES)
        and any((found.path.parent, stem) in present for stem in _image_stems(found)[1:])
        and not map_metadata_of(found.path)
    }


def is_one_mask(paths: PathLike | Sequence[PathLike], masks: list[FoundFile]) -> bool:
    """Tell whether a single mask was given itself, as a file or as a folder of slices."""
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    return is_file(paths) or [mask.path for mask in masks] == [Path(given[0])]


def find_maps(place: Path) -> list[FoundFile]:
    """Find label maps. Files in unread formats are kept, so that each fails by name."""
    files = _cellpose_masks(find_images(place))
    maps = [_own_labels(found) for found in files if not _is_extra_map(found)]
    if not maps:
        raise InputError(f"{place}: holds no label maps")
    stacks = {  # folders of slices that were painted on as volumes
        FoundFile(found.path.with_name(name), found.relative.with_name(name))
        for found in maps
        if (name := found.stem.removesuffix(PAINTED_SUFFIX)) not in ("", found.stem)
        and found.path.with_name(name).is_dir()
    }
    current = _without_replaced([*maps, *stacks])
    replaced = {stack.path for stack in stacks.difference(current)}
    maps = [one for one in current if one not in stacks and one.path.parent not in replaced]
    for strokes, others in _beside_strokes(current):
        if rival := next((one for one in others if one.path.parent == strokes.path.parent), None):
            raise InputError(
                f"{rival.path}: is not the mask that the painter's {strokes.path} replaces; "
                "open the painter and save to merge them, or remove one file"
            )
    return maps


def _beside_strokes(masks: list[FoundFile]) -> Iterator[tuple[FoundFile, list[FoundFile]]]:
    """Yield each of the painter's files with other programs' masks that have its image's name."""
    by_stem = defaultdict(list)
    for mask in masks:
        for stem in dict.fromkeys(_image_stems(mask)):
            by_stem[stem].append(mask)
    for mask in masks:
        others = [one for one in by_stem[_stem(mask).removesuffix(PAINTED_SUFFIX)] if one != mask]
        if others and is_strokes(mask.path):
            yield mask, [one for one in others if not is_strokes(one.path)]


def _without_replaced(masks: list[FoundFile]) -> list[FoundFile]:
    """Drop each mask that one of the painter's files stands in for."""
    replaced = set()
    for strokes, others in _beside_strokes(masks):
        near = [one for one in others if one.path.parent == strokes.path.parent] or others
        replaced |= set(near) - set(_current([strokes, *near]))
    return [mask for mask in masks if mask not in replaced]


def _is_extra_map(found: FoundFile) -> bool:
    if found.relative.parent == Path():
        return False
    metadata = map_metadata_of(found.path)
    if metadata and metadata.kind == "objects":  # that folder may itself be the one given
        return "objects" in found.relative.parent.parts
    return metadata is not None and metadata.kind != "labels"


def map_metadata_of(path: Path) -> MapMetadata | None:
    """Return a file's map metadata, or None if it has none or cannot be opened."""
    try:
        return read_map_metadata(open_stored(path))
    except InputError:
        return None  # it fails by name when it is read


def is_strokes(path: Path) -> bool:
    """Tell whether a file says that the painter wrote it."""
    return bool((metadata := map_metadata_of(path)) and metadata.is_strokes)


def file_digest(path: Path) -> str:
    """Return the SHA-256 digest of a file, or of all the files in a directory."""
    if path.is_dir():
        return hashlib.sha256("".join(map(file_digest, files_of(path))).encode()).hexdigest()
    with reading(str(path)), file_of(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _current(masks: list[FoundFile]) -> list[FoundFile]:
    """Drop those of one image's masks that the painter has taken up, unless they have changed."""
    records = [map_metadata_of(mask.path) for mask in masks] if len(masks) > 1 else []
    taken = {metadata.continues for metadata in records if metadata and metadata.continues}
    return [mask for mask in masks if not taken or file_digest(mask.path) not in taken]


def _folded(path: Path | str) -> str:
    return unicodedata.normalize("NFC", str(path)).casefold()


def _stem(found: FoundFile) -> str:
    return _folded(found.stem).removesuffix(".ome")


def _bare_stems(mask: FoundFile) -> list[str]:
    """List a mask's stem without each of the known suffixes that it has."""
    stem = _stem(mask)
    return [stem.removesuffix(end) for end in map(_folded, MASK_SUFFIXES) if stem.endswith(end)]


def _image_stems(mask: FoundFile) -> list[str]:
    """List the stems of the images that a mask could be for, starting with its own."""
    stems = [_stem(mask), *_bare_stems(mask)]
    return [*stems, *(stem + end for stem in stems for end in _IMAGE_SUFFIXES)]


def has_mask_suffix(found: FoundFile) -> bool:
    """Tell whether a file's stem ends in a suffix such as _mask."""
    return bool(_bare_stems(found))


def _by_name(images: list[FoundFile], masks: list[FoundFile], are_labels: bool) -> Pairing:
    """Pair by stem, else by stem and suffix; in the same subfolder, else in any."""
    images, masks = _told_apart(_without_cellpose_extras(images), masks)
    by_place: dict[tuple[str | None, str], list[FoundFile]] = defaultdict(list)
    for image in _without_maps_of_masks(images) if are_labels else images:
        for folder in (_folded(image.relative.parent), None):
            by_place[folder, _stem(image)].append(image)
    if are_labels:  # another program's label maps may carry a suffix too
        for image in images:
            for stem in _bare_stems(image):
                by_place.setdefault((_folded(image.relative.parent), stem), [image])
    noun = "label map" if are_labels else "image"
    parted = cache(partial(_advice_by_stem, images))

    masks_of: dict[FoundFile, list[FoundFile]] = defaultdict(list)
    problems = []
    for mask in masks:
        stems = _image_stems(mask)
        places = [(folder, s) for folder in (_folded(mask.relative.parent), None) for s in stems]
        fits = next((by_place[place] for place in places if place in by_place), [])
        fits = without_foreign(fits) if len(fits) > 1 else fits
        if len(fits) > 1:  # names that differ only in case are still two names
            exact = [image for image in fits if mask.stem.startswith(image.stem)]
            fits = exact or fits
        if len(fits) == 1 and (channels := by_place.get(_second_channel(fits[0], mask))):
            both = f"{fits[0].path} and {channels[0].path.name}"
            advice = "segment them together" if are_labels else "read them as one image"
            message = (
                f"{mask.path}: is for {both}, which are channels; {advice} with --combine bands"
            )
            problems.append((mask.path, message))
        elif len(fits) == 1:
            masks_of[fits[0]].append(mask)
        elif fits:
            both = f"{fits[0].path} and {fits[1].path}"
            problems.append((mask.path, f"{mask.path}: fits both {both}"))
        else:
            advice = next(filter(None, map(parted().get, stems)), _SAME_NAME)
            problems.append((mask.path, f"{mask.path}: has no {noun}; {advice}"))
    pairs = []
    for image in images:
        if len(found := _current(masks_of.get(image, []))) == 1:
            pairs.append((image, found[0]))
        elif found:
            message = f"{image.path}: has two masks, {found[0].path} and {found[1].path}"
            problems.append((found[1].path, message))
    return Pairing(pairs, [image for image in images if image not in masks_of], problems)


def _advice_by_stem(images: list[FoundFile]) -> dict[str, str]:
    """Say what to do with a mask that is named after a file of series, or a field of a plate."""
    advice = {}
    for field, files in split_fields([image.path for image in images], False).items():
        if len(names := [file.name for file in files.values()]) > 1:
            advice[_folded(field)] = (
                f"if {names[0]} and {names[1]} are its channels, pass --combine bands"
            )
    for image in reversed(images):
        if (file := file_of(image.path)) != image.path:
            advice[_stem(FoundFile(file, file))] = (
                f"each series of {file.name} is an image of its own, with a name like {image.stem}"
            )
    return advice


def _without_maps_of_masks(maps: list[FoundFile]) -> list[FoundFile]:
    """Drop the maps that `segment` made of masks, because those lay among the images."""
    present = {(found.path.parent, _stem(found)) for found in maps}
    return [
        found
        for found in maps
        if not any((found.path.parent, stem) in present for stem in _bare_stems(found))
        or not map_metadata_of(found.path)
    ]


def _second_channel(image: FoundFile, mask: FoundFile) -> tuple[str | None, str]:
    """Return the folder and stem of x_0001, if the mask of x has found x_0000."""
    stem = _stem(image).removesuffix(_FIRST_CHANNEL)
    is_channel = stem != _stem(image) and stem in (_stem(mask), *_bare_stems(mask))
    return _folded(image.relative.parent), (stem + _SECOND_CHANNEL) * is_channel


def _told_apart(
    images: list[FoundFile], masks: list[FoundFile]
) -> tuple[list[FoundFile], list[FoundFile]]:
    """Decide for each file that was found as an image and as a mask which of the two it is.

    Where one folder holds the other, or both are the same, a file is found as both.
    """
    image_at, mask_at = (
        {found.path.parent.resolve() / found.path.name: found for found in files}
        for files in (images, masks)
    )
    shared = image_at.keys() & mask_at.keys()
    if len(shared) == len(without_foreign(images)) == len(masks):
        stems = {_stem(image) for image in images}
        suffixed = {path: mask for path, mask in mask_at.items() if has_mask_suffix(mask)}
        mask_paths = {path for path, one in suffixed.items() if stems & set(_image_stems(one)[1:])}
        if not mask_paths:
            return images, masks
    else:
        mask_paths = shared if len(shared) == len(masks) else mask_at.keys() - shared
    return (
        [image for path, image in image_at.items() if path not in mask_paths],
        [mask for path, mask in mask_at.items() if path in mask_paths],
    )


def pair(
    images: list[FoundFile],
    masks: list[FoundFile],
    one_image: bool,
    one_mask: bool,
    are_labels: bool = False,
) -> Pairing:
    """Pair images with masks by name.

    `one_image` and `one_mask` say that a single file was given, which may hold several series. One
    file given with one file is its pair, whatever the names, and so are their series in order.
    """
    if one_image and one_mask and len(images) == len(masks):
        return Pairing(list(zip(images, masks, strict=True)), [], [])
    if one_image:  # the other masks in the folder are for images that were not asked for
        stems = {_stem(one) for one in images} | {*(_bare_stems(images[0]) if are_labels else ())}
        wanted = [mask for mask in masks if stems.intersection(_image_stems(mask))]
        masks = [mask for mask in wanted if not any(is_same(mask.path, one.path) for one in images)]
        if not masks:
            raise InputError(f"{images[0].path}: no mask has its name")
    return _by_name(images, masks, are_labels)


def is_same(first: Path, second: Path) -> bool:
    """Tell whether two paths lead to the same file, and to the same series in it."""
    (file, series), (other, its_series) = split_series(first), split_series(second)
    return series == its_series and file.samefile(other)


def is_file(paths: PathLike | Sequence[PathLike]) -> bool:
    """Tell whether `paths` is a single file, and not a folder or a list of several."""
    if isinstance(paths, str | os.PathLike):
        return not is_folder(Path(paths))
    return len(paths) == 1 and is_file(paths[0])
