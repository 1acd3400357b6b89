"""Edge corrections: how much an object counts where the image's edge or a gap cuts it."""

import numpy as np

from hmfseg.arrays import UNLABELLED, Array, Floats, Indices
from hmfseg.measuring.frames import is_class
from hmfseg.measuring.regions import Accumulator, Groups, Regions, Table
from hmfseg.measuring.runs import Runs


class Border(Accumulator):
    """Measures `touches_border`, and each object's `count` in a density and `weight` among sizes.

    Without gaps the bounding box says all. With gaps, the values are how many sides of pixels face
    a gap along each axis; how many pixels meet another class; the place of each side of the
    bounding box, negated for the low sides; and by how many pixels those that face a gap outnumber
    the rest on that side. A gap cuts the object where they do.
    """

    def of_runs(self, runs: Runs) -> Array:
        if not self.frame.pixel_counts[UNLABELLED]:
            return super().of_runs(runs)
        own = runs.neighbours(-1, 0)
        is_labelled, meets_class = own != UNLABELLED, np.zeros(own.shape, bool)
        faces = np.zeros((2, *runs.first.shape))  # towards lower places, and higher
        for side, axis in np.ndindex(faces.shape[:2]):
            theirs = runs.neighbours(axis - len(runs.first), 2 * side - 1)
            faces[side, axis] = runs.count(is_labelled & (theirs == UNLABELLED))
            meets_class |= is_class(theirs) & (theirs != own)
        ends, across = runs.first + 1, np.ones_like(runs.first)
        ends[-1] += runs.lengths - 1
        across[:-1] = runs.lengths
        meetings = runs.count(is_labelled & meets_class)
        return np.vstack([faces.sum(axis=0), meetings, -runs.first, ends, *(2 * faces - across)])

    def merge(self, values: Array, groups: Groups) -> Array:
        contacts, sides, votes = self._parted(values)
        outermost = groups.max(sides)
        votes = votes * (sides == outermost.take(groups.label, axis=1))
        return np.vstack([groups.sum(contacts), outermost, groups.sum(votes)])

    def _parted(self, values: Array) -> list[Array]:
        return np.split(values, [self.frame.dimensions + 1, 3 * self.frame.dimensions + 1])

    def columns(self, values: Array, regions: Regions, table: Table) -> Table:
        shape, extents = np.array(self.frame.shape)[:, None], regions.high - regions.low
        cut = np.array([regions.low == 0, regions.high == shape])  # (2, axes, objects)
        touches = cut.any(axis=(0, 1))
        if len(values):
            contacts, _, votes = self._parted(values)
            faces, meets_class = contacts[:-1], contacts[-1] > 0
            # Where gaps are all that surrounds an object, they are its background and no border.
            meets_gap = faces.any(axis=0) & meets_class
            touches |= meets_gap
            # A slanting gap is one border, so it cuts only along the axis that it faces most.
            is_facing = meets_gap & (np.arange(len(faces))[:, None] == faces.argmax(axis=0))
            cut |= is_facing & (votes.reshape(cut.shape) > 0)
        # A large object is less likely to lie clear of the edges, so each that does stands for
        # more: the correction of Miles and Lantuéjoul.
        clear_places = np.maximum(shape - extents - 1, 1)
        return {
            "touches_border": touches,
            "count": _shares(cut.sum(axis=0), extents).prod(axis=0),
            "weight": np.where(touches, 0, (shape / clear_places).prod(axis=0)),
        }


def _shares(cut_ends: Indices, extents: Indices) -> Floats:
    """Return the share of an object that is this field's to count, along each axis.

    Each cut end takes half. Summed over all positions of an object, halves alone give n - 1 for a
    field of n pixels, which is far too few in a thin one. Counting in full the one position at each
    end that shows a single layer of pixels makes the sum n, whatever the object's size.
    """
    return np.where(extents == 1, 1, 1 - cut_ends / 2)
