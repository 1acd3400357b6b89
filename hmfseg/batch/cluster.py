"""Running tasks on a Dask cluster, with its errors put as ours."""

import concurrent.futures
import logging
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from weakref import WeakSet

from hmfseg import __version__
from hmfseg.errors import ClusterError, HmfsegError, InputError

try:
    import distributed
except ImportError as error:
    raise ClusterError(
        "--scheduler needs Dask: install hmfseg with its extra, as in pip install '.[cluster]'"
    ) from error

_CONNECT_SECONDS = 10
_RECOUNT_SECONDS = 5
_POLL_SECONDS = 0.5


def _first_line(error: BaseException) -> str:
    return next(iter(str(error).splitlines()), "") or type(error).__name__


@contextmanager
def _as_cluster_error() -> Iterator[None]:
    """Turn Dask's errors into ours. A task that kills its workers fails only its own file."""
    try:
        yield
    except HmfsegError:
        raise
    except distributed.KilledWorker as error:
        raise InputError("workers died each time they tried it, perhaps out of memory") from error
    except concurrent.futures.CancelledError as error:
        raise ClusterError("the scheduler is gone, or has cancelled the work") from error
    except Exception as error:
        cause = error.__cause__ or error
        raise ClusterError(f"the cluster failed: {_first_line(cause)}") from error


def _run(version: str, function: Callable[[Any], Any], task: Any) -> Any:
    """Run a task on a worker, if that has the same release of hmfseg."""
    if version != __version__:
        raise ClusterError(f"a worker has hmfseg {__version__}, but this is {version}")
    return function(task)


class Cluster:
    """A connection to a scheduler, which takes tasks as an executor would."""

    def __init__(self, client: distributed.Client, notify: Callable[[str], None]) -> None:
        self.client, self.notify = client, notify
        self._threads: dict[str, int] | None = None  # by worker
        self._counted_at = 0.0
        self._futures: WeakSet[distributed.Future] = WeakSet()

    def threads(self) -> int:
        """Return the number of the workers' threads, counted again every few seconds."""
        if not self._threads or time.monotonic() > self._counted_at + _RECOUNT_SECONDS:
            with _as_cluster_error():
                threads = self.client.nthreads()
                if new := list(threads.keys() - (self._threads or {})):
                    self._check_workers(new)
            if not threads and self._threads != {}:
                self.notify("Waiting for workers to join the cluster")
            self._threads, self._counted_at = threads, time.monotonic()
        return sum(self._threads.values())

    def _check_workers(self, workers: list[str]) -> None:
        """Refuse workers with another Python or without hmfseg, which would die of their tasks.

        The questions travel as text, because bytecode crashes another version of Python.
        """
        ask = partial(self.client.run, eval, workers=workers, on_error="return")
        for worker, answer in ask("__import__('sys').version_info[:2]").items():
            if isinstance(answer, tuple | list) and tuple(answer) != sys.version_info[:2]:
                raise ClusterError(
                    f"the worker at {worker} runs Python {answer[0]}.{answer[1]}, but this is "
                    f"{sys.version_info[0]}.{sys.version_info[1]}; start it from this environment"
                )
        for worker, answer in ask("__import__('hmfseg').__name__").items():
            if isinstance(answer, ImportError):
                raise ClusterError(f"the worker at {worker} lacks hmfseg; install it there too")

    def submit(self, function: Callable[[Any], Any], task: Any) -> "_RetryingFuture":
        """Start `function(task)`, and return a future of its result."""
        return _RetryingFuture(self, function, task)

    def start(self, function: Callable[[Any], Any], task: Any) -> distributed.Future:
        """Submit a task once there is a worker, and return Dask's own future."""
        while not self.threads():  # or the first worker to join would get tasks before its check
            time.sleep(_POLL_SECONDS)
        with _as_cluster_error():
            future = self.client.submit(_run, __version__, function, task, pure=False)
        self._futures.add(future)
        return future

    def wait_for(self, future: distributed.Future) -> Any:
        """Wait for a result, and meanwhile check any workers that join."""
        while True:
            with suppress(TimeoutError):
                return future.result(_RECOUNT_SECONDS)
            self.threads()

    def wait_until_idle(self) -> None:
        """Wait until every submitted task has ended."""
        for future in list(self._futures):
            with suppress(distributed.KilledWorker):
                self.wait_for(future)


class _RetryingFuture:
    """A future whose task is tried once more, alone, if its workers keep dying."""

    def __init__(self, cluster: Cluster, function: Callable[[Any], Any], task: Any) -> None:
        self.cluster, self.call = cluster, (function, task)
        self.future = cluster.start(function, task)

    def result(self) -> Any:
        with _as_cluster_error():
            with suppress(distributed.KilledWorker):
                return self.cluster.wait_for(self.future)
            # Dask blames every task that a worker held when it left, for whatever reason.
            self.cluster.wait_until_idle()
            return self.cluster.wait_for(self.cluster.start(*self.call))


@contextmanager
def connect(address: str, notify: Callable[[str], None]) -> Iterator[Cluster]:
    """Connect to the scheduler at an address. `notify` gets messages about waiting for workers."""
    # Whatever matters to the user arrives as an exception.
    for name in list(logging.root.manager.loggerDict):
        if name.startswith("distributed"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", module="distributed")
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except Exception as error:
        raise ClusterError(
            f"cannot reach a Dask scheduler at {address}: {_first_line(error)}"
        ) from error
    with client:
        yield Cluster(client, notify)
