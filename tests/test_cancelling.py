"""Ctrl-C and kill reach only the main thread, which must not wait for its workers to finish."""

import threading

import numpy as np
import pytest

from hmfseg.io.images.stored import Cache
from hmfseg.io.opening import open_stored
from hmfseg.measuring import components
from hmfseg.threads import Cancelled, check_cancelled, ordered_map, thread_pool
from hmfseg.windows import Window
from tests.measuring.frames import frame_of, properties


def until_cancelled(started):
    started.set()
    for _ in range(10_000):
        check_cancelled()
        threading.Event().wait(0.001)


def in_an_inner_pool(started):
    list(ordered_map(until_cancelled, [started], 1))


def measuring(started):
    started.set()
    properties(frame_of(np.zeros((10_000, 1), np.uint8)))


def reading(started):
    stored = open_stored(np.zeros((1, 1)))
    started.set()
    for _ in range(1_000_000):
        stored.read(0, Window(0, 0, 1, 1), Cache())


@pytest.mark.parametrize("task", [until_cancelled, in_an_inner_pool, measuring, reading])
@pytest.mark.parametrize("signal", [KeyboardInterrupt, SystemExit])
def test_an_interrupted_pool_ends_its_running_tasks(task, signal, monkeypatch):
    monkeypatch.setattr(components, "BAND_PIXELS", 1)
    started, futures = threading.Event(), []

    def interrupted():
        with thread_pool(2) as pool:
            futures.append(pool.submit(task, started))
            started.wait()
            raise signal

    with pytest.raises(signal):
        interrupted()
    assert isinstance(futures[0].exception(), Cancelled)
    assert list(ordered_map(lambda _: check_cancelled(), [0], 1)) == [None]
