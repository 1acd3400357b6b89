"""Changing the painting: every edit is written at once, and can be undone."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from hmfseg.arrays import Array
from hmfseg.errors import HmfsegError, InputError
from hmfseg.paint.brushes import Brushes
from hmfseg.paint.painting import Painting
from hmfseg.paint.scribbles import Scribbles
from hmfseg.windows import Window

_UNDOS = 200


class Editor:
    """Holds the painting and its history, in step with a folder that others may change too.

    `hold` is called before the files change, and `follow` with each new painting. What a user gets
    wrong is noted in `problems`, under the step that failed, until that step is next tried.
    """

    def __init__(
        self, scribbles: Scribbles, hold: Callable[[], None], follow: Callable[[Painting], None]
    ) -> None:
        self.scribbles, self._hold, self._follow = scribbles, hold, follow
        self.problems: dict[str, str] = {}
        self.refusal = ""  # why the folder cannot be read; nothing can be edited until it can
        try:
            scribbles.read(Brushes())
        except InputError as error:
            self.refusal = str(error)
        brushes = scribbles.saved.brushes
        while len(brushes) < 2:
            brushes = brushes.added()
        self.painting = replace(scribbles.saved, brushes=brushes)
        self._undos: deque[Painting] = deque(maxlen=_UNDOS)
        self._redos: deque[Painting] = deque()

    @property
    def is_written(self) -> bool:
        """Whether the last edit has reached its files."""
        return "write" not in self.problems

    def paint(self, image: int, plane: int, window: Window, numbers: Array) -> None:
        """Put brush numbers in a window of a plane."""
        shown = self.painting.on(image)
        edited = shown.written(plane, window, numbers)
        values = {brush.number: brush.value for brush in self.painting.brushes}

        def change() -> Painting:
            if refusal := self.scribbles.refusals.get(image):
                raise InputError(refusal)
            old = self.painting.on(image)
            new = edited if old is shown else old.merged(shown, edited)
            for number in np.flatnonzero(new.counts > old.counts).tolist():
                if not self.painting.brushes.find(number=number, value=values.get(number)):
                    raise InputError(f"Label {number} is no class. Choose one here, or add one.")
            return self.painting if new is old else self.painting.with_strokes(image, new)

        self._edit(change)

    def edit_classes(self, change: Callable[[Brushes], Brushes]) -> None:
        """Add, rename or recolour classes."""

        def changed() -> Painting:
            old = self.painting
            return old if (new := change(old.brushes)) == old.brushes else replace(old, brushes=new)

        self._edit(changed)

    def remove_class(self, number: int) -> None:
        """Remove a class and its labels on every image."""
        shown = self.painting

        def change() -> Painting:
            if self.painting is not shown:
                raise InputError("Not removed: the folder has just changed. Look, and try again.")
            if not shown.brushes.find(number=number):
                return shown
            strokes = {image: each.without(number) for image, each in shown.strokes.items()}
            return Painting(shown.brushes.removed(number), strokes)

        self._edit(change)

    def undo(self, announce: Callable[[Painting], None]) -> None:
        """Take back the last change, after giving `announce` the painting that will return."""
        self._step(self._undos, self._redos, announce)

    def redo(self, announce: Callable[[Painting], None]) -> None:
        """Make again the last change that was undone, likewise."""
        self._step(self._redos, self._undos, announce)

    def flush(self) -> None:
        """Read what others have changed, and write any merge or edit that is still owed."""
        with self.reporting("edit"):
            self._catch_up()
            if not self.is_written or self.scribbles.merged:
                with self._writing():
                    self._become(replace(self.painting))

    @contextmanager
    def reporting(self, step: str) -> Iterator[None]:
        """Note a step's error in `problems`, and go on."""
        self.problems.pop(step, None)
        try:
            yield
        except HmfsegError as error:
            self.problems[step] = str(error)

    def _edit(self, change: Callable[[], Painting]) -> None:
        """Apply `change` to what the folder holds now. Without a change, nothing is written."""
        with self.reporting("edit"):
            if change() is self.painting:
                return
            with self._writing():
                if (painting := change()) is not self.painting:
                    self.scribbles.check(painting.brushes)
                    self._undos.append(self.painting)
                    self._redos.clear()
                    self._become(painting)

    def _step(
        self, source: deque[Painting], target: deque[Painting], announce: Callable[[Painting], None]
    ) -> None:
        if not source:
            return
        with self.reporting("edit"), self._writing():
            if not source:
                raise InputError("Another program has changed the folder, so undo starts afresh.")
            target.append(self.painting)
            announce(source[-1])
            self._become(source.pop())

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self.scribbles.locked():
            self._catch_up()
            yield

    def _catch_up(self) -> None:
        """Read what other programs have written. Undo would erase that, so its history ends."""
        if not self.scribbles.is_stale:
            return
        saved, shown = self.scribbles.saved, self.painting
        painting, self.refusal = self.scribbles.read(shown.brushes), ""
        listed = {entry.value for entry in painting.brushes.legend().entries}
        for brush in shown.brushes:  # what has not been written yet stays
            is_new = not saved.brushes.find(value=brush.value)
            is_taken = brush.value in {*listed, *painting.brushes.record.removed}
            if is_new and not is_taken and not painting.brushes.find(number=brush.number):
                brushes = painting.brushes.added(
                    brush.name, brush.colour, brush.value, brush.number
                )
                painting = replace(painting, brushes=brushes)
        for image, strokes in shown.strokes.items():
            if strokes is not saved.strokes.get(image):
                painting = painting.with_strokes(
                    image, painting.on(image).merged(saved.on(image), strokes)
                )
        self.painting = painting
        self._undos.clear()
        self._redos.clear()
        self._follow(painting)

    def _become(self, painting: Painting) -> None:
        self.painting = painting
        self._hold()
        try:
            with self.reporting("write"):
                self.scribbles.write(painting)
        finally:  # or a save would wait for ever
            self._follow(painting)
