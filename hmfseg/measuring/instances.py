"""Making one object of all the components of an instance id, wherever in the frame they lie."""

import math
from collections.abc import Iterator

import numpy as np

from hmfseg.arrays import Bools, Indices
from hmfseg.measuring.components import Components, plane_runs
from hmfseg.measuring.frames import Frame
from hmfseg.measuring.regions import Regions

# A larger frame is first read for where each id ends, so that objects need not wait for the last.
MOST_PIXELS_HELD = 2**25


def merged_by_id(batches: Iterator[Components], frame: Frame) -> Iterator[Components]:
    """Yield whole objects, in the order in which they end."""
    if not frame.has_ids:
        yield from batches
    elif math.prod(frame.shape) > MOST_PIXELS_HELD:
        yield from _as_they_end(batches, frame)
    elif found := list(batches):
        finished = Components.concatenate(found)
        found.clear()
        yield _merged(finished, frame)


def _as_they_end(batches: Iterator[Components], frame: Frame) -> Iterator[Components]:
    ids, ends = _ends(frame)
    waiting: list[Components] = []
    for batch in batches:
        found = Components.concatenate([*waiting, batch]) if waiting else batch
        own = found.regions.key >> 8
        is_whole: Bools = (own == 0) | (ends[np.searchsorted(ids, own)] <= found.regions.last[-1])
        waiting = [] if is_whole.all() else [found.only(~is_whole)]
        if is_whole.any():
            yield _merged(found.only(is_whole) if waiting else found, frame)


def _ends(frame: Frame) -> tuple[Indices, Indices]:
    """Return the ids of a frame in rising order, from 0, and the `Regions.last` of each."""
    parts = [np.zeros((2, 1), np.int64)]
    for depth in range(len(frame.planes)):
        for runs in plane_runs(frame, depth):
            parts.append(_last_of_each(np.array([runs.keys >> 8, Regions.of_runs(runs, []).last])))
    ids, ends = _last_of_each(np.concatenate(parts, axis=1))
    return ids, ends


def _last_of_each(pairs: Indices) -> Indices:
    return pairs[:, ::-1][:, np.unique(pairs[0, ::-1], return_index=True)[1]]


def _merged(finished: Components, frame: Frame) -> Components:
    regions, runs = finished.regions, finished.runs
    # Seen from the end, the first component of an id is the one with its last pixel.
    ids = np.where(regions.key >> 8, regions.key >> 8, -1 - np.arange(len(regions)))[::-1]
    _, firsts, inverse = np.unique(ids, return_index=True, return_inverse=True)
    if len(firsts) == len(regions):
        return finished
    label = np.argsort(np.argsort(-firsts))[inverse[::-1]]
    runs[:, 0] = label[runs[:, 0]]
    regions = regions.merged(len(firsts), label, across_planes=frame.dimensions == 3)
    return Components(regions, runs[np.lexsort(runs[:, 2::-1].T)])
