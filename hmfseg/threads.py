"""Thread pools that give the same results on any number of cores, and can be cancelled."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import TypeVar

from threadpoolctl import threadpool_limits

Item = TypeVar("Item")
Result = TypeVar("Result")

Progress = Callable[[str, int, int], None]  # stage, steps done, steps in all


def no_progress(stage: str, done: int, total: int) -> None:
    """Report nothing."""


def usable_cores() -> int:
    """Count the cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


_blas_lock, _blas_limits = threading.Lock(), ExitStack()
_blas_holders = 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread, so that no sum depends on the cores.

    The limit is the whole process's, so it is lifted only when the last thread leaves.
    """
    global _blas_holders
    with _blas_lock:
        if not _blas_holders:
            _blas_limits.enter_context(threadpool_limits(1, "blas"))
        _blas_holders += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_holders -= 1
            if not _blas_holders:
                _blas_limits.close()


class Cancelled(BaseException):
    """Raised in a task whose result nobody waits for. Like Ctrl-C, it passes `except Exception`."""


# In a worker: the events that cancel its pool, and any pool from which that one was started.
_cancellations: ContextVar[tuple[threading.Event, ...]] = ContextVar("cancellations", default=())


def check_cancelled() -> None:
    """Raise `Cancelled` if this thread works for a pool that is being abandoned.

    Only the main thread hears of Ctrl-C or kill, and it must wait for its workers before it removes
    their files. So whatever may run long in a worker calls this about once a second.
    """
    if any(event.is_set() for event in _cancellations.get()):
        raise Cancelled


@contextmanager
def thread_pool(jobs: int) -> Iterator[Executor]:
    """Start threads that each run BLAS on one core, so that no sum depends on `jobs`.

    If the block is left by an exception, running tasks end at their next `check_cancelled`.
    """
    cancelled = threading.Event()
    events = (*_cancellations.get(), cancelled)
    with one_blas_thread():
        pool = ThreadPoolExecutor(jobs, initializer=_cancellations.set, initargs=(events,))
        try:
            yield pool
        except BaseException:
            cancelled.set()
            raise
        finally:
            pool.shutdown(cancel_futures=True)


def submit_in_order(
    executor: Executor, function: Callable[[Item], Result], items: Iterable[Item], max_pending: int
) -> Iterator[Result]:
    """Yield `function(item)` in the order of `items`, with at most `max_pending` tasks pending."""
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(executor.submit(function, item))
            if len(pending) >= max_pending:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def ordered_map(
    function: Callable[[Item], Result], items: Iterable[Item], jobs: int
) -> Iterator[Result]:
    """Yield `function(item)` for each item in order, computed on `jobs` threads."""
    with thread_pool(jobs) as pool:
        yield from submit_in_order(pool, function, items, 2 * jobs)
