"""The dates of one place, read as one image in which each date keeps its own gaps."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hmfseg.errors import InputError
from hmfseg.io.band_names import date_channel
from hmfseg.io.folders import stem_of
from hmfseg.io.images.combined import joined, on_scene_grid
from hmfseg.io.images.mosaic import laid_on, resampling_notes, spanning_header
from hmfseg.io.images.placing import covered_share, map_grid
from hmfseg.io.images.scene_bands import SceneBands
from hmfseg.io.images.stored import StoredImage


def dated(folder: Path, dates: Sequence[StoredImage], layers: Sequence[StoredImage]) -> StoredImage:
    """Join the bands of each date, and then `layers` that have no date, such as a DEM.

    The image spans all the dates, which need not have the same extent or grid.
    """
    bands, first = SceneBands.of(dates), dates[0]
    is_placed = any(map_grid(date.header) for date in dates)
    header = spanning_header(folder, dates) if is_placed else first.header.for_large_maps()
    for date in dates:
        if is_placed:
            fits = any(covered_share(a.header, b) for a, b in ((first, date), (date, first)))
        else:
            fits = date.header.shape == header.shape
        if not fits:
            raise InputError(
                f"{date.name}: does not cover the same ground as {first.name}, so they are not "
                "dates of one place"
            )
    parts = [laid_on(header, date, bands) for date in dates]
    parts += [on_scene_grid(parts[0], layer) if is_placed else layer for layer in layers]
    own = bands.spec.channel_names or [str(band + 1) for band in range(bands.count)]
    names = [date_channel(date + 1, band) for date in range(len(dates)) for band in own]
    names += [stem_of(Path(layer.name)) for layer in layers]
    stored = joined(str(folder), parts[0], parts)
    return replace(
        stored,
        header=replace(stored.header, channel_names=tuple(names)),
        notes=resampling_notes([*dates, *layers], header, "the series"),
    )
