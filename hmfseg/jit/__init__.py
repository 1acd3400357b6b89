"""Marking functions as kernels, which numba compiles on first use.

Importing numba takes longer than segmenting ten megapixels. So it is imported only to compile, or
to run a kernel that allocates. A lean kernel's machine code is cached in a form that runs alone.
"""

from collections.abc import Callable
from functools import update_wrapper
from typing import Any, TypeVar, cast

import numpy as np

from hmfseg.jit.cache import CodeFiles, announcements
from hmfseg.jit.deferred import Deferred

Function = TypeVar("Function", bound=Callable[..., Any])

_C_ORDER, _FORTRAN_ORDER, _ALIGNED_AND_WRITEABLE = 0x1, 0x2, 0x500  # among NumPy's flags


class _Helper(Deferred):
    """Kernels can call it."""

    def __init__(self, function: Callable[..., Any], **hints: bool) -> None:
        self.function, self.hints = function, hints
        update_wrapper(cast(Any, self), function)

    def make(self) -> Any:
        from hmfseg.jit.compiler import dispatcher

        return dispatcher(self.function, no_cpython_wrapper=True, **self.hints)


class _Kernel(_Helper):
    """Python can call it too."""

    def __init__(self, function: Callable[..., Any], **hints: bool) -> None:
        super().__init__(function, **hints)
        self.files = CodeFiles(function)

    def make(self) -> Any:
        from hmfseg.jit.compiler import cached_dispatcher

        return cached_dispatcher(self.function, self.files, **self.hints)

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self.real(*arguments, **named)


class _LeanKernel(_Helper):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function, _nrt=False)
        self.through_numba = _Kernel(function, _nrt=False)
        self.entries: dict[Any, Callable[[tuple[Any, ...]], Any]] = {}

    def __call__(self, *arguments: Any) -> Any:
        kinds = _kind(arguments)
        return (self.entries.get(kinds) or self._prepare(kinds, arguments))(arguments)

    def _prepare(self, kinds: Any, arguments: tuple[Any, ...]) -> Callable[[tuple[Any, ...]], Any]:
        from hmfseg.jit import loading

        files = self.through_numba.files
        with loading.LOCK:
            if kinds not in self.entries:
                name = files.name(kinds, loading.target())
                if (code := files.read(name)) is None:
                    from hmfseg.jit.standalone import machine_code

                    files.write(name, code := machine_code(self.real, arguments, name))
                self.entries[kinds] = (
                    loading.load(code, name) if code else lambda values: self.through_numba(*values)
                )
        return self.entries[kinds]


def _kind(value: Any) -> Any:
    """All of an argument that its numba type depends on."""
    if isinstance(value, np.ndarray):
        flags = value.flags.num
        order = flags & _C_ORDER or flags & _FORTRAN_ORDER
        return value.dtype, value.ndim, order, flags & _ALIGNED_AND_WRITEABLE
    if isinstance(value, tuple):
        return type(value), *map(_kind, value)
    return type(value)


def kernel(function: Function) -> Function:
    """Compile on first call, without the GIL, and cache the result where a folder allows it."""
    return cast(Function, _Kernel(function))


def lean_kernel(function: Function) -> Function:
    """A kernel that neither allocates nor reshapes, and so needs no numba once it is cached.

    It takes arrays, numbers and tuples of them, all by position, and returns at most numbers.
    """
    return cast(Function, _LeanKernel(function))


def lean_helper(function: Function, **hints: bool) -> Function:
    """Mark a function that only lean kernels call."""
    return cast(Function, _Helper(function, _nrt=False, **hints))


def inline(function: Function) -> Function:
    """Mark a helper that is copied into each kernel that calls it."""
    return cast(Function, _Helper(function, forceinline=True))


def on_first_compile(callback: Callable[[], None]) -> None:
    """Call back once, when a kernel is first compiled because no cache holds it."""
    announcements.append(callback)
