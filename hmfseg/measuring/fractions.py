"""Totals for each image, and their means over the images of a folder."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy.special import stdtrit

from hmfseg.arrays import Array, Floats
from hmfseg.classes import Classes, Colour
from hmfseg.measuring.sizes import PIXELS
from hmfseg.units import METRES

_DIGITS = 4  # of the diameters in a distribution, which so has a bounded number of entries


@dataclass(slots=True, eq=False)
class Tally:
    """One image. The planes of a stack are not independent samples, so they are summed."""

    image: Path  # below the folder that was given
    classes: Classes
    unit: str
    dimensions: int  # of its objects
    pixels: Floats = field(init=False)  # these five by class
    areas: Floats = field(init=False)  # or volumes
    objects: Floats = field(init=False)
    whole: Floats = field(init=False)  # objects that no border cuts
    counts: Floats = field(init=False)  # objects, allowing for the border
    diameters: dict[int, Counter[float]] = field(default_factory=lambda: defaultdict(Counter))

    def __post_init__(self) -> None:
        zeros = np.zeros((5, len(self.classes)))
        self.pixels, self.areas, self.objects, self.whole, self.counts = zeros

    def add(self, sizes: Array, kept: Array) -> None:
        """Objects that are not `kept` are still part of their class's fraction."""
        index, count = sizes["index"], len(self.classes)
        self.pixels += np.bincount(index, sizes["pixels"], count)
        self.areas += np.bincount(index, sizes["volume" if self.dimensions == 3 else "area"], count)
        self.objects += np.bincount(index, kept, count)
        self.counts += np.bincount(index, kept * sizes["count"], count)
        whole = sizes[kept & (sizes["weight"] > 0)]
        self.whole += np.bincount(whole["index"], minlength=count)
        for index in np.unique(whole["index"]).tolist():
            own = whole[whole["index"] == index]
            step = 10 ** (np.floor(np.log10(own["diameter"])) + 1 - _DIGITS)
            found, which = np.unique((own["diameter"] / step).round() * step, return_inverse=True)
            weights = np.bincount(which, own["weight"])
            self.diameters[index].update(dict(zip(found.tolist(), weights.tolist(), strict=True)))


@dataclass(frozen=True, slots=True)
class Estimate:
    """A value and its 95% interval. NaN is for what cannot be known."""

    value: float
    low: float
    high: float


@dataclass(frozen=True, slots=True, eq=False)
class ClassSummary:
    """One class in one folder, in its flat maps or in its volumes."""

    folder: str
    dimensions: int
    value: int
    name: str
    colour: Colour
    fractions: Floats  # of each image
    fraction: Estimate
    objects: int
    whole: int
    count: float
    density: Estimate
    diameters: Floats  # rising
    weights: Floats  # the share of objects with each diameter

    def diameter_at(self, share: float) -> float:
        """The diameter that this share of the objects do not exceed."""
        if not len(self.diameters):
            return np.nan
        return float(self.diameters[np.searchsorted(np.cumsum(self.weights), share - 1e-9)])


def factor(unit: str, common: str) -> float | None:
    """What turns lengths in one unit into the other, if anything does."""
    if unit == common:
        return 1.0
    return METRES[unit] / METRES[common] if {unit, common} <= METRES.keys() else None


def common_unit(tallies: Sequence[Tally]) -> str:
    """The commonest physical unit, if there is one."""
    units = Counter(tally.unit for tally in tallies)
    return max(units, key=lambda unit: (unit in METRES, unit != PIXELS, units[unit]))


def summarise(tallies: Sequence[Tally], unit: str) -> Iterator[ClassSummary]:
    """By folder and class. An image that has no labelled pixel is no sample."""
    groups: dict[tuple[str, int, int, str], list[tuple[Tally, int]]] = defaultdict(list)
    for tally in tallies:
        for index in range(len(tally.classes) if tally.pixels.any() else 0):
            value, name = tally.classes.values[index], tally.classes.names[index]
            groups[tally.image.parent.as_posix(), tally.dimensions, value, name].append(
                (tally, index)
            )
    for (folder, dimensions, value, name), members in sorted(groups.items()):
        densities, diameters = [], Counter[float]()
        for tally, index in members:
            if scale := factor(tally.unit, unit):
                densities.append(tally.counts[index] / (tally.areas.sum() * scale**dimensions))
                diameters.update({d * scale: w for d, w in tally.diameters[index].items()})
        fractions = np.array([tally.pixels[index] / tally.pixels.sum() for tally, index in members])
        sizes, weights = np.array(sorted(diameters.items())).reshape(-1, 2).T
        yield ClassSummary(
            folder,
            dimensions,
            value,
            name,
            members[0][0].classes.colours[members[0][1]],
            fractions,
            _mean(fractions, most=1),
            int(sum(tally.objects[index] for tally, index in members)),
            int(sum(tally.whole[index] for tally, index in members)),
            float(sum(tally.counts[index] for tally, index in members)),
            _mean(np.array(densities)),
            sizes,
            weights / (weights.sum() or 1),
        )


def _mean(values: Floats, most: float = np.inf) -> Estimate:
    """With Student's interval, cut to what is possible. One image shows no spread."""
    count, mean = len(values), float(values.mean()) if len(values) else np.nan
    if count < 2:
        return Estimate(mean, np.nan, np.nan)
    half = float(stdtrit(count - 1, 0.975) * values.std(ddof=1) / np.sqrt(count))
    return Estimate(mean, max(mean - half, 0.0), min(mean + half, most))
