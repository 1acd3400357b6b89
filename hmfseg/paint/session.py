"""The painter's loop: strokes in, labels out. It needs no screen."""

import shlex
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np

from hmfseg.arrays import Array, Indices
from hmfseg.batch.outputs import check_output
from hmfseg.classes import Colour
from hmfseg.errors import HmfsegError, InputError, ModelFileError
from hmfseg.io.images.header import Header
from hmfseg.io.images.planes import Plane
from hmfseg.io.images.stored import Cache
from hmfseg.model.pipeline import Pipeline, load
from hmfseg.paint.background_trainer import BackgroundTrainer, Level
from hmfseg.paint.brushes import Brushes
from hmfseg.paint.painting import Painting
from hmfseg.paint.scribbles import Scribbles
from hmfseg.paint.stack import opening_plane, stack_axes
from hmfseg.paint.suggesting import Place, suggest
from hmfseg.paint.viewing import Canvas, Preview, held_window
from hmfseg.settings import Channels, Combination, Effort, LegendSource, Rest, TrainSettings
from hmfseg.threads import Progress, no_progress
from hmfseg.windows import Window

_PAUSE = 1.0  # seconds without a stroke, after which a quick model is trained
_UNDOS = 200
_STATUS = {
    Level.PREVIEW: "These labels are a rough preview.",
    Level.QUICK: "These are a quick model's labels. Saving trains the full model.",
    Level.FULL: "These are the full model's labels.",
}
_STARTING = "Starting", 0, 1


