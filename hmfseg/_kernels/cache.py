"""A file for each compiled kernel, which starts with a checksum of the sources and the code.

numba's own cache watches only the kernel's file, and trusts whatever it reads.
"""

import hashlib
import os
import re
import stat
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
_SHAPES_CODE = re.compile("NUMBA_(?!CACHE_DIR|NUM_THREADS|THREADING_LAYER|DISABLE_JIT)")


@cache
def _source_digest(name: str) -> bytes:
    """Hash a module's source with all that it imports from this package, however indirectly."""
    module = sys.modules[name]
    source = Path(module.__file__ or "").read_bytes()
    names = {each.decode() for each in _IMPORT.findall(b"\n" + source)}
    names |= {each.__name__ for each in vars(module).values() if ismodule(each)}
    ours = [each for each in sorted(names) if each.startswith("hmfseg.")]
    imported = [_source_digest(each) for each in ours if not hasattr(sys.modules[each], "__path__")]
    return hashlib.sha256(b"".join([source, *imported])).digest()


@cache
def _tools_digest() -> bytes:
    """Hash the packages that generate the code of every kernel."""
    paths = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).digest()


class CodeFiles:
    """Reads and writes the files that hold one function's compiled code."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.stem = f"{function.__module__}.{function.__name__}"
        self.beside = Path(function.__code__.co_filename).with_name("__pycache__")
        self.sources = _tools_digest() + _source_digest(function.__module__)

    def name(self, *conditions: Any) -> str:
        """Name the file for code compiled under these conditions, such as types and processor."""
        options = sorted(item for item in os.environ.items() if _SHAPES_CODE.match(item[0]))
        key = hashlib.sha256(repr((conditions, sys.version, options)).encode())
        return f"{self.stem}-{key.hexdigest()[:16]}"

    def _folders(self) -> Iterator[Path]:
        """Yield the folders to try, in order.

        Outside the package each install has its own, so that two do not overwrite each other.
        Where another user has taken that one, as under /tmp, this user has a second.
        """
        if chosen := os.environ.get("NUMBA_CACHE_DIR"):
            parent = Path(chosen)
        else:
            yield self.beside
            user = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
            try:
                parent = Path(user or Path.home() / ".cache", "numba")
            except RuntimeError:  # there is no home
                return
        install = f"hmfseg-{hashlib.sha256(os.fsencode(_PACKAGE)).hexdigest()[:16]}"
        yield parent / install
        if os.name == "posix":
            yield parent / f"{install}-{os.geteuid()}"

    def _trusts(self, folder: Path, *statuses: os.stat_result) -> bool:
        """Tell whether only those who could change the program anyway can write these files.

        Python runs what it finds beside the package too. On Windows, modes say nothing of others.
        """
        if folder == self.beside or os.name != "posix":
            return True
        owners = 0, os.geteuid(), Path(__file__).stat().st_uid
        return all(
            each.st_uid in owners and not each.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
            for each in (folder.lstat(), *statuses)
        )

    def _checksum(self, name: str, code: bytes) -> bytes:
        return hashlib.sha256(self.sources + name.encode() + code).digest()

    def read(self, name: str) -> bytes | None:
        """Return the code, or None if its file is missing, stale, damaged or open to others."""
        for folder in self._folders():
            with suppress(OSError):
                if not self._trusts(folder):
                    continue
                with (folder / f"{name}.nbc").open("rb") as file:
                    is_trusted = self._trusts(folder, os.fstat(file.fileno()))
                    checksum, code = file.read(_CHECKSUM_BYTES), file.read()
                if is_trusted and checksum == self._checksum(name, code):
                    return code
        return None

    def write(self, name: str, code: bytes) -> None:
        """Save the code in the first folder that takes it. If none does, it is compiled again."""
        for folder in self._folders():
            with suppress(OSError), ExitStack() as ending:
                folder.mkdir(0o777 if folder == self.beside else 0o755, parents=True, exist_ok=True)
                if not self._trusts(folder):
                    continue
                draft = folder / f"{name}.{os.urandom(8).hex()}"
                ending.callback(draft.unlink, missing_ok=True)
                draft.touch(0o644, exist_ok=False)
                draft.write_bytes(self._checksum(name, code) + code)
                draft.replace(folder / f"{name}.nbc")
                return
