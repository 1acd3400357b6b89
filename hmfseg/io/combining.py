"""Opening the files that `--combine` makes one image of: bands, a mosaic, or a series of dates."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from hmfseg.errors import InputError
from hmfseg.io.bands import (
    Field,
    band_files,
    field_of,
    fields_in,
    in_date_order,
    members,
    quality_files,
)
from hmfseg.io.images.combined import combined, joined
from hmfseg.io.images.dates import dated
from hmfseg.io.images.mosaic import mosaic
from hmfseg.io.images.stored import StoredImage
from hmfseg.units import NO_OVERRIDES, Overrides

Open = Callable[..., StoredImage]  # as `open_stored`


def open_combined(path: Path, overrides: Overrides, open_file: Open) -> StoredImage:
    """Open a folder as `overrides.combine` says, or a channel's file as its whole field."""
    own = Overrides(nodata=overrides.nodata)

    def images(files: Iterable[Path]) -> list[StoredImage]:
        opened = (open_file(file, overrides=own) for file in files)
        return [image for image in opened if image.metadata is None]  # not our own maps

    def quality(files: Iterable[Path]) -> list[StoredImage]:
        return [open_file(file, overrides=NO_OVERRIDES) for file in files]

    def scene(place: Path) -> StoredImage | None:
        if field := field_of(place):
            _check_channels(field)
            bands = [open_file(file, overrides=own) for file in field.channels.values()]
            if len(bands) == 1 and bands[0].bands > 1:  # as nnU-Net keeps a colour picture
                return bands[0]
            stored = combined(place, bands, quality(field.quality), list(field.channels))
            # Its maps are named before it is opened, by the format of its first file.
            return replace(stored, header=stored.header.in_format(bands[0].header.map_format))
        _refuse_fields(place)
        bands = images(band_files(place))
        return combined(place, bands, quality(quality_files(place))) if bands else None

    if overrides.combine == "bands":
        return scene(path) or combined(path, [])
    places, files = members(path, str(overrides.combine))
    scenes = {place: found for place in places if (found := scene(place))}
    loose = {
        file: joined(image.name, image, [image], quality(judges)) if judges else image
        for file, judges in files.items()
        for image in images([file])
    }
    if not (scenes or loose):
        raise InputError(f"{path}: holds no scenes")
    if overrides.combine == "mosaic":
        return mosaic(path, [*scenes.values(), *loose.values()])
    dates = scenes | {file: image for file, image in loose.items() if image.bands > 1} or loose
    layers = [image for file, image in loose.items() if file not in dates]
    return dated(path, [dates[place] for place in in_date_order(dates)], layers)


def _check_channels(field: Field) -> None:
    if field.lacking:
        raise InputError(
            f"{field.path}: the field {field.name} has no file for the channel "
            f"{', '.join(field.lacking)}, which other fields in its folder have"
        )


def _refuse_fields(folder: Path) -> None:
    if fields := fields_in(folder):
        raise InputError(
            f"{folder}: holds {len(fields):,} images, since {fields[0].path.name} and "
            f"{fields[1].path.name} are the same band; give one file of the image to be read"
        )
