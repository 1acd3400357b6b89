"""Making one object of all the components of an instance id, wherever in the frame they lie."""

from collections.abc import Iterator

import numpy as np

from hmfseg.arrays import Bools, Indices
from hmfseg.measuring.components import Components, plane_runs
from hmfseg.measuring.frames import Frame
from hmfseg.measuring.regions import Regions

# Objects wait for the end of the frame, until they take so much memory that it pays to read the
# frame once more for where each id ends.
MOST_BYTES_HELD = 2**25


def merged_by_id(batches: Iterator[Components], frame: Frame) -> Iterator[Components]:
    """Yield whole objects, in the order in which they end."""
    if not frame.has_ids:
        yield from batches
        return
    waiting: list[Components] = []
    held, known = 0, None
    for batch in batches:
        waiting.append(batch)
        held += batch.runs.nbytes + sum(values.nbytes for values in batch.regions.values.values())
        if held <= MOST_BYTES_HELD:
            continue
        ids, ends = known = known or _ends(frame)
        found = _joined(waiting)
        own = found.regions.key >> 8
        is_whole: Bools = (own == 0) | (ends[np.searchsorted(ids, own)] <= found.regions.last[-1])
        waiting = [] if is_whole.all() else [found.only(~is_whole)]
        if is_whole.any():
            yield _merged(found.only(is_whole) if waiting else found, frame)
    if waiting:
        yield _merged(_joined(waiting), frame)


def _joined(batches: list[Components]) -> Components:
    """Concatenate some batches, and empty their list."""
    found = batches[0] if len(batches) == 1 else Components.concatenate(batches)
    batches.clear()
    return found


def _ends(frame: Frame) -> tuple[Indices, Indices]:
    """Return the ids of a frame in rising order, from 0, and the `Regions.last` of each."""
    parts: list[Indices] = [np.zeros((2, 1), np.int64)]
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
