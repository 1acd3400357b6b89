"""numba's options, chosen once for every kernel, and the cache of kernels that run through numba.

Where one of numba's private names is missing, such kernels are compiled in each run.
"""

import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core import event
from numba.core.registry import cpu_target
from numba.core.types import unliteral
from numba.extending import typeof_impl

from hmfseg.errors import UsageError
from hmfseg.jit.cache import CodeFiles, announcements
from hmfseg.jit.deferred import Deferred

_njit: Any = numba.njit  # its annotations leave out some options
_core: Any = numba.core
_FASTMATH = {"nsz", "arcp", "contract", "reassoc"}  # any more would make tests for NaN or inf false


@typeof_impl.register(Deferred)
def _type_of_deferred(value: Deferred, _: Any) -> Any:
    real, context = value.real, cpu_target.typing_context
    context.refresh()  # making it may have defined new intrinsics
    return context.resolve_value_type(real)


def dispatcher(function: Callable[..., Any], **hints: bool) -> Any:
    """`hints` only save time, so a numba that does not know one can do without it."""
    if _core.config.DISABLE_JIT:
        raise UsageError("hmfseg's kernels cannot run uncompiled; unset NUMBA_DISABLE_JIT")
    known = dir(getattr(getattr(_core, "cpu", None), "CPUTargetOptions", None))
    hints = {name: on for name, on in {"no_cfunc_wrapper": True, **hints}.items() if name in known}
    made = _njit(nogil=True, fastmath=_FASTMATH, error_model="numpy", **hints)(function)
    # numba would compile it again for each constant that another kernel passes to it.
    if find := getattr(made, "get_call_template", None):
        made.get_call_template = lambda kinds, named: find(tuple(map(unliteral, kinds)), named)
    return made


def cached_dispatcher(function: Callable[..., Any], files: CodeFiles, **hints: bool) -> Any:
    made = dispatcher(function, **hints)
    made._cache = _Cache(files)
    return made


class _Cache:
    cache_path = None

    def __init__(self, files: CodeFiles) -> None:
        self.files = files

    def _name(self, signature: Any, codegen: Any) -> str:
        return self.files.name(signature, codegen.magic_tuple(), numba.__version__)

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(Exception):  # whatever is wrong, compiling mends it
            if code := self.files.read(self._name(signature, context.codegen())):
                # Compiled code needs only the runtime. numba would import its whole compiler, and
                # SciPy with it, which takes as long as importing numba.
                _core.runtime.rtsys.initialize(context)
                return _core.compiler.CompileResult._rebuild(context, *pickle.loads(code))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(Exception):
            if not result.library.has_dynamic_globals:  # addresses that hold in this process only
                code = _core.serialize.dumps(result._reduce())
                self.files.write(self._name(signature, result.codegen), code)


class _Announcer(event.Listener):
    def on_start(self, _: event.Event) -> None:
        while announcements:
            announcements.pop()()

    def on_end(self, _: event.Event) -> None:
        pass


event.register("numba:compile", _Announcer())
