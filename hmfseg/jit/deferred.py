"""Names that kernels can use, and whose making waits until one is compiled."""

from importlib import import_module
from typing import Any


class Deferred:
    """numba sees `real` in its place."""

    def make(self) -> Any:
        raise NotImplementedError

    @property
    def real(self) -> Any:
        # `cached_property` takes a lock on Python 3.11, which could cross with numba's own.
        return vars(self).get("_real") or vars(self).setdefault("_real", self.make())


class _Imported(Deferred):
    def __init__(self, module: str, name: str) -> None:
        self.module, self.name = module, name

    def make(self) -> Any:
        return getattr(import_module(self.module), self.name)


def deferred(module: str, names: str) -> list[Any]:
    """Stand-ins for the intrinsics of a module, whose names are given with spaces between."""
    return [_Imported(module, name) for name in names.split()]
