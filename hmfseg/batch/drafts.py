"""One image's maps, from their pieces to files that have no final names yet."""

import errno
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hmfseg.batch.gaps import pixels_asked_for
from hmfseg.batch.maps import MapMaker, TileMaps
from hmfseg.batch.outputs import Target
from hmfseg.batch.runner import run_images
from hmfseg.batch.sources import Source
from hmfseg.batch.workers import ON_DEMAND
from hmfseg.errors import InputError, OutputError
from hmfseg.io.maps.writing import open_map
from hmfseg.threads import no_progress
from hmfseg.windows import Window

_MOST_PIXELS = 2**22  # of an image that one worker does alone


@dataclass(frozen=True, slots=True)
class Draft:
    """The maps of one image, which have all their pieces, and are whole once `writers` close."""

    files: dict[str, Path]
    report: dict[str, Any]
    writers: ExitStack | None

    def closed(self) -> "Draft":
        if self.writers:
            self.writers.close()
        return Draft(self.files, self.report, None)


class Order(NamedTuple):
    target: Target
    source: str  # the image's `stamp`
    stem: Path  # of its drafts


def draft_maps(maker: MapMaker, order: Order, image: Source, tiles: Iterator[TileMaps]) -> Draft:
    target, _, stem = order
    first = next(tiles)  # raises if the image cannot be opened
    header = image.open().header
    files = {name: Path(f"{stem}-{kind}") for kind, name in enumerate(target.names)}
    totals = np.zeros((header.planes, *first.totals.shape))
    areas = np.zeros((header.planes, len(first.areas)))
    unfamiliar = [0] * header.planes
    with ExitStack() as writers:
        forms = zip(files.values(), maker.forms(header).values(), strict=True)
        adders = [writers.enter_context(open_map(file, form)) for file, form in forms]
        for tile in chain([first], tiles):
            totals[tile.plane] += tile.totals
            areas[tile.plane] += tile.areas
            unfamiliar[tile.plane] += tile.unfamiliar
            for add, piece in zip(adders, tile.pieces, strict=True):
                add(piece)
        frames = np.zeros(header.planes, int)  # of each plane, as `measure` numbers them
        for number, planes in enumerate(header.volumes(), 1):
            frames[planes] = number
        report = {
            "image": target.image.relative.as_posix(),
            "frames": frames.tolist(),
            "areas": areas.tolist() if header.pixel_size else None,
            "area_unit": header.area_unit,
            "pixels": totals[:, 0].astype(np.int64).tolist(),
            "asked": pixels_asked_for(image, maker.parts(image.open().stored)),
            "confidence": totals[:, 1].round(6).tolist() if maker.has_confidence else None,
            "unfamiliar": unfamiliar if maker.saved.model.familiarity else None,
        }
        return Draft(files, report, writers.pop_all())


def draft_alone(maker: MapMaker, orders: Sequence[Order]) -> list[Draft | None]:
    """Make and close each one's drafts in this thread. None if it is large, or anything is wrong.

    Those are left to the usual way, which shares out tiles, and reports what fails.
    """
    maker.saved.model.check(maker.settings)  # a helper process loads the model here
    return [_alone(maker, order) for order in orders]


def _alone(maker: MapMaker, order: Order) -> Draft | None:
    path, region = order.target.image.path, order.target.region
    regions = {path: region} if region else {}
    try:
        for image, tiles in run_images(maker, [path], ON_DEMAND, no_progress, regions):
            header = image.open().header
            if header.planes * Window.whole(header.shape).area > _MOST_PIXELS:
                break
            return draft_maps(maker, order, image, tiles).closed()
    except (InputError, OutputError) as error:
        if is_disk_full(error):
            raise
    return None


def is_disk_full(error: Exception) -> bool:
    """Then no other image would fare better."""
    return getattr(error.__cause__, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
