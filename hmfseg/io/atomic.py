"""Writing a file so that it is either whole or absent, and by one writer at a time."""

import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hmfseg.errors import OutputError
from hmfseg.io.format_table import FORMATS

_THREAD_LOCK = threading.Lock()


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn the system's refusal to write `path` into an OutputError."""
    try:
        yield
    except OSError as error:
        raise OutputError(f"{path}: cannot be written: {error.strerror or error}") from error


def refuse_foreign_folder(path: Path) -> None:
    """Raise an OutputError if `path` is a folder with files that hmfseg did not write.

    Replacing it would delete them all, which no option allows.
    """
    is_own = (row.is_own_folder(path) for row in FORMATS if row.is_own_folder)
    if path.is_dir() and not any(is_own):
        raise OutputError(
            f"{path}: is a folder with files that hmfseg did not write, which is never replaced; "
            "move it away"
        )


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` if the block succeeds. Make folders as needed.

    It is hidden and has no image extension, so what a kill leaves behind passes for no result.
    """
    target = Path(path)
    temporary = target.parent / f".hmfseg-{os.urandom(8).hex()}.part"
    try:
        with writing(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            yield temporary
            if temporary.is_dir() and os.path.lexists(target):  # no rename replaces a folder
                refuse_foreign_folder(target)
                target.rename(temporary.with_suffix(".old"))
            temporary.replace(target)
    finally:
        with suppress(OSError):
            if not os.path.lexists(target):
                temporary.with_suffix(".old").rename(target)
        for left in (temporary, temporary.with_suffix(".old")):
            shutil.rmtree(left, ignore_errors=True)
            with suppress(OSError):
                left.unlink()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other threads and processes out. The system frees the lock of one that is killed."""
    path = folder / ".hmfseg-lock"
    with _THREAD_LOCK:
        while True:
            with path.open("ab") as file:
                with suppress(
                    ImportError, OSError
                ):  # Windows and some network drives have no flock
                    import fcntl

                    fcntl.flock(file, fcntl.LOCK_EX)
                try:
                    if not os.path.samestat(os.fstat(file.fileno()), path.stat()):
                        continue
                except FileNotFoundError:  # the last holder removed the file that we waited for
                    continue
                try:
                    yield
                    return
                finally:
                    with suppress(OSError):
                        path.unlink()
