"""A stroke that disagrees with the rest, and the words that tell a user of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from hmfseg.arrays import Indices
from hmfseg.classes import Classes
from hmfseg.io.training_data.examples import Example
from hmfseg.windows import Shape, Window

_MOST_NAMED = 3


@dataclass(frozen=True, slots=True)
class Suspect:
    """A stroke that looks like another class, or the part of one that lies across a border."""

    file: int  # as in its patch
    plane: int
    window: Window
    shape: Shape  # of the plane that the window is in
    label: int  # the index of its class
    other: int  # and of the class that it looks like
    is_spill: bool
    name: str = ""  # of its plane

    def window_in(self, shape: Shape) -> Window:
        """Return its window in the plane at another size."""
        (rows, columns), own = self.shape, self.window
        top, left = own.top * shape[0] // rows, own.left * shape[1] // columns
        return Window(
            top, left, -(-own.bottom * shape[0] // rows), -(-own.right * shape[1] // columns)
        )


OnSuspects = Callable[[Sequence[Suspect]], None]


def no_suspects(suspects: Sequence[Suspect]) -> None:
    """Pay no heed to any."""


def for_user(
    suspects: Sequence[Suspect], examples: Sequence[Example], ranks: Indices
) -> list[Suspect]:
    """Name each suspect's plane, and give it the user's numbering of the classes."""
    planes, index = {(each.file, each.plane): each for each in examples}, ranks.argsort().tolist()
    return [
        replace(
            one,
            label=index[one.label],
            other=index[one.other],
            name=planes[one.file, one.plane].name,
        )
        for one in suspects
    ]


def suspect_warnings(suspects: Sequence[Suspect], classes: Classes) -> tuple[str, ...]:
    """Describe the first few suspects, each in a line, and count the others."""
    lines = []
    for one in suspects[:_MOST_NAMED]:
        own, other, window = classes.names[one.label], classes.names[one.other], one.window
        down, across = (
            (low + high) * 50 // size
            for low, high, size in zip(
                (window.top, window.left), (window.bottom, window.right), one.shape, strict=True
            )
        )
        fault = f"seems to cross into {other}" if one.is_spill else f"looks like {other}"
        lines.append(f"{one.name}: a stroke of {own}, {down}% down and {across}% across, {fault}")
    if more := len(suspects[_MOST_NAMED:]):
        lines[-1] += f"; hmfseg paint marks {more:,} more like it"
    return tuple(lines)
