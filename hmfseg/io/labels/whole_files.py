"""Masks and strokes that cover all the series of a file at once, as the planes of one stack."""

from contextlib import suppress

from hmfseg.errors import InputError
from hmfseg.io.folders import FoundFile
from hmfseg.io.labels.pairing import pair
from hmfseg.io.series_paths import file_of


def with_whole_files(
    images: list[FoundFile], masks: list[FoundFile], one_mask: bool = False
) -> list[FoundFile]:
    """Put a file in the place of its series, if a mask has its name and none has theirs.

    `one_mask` was given itself, and needs no such name beside a single file.
    The painter of 0.2.0 saved the strokes on an OME-TIFF with several series in this way.
    """
    whole = {
        image: FoundFile(file, image.relative.with_name(file.name))
        for image in images
        if (file := file_of(image.path)) != image.path
    }
    if not whole:
        return images
    files = list(dict.fromkeys(whole.get(image, image) for image in images))
    stacks = set(files) if one_mask and len(files) == len(masks) == 1 else _with_mask(files, masks)
    stacks -= {whole[image] for image in _with_mask(images, masks) if image in whole}
    return list(dict.fromkeys(whole[one] if whole.get(one) in stacks else one for one in images))


def _with_mask(images: list[FoundFile], masks: list[FoundFile]) -> set[FoundFile]:
    with suppress(InputError):
        return {image for image, _ in pair(images, masks, False, False).pairs}
    return set()
