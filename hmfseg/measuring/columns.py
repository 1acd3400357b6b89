"""The list of accumulators, and the columns of `objects.csv` that they fill."""

from collections.abc import Iterable, Sequence

import numpy as np

from hmfseg.arrays import Array
from hmfseg.measuring.border import Border
from hmfseg.measuring.fractions import Tally
from hmfseg.measuring.frames import Frame
from hmfseg.measuring.perimeter import Perimeter
from hmfseg.measuring.regions import Accumulator, Regions, Table
from hmfseg.measuring.sizes import Extents, LargestSection, Moments, Size


class InstanceId(Accumulator):
    """Gives each object the number that it has in a map of instance ids."""

    @classmethod
    def applies(cls, frame: Frame) -> bool:
        return frame.has_ids

    def columns(self, values: Array, regions: Regions, table: Table) -> Table:
        ids = regions.key >> 8
        return {"id": np.where(ids > 0, ids, np.nan)}


# A column that is not named below follows those that are, in the order of this list.
ACCUMULATORS: list[type[Accumulator]] = [
    Size,
    LargestSection,
    Moments,
    Extents,
    Perimeter,
    Border,
    InstanceId,
]

_ALWAYS = (
    "image plane object value class pixels area area_unit diameter perimeter major_axis minor_axis "
    "length_unit orientation centroid_x centroid_y centroid_row centroid_column touches_border"
)
_WITH_VOLUMES = (
    "volume volume_unit middle_axis centroid_z centroid_plane extent_x extent_y extent_z frame"
)
_UNLISTED = ("index", "size", "count", "weight")  # they serve the totals of `fractions.csv`


def accumulators_for(frame: Frame) -> list[Accumulator]:
    """Make the accumulators that apply to a frame."""
    return [kind(frame) for kind in ACCUMULATORS if kind.applies(frame)]


def object_columns(measured: Iterable[str], tallies: Sequence[Tally]) -> list[str]:
    """Return the header of `objects.csv`, given the names of the columns that were measured."""
    has_volumes = any(tally.dimensions == 3 for tally in tallies)
    has_frames = any(tally.frame > 1 for tally in tallies)
    names = _ALWAYS.split() + _WITH_VOLUMES.split() * has_volumes + ["frame"] * has_frames
    return list(dict.fromkeys(names + [name for name in measured if name not in _UNLISTED]))
