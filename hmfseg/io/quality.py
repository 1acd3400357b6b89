"""The quality files of Landsat and Sentinel-2: which pixels they call fill, and which cloud.

The bits of Landsat and HLS are those of the Earth Engine catalogue
(github.com/google/earthengine-catalog), or from before Collection 1 those of Mapbox's rio-l8qa.
The classes of SCL are from custom-scripts.sentinel-hub.com/sentinel-2/scene-classification.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hmfseg.arrays import Array, Bools


@dataclass(frozen=True, slots=True)
class QualityTable:
    """What the codes of one kind of quality file mean."""

    name: str
    pattern: str  # found in the file's stem
    largest: int  # code
    is_fill: Callable[[Array], Bools]
    is_cloud: Callable[[Array], Bools]  # or its shadow


def _any_bit(codes: Array, *bits: int) -> Bools:
    return codes & sum(1 << bit for bit in bits) != 0


def _is_confident(codes: Array, *first_bits: int) -> Bools:
    """Return where any of these two-bit confidences is high."""
    return _any_bit(codes & (codes >> 1), *first_bits)


def _is_collection_2_cloud(codes: Array) -> Bools:
    return _any_bit(codes, 1, 2, 3, 4)  # dilated cloud, cirrus, cloud, shadow


def _is_bqa_cloud(codes: Array) -> Bools:
    """Read the three layouts that go by this name, which their confidence bits tell apart.

    Sentinel Hub gives the name to Collection 2, which rates cloud, shadow and snow in bits 8 to 13.
    Collection 1 never uses bits 14 and 15, and the layout before it always does.
    """
    is_second = _any_bit(codes, 8, 9) & _any_bit(codes, 10) & _any_bit(codes, 12)
    second = _is_collection_2_cloud(codes) | _any_bit(codes, 11)  # a high confidence in both
    first = _any_bit(codes, 4) | _is_confident(codes, 7, 11)  # cloud; shadow, cirrus
    oldest = _is_confident(codes, 12, 14)  # cirrus, cloud
    return np.select([is_second, _any_bit(codes, 14, 15)], [second, oldest], first)


def _is_landsat_fill(codes: Array) -> Bools:
    return _any_bit(codes, 0)


_TABLES = (
    QualityTable("Landsat's QA_PIXEL", "QA_PIXEL", 65535, _is_landsat_fill, _is_collection_2_cloud),
    QualityTable(
        "Landsat's pixel_qa",
        "pixel_qa",
        65535,
        _is_landsat_fill,
        lambda codes: _any_bit(codes, 3, 5) | _is_confident(codes, 8),  # shadow, cloud; cirrus
    ),
    QualityTable("Landsat's BQA", "BQA", 65535, _is_landsat_fill, _is_bqa_cloud),
    QualityTable(
        "the Fmask of HLS",
        r"HLS\..*\.Fmask",  # other programs called Fmask write classes, each in its own order
        255,
        lambda codes: codes == 255,
        lambda codes: _any_bit(codes, 1, 2, 3),  # cloud, beside cloud or shadow, shadow
    ),
    QualityTable(
        "Sentinel-2's SCL",
        "SCL",
        11,
        lambda codes: np.isin(codes, (0, 1)),  # no data, defective
        lambda codes: np.isin(codes, (3, 8, 9, 10)),  # shadow, likely cloud, cloud, cirrus
    ),
)


def quality_table(file: Path) -> QualityTable | None:
    """Return the table for a file with this name, if it is a quality file that hmfseg reads."""
    for table in _TABLES:
        if re.search(rf"(^|[_.-]){table.pattern}([_.-]|$)", file.stem, re.IGNORECASE):
            return table
    return None
