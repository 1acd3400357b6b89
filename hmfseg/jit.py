"""numba's options and its cache, chosen once for every kernel.

All use of numba's private names is here. Where one is missing, kernels are compiled in each run.
"""

import hashlib
import os
import pickle
import re
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from inspect import ismodule
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

_njit: Any = numba.njit  # its annotations leave out some options
_core: Any = numba.core
_FASTMATH = {"nsz", "arcp", "contract", "reassoc"}  # any more would make tests for NaN or inf false
_CHECKSUM_BYTES = 32


def _jit(function: Function, **hints: bool) -> Any:
    """`hints` only save time, so a numba that does not know one can do without it."""
    known = dir(getattr(getattr(_core, "cpu", None), "CPUTargetOptions", None))
    hints = {name: on for name, on in {"no_cfunc_wrapper": True, **hints}.items() if name in known}
    return _njit(nogil=True, fastmath=_FASTMATH, error_model="numpy", **hints)(function)


@cache
def _source_digest(name: str) -> bytes:
    """Of a module's source, and that of all it imports from this package, however indirectly."""
    module = sys.modules[name]
    source = Path(module.__file__ or "").read_bytes()
    names = set(re.findall(r"^from (hmfseg\S+) import", source.decode(), re.MULTILINE))
    names |= {each.__name__ for each in vars(module).values() if ismodule(each)}
    ours = [each for each in sorted(names) if each.startswith("hmfseg.")]
    imported = [_source_digest(each) for each in ours if not hasattr(sys.modules[each], "__path__")]
    return hashlib.sha256(b"".join([source, *imported])).digest()


class _Cache:
    """A file for each compiled kernel, which starts with a checksum of the sources and the code.

    numba's own cache watches only the kernel's file, and trusts whatever it reads.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.cache_path = _core.caching.FunctionCache(function).cache_path
        self.name = f"{function.__module__}.{function.__name__}"
        self.sources = _source_digest(function.__module__)

    def _path(self, signature: Any, codegen: Any) -> Path:
        tools = sys.version, numba.__version__, numba.config.BOUNDSCHECK  # type: ignore[attr-defined]
        key = hashlib.sha256(repr((signature, codegen.magic_tuple(), tools)).encode())
        return Path(self.cache_path, f"{self.name}-{key.hexdigest()[:16]}.nbc")

    def _checksum(self, code: bytes) -> bytes:
        return hashlib.sha256(self.sources + code).digest()

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(Exception):  # whatever is wrong, compiling mends it
            saved = self._path(signature, context.codegen()).read_bytes()
            if saved[:_CHECKSUM_BYTES] == self._checksum(code := saved[_CHECKSUM_BYTES:]):
                # Compiled code needs only the runtime. numba would import its whole compiler, and
                # SciPy with it, which takes as long as importing numba.
                _core.runtime.rtsys.initialize(context)
                return _core.compiler.CompileResult._rebuild(context, *pickle.loads(code))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(Exception), ExitStack() as ending:  # a full disk only means compiling again
            if not result.library.has_dynamic_globals:  # addresses that hold in this process only
                path = self._path(signature, result.codegen)
                code, draft = _core.serialize.dumps(result._reduce()), Path(f"{path}.{os.getpid()}")
                ending.callback(draft.unlink, missing_ok=True)
                draft.write_bytes(self._checksum(code) + code)
                draft.replace(path)


def kernel(function: Function, **hints: bool) -> Function:
    """Compile on first call, without the GIL, and cache the result where a folder allows it."""
    dispatcher = _jit(function, **hints)
    with suppress(Exception):  # as in a read-only install with no writable home
        dispatcher._cache = _Cache(function)
    return cast(Function, dispatcher)


def lean_kernel(function: Function) -> Function:
    """A kernel that allocates nothing, and so passes arrays around without counting references."""
    return kernel(function, _nrt=False)


def lean_helper(function: Function, **hints: bool) -> Function:
    """Mark a function that only lean kernels call."""
    return cast(Function, _jit(function, _nrt=False, no_cpython_wrapper=True, **hints))


def inline(function: Function) -> Function:
    """Mark a helper that is copied into each kernel that calls it."""
    return cast(Function, _jit(function, forceinline=True, no_cpython_wrapper=True))


class _FirstCompile(event.Listener):
    def __init__(self, callback: Callable[[], None]) -> None:
        self.pending = [callback]

    def on_start(self, _: event.Event) -> None:
        while self.pending:
            self.pending.pop()()

    def on_end(self, _: event.Event) -> None:
        pass


def on_first_compile(callback: Callable[[], None]) -> None:
    """Call back once, when a kernel is first compiled because no cache holds it."""
    event.register("numba:compile", _FirstCompile(callback))
