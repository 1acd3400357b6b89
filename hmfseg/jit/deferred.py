"""Names that kernels can use, and whose making waits until one is compiled."""

from functools import cached_property
from importlib import import_module
from typing import Any


class Deferred:
    """numba sees `real` in its place."""

    def make(self) -> Any:
        raise NotImplementedError

    @cached_property
    def real(self) -> Any:
        return self.make()


class _Imported(Deferred):
    def __init__(self, module: str, name: str) -> None:
        self.module, self.name = module, name

    def make(self) -> Any:
        return getattr(import_module(self.module), self.name)


def deferred(module: str, names: str) -> list[Any]:
    """Stand-ins for the intrinsics of a module, whose names are given with spaces between."""
    return [_Imported(module, name) for name in names.split()]
