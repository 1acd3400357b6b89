"""Pairing each image with its mask or shapes from `--region`."""

from pathlib import Path

from hmfseg.batch.runner import Failure
from hmfseg.errors import InputError
from hmfseg.io.folders import FoundFile, is_folder
from hmfseg.io.labels.pairing import find_masks, is_one_mask, pair
from hmfseg.io.labels.shapes.regions import region_files
from hmfseg.io.labels.sources import find_shapes, find_strokes
from hmfseg.io.opening import open_stored
from hmfseg.units import Overrides


def pair_regions(
    images: list[FoundFile], place: Path, overrides: Overrides
) -> tuple[dict[FoundFile, Path], list[Failure]]:
    """Return the region of each image, and a failure for each image that has none or several.

    A single file serves every image. A mask that lies among the images is not one of them.
    """
    if (files := find_shapes([place], images)) and not find_strokes([place]):
        return _pair_shapes(images, place, files, overrides)
    masks = find_masks(place, overrides.combine)
    if is_one_mask(place, masks):
        place = masks[0].path
        if not is_folder(place):
            open_stored(place)  # one error, rather than one for each image
        regions = {image: place for image in images if image.path.resolve() != place.resolve()}
        if images and not regions:
            raise InputError(f"{place}: is both the only image and its --region")
        return regions, []
    pairing = pair(images, masks, one_image=False, one_mask=False)
    paired = {image for image, _ in pairing.pairs} | set(pairing.without_mask)
    mask_paths = {mask.path.resolve() for mask in masks}
    ambiguous = [i for i in images if i not in paired and i.path.resolve() not in mask_paths]
    causes = dict.fromkeys(pairing.without_mask, "no mask of its own")
    causes |= dict.fromkeys(ambiguous, "more than one mask")
    failures = [Failure(i.path, f"{i.path}: has {cause} in {place}") for i, cause in causes.items()]
    return {image: mask.path for image, mask in pairing.pairs}, failures


def _pair_shapes(
    images: list[FoundFile], place: Path, files: list[Path], overrides: Overrides
) -> tuple[dict[FoundFile, Path], list[Failure]]:
    if not images:
        return {}, []
    found, problems = region_files(
        files,
        images,
        lambda image: open_stored(image.path, overrides=overrides),
        not place.is_dir(),
    )
    failures = [Failure(*problem) for problem in problems]
    failed = {failure.path for failure in failures}
    for image in images:
        if len(own := found.get(image, ())) != 1 and image.path not in failed:
            cause = "more than one file of shapes" if own else "no shapes"
            failures.append(Failure(image.path, f"{image.path}: has {cause} in {place}"))
    return {image: found[image][0] for image in images if len(found.get(image, ())) == 1}, failures
