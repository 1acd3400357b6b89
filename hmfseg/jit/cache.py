"""A file for each compiled kernel, which starts with a checksum of the sources and the code.

numba's own cache watches only the kernel's file, and trusts whatever it reads.
"""

import hashlib
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import cache
from inspect import ismodule
from pathlib import Path
from typing import Any

_CHECKSUM_BYTES = 32
_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(rb"\nfrom (hmfseg\S+) import")

announcements: list[Callable[[], None]] = []  # each is called once, before the next compilation


@cache
def _source_digest(name: str) -> bytes:
    """Of a module's source, and that of all it imports from this package, however indirectly."""
    module = sys.modules[name]
    source = Path(module.__file__ or "").read_bytes()
    names = {each.decode() for each in _IMPORT.findall(b"\n" + source)}
    names |= {each.__name__ for each in vars(module).values() if ismodule(each)}
    ours = [each for each in sorted(names) if each.startswith("hmfseg.")]
    imported = [_source_digest(each) for each in ours if not hasattr(sys.modules[each], "__path__")]
    return hashlib.sha256(b"".join([source, *imported])).digest()


@cache
def _tools_digest() -> bytes:
    """Of the modules that make the code, which a run with a full cache does not import."""
    paths = sorted(path for tool in ("jit", "simd") for path in (_PACKAGE / tool).glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).digest()


class CodeFiles:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.stem = f"{function.__module__}.{function.__name__}"
        self.home = Path(function.__code__.co_filename).parent
        self.sources = _tools_digest() + _source_digest(function.__module__)

    def name(self, *conditions: Any) -> str:
        """For code that holds under these conditions, such as its types and its processor."""
        options = {item for item in os.environ.items() if item[0].startswith("NUMBA_")}
        options = {item for item in options if item[0] != "NUMBA_CACHE_DIR"}
        key = hashlib.sha256(repr((conditions, sys.version, sorted(options))).encode())
        return f"{self.stem}-{key.hexdigest()[:16]}"

    def _folders(self) -> Iterator[Path]:
        """Outside the package, each install has its own, so that two do not take turns."""
        install = f"hmfseg-{hashlib.sha256(os.fsencode(_PACKAGE)).hexdigest()[:16]}"
        if chosen := os.environ.get("NUMBA_CACHE_DIR"):
            yield Path(chosen, install)
            return
        yield self.home / "__pycache__"
        with suppress(RuntimeError):  # there is no home
            user = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
            yield Path(user or Path.home() / ".cache", "numba", install)

    def _checksum(self, code: bytes) -> bytes:
        return hashlib.sha256(self.sources + code).digest()

    def read(self, name: str) -> bytes | None:
        for folder in self._folders():
            with suppress(OSError):
                saved = (folder / f"{name}.nbc").read_bytes()
                if saved[:_CHECKSUM_BYTES] == self._checksum(code := saved[_CHECKSUM_BYTES:]):
                    return code
        return None

    def write(self, name: str, code: bytes) -> None:
        """A full disk, or a read-only install with no home, only means compiling again."""
        for folder in self._folders():
            with suppress(OSError), ExitStack() as ending:
                folder.mkdir(parents=True, exist_ok=True)
                draft = folder / f"{name}.{os.getpid()}"
                ending.callback(draft.unlink, missing_ok=True)
                draft.write_bytes(self._checksum(code) + code)
                draft.replace(folder / f"{name}.nbc")
                return