class Session:
    """The state of the painter, and all that a user can do to it.

    Call it from one thread. No call waits for a fit, and what a user gets wrong is a message.

    `on_change` is called, from any thread, whenever there may be something new to show, and
    `on_progress` as saving advances. With no `pause`, `train` runs only to save. The keywords from
    `effort` on are those of `hmfseg.train`.
    """

    def __init__(
        self,
        images: str | PathLike[str],
        scribbles: str | PathLike[str],
        output: str | PathLike[str],
        *,
        overwrite: bool = False,
        pause: float | None = _PAUSE,
        effort: Effort = "normal",
        features: str | PathLike[str] | None = None,
        distil: bool = False,
        unlabelled: int | str | None = None,
        legend: LegendSource | None = None,
        class_field: str | None = None,
        rest: Rest | None = None,
        channels: Channels | None = None,
        pixel_size: str | None = None,
        nodata: float | str | None = None,
        combine: Combination | None = None,
        seed: int = 0,
        jobs: int | None = None,
    ) -> None:
        settings = TrainSettings(
            effort=effort,
            features=features,
            distil=distil,
            unlabelled=unlabelled,
            legend=legend,
            class_field=class_field,
            rest=rest,
            channels=channels,
            pixel_size=pixel_size,
            nodata=nodata,
            combine=combine,
            seed=seed,
            jobs=jobs,
        )
        self.output = Path(output)
        inputs = [Path(images), Path(scribbles)]
        check_output(self.output, inputs, overwrite or _is_model(self.output))
        self.on_change: Callable[[], None] = lambda: None
        self.on_progress: Progress = no_progress
        self.scribbles = Scribbles(Path(images), Path(scribbles), settings)
        self.refusal = ""  # why the folder cannot be read; nothing can be edited until it can
        try:
            self.scribbles.read(Brushes())
        except InputError as error:
            self.refusal = str(error)
        self.painting = _with_two_classes(self.scribbles.saved)
        self.saved: Painting | None = None  # what this session last saved a model of
        self.image, self.plane = min(self.painted_images(), default=0), 0
        self.header: Header | None = None  # of the image, even if this plane is damaged
        self.canvas: Canvas | None = None  # None while the image cannot be read
        self._problems: dict[str, str] = {}
        self._undos: deque[Painting] = deque(maxlen=_UNDOS)
        self._redos: deque[Painting] = deque()
        self._was_asked_to_save = False
        self._saved_model: Pipeline | None = None
        self._progress = _STARTING
        self._passed: list[Place] = []
        self._random = np.random.default_rng(settings.seed)
        self._background_trainer = BackgroundTrainer(
            self.scribbles, settings, pause, lambda: self.on_change()
        )
        self.open(self.image)
        self._background_trainer.follow(self.painting, self.image)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self.close(cancel=error_type is not None)

    def close(self, cancel: bool = False) -> None:
        """Stop all work in the background, after finishing any save unless told to `cancel` it."""
        try:
            if not cancel:
                self._background_trainer.wait(only_saving=True)
        finally:
            self._background_trainer.close()

    def wait(self) -> None:
        """Wait until all work in the background is done."""
        self._background_trainer.wait()

    # What there is to show

    @property
    def brushes(self) -> Brushes:
        return self.painting.brushes

    @property
    def names(self) -> list[str]:
        return [found.relative.as_posix() for found in self.scribbles.images]

    def painted_images(self) -> set[int]:
        """Return the numbers of the images that have strokes."""
        return {image for image, strokes in self.painting.strokes.items() if strokes}

    def strokes(self) -> Indices:
        """Return a new array of the canvas's brush numbers, with 0 for unpainted."""
        assert self.canvas
        return self.painting.on(self.image).read(self.plane, self.canvas.window)

    @property
    def preview(self) -> Preview | None:
        shown = self._background_trainer.shown
        return shown.preview if shown and shown.preview.canvas is self.canvas else None

    @property
    def status(self) -> str:
        """A sentence that says which model's labels are shown, or "" if none are."""
        shown = self._background_trainer.shown
        if not (shown and shown.preview.canvas is self.canvas):
            return ""
        if shown.preview.model is self._saved_model:
            return "These are the saved model's labels."
        return _STATUS[shown.level]

    @property
    def progress(self) -> tuple[str, int, int] | None:
        """The stage of saving, its steps that are done and all its steps. None unless saving."""
        return self._progress if self._background_trainer.is_saving else None

    @property
    def is_busy(self) -> bool:
        return self._background_trainer.is_busy

    @property
    def is_final(self) -> bool:
        """Whether the preview is that of the very model that saving would write."""
        fitted, preview = self._background_trainer.fitted, self.preview
        if not (fitted and preview and preview.model is fitted.model):
            return False
        return fitted.serves(self.painting, Level.FULL)

    @property
    def is_worth_saving(self) -> bool:
        """Whether the model is out of date, and saving would replace no file unasked."""
        is_ours = self._was_asked_to_save or not (self.output.exists() or self.scribbles.merged)
        return is_ours and self.saved is not self.painting and len(self.painting.used()) > 1

    def messages(self) -> list[str]:
        """List what the user should know now: problems, advice and warnings."""
        if self.refusal:
            return [self.refusal]
        used = self.painting.used()
        found = [*self._problems.values(), *self._background_trainer.problems.copy().values()]
        if not used:
            found.append("Choose a class, and draw a stroke on it. Labels need two classes.")
        elif len(used) == 1:
            found.append(f"Only {used.each[0].name} has strokes. Paint a second class.")
        elif idle := [brush.name for brush in self.brushes if brush not in used.each]:
            found.append(f"No strokes yet, so not in the model: {', '.join(idle)}.")
        if fitted := self._background_trainer.fitted:
            found += (f"Warning: {each}" for each in fitted.model.training.warnings)
        return list(
            dict.fromkeys([*found, *self.scribbles.problems, *self.scribbles.merged.values()])
        )

    def segment_command(self) -> str:
        """Return the shell command that labels all the images with the saved model."""
        labels = self.output.with_name(f"{self.output.stem}-labels")
        words = ["hmfseg", "segment", self.output, self.scribbles.source, "-o", labels]
        for name in "combine", "pixel_size", "nodata":
            value = getattr(self.scribbles.settings, name)
            words += [f"--{name.replace('_', '-')}={value}"] * (value is not None)
        if channels := self.scribbles.settings.overrides.channels:
            words.append(f"--channels={','.join(channels)}")
        return shlex.join(map(str, words))

    # Moving about

    def open(self, image: int, plane: int | None = None, visible: Window | None = None) -> None:
        """Show a plane of an image. `visible` is the part on the screen, and by default all."""
        old, self.canvas, self.header, view = self.canvas, None, None, None
        self.image, self.plane = image % len(self.scribbles.images), 0
        with self._reporting("open"):
            stored = self.scribbles.stored(self.image)
            self.header = stored.header
            if plane is None:
                plane = opening_plane(stored.header, self.painting.on(self.image).planes)
            self.plane = min(max(plane, 0), stored.header.planes - 1)
            source = old.plane if old and old.image == self.image else None
            if not source or source.index != self.plane:
                source = Plane(stored, self.plane, source.cache if source else Cache())
            visible = visible or Window.whole(source.shape)
            window = held_window(source, visible)
            if not old or old.plane is not source or old.window != window:
                old = Canvas(self.image, source, window, source.read(window))
            self.canvas, view = old, (old, visible)
        self._background_trainer.look(view)

    def look(self, visible: Window) -> None:
        """Record which window is on the screen, after a pan or a zoom."""
        self.open(self.image, self.plane, visible)

    def plane_beside(self, by: int, painted: bool = False) -> int:
        """Return the plane `by` planes deeper, or the nearest `painted` one that way."""
        if painted:
            ahead = (p for p in self.painting.on(self.image).planes if (p - self.plane) * by > 0)
            return min(ahead, key=lambda plane: abs(plane - self.plane), default=self.plane)
        axes = stack_axes(self.header) if self.header else []
        return axes[0].moved(self.plane, axes[0].at(self.plane) + by) if axes else self.plane

    def suggest(self) -> "Future[Place | None]":
        """Find where a stroke would teach the most. Asked again, it gives the next best."""

        def search() -> Place:
            if not (fitted := self._background_trainer.fitted):
                raise InputError("Where next? needs strokes of two classes.")
            state = self.scribbles, self.painting, self._passed, self._random
            if not (place := suggest(fitted.model, *state, self._background_trainer.jobs)):
                self._passed.clear()
                raise InputError("No unpainted place is left to suggest.")
            self._passed.append(place)
            return place

        return self._background_trainer.submit("suggest", search)

    # Changing the painting

    def paint(self, numbers: Array) -> None:
        """Take a stroke or an erasure. `numbers` is the whole canvas, as from `strokes`."""
        if not self.canvas:
            return
        image, shown = self.image, self.painting.on(self.image)
        edited = shown.written(self.plane, self.canvas.window, numbers)
        values = {brush.number: brush.value for brush in self.brushes}

        def change() -> Painting:
            if refusal := self.scribbles.refusals.get(image):
                raise InputError(refusal)
            old = self.painting.on(image)
            new = edited if old is shown else old.merged(shown, edited)
            for number in np.flatnonzero(new.counts > old.counts).tolist():
                if not self.brushes.find(number=number, value=values.get(number)):
                    raise InputError(f"Label {number} is no class. Choose one here, or add one.")
            return self.painting if new is old else self.painting.with_strokes(image, new)

        self._edit(change)

    def add_class(self) -> None:
        """Add a class with a new name and colour."""
        self._edit_classes(lambda: self.brushes.added())

    def rename_class(self, number: int, name: str) -> None:
        """Rename the class with this brush number."""
        self._edit_classes(lambda: self.brushes.renamed(number, name))

    def recolour_class(self, number: int, colour: Colour) -> None:
        """Change the colour of the class with this brush number."""
        self._edit_classes(lambda: self.brushes.recoloured(number, colour))

    def remove_class(self, number: int) -> None:
        """Remove a class and its strokes on every image. `undo` brings them back."""
        shown = self.painting

        def change() -> Painting:
            if self.painting is not shown:
                raise InputError("Not removed: the folder has just changed. Look, and try again.")
            if not self.brushes.find(number=number):
                return shown
            strokes = {image: each.without(number) for image, each in shown.strokes.items()}
            return Painting(self.brushes.removed(number), strokes)

        self._edit(change)

    def undo(self) -> None:
        """Take back the last change."""
        self._step(self._undos, self._redos)

    def redo(self) -> None:
        """Make again the last change that was undone."""
        self._step(self._redos, self._undos)

    def save(self) -> "Future[Path | None]":
        """Train and write the model that `hmfseg train` gives, with any strokes made meanwhile.

        A result of None means that `messages` says why it was not saved.
        """
        self._was_asked_to_save = True
        with self._reporting("edit"):
            self._catch_up()
            if "write" in self._problems or self.scribbles.merged:
                with self._writing():
                    self._become(replace(self.painting))

        def approve(painting: Painting) -> None:
            if len(painting.used()) < 2:
                raise InputError("Not saved: a model needs strokes of two classes.")
            if "write" in self._problems:
                raise InputError("Not saved: the newest strokes are not in their files.")

        def advance(stage: str, done: int, total: int) -> None:
            if (stage, done, total) != self._progress:
                self._progress = stage, done, total
                self.on_progress(stage, done, total)

        def write() -> Path:
            approve(self.painting)
            try:
                fitted = self._background_trainer.final_model(approve, advance)
                fitted.model.save(self.output)
            finally:
                self._progress = _STARTING
            self.saved, self._saved_model = fitted.painting, fitted.model
            return self.output

        return self._background_trainer.submit_save(write)

    def _edit_classes(self, change: Callable[[], Brushes]) -> None:
        def changed() -> Painting:
            brushes = change()
            return (
                self.painting
                if brushes == self.brushes
                else replace(self.painting, brushes=brushes)
            )

        self._edit(changed)

    def _edit(self, change: Callable[[], Painting]) -> None:
        """Apply `change` to what the folder holds now. Without a change, nothing is written."""
        with self._reporting("edit"):
            if change() is self.painting:
                return
            with self._writing():
                if (painting := change()) is not self.painting:
                    self.scribbles.check(painting.brushes)
                    self._undos.append(self.painting)
                    self._redos.clear()
                    self._become(painting)

    def _step(self, source: deque[Painting], target: deque[Painting]) -> None:
        if not source:
            return
        with self._reporting("edit"), self._writing():
            if not source:
                raise InputError("Another program has changed the folder, so undo starts afresh.")
            target.append(self.painting)
            self._return_to(source.pop())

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
        painting, self.refusal = self.scribbles.read(self.brushes), ""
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
        self._background_trainer.follow(painting, self.image)

    def _return_to(self, painting: Painting) -> None:
        """Restore a painting, and go to a plane that changes, so that the user sees it."""
        changed = [
            (image, plane)
            for image in sorted({*painting.strokes, *self.painting.strokes})
            for plane in painting.on(image).differing_planes(self.painting.on(image))
        ]
        if changed and (self.image, self.plane) not in changed:
            self.open(*changed[0])
        self._become(painting)

    def _become(self, painting: Painting) -> None:
        self.painting = painting
        self._background_trainer.hold()
        try:
            with self._reporting("write"):
                self.scribbles.write(painting)
        finally:  # or a save would wait for ever
            self._background_trainer.follow(painting, self.image)

    @contextmanager
    def _reporting(self, step: str) -> Iterator[None]:
        self._problems.pop(step, None)
        try:
            yield
        except HmfsegError as error:
            self._problems[step] = str(error)


def _with_two_classes(painting: Painting) -> Painting:
    while len(painting.brushes) < 2:
        painting = replace(painting, brushes=painting.brushes.added())
    return painting


def _is_model(path: Path) -> bool:
    try:
        load(path)
    except ModelFileError:
        return False
    return True
