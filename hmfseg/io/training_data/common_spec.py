"""What the images of a training set have in common: channels, units and pixel size."""

from collections.abc import Sequence

import numpy as np

from hmfseg.errors import InputError
from hmfseg.io.images.channels import is_grey, with_channels, with_named_bands
from hmfseg.io.images.input_spec import InputSpec, stored_sample
from hmfseg.io.images.number_types import brightness
from hmfseg.io.images.planes import Plane, probe, some_planes
from hmfseg.io.images.stored import Cache, StoredImage
from hmfseg.units import Overrides, PixelSize

TRAINING_SET = "the training set"


def common_spec(images: Sequence[StoredImage], overrides: Overrides) -> tuple[InputSpec, int]:
    """Derive the input spec and the number of channels from the training images."""
    names, named_in = _names(images)
    images = [with_named_bands(image, names, named_in) for image in images]
    channels = _channels(images)
    # The others are brought to the numbers of the image with the least offset.
    reference = min(images, key=lambda image: _stated_offset(image, channels))
    raster = with_channels(Plane(reference, 0, Cache()), channels, TRAINING_SET)
    has_units = len(reference.header.scales) >= channels and reference.palette is None
    selections = {image.selection for image in images}
    spec = InputSpec(
        raster.dtype.name,
        brightness(stored_sample(raster)),
        names if len(names) == channels else (),
        reference.header.scales[: channels * has_units],
        reference.header.offsets[: channels * has_units],
        _pixel_size(images),
        None if overrides.nodata == "none" else overrides.nodata,
        black_is_data=overrides.nodata is not None,
        obscured_is_data=overrides.nodata == "none",
        selection=images[0].selection if len(selections) == 1 and not names else None,
    )
    return spec, channels


def _stated_offset(image: StoredImage, channels: int) -> tuple[float, int]:
    offsets = image.header.offsets[:channels]
    return max(map(abs, offsets), default=-1), -image.dtype.itemsize


def _names(images: Sequence[StoredImage]) -> tuple[tuple[str, ...], str]:
    """Return the fewest names that any image gives its channels, and which image that is."""
    named: dict[frozenset[str], tuple[tuple[str, ...], str]] = {}
    for image in images:
        names = image.header.channel_names
        if names and image.alpha != "no" and names[-1].casefold() in ("", "alpha"):
            names = names[:-1]
        keys = frozenset(name.casefold() for name in names)
        if names and all(names) and len(keys) == len(names):
            named.setdefault(keys, (names, image.name))
    # Files that share no name at all have named their bands after themselves.
    if not named or (len(named) > 1 and sum(map(len, named)) == len(frozenset().union(*named))):
        return (), ""
    return named[min(named, key=len)]


def _pixel_size(images: Sequence[StoredImage]) -> PixelSize | None:
    """Return the median pixel size, or the coarser of two, since enlarging adds no detail."""
    sizes = [image.header.pixel_size for image in images]
    known = [(np.prod(size.metres), size) for size in sizes if size and size.metres]
    return sorted(known, key=lambda pair: pair[0])[len(known) // 2][1] if known else None


def _channels(images: Sequence[StoredImage]) -> int:
    """Count the channels that all images have, once alpha is dropped and R=G=B is grey."""
    has_data_in_last = False
    counts: dict[int, StoredImage] = {}
    for stored in images:
        plane = Plane(stored, 0, Cache())
        if stored.alpha == "maybe" and not has_data_in_last:
            has_data_in_last = not plane.ends_in_alpha
        counts.setdefault(plane.channels - (stored.alpha == "maybe"), stored)
    if has_data_in_last:
        counts = {Plane(stored, 0, Cache()).channels: stored for stored in images}
    if counts.keys() <= {1, 3} and 3 in counts:
        coloured = next(filter(_has_colour, images), None)
        if coloured is None:
            return 1
        counts[3] = coloured
    if len(counts) > 1:
        (few, first), *_, (many, second) = sorted(counts.items())
        raise InputError(
            f"{second.name} has {many} channels, but {first.name} has {few}; "
            "all training images need the same channels"
        )
    return next(iter(counts))


def _has_colour(stored: StoredImage) -> bool:
    for plane in some_planes(Plane(stored, 0, Cache())):
        if plane.channels < 3:
            return False
        parts = list(probe(with_channels(plane, 3)))
        # Samples of a huge scene that are all blank prove nothing about the rest.
        is_blank = len(parts) > 1 and all(np.ptp(part.unit_values()) == 0 for part in parts)
        if is_blank or not all(map(is_grey, parts)):
            return True
    return False
