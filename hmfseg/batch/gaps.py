"""How much of an image got no label because it has no data there."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hmfseg.batch.sources import Source
from hmfseg.windows import Tile, Window


def pixels_asked_for(image: Source, tiles: Sequence[Tile]) -> int:
    """Count the pixels of all planes, or those inside the image's region."""
    header = image.open().header
    count = header.planes * Window.whole(header.shape).area
    if image.region:
        for plane in range(header.planes):
            outside = (image.outside(plane, tile.core) for tile in tiles)
            count -= sum(int(np.count_nonzero(each)) for each in outside if each is not None)
    return count


def gap_share(report: dict[str, Any]) -> float:
    """Return the share of gaps among the pixels asked for, from an image's report."""
    asked = report.get("asked")
    return 1 - sum(map(sum, report["pixels"])) / asked if asked else 0.0
