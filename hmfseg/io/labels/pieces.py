"""Numbering the connected components of a mask, so that any window of them can be read."""

from collections.abc import Callable
from itertools import product

import numpy as np

from hmfseg.arrays import Array, Indices
from hmfseg.errors import InputError
from hmfseg.io.images.stored import Cache, StoredImage
from hmfseg.io.labels.codes import SMALL
from hmfseg.object_metrics import count_pairs
from hmfseg.windows import Window, cut_tiles

ReadWindow = Callable[[Window], Array]
OpenPlane = Callable[[int, Cache], ReadWindow]  # gives the numbers of a plane

TILE = 1024
_CACHED_TILES = 4  # a small window meets no more
_FEWEST_PIXELS = 4  # in the mean piece; a photograph has fewer
_SHIFTS = (slice(None), slice(None)), (slice(1, None), slice(-1)), (slice(-1), slice(1, None))


class Pieces:
    """The pieces in which each positive number of a mask lies, counted from 1.

    Pixels are connected through sides and corners, also between the planes of a volume. Tiles are
    labelled on their own, and only a table from their labels to the pieces is kept.
    """

    def __init__(self, mask: StoredImage, open_plane: OpenPlane) -> None:
        """Find the pieces in one pass over the numbers of a mask."""
        self._open_plane, self._shape = open_plane, mask.header.shape
        self._cores = [tile.core for tile in cut_tiles(self._shape, TILE)]
        self._offsets: dict[tuple[int, Window], int] = {}
        numbers, sizes, links = self._scan(mask)
        self._piece_of = join(len(numbers), links[:, numbers[links[0]] == numbers[links[1]]])
        self.sizes = np.bincount(self._piece_of, sizes)[1:]  # the pixels of each piece
        firsts = np.unique(self._piece_of, return_index=True)[1][1:]
        self.numbers = numbers[firsts]  # its number in the mask
        starts = [self._offsets[own[0], self._cores[0]] for own in mask.header.volumes(True)]
        self.frames = np.searchsorted(starts, firsts)  # its volume or time point, from 1

    def _label(self, plane: int, core: Window, cache: Cache) -> tuple[Array, Array]:
        """Return a tile's labels and numbers, with the first row and column of the next tiles."""
        from skimage.measure import label

        grown = core.grown(1, self._shape)
        window = Window(core.top, core.left, grown.bottom, grown.right)
        numbers = self._open_plane(plane, cache)(window)
        return label(np.maximum(numbers, 0), connectivity=2).astype(np.int32), numbers

    def _scan(self, mask: StoredImage) -> tuple[Indices, Indices, Indices]:
        """Return the number and the size of each label of all tiles, and the pairs that touch."""
        cache, total = Cache(), 0
        numbers, sizes = [np.zeros(1, np.int64)], [np.zeros(1, np.int64)]
        links: list[Indices] = [np.zeros((2, 0), np.int64)]
        for volume in mask.header.volumes(assumed=True):
            before: dict[Window, tuple[Indices, Indices]] = {}  # the last plane, as run lengths
            for plane in volume:
                edges: dict[tuple[int, int, int], Indices] = {}
                for core in self._cores:
                    local, values = self._label(plane, core, cache)
                    own = np.zeros(local.max() + 1, np.int64)
                    own[local] = values
                    _refuse_photograph(mask, own, local.size)
                    inside = local[core.within(core).slices].ravel()
                    numbers.append(own[1:])
                    sizes.append(np.bincount(inside, minlength=len(own))[1:])
                    self._offsets[plane, core] = total
                    labels = np.where(local, local + np.int64(total), 0)
                    total += len(own) - 1
                    links += _across_edges(labels, core, edges)
                    if len(volume) > 1:
                        links += _across_planes(labels, core, before)
        return np.concatenate(numbers), np.concatenate(sizes), np.concatenate(links, axis=1)

    def __call__(self, plane: int, cache: Cache) -> ReadWindow:
        """Return a function that gives the piece of each pixel in a window, or 0."""
        tiles = Cache()

        def decode(core: Window) -> Indices:
            local = self._label(plane, core, cache)[0][core.within(core).slices]
            return np.where(local, self._piece_of[self._offsets[plane, core] :][local], 0)

        def read(window: Window) -> Indices:
            pieces = np.empty(window.shape, np.int64)
            met = [core for core in self._cores if min(core.overlap(window).shape) > 0]
            for core, tile in tiles.fetch(met, decode, _CACHED_TILES):
                shared = core.overlap(window)
                pieces[shared.within(window).slices] = tile[shared.within(core).slices]
            return pieces

        return read


def join(count: int, links: Indices) -> Indices:
    """Number the groups of items that (2, pairs) of links make, in the order of their first."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(links.shape[1], bool), tuple(links)), (count, count))
    groups: Indices = connected_components(graph, directed=False)[1]
    return groups


def _touching(first: Indices, second: Indices) -> Indices:
    pairs = count_pairs(first, second)[:2]
    return pairs[:, pairs.all(axis=0)]


def _across_edges(
    labels: Indices, core: Window, edges: dict[tuple[int, int, int], Indices]
) -> list[Indices]:
    """Link a tile to those above it and on its left, and leave its own edges for later ones."""
    edges[0, core.bottom, core.left] = labels[-1].copy()
    edges[1, core.top, core.right] = labels[:, -1].copy()
    return [
        _touching(edges.pop(place), line)
        for axis, line in enumerate([labels[0], labels[:, 0]])
        if (place := (axis, core.top, core.left)) in edges
    ]


def _across_planes(
    labels: Indices, core: Window, before: dict[Window, tuple[Indices, Indices]]
) -> list[Indices]:
    """Link a tile to the same one in the plane before, and take its place in `before`."""
    runs, flat = before.get(core), labels.ravel()
    starts = np.flatnonzero(np.diff(flat, prepend=-1))
    before[core] = flat[starts], np.diff(starts, append=len(flat))
    if runs is None:
        return []
    other = np.repeat(*runs).reshape(labels.shape)
    shifts = product(_SHIFTS, repeat=2)
    return [
        _touching(labels[down[0], right[0]], other[down[1], right[1]]) for down, right in shifts
    ]


def _refuse_photograph(mask: StoredImage, numbers: Indices, pixels: int) -> None:
    if len(numbers) * _FEWEST_PIXELS > pixels and len(np.unique(numbers)) > SMALL:
        raise InputError(
            f"{mask.name}: has another value at nearly every pixel, so it is no mask of objects; "
            "is it an image?"
        )
