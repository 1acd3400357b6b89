"""Images and models that tasks share. To a worker of a cluster they travel as paths."""

import os
import threading
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

from hmfseg.batch.journal import digest
from hmfseg.errors import ClusterError
from hmfseg.io.images.opening import open_image
from hmfseg.io.images.planes import ImageFile, Plane
from hmfseg.io.images.raster import Raster
from hmfseg.model.model import Model, load
from hmfseg.units import NO_OVERRIDES, Overrides


def _unseen(path: Path) -> ClusterError:
    return ClusterError(
        f"a worker cannot see {path} as it is here; the cluster needs a shared file system"
    )


class SavedModel:
    def __init__(self, path: str | Path) -> None:
        self._model: Model | None = load(path)
        self.path = Path(path).absolute()
        self.digest = digest(self.path)

    @property
    def model(self) -> Model:
        return self._model or _load_on_worker(self.path, self.digest)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_model": None}


@lru_cache(maxsize=64)
def _load_on_worker(path: Path, expected: str) -> Model:
    if not os.access(path, os.R_OK) or digest(path) != expected:
        raise _unseen(path)
    return load(path)


class Source:
    """One image of one run. What has been decoded of it is freed with its last task."""

    def __init__(
        self,
        path: Path,
        overrides: Overrides = NO_OVERRIDES,
        size: int | None = None,
        key: bytes | None = None,
    ) -> None:
        self.path, self.overrides = path, overrides
        self.has_failed = False
        self._size = size  # of the file, as the process that started the run saw it
        self._key = key or os.urandom(16)
        self._windowed = False  # if not, a cluster gets the image as one task
        self._image: ImageFile | None = None
        self._planes: dict[int, Raster] = {}
        self._locks: dict[int | None, threading.Lock] = {}

    def open(self) -> ImageFile:
        with self._locks.setdefault(None, threading.Lock()):
            if self._image is None:
                size = self.path.stat().st_size if os.access(self.path, os.R_OK) else None
                if self._size not in (None, size):
                    raise _unseen(self.path)
                self._image, self._size = open_image(self.path, overrides=self.overrides), size
                self._windowed = self._image.windowed
            return self._image

    def plane(self, index: int, accept: Callable[[Plane], Raster]) -> Raster:
        with self._locks.setdefault(index, threading.Lock()):
            if index not in self._planes:
                self._planes[index] = accept(self.open().planes[index])
            return self._planes[index]

    def __reduce__(self) -> tuple[Any, ...]:
        state = self.path.absolute(), self.overrides, self._size, self._key
        return _recent if self._windowed else Source, state


@lru_cache(maxsize=2)
def _recent(path: Path, overrides: Overrides, size: int, key: bytes) -> Source:
    """A worker's tiles of one image share its header, its checks and its decoded strips."""
    source = Source(path, overrides, size, key)
    source._windowed = True  # the scheduler pickles it again, unopened
    return source
