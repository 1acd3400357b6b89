"""The one loop over files, planes and tiles, for segmenting and scoring, on threads or on Dask."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, Protocol, TypeGuard, cast

from hmfseg.batch.sources import Source
from hmfseg.batch.workers import Workers
from hmfseg.errors import ClusterError, InputError, UsageError, WeightsError
from hmfseg.io.images.planes import Plane
from hmfseg.io.images.raster import Raster
from hmfseg.io.images.stored import StoredImage
from hmfseg.threads import Progress
from hmfseg.units import Overrides
from hmfseg.windows import Window

_PROGRESS_STEPS = 1000  # for each image


class Work(Protocol):
    """What to do to each plane. On a cluster it is pickled with every task."""

    @property
    def title(self) -> str: ...

    @property
    def overrides(self) -> Overrides:
        """How its images are opened."""

    def parts(self, image: StoredImage) -> Sequence[Any]:
        """Cut the work on a plane into parts that can run in any order."""

    def accept(self, plane: Plane) -> Raster:
        """Check a plane, once, and give what `run` is to read."""


class PlaneWork(Work, Protocol):
    def run(self, raster: Raster, source: Source, plane: int, part: Any) -> Any: ...


class SlabWork(Work, Protocol):
    """Work that may need several planes of a volume at once."""

    def slabs(self, image: StoredImage) -> Sequence[range]:
        """Each plane is in one."""

    def run_slab(
        self, rasters: Sequence[Raster], source: Source, planes: range, part: Any
    ) -> Iterable[Any]:
        """The result of each plane."""


def _has_slabs(work: Work) -> TypeGuard[SlabWork]:
    return hasattr(work, "run_slab")  # isinstance takes 50 times as long on a protocol


@dataclass(frozen=True, slots=True, eq=False)
class _Task:
    work: PlaneWork | SlabWork
    source: Source
    parts: Sequence[tuple[range, Any]]  # each with its planes
    steps_done: int  # in the batch, once this task is done
    opens_several: bool = False  # the first of a plane's tasks, if there are more
    failure: str = ""  # why the image could not be opened


def run_images(
    work: PlaneWork | SlabWork,
    paths: Sequence[Path],
    workers: Workers,
    progress: Progress,
    regions: Mapping[Path, Path] = {},
) -> Iterator[tuple[Source, Iterator[Any]]]:
    """Yield each image in order, with the results of its parts in order.

    Reading the results of a bad image raises InputError, and the other images go on.
    """
    tasks: Iterator[_Task] = (
        task
        for number, path in enumerate(paths)
        for task in _tasks(
            work, Source(path, work.overrides, regions.get(path)), number, workers.share_memory
        )
    )

    def results(source: Source, submitted: Iterable[tuple[_Task, Any]]) -> Iterator[Any]:
        for task, future in submitted:
            try:
                answer = future.result()
            except InputError as error:  # from a cluster, for a task that kills its workers
                answer = str(error)
            if isinstance(answer, str):
                source.has_failed = True
                raise InputError(_naming(source.path, answer))
            yield from answer
            progress(work.title, task.steps_done, len(paths) * _PROGRESS_STEPS)

    if workers.share_memory:
        tasks = _decoding_ahead(tasks, workers)
    for source, submitted in groupby(_submit(tasks, workers), lambda pair: pair[0].source):
        yield source, results(source, submitted)


def _tasks(
    work: PlaneWork | SlabWork, source: Source, number: int, share_memory: bool
) -> Iterator[_Task]:
    start, end = number * _PROGRESS_STEPS, (number + 1) * _PROGRESS_STEPS
    try:
        image = source.open()
        parts, planes = work.parts(image.stored), image.header.planes
        alone = (range(plane, plane + 1) for plane in range(planes))
        slabs = work.slabs(image.stored) if _has_slabs(work) else list(alone)
    except InputError as error:
        yield _Task(work, source, [], end, failure=str(error))
        return
    if not (image.windowed or share_memory):  # every worker with a tile would decode all of it
        yield _Task(work, source, [(slab, part) for slab in slabs for part in parts], end)
        return
    for before, slab in enumerate(slabs):
        for index, part in enumerate(parts):
            done = _PROGRESS_STEPS * (before * len(parts) + index + 1) // (len(slabs) * len(parts))
            yield _Task(work, source, [(slab, part)], start + done, index == 0 and len(parts) > 1)


def _decoding_ahead(tasks: Iterable[_Task], workers: Workers) -> Iterator[_Task]:
    """Have a plane decoded some tasks before its tiles start, or they would all wait for it."""
    waiting: deque[_Task] = deque()
    for task in tasks:
        if task.opens_several and workers.threads() > 1:
            workers.submit(_decode, task)
        waiting.append(task)
        if len(waiting) > workers.threads():
            yield waiting.popleft()
    yield from waiting


def _submit(tasks: Iterable[_Task], workers: Workers) -> Iterator[tuple[_Task, Any]]:
    pending: deque[tuple[_Task, Any]] = deque()
    for task in tasks:
        is_slab = any(len(planes) > 1 for planes, _ in task.parts)  # whose results are large
        while len(pending) >= (workers.threads() + 1 if is_slab else workers.in_flight):
            yield pending.popleft()
        if not task.source.has_failed:
            pending.append((task, workers.submit(_perform, task)))
    while pending:
        yield pending.popleft()


def _decode(task: _Task) -> None:
    try:
        task.source.plane(task.parts[0][0][0], task.work.accept).read(Window(0, 0, 1, 1))
    except Exception as error:  # its tiles meet the same error, and report it
        _cause(error)


def _perform(task: _Task) -> list[Any] | str:
    """The result of each part, or why the image failed."""
    try:
        return task.failure or [result for each in task.parts for result in _run(task, *each)]
    except (ClusterError, UsageError, WeightsError):
        raise
    except Exception as error:  # whatever one file brings about, the rest of the batch is done
        return _cause(error)


def _run(task: _Task, planes: range, part: Any) -> Iterable[Any]:
    work, source = task.work, task.source
    rasters = [source.plane(plane, work.accept) for plane in planes]
    if _has_slabs(work):
        return work.run_slab(rasters, source, planes, part)
    return [cast(PlaneWork, work).run(rasters[0], source, planes[0], part)]


def _cause(error: Exception) -> str:
    """Put an error in words, and drop its tracebacks, whose cycles would keep the pixels alive."""
    link: BaseException | None = error
    while link:
        link.__traceback__, link = None, link.__context__
    if isinstance(error, MemoryError):
        return "there is not enough memory for it"
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"


def _naming(path: Path, cause: str) -> str:
    """Start the message with the path as the user gave it, which a worker has made absolute."""
    for name in (str(path.absolute()), str(path)):
        if cause.startswith((f"{name}:", f"{name} (")):
            return f"{path}{cause.removeprefix(name)}"
    return f"{path}: {cause}"
