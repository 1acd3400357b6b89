"""Frames made of arrays, and a slow oracle for their connected components."""

from itertools import permutations, product

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from hmfseg.io.images.header import Header
from hmfseg.measuring.columns import accumulators_for
from hmfseg.measuring.components import label_plane
from hmfseg.measuring.components_3d import label_volume
from hmfseg.measuring.frames import Frame


def frame_of(indices, size=None):
    planes = indices.reshape(-1, *indices.shape[-2:])
    reads = [lambda window, plane=plane: plane[window.slices] for plane in planes]
    header = Header(indices.shape[-2:], pixel_size=size)
    return Frame(header, range(len(planes)), reads, np.bincount(indices.ravel(), minlength=256))


def properties(frame):
    """A record for each object."""
    label = label_volume if frame.dimensions == 3 else label_plane
    tables = [batch.regions.table() for batch in label(frame, accumulators_for(frame))]
    columns = [np.concatenate([table[name] for table in tables]) for name in tables[0]]
    return np.rec.fromarrays(columns, names=list(tables[0]))


def components(indices):
    """Number the objects in the order in which they end, by trying every way round each corner."""
    counts = np.bincount(indices.ravel())
    labelled = [place for place in np.ndindex(indices.shape) if indices[place] != 255]
    sets = DisjointSet(labelled)

    def is_open(start, step, order):
        place, own = list(start), int(indices[start])
        for axis in order:
            place[axis] += step[axis]
            other = int(indices[tuple(place)])
            if (counts[other], -other) < (counts[own], -own):
                return False
        return True

    steps = [step for step in product((-1, 0, 1), repeat=indices.ndim) if step > (0,) * len(step)]
    for start, step in product(labelled, steps):
        end = tuple(a + b for a, b in zip(start, step, strict=True))
        if end in sets and indices[end] == indices[start] and not sets.connected(start, end):
            orders = permutations(range(indices.ndim))
            if any(is_open(start, step, order) for order in orders):
                sets.merge(start, end)
    numbers = np.zeros(indices.shape, int)
    for number, places in enumerate(sorted(sets.subsets(), key=max), 1):
        numbers[tuple(np.transpose(list(places)))] = number
    return numbers
