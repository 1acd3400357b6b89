"""The planes of a stack's mask that are all 0 because nobody painted them."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from hmfseg.io.labels.codes import UNPAINTED
from hmfseg.io.labels.survey import Survey

# Objects fade out towards planes that are truly empty: the last plane that shows them has less
# than this share of their largest section. Leaving out an empty plane costs little, whereas
# learning from an unpainted one teaches that objects are background.
_FADED = 0.5
_WIDE = 4  # voxels, both ways, of what is painted in a slice; less may be a stroke in the planes


def set_unpainted_aside(surveys: Sequence[Survey]) -> None:
    """Move their pixels from the count of 0 to that of `UNPAINTED`."""
    by_plane = [found for found in surveys if not _set_upright_slices_aside(found)]
    for found in by_plane:
        found.unpainted = _unpainted(found.painted)
    is_sparse = len(by_plane) < len(surveys) or any(found.unpainted for found in by_plane)
    for found in by_plane:
        if is_sparse and len(found.painted) > 1 and not any(found.painted):
            found.unpainted = frozenset(range(len(found.painted)))
        found.unpainted = frozenset(plane for plane in found.unpainted if found.zeros[plane])
        if found.unpainted:
            _recount(found, sum(found.zeros[plane] for plane in found.unpainted))


def _set_upright_slices_aside(found: Survey) -> bool:
    """A scan may be painted in coronal or sagittal slices, which cut each plane in a line."""
    thickness = [_longest_run(painted.tolist()) for _, painted in found.lines]
    if 1 not in thickness or min(max(thickness), _longest_run(found.painted)) < _WIDE:
        return False
    axis = thickness.index(1)
    zeros, painted = found.lines[axis]
    blank = np.expand_dims(painted == 0, 1 - axis)
    found.unpainted_lines = np.broadcast_to(blank, found.mask.header.shape)
    found.borders = max(found.borders - 2 * int(painted.sum()), 0)  # the slices' own two faces
    _recount(found, int(zeros[painted == 0].sum()))
    return True


def _longest_run(painted: Sequence[int]) -> int:
    return max((len(list(run)) for is_on, run in groupby(painted, bool) if is_on), default=0)


def _recount(found: Survey, unpainted: int) -> None:
    found.counts[UNPAINTED] = unpainted
    found.counts[0] -= unpainted
    found.counts = +found.counts


def _unpainted(painted: Sequence[int]) -> frozenset[int]:
    """`painted` is the number of pixels other than 0 in each plane."""
    runs = [list(run) for _, run in groupby(range(len(painted)), lambda plane: painted[plane] > 0)]
    unpainted: set[int] = set()
    for place, run in enumerate(runs):
        towards = [
            *runs[max(place - 1, 0) : place],
            *(r[::-1] for r in runs[place + 1 : place + 2]),
        ]
        fades = (painted[each[-1]] < _FADED * max(painted[p] for p in each) for each in towards)
        if not painted[run[0]] and not all(fades):
            unpainted.update(run)
    return frozenset(unpainted)
