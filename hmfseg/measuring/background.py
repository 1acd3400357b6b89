"""Deciding which classes are the background, which is neither split nor counted in headlines."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hmfseg.arrays import Indices
from hmfseg.classes import Classes
from hmfseg.errors import UsageError
from hmfseg.measuring.fractions import Tally

_NAMES = ("background", "matrix")
_MOST_LISTED = 8  # classes in a message


@dataclass(frozen=True, slots=True)
class Background:
    """The indices of the background's classes, and how well they are known."""

    indices: frozenset[int] = frozenset()
    is_known: bool = True  # if not, there are no indices
    is_presumed: bool = False  # it is class 0, for as long as `checked` finds nothing against it

    def checked(self, tallies: Sequence[Tally]) -> "Background":
        """Withdraw a presumed background that is enclosed by the rest, as grains are by walls.

        That is so if it mostly lies outside the largest piece of each frame, and has more whole
        objects than the other classes have objects. The tallies must be of unsplit maps.
        """
        if not self.is_presumed:
            return self
        (index,) = self.indices
        in_pieces = sum(2 * one.largest[index] - one.pixels[index] for one in tallies) < 0
        others = sum(one.objects.sum() - one.objects[index] for one in tallies)
        is_enclosed = in_pieces and sum(one.whole[index] for one in tallies) > others
        return Background(is_known=False) if is_enclosed else Background(self.indices)


def find_background(
    classes: Classes, pixel_counts: Indices, option: int | str | None
) -> Background:
    """Find the background by --background, by the classes' names, or as a commonest class 0."""
    if option is not None:
        return _chosen(classes, str(option))
    if named := named_backgrounds(classes):
        return Background(named)
    commonest = int(np.argmax(pixel_counts[: len(classes)]))
    if classes.values[commonest] == 0:
        return Background(frozenset([commonest]), is_presumed=True)
    # A lone class is objects if it lies among gaps, and otherwise has nothing to split.
    return Background(is_known=len(classes) == 1)


def named_backgrounds(classes: Classes) -> frozenset[int]:
    """Return the indices of the classes whose names say that they are the background."""
    names = [name.strip("_").casefold() for name in classes.names]
    return frozenset(index for index, name in enumerate(names) if name in _NAMES)


def _chosen(classes: Classes, option: str) -> Background:
    if option.casefold() == "none":
        return Background()
    if indices := find_class(classes, option):
        return Background(indices)
    raise UsageError(f"--background takes none, or {list_classes(classes)}; not {option!r}")


def find_class(classes: Classes, option: str) -> frozenset[int]:
    """Return the indices of the classes that have this name or value. There may be none."""
    for spellings, typed in (
        (classes.names, option),
        (map(str, classes.values), option),
        (map(str.casefold, classes.names), option.strip().casefold()),
    ):
        if indices := frozenset(i for i, spelling in enumerate(spellings) if spelling == typed):
            return indices
    return frozenset()


def list_classes(classes: Classes) -> str:
    """List the choices of --background, for a message."""
    listed = [
        f"{name} ({value})" for value, name in zip(classes.values, classes.names, strict=True)
    ]
    more = ", ..." * (len(listed) > _MOST_LISTED)
    return f"the name or value of a class: {', '.join(listed[:_MOST_LISTED])}{more}"
