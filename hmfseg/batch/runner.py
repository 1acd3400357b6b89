"""The loop that every batch command runs: plan each file, run its tasks, and merge their results.

Results are taken in the order of the files, so no output depends on the number of workers. A file
that fails is reported and left out, and the others go on.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Protocol, TypeVar

from hmfseg.batch.allocator import reuse_freed_memory
from hmfseg.errors import (
    ClusterError,
    InputError,
    MissingExtraError,
    OutputError,
    UsageError,
    WeightsError,
)
from hmfseg.threads import Progress, no_progress, submit_in_order, thread_pool, usable_cores

if TYPE_CHECKING:
    from hmfseg.batch.cluster import Cluster

# Every other file would meet these too, so they end the run.
_FATAL = ClusterError, MissingExtraError, OutputError, UsageError, WeightsError
# Results are taken in order, so the tasks behind a slow one have to keep the other threads busy.
_TASKS_PER_THREAD = 3
_PROGRESS_STEPS = 1000  # for each file


class HasPath(Protocol):
    """An item of a batch, whose path names it if it fails."""

    @property
    def path(self) -> Path: ...


File = TypeVar("File", bound=HasPath)
Result = TypeVar("Result")


@dataclass(frozen=True, slots=True)
class Failure:
    """A file that could not be done."""

    path: Path
    error: str  # names the file and the cause


class Task(NamedTuple):
    """A part of the work on one file, for one worker."""

    run: Callable[[], Sequence[Any]]  # gives results; it is pickled to reach a cluster
    progress: float = 1.0  # the share of the file that is done after this task
    is_large: bool = False  # its results take so much memory that few such tasks may be pending
    prefetch: Callable[[], object] | None = None  # loads what this task and the next ones share


class FilePlan(NamedTuple):
    """The tasks of one file, and the function that merges their results as they arrive."""

    tasks: Iterable[Task]
    merge: Callable[[Iterator[Any]], Any]


@dataclass(slots=True, eq=False)
class _FileState:
    """What the runner knows of a file while its tasks are under way."""

    number: int
    path: Path
    merge: Callable[[Iterator[Any]], Any]
    has_failed: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class Runner:
    """Runs jobs over files, on threads or on a cluster, and collects the failures."""

    jobs: int
    progress: Progress = no_progress
    on_failure: Callable[[str], None] = lambda message: None
    cluster: "Cluster | None" = None
    failures: list[Failure] = field(default_factory=list)

    @property
    def max_pending(self) -> int:
        """The most tasks that are submitted and not yet merged, which bounds the memory."""
        return _TASKS_PER_THREAD * self._threads()

    def fail(self, *failures: Failure) -> None:
        """Record and report files that could not be done."""
        for failure in failures:
            self.failures.append(failure)
            self.on_failure(failure.error)

    def map_files(
        self, title: str, function: Callable[[File], Result | Failure], files: Sequence[File]
    ) -> dict[File, Result]:
        """Call `function` on each file in a thread, and return the results that succeed."""

        def plan(file: File) -> FilePlan:
            return FilePlan([Task(lambda: [function(file)])], next)

        return replace(self, cluster=None).map(title, plan, files)

    def map(
        self,
        title: str,
        plan: Callable[[File], FilePlan],
        files: Sequence[File],
        finish: Callable[[File, Any], Any] | None = None,
    ) -> dict[File, Any]:
        """Run the `plan` of each file, and return the results of the files that succeed.

        Plans are made and merged in the calling thread. `finish` then turns each merged result
        into the final one, in a worker thread. Any step fails its file by raising an `InputError`
        or giving a `Failure`. No thread is left running when this returns or raises.
        """

        def finish_file(pair: tuple[File, Any]) -> Any:
            file, merged = pair
            assert finish
            is_over = isinstance(merged, Failure)
            return merged if is_over else _attempt(file.path, partial(finish, file, merged))

        results = {}
        with thread_pool(self.jobs) as pool:
            submitted = self._submit(pool, self._prefetch(pool, _plan_tasks(plan, files)))
            outcomes = self._merge(submitted, title, len(files))
            if finish:
                pairs = zip(files, outcomes, strict=True)
                outcomes = submit_in_order(pool, finish_file, pairs, self.max_pending)
            for file, outcome in zip(files, outcomes, strict=True):
                if isinstance(outcome, Failure):
                    self.fail(outcome)
                else:
                    results[file] = outcome
        return results

    def _threads(self) -> int:
        """Count the threads that run tasks, which may change on a cluster."""
        return max(self.cluster.threads(), 1) if self.cluster else self.jobs

    def _prefetch(
        self, pool: Executor, tasks: Iterable[tuple[_FileState, Task]]
    ) -> Iterator[tuple[_FileState, Task]]:
        """Start each `prefetch` a few tasks early, or all threads would stand waiting for it."""
        waiting: deque[tuple[_FileState, Task]] = deque()
        lead = 0 if self.cluster or self.jobs == 1 else self.jobs
        for file, task in tasks:
            if lead and task.prefetch:  # if it fails, so does its task, which reports it
                pool.submit(_attempt, file.path, task.prefetch)
            waiting.append((file, task))
            if len(waiting) > lead:
                yield waiting.popleft()
        yield from waiting

    def _submit(
        self, pool: Executor, tasks: Iterable[tuple[_FileState, Task]]
    ) -> Iterator[tuple[_FileState, Task, Any]]:
        """Yield each task with its future, staying a few tasks ahead of the caller."""
        submit = self.cluster.submit if self.cluster else pool.submit
        pending: deque[tuple[_FileState, Task, Any]] = deque()
        for file, task in tasks:
            while len(pending) >= (self._threads() + 1 if task.is_large else self.max_pending):
                yield pending.popleft()
            if not file.has_failed:
                pending.append((file, task, submit(partial(_attempt, file.path), task.run)))
        while pending:
            yield pending.popleft()

    def _merge(
        self, submitted: Iterable[tuple[_FileState, Task, Any]], title: str, count: int
    ) -> Iterator[Any]:
        """Yield the merged result of each of `count` files, or its `Failure`."""

        def results(of_file: Iterable[tuple[_FileState, Task, Any]]) -> Iterator[Any]:
            for file, task, future in of_file:
                try:
                    answer = future.result()
                except InputError as error:  # from a cluster, for a task that kills its workers
                    raise InputError(f"{file.path}: {error}") from error
                done = int((file.number + task.progress) * _PROGRESS_STEPS)
                self.progress(title, done, count * _PROGRESS_STEPS)
                if isinstance(answer, Failure):
                    raise InputError(answer.error)
                yield from answer

        for file, of_file in groupby(submitted, lambda each: each[0]):
            try:
                merged = file.merge(results(of_file))
            except InputError as error:
                file.has_failed, merged = True, Failure(file.path, str(error))
            yield merged


def _plan_tasks(
    plan: Callable[[File], FilePlan], files: Sequence[File]
) -> Iterator[tuple[_FileState, Task]]:
    """Yield the tasks of all files. One that cannot be planned gets a task that fails in turn."""
    for number, file in enumerate(files):
        planned = _attempt(file.path, partial(plan, file))
        if isinstance(planned, Failure):
            planned = FilePlan([Task(partial(_refuse, planned.error))], next)
        state = _FileState(number, file.path, planned.merge)
        for task in planned.tasks:
            yield state, task


def _refuse(message: str) -> NoReturn:
    raise InputError(message)


def _attempt(path: Path, function: Callable[[], Result]) -> Result | Failure:
    """Call a function, and turn whatever one file can bring about into its `Failure`."""
    try:
        return function()
    except _FATAL:
        raise
    except Exception as error:
        link: BaseException | None = error
        while link:  # tracebacks form cycles, which would keep the file's pixels alive
            link.__traceback__, link = None, link.__context__
        if isinstance(error, InputError):
            return Failure(path, str(error))
        if isinstance(error, MemoryError):
            return Failure(path, f"{path}: there is not enough memory for it")
        return Failure(path, f"{path}: {type(error).__name__}: {error}")


@contextmanager
def start_runner(
    jobs: int | None,
    progress: Progress,
    on_failure: Callable[[str], None],
    scheduler: str | None = None,
    notify: Callable[[str], None] = lambda message: None,
) -> Iterator[Runner]:
    """Set this process up for a batch of tiles, and connect to the Dask `scheduler`, if any."""
    reuse_freed_memory()
    runner = Runner(jobs or usable_cores(), progress, on_failure)
    if scheduler is None:
        yield runner
        return
    from hmfseg.batch.cluster import connect

    with connect(scheduler, notify) as cluster:
        yield replace(runner, cluster=cluster)
