"""Where tasks run: on threads here, or on a Dask cluster."""

import ctypes
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

from hmfseg.threads import thread_pool, usable_cores

# Results are taken in order, so the tasks behind a slow one have to keep the other threads busy.
_TASKS_A_THREAD = 3
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3  # from malloc.h


@dataclass(frozen=True, slots=True)
class Workers:
    submit: Callable[..., Any]  # (function, task) to something with `result`
    threads: Callable[[], int]  # a cluster may grow or shrink
    local: Executor  # threads of this process, which finish the files
    share_memory: bool

    @property
    def in_flight(self) -> int:
        """The most tasks to have pending."""
        return _TASKS_A_THREAD * max(self.threads(), 1)


def _on_demand(function: Callable[..., Any], task: Any) -> Any:
    return SimpleNamespace(result=partial(function, task))


# A task runs in the thread that asks for its result.
ON_DEMAND = Workers(_on_demand, lambda: 1, Executor(), share_memory=True)


def reuse_freed_memory() -> None:
    """glibc would give each tile's arrays back to the system, and fault the next tile's in."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 256 * 2**20)
        mallopt(_M_TOP_PAD, 64 * 2**20)  # keeps a thread's further heaps, which a chunk fills


@contextmanager
def start_workers(
    jobs: int | None,
    scheduler: str | None = None,
    notify: Callable[[str], None] = lambda text: None,
) -> Iterator[Workers]:
    reuse_freed_memory()
    count = jobs or usable_cores()
    with thread_pool(count) as pool:
        if scheduler is None:
            yield Workers(pool.submit, lambda: count, pool, share_memory=True)
            return
        from hmfseg.batch.cluster import connect

        with connect(scheduler, notify) as cluster:
            yield Workers(cluster.submit, cluster.threads, pool, share_memory=False)
