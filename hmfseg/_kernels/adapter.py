"""The adapter between numba's dispatcher and the files of `cache.py`.

numba has no public interface for a cache, so this module uses its private names. Where one is
missing, kernels are compiled in each run.
"""

import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba

from hmfseg._kernels.cache import CodeFiles

_core: Any = numba.core


class KernelCache:
    """Loads and saves the compiled versions of one function, as numba's `FunctionCache` does."""

    cache_path = None

    def __init__(self, function: Callable[..., Any]) -> None:
        self.files = CodeFiles(function)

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
