"""Finding the objects of a volume plane by plane, keeping only those that are not finished.

A section is an object of one plane. Sections of one key that touch across planes, even at a
corner, are parts of one solid.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Literal

import numpy as np

from hmfseg.arrays import Floats, Indices
from hmfseg.measuring.blobs import Blobs
from hmfseg.measuring.runs import joined, overlapping
from hmfseg.measuring.sweep import Finished, ReadKeys, RunAreas, sorted_out, sweep
from hmfseg.windows import Shape

_RUNS_AT_ONCE = 2**17  # more would save calls, and take more memory on a speckled plane

# What `Finished.runs` holds after the object's index. For "runs": plane * rows + row, start and
# end. For "sections": the plane, the section's place among those that `sweep` gives for it, and 0.
Keep = Literal["runs", "sections"] | None


@dataclass(frozen=True, slots=True, eq=False)
class _Sections:
    """Those of one plane."""

    key: Indices
    pixels: Floats
    runs: Indices  # as in `Finished`, but in row order
    stride: int

    def spans(self) -> tuple[Indices, Indices]:
        """The runs' starts and ends, as places in rows that have room between them."""
        lines = self.runs[:, 1].astype(np.int64) * self.stride
        return lines + self.runs[:, 2], lines + self.runs[:, 3]


def sweep_volume(
    reads: Sequence[ReadKeys], shape: Shape, keep: Keep = None, areas: RunAreas | None = None
) -> Iterator[Finished]:
    """The `Blobs` have planes as their first axis, and the pixels of their largest section."""
    before: _Sections | None = None
    unfinished: Blobs | None = None
    owners = np.zeros(0, np.intp)  # of each section of `before`, an index into `unfinished`
    held: list[list[Indices]] = []
    for plane, read in enumerate(reads):
        (sections, solids), carried = _sections(read, shape, areas), len(unfinished or ())
        solids = _as_solids(solids, plane)
        links: Indices = np.zeros((2, 0), np.intp)
        if before and unfinished is not None:
            links, ours, theirs = _between(sections, before)
            solids = replace(solids, contacts=solids.contacts + ours)
            theirs = np.array([np.bincount(owners, row, carried) for row in theirs])
            solids = replace(unfinished, contacts=unfinished.contacts + theirs) + solids
        count, group = joined(len(solids), carried + links[0], owners[links[1]])
        solids = solids.merged(count, group)

        goes_on = (solids.high[0] == plane + 1) & (plane + 1 < len(reads))
        done = np.flatnonzero(~goes_on)
        done = done[np.argsort(solids.high[3, done])]
        place = np.cumsum(goes_on) - 1  # among those that go on; or, if negative, ~place in `done`
        place[done] = ~np.arange(len(done))
        before, unfinished, owners = sections, solids[goes_on], place[group[carried:]]
        finished: Indices = np.zeros((0, 4), np.int32)
        if keep:
            new = _to_keep(sections, owners, plane, shape[0], keep)
            held, finished = sorted_out(held, place[group[:carried]], new, len(unfinished))
        solids = solids[done]  # which frees the rest
        if len(done):
            yield Finished(solids, finished)


def _sections(read: ReadKeys, shape: Shape, areas: RunAreas | None) -> tuple[_Sections, Blobs]:
    found, count = [Blobs.none()], 0
    runs: list[Indices] = [np.zeros((0, 4), np.int32)]
    for finished in sweep(read, shape, keep_runs=True, areas=areas):
        finished.runs[:, 0] += count
        found.append(finished.blobs)
        runs.append(finished.runs)
        count += len(finished.blobs)
    blobs, every = reduce(Blobs.__add__, found), np.concatenate(runs)
    every = every[np.lexsort(every[:, 2:0:-1].T)]
    return _Sections(blobs.key, blobs.pixels, every, shape[1] + 2), blobs


def _as_solids(sections: Blobs, plane: int) -> Blobs:
    planes = np.full(len(sections), plane)
    last = sections.high[2] + (plane << 40)  # a plane has fewer pixels than this shift allows for
    return replace(
        sections,
        centre=np.vstack([planes, sections.centre]),
        scatter=np.vstack([np.zeros_like(sections.scatter), sections.scatter]),
        low=np.vstack([planes, sections.low]),
        high=np.vstack([planes + 1, sections.high[:2], last, sections.pixels.astype(np.int64)]),
    )


def _between(ours: _Sections, theirs: _Sections) -> tuple[Indices, Floats, Floats]:
    """The pairs of sections that join, and the `Blobs.contacts` of each side with the other."""
    sides = ours, theirs
    spans, (their_starts, their_ends) = ours.spans(), theirs.spans()
    contacts = [np.array([side.pixels, np.zeros_like(side.pixels)]) for side in sides]
    links = [np.zeros(0, np.int64)]
    for first in range(0, len(ours.runs), _RUNS_AT_ONCE):
        starts, ends = (span[first : first + _RUNS_AT_ONCE] for span in spans)
        for shift in -ours.stride, 0, ours.stride:
            own, other = overlapping(starts + shift - 1, ends + shift + 1, their_starts, their_ends)
            pair = ours.runs[first + own, 0], theirs.runs[other, 0]
            keys = ours.key[pair[0]], theirs.key[pair[1]]
            codes = pair[0].astype(np.int64) << 32 | pair[1]
            links.append(np.unique(codes[keys[0] == keys[1]]))
            if not shift:
                faces = np.minimum(ends[own], their_ends[other])
                faces -= np.maximum(starts[own], their_starts[other])
                differ = keys[0].astype(np.uint8) != keys[1].astype(np.uint8)
                for (gaps, others), section in zip(contacts, pair, strict=True):
                    gaps -= np.bincount(section, faces, len(gaps))
                    others += np.bincount(section, faces * differ, len(gaps))
    return np.array(np.divmod(np.concatenate(links), 1 << 32)), contacts[0], contacts[1]


def _to_keep(sections: _Sections, owners: Indices, plane: int, rows: int, keep: Keep) -> Indices:
    if keep == "runs":
        new = sections.runs + np.array([0, plane * rows, 0, 0], np.int32)
        new[:, 0] = owners[new[:, 0]]
        return new
    new = np.zeros((len(owners), 4), np.int32)
    new[:, 0], new[:, 1], new[:, 2] = owners, plane, np.arange(len(owners))
    return new
