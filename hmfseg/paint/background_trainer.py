"""Fitting, labelling and training in the background, always on the newest strokes."""

import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from hmfseg.errors import HmfsegError
from hmfseg.field.potts import compile_for
from hmfseg.model.pipeline import Pipeline
from hmfseg.paint.painting import Painting
from hmfseg.paint.quick_fit import QuickFit
from hmfseg.paint.scribbles import Scribbles
from hmfseg.paint.viewing import Canvas, Preview
from hmfseg.threads import one_blas_thread, usable_cores
from hmfseg.training.train import train
from hmfseg.windows import Window


class Superseded(Exception):
    """Raised to unwind work that a newer stroke or view has made pointless."""


class Fitted(NamedTuple):
    """A model, and the painting that it was fitted to."""

    painting: Painting
    model: Pipeline
    is_final: bool  # it is what `hmfseg train` gives, and not a quick fit


class BackgroundTrainer:
    """Keeps a model and a preview up to date with the newest strokes.

    One thread makes quick fits and labels. Another runs `train`, so that it holds up neither.
    """

    def __init__(
        self,
        scribbles: Scribbles,
        options: dict[str, Any],
        pause: float | None,
        tell: Callable[[], None],
    ) -> None:
        self.scribbles, self.options, self.pause, self.tell = scribbles, options, pause, tell
        self.jobs = scribbles.settings.jobs or usable_cores()
        self.fitted: Fitted | None = None
        self.preview: Preview | None = None
        self.problems: dict[str, str] = {}  # by the step that failed, until it next succeeds
        self._quick = QuickFit(scribbles.stored, scribbles.settings)
        self._painting: Painting | None = None
        self._view: tuple[Canvas, Window] | None = None
        self._final: Pipeline | None = None
        self._changed = threading.Condition()
        self._pending: set[Future[Any]] = set()
        self._closed = False
        self._fast, self._slow = (ThreadPoolExecutor(1, f"hmfseg-{n}") for n in ("fit", "train"))

    @property
    def is_busy(self) -> bool:
        return bool(self._pending)

    def hold(self) -> None:
        """Drop all work on the strokes so far, whose files are about to change."""
        with self._changed:
            self._painting = None
            self._changed.notify_all()
        for step in "save", "suggest":
            self.problems.pop(step, None)

    def follow(self, painting: Painting, latest: int) -> None:
        """Start fitting a new painting, whose last stroke was on image `latest`."""
        with self._changed:
            self._painting = painting
            self._changed.notify_all()
        self.submit("fit", lambda: self._refit(painting, latest))
        if (used := len(painting.used())) < len(painting.brushes):
            # While the user draws the first stroke of one more class, and not after it.
            self.submit("compile", lambda: compile_for(max(used + 1, 2)), slow=True)

    def look(self, view: tuple[Canvas, Window] | None) -> None:
        """Start labelling the visible window of a canvas."""
        self._view = view
        self.submit("label", self._label)

    def submit(self, step: str, task: Callable[[], Any], slow: bool = False) -> Future[Any]:
        """Run a task in the background.

        Its result is None if it is superseded, or if it fails, which `problems` then tells.
        """

        def run() -> Any:
            try:
                with one_blas_thread():
                    result = task()
            except Superseded:
                return None
            except (HmfsegError, MemoryError) as error:
                self.problems[step] = str(error) or "out of memory"
                return None
            except Exception as error:
                self.problems[step] = f"a fault in hmfseg: {error!r}"
                traceback.print_exc()
                return None
            self.problems.pop(step, None)
            return result

        def finish(future: Future[Any]) -> None:
            with self._changed:
                self._pending.discard(future)
                self._changed.notify_all()
            self.tell()

        with self._changed:
            future: Future[Any] = Future()
            if self._closed:
                future.set_result(None)
                return future
            future = (self._slow if slow else self._fast).submit(run)
            self._pending.add(future)
        future.add_done_callback(finish)
        return future

    def wait(self) -> None:
        """Wait until no task is pending."""
        with self._changed:
            self._changed.wait_for(lambda: not self._pending)

    def close(self) -> None:
        """Cancel all work, and wait for the threads to end."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for pool in self._fast, self._slow:
            pool.shutdown(cancel_futures=True)

    def final_model(self) -> Fitted:
        """Train as `hmfseg train` does, starting again after any new stroke."""
        while True:
            with self._changed:
                while not (painting := self._painting):
                    self._changed.wait()
            try:
                return self._train(painting)
            except Superseded:
                if self._closed:
                    raise

    def _check(self, painting: Painting) -> None:
        if self._closed or painting is not self._painting:
            raise Superseded

    def _publish(self, fitted: Fitted) -> None:
        with self._changed:
            self._check(fitted.painting)
            if fitted.is_final or not (self.fitted and self.fitted.painting is fitted.painting):
                self.fitted = fitted

    def _refit(self, painting: Painting, latest: int) -> None:
        self._check(painting)
        self.problems.pop("train", None)
        if len(painting.used()) < 2:
            self.fitted = self.preview = None
            return
        if (fitted := self.fitted) and fitted.painting.strokes is painting.strokes:
            self._publish(Fitted(painting, fitted.model, False))  # only names or colours changed
        else:
            model = self._quick.fit(painting, latest, lambda *_: self._check(painting))
            final = self._final
            if final and final.channels == model.channels:
                model = replace(model, familiarity=final.familiarity)
            self._publish(Fitted(painting, model, False))
        self.submit("label", self._label)
        if self.pause is not None:
            self.submit("train", lambda: self._settle(painting), slow=True)

    def _settle(self, painting: Painting) -> None:
        with self._changed:
            self._changed.wait_for(
                lambda: self._closed or painting is not self._painting, self.pause
            )
        self._train(painting)

    def _train(self, painting: Painting) -> Fitted:
        self._check(painting)
        if (fitted := self.fitted) and fitted.is_final and fitted.painting is painting:
            return fitted
        places = self.scribbles.source, self.scribbles.folder
        options = self.options | asdict(self.scribbles.options)
        try:
            model = train(*places, progress=lambda *_: self._check(painting), **options)
        except Exception:
            self._check(painting)  # a stroke may have replaced a file that it was reading
            raise
        self._publish(fitted := Fitted(painting, model, True))
        self._final = model
        self.submit("label", self._label)
        return fitted

    def _label(self) -> None:
        view, fitted, preview = self._view, self.fitted, self.preview
        if not (view and fitted):
            return
        canvas, visible = view

        def check() -> None:
            if self._closed or self._view is not view:
                raise Superseded

        if not (preview and preview.canvas is canvas and preview.model is fitted.model):
            preview = Preview.blank(canvas, fitted.model)
        self.preview = preview.extended(visible, fitted.painting.brushes, self.jobs, check)
