"""The planes of a stack's mask that are all background, perhaps because nobody painted them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from hmfseg.io.labels.codes import UNPAINTED
from hmfseg.io.labels.summary import MaskSummary

# Objects taper towards planes that are truly empty: the last plane that shows them has less
# than this share of their largest section.
_TAPERED = 0.5
_WIDE = 4  # voxels, both ways, of what is painted in a slice; less may be a stroke in the planes


def with_unpainted(summaries: Sequence[MaskSummary], all_blank: bool = False) -> list[MaskSummary]:
    """Return the summaries with the blank planes that may be unpainted counted as `UNPAINTED`.

    Those are the planes towards which no object tapers, or with `all_blank` every blank plane.
    """
    upright = [_with_upright_slices(found) for found in summaries]
    planes = [_abrupt_planes(found.painted) for found in summaries]
    is_sparse = all_blank or any(upright) or any(planes)
    result = []
    for found, sliced, unpainted in zip(summaries, upright, planes, strict=True):
        if len(found.painted) > 1 and (all_blank or (is_sparse and not any(found.painted))):
            unpainted = {plane for plane, pixels in enumerate(found.painted) if not pixels}
        blank = frozenset(plane for plane in unpainted if found.blank[plane])
        counts = _recounted(found, sum(found.blank[plane] for plane in blank))
        result.append(sliced or replace(found, unpainted=blank, counts=counts))
    return result


def has_lone_planes(found: MaskSummary) -> bool:
    """Tell whether a stack was painted on single planes, with blank ones beside each."""
    return len(found.painted) > 1 and _longest_run(found.painted) == 1


def _with_upright_slices(found: MaskSummary) -> MaskSummary | None:
    """Mark the unpainted coronal or sagittal slices of a scan, which cut each plane in a line."""
    thickness = [_longest_run(painted.tolist()) for _, painted in found.lines]
    if 1 not in thickness or min(max(thickness), _longest_run(found.painted)) < _WIDE:
        return None
    axis = thickness.index(1)
    blank, painted = found.lines[axis]
    lines = np.broadcast_to(np.expand_dims(painted == 0, 1 - axis), found.mask.header.shape)
    borders = max(found.borders - 2 * int(painted.sum()), 0)  # less the slices' own two faces
    counts = _recounted(found, int(blank[painted == 0].sum()))
    return replace(found, unpainted_lines=lines, borders=borders, counts=counts)


def _longest_run(painted: Sequence[int]) -> int:
    return max((len(list(run)) for is_on, run in groupby(painted, bool) if is_on), default=0)


def _recounted(found: MaskSummary, unpainted: int) -> Counter[int]:
    if not unpainted:
        return found.counts
    return found.counts + Counter({UNPAINTED: unpainted, found.mask.background or 0: -unpainted})


def _abrupt_planes(painted: Sequence[int]) -> set[int]:
    """Return the blank planes at which objects end abruptly, given each plane's painted pixels."""
    runs = [list(run) for _, run in groupby(range(len(painted)), lambda plane: painted[plane] > 0)]
    abrupt: set[int] = set()
    for place, run in enumerate(runs):
        towards = [
            *runs[max(place - 1, 0) : place],
            *(r[::-1] for r in runs[place + 1 : place + 2]),
        ]
        tapers = (painted[each[-1]] < _TAPERED * max(painted[p] for p in each) for each in towards)
        if not painted[run[0]] and not all(tapers):
            abrupt.update(run)
    return abrupt
