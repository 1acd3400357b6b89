import gc
import os
import threading
import weakref
from contextlib import suppress
from pathlib import Path

import pytest
from PIL import PngImagePlugin

from hmfseg.batch.runner import run_images
from hmfseg.batch.workers import start_workers
from hmfseg.errors import InputError
from hmfseg.threads import no_progress
from hmfseg.units import NO_OVERRIDES
from hmfseg.windows import Window
from tests.cli.scenes import write_images

pytestmark = pytest.mark.usefixtures("in_tmp_path")


class Counting:
    """Work whose result is the number of its part."""

    title, overrides = "Counting", NO_OVERRIDES

    def __init__(self, count, action=lambda raster, part: None):
        self.count, self.action, self.started = count, action, []

    def parts(self, image):
        return range(self.count)

    def accept(self, raster):
        return raster

    def run(self, raster, layout, plane, part):
        self.started.append(part)
        raster.read(Window(0, 0, 2, 2))
        self.action(raster, part)
        return part


def images(count):
    paths = [Path(f"{number}.png") for number in range(count)]
    write_images(*paths, shape=(4, 4))
    return paths


def test_results_come_in_order_with_few_tasks_ahead():
    work = Counting(200)
    with start_workers(2) as workers:
        for _, results in run_images(work, images(1), workers, no_progress):
            for expected, part in enumerate(results):
                assert part == expected
                assert len(work.started) <= expected + workers.in_flight
    assert len(work.started) == 200


def test_one_image_is_decoded_once_and_its_tiles_use_all_threads(monkeypatch):
    paths, decoded = images(2), []
    monkeypatch.setattr(PngImagePlugin.PngImageFile, "load_end", lambda image: decoded.append(1))
    together = threading.Barrier(3, timeout=30)
    work = Counting(6, lambda raster, part: together.wait())
    with start_workers(3) as workers:
        results = [list(parts) for _, parts in run_images(work, paths, workers, no_progress)]
    assert results == [list(range(6))] * 2
    assert len(decoded) == 2


def test_decoded_images_are_freed_as_the_batch_goes():
    planes = weakref.WeakSet()
    work = Counting(2, lambda raster, part: planes.add(raster))
    gc.disable()
    try:
        with start_workers(2) as workers:
            for _, results in run_images(work, images(40), workers, no_progress):
                assert list(results) == [0, 1]
                assert len(planes) <= workers.in_flight + 2
    finally:
        gc.enable()


@pytest.mark.parametrize(("error", "cause"), [(MemoryError, "memory"), (KeyError, "KeyError")])
def test_any_failure_ends_only_its_own_image_and_soon(error, cause):
    def fail(raster, part):
        if raster.name == "0.png":
            raise error

    work = Counting(100, fail)
    with start_workers(2) as workers:
        batch = run_images(work, images(2), workers, no_progress)
        with pytest.raises(InputError, match=rf"^0\.png: .*{cause}"):
            list(next(batch)[1])
        assert list(next(batch)[1]) == list(range(100))
    assert len(work.started) < 120


@pytest.mark.parametrize("is_damaged", [False, True])
def test_images_that_fail_are_freed_too(is_damaged):
    paths = [Path(f"{number}.png") for number in range(12)]
    write_images(*paths)
    for path in paths if is_damaged else []:
        os.truncate(path, 9000)
    planes = weakref.WeakSet()

    class Refusing(Counting):
        def accept(self, raster):
            planes.add(raster)
            raster.read(Window(0, 0, 2, 2))
            raise InputError("is out of range")

    gc.disable()
    try:
        with start_workers(2) as workers:
            for _, results in run_images(Refusing(2), paths, workers, no_progress):
                with suppress(InputError):
                    list(results)
        assert len(planes) <= 2
    finally:
        gc.enable()
