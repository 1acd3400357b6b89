"""The planes of a stack's mask that are all 0 because nobody painted them."""

from collections.abc import Sequence
from itertools import groupby

from hmfseg.io.labels.codes import UNPAINTED
from hmfseg.io.labels.survey import Survey

# Objects fade out towards planes that are truly empty: the last plane that shows them has less
# than this share of their largest section. Leaving out an empty plane costs little, whereas
# learning from an unpainted one teaches that objects are background.
_FADED = 0.5


def set_unpainted_aside(surveys: Sequence[Survey]) -> None:
    """Move their pixels from the count of 0 to that of `UNPAINTED`."""
    for found in surveys:
        found.unpainted = _unpainted(found.painted)
    is_sparse = any(found.unpainted for found in surveys)
    for found in surveys:
        if is_sparse and len(found.painted) > 1 and not any(found.painted):
            found.unpainted = frozenset(range(len(found.painted)))
        found.unpainted = frozenset(plane for plane in found.unpainted if found.zeros[plane])
        if found.unpainted:
            found.counts[UNPAINTED] = sum(found.zeros[plane] for plane in found.unpainted)
            found.counts[0] -= found.counts[UNPAINTED]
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
