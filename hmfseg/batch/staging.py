"""Writing outputs in a hidden staging folder, and publishing them under their final names.

A run that stops at any moment therefore leaves only whole files where the user looks.
"""

import errno
import os
import platform
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from hmfseg.errors import OutputError
from hmfseg.io.atomic import locked, replacing, writing
from hmfseg.io.maps.sidecars import aux_xml, remove_sidecars

_PREFIX = ".hmfseg-drafts"


class NameTakenError(OutputError):
    """Something else wrote a file of the same name while this run was at work."""


@contextmanager
def staging_folder(folder: Path) -> Iterator[Path]:
    """Make a hidden folder inside `folder` for unfinished files, and remove it afterwards.

    The staging folders of runs that were killed on this machine are removed first.
    """
    prefix = f"{_PREFIX}-{platform.node()}-"
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        for old in folder.glob(f"{prefix}*"):
            if _has_ended(old.name.removeprefix(prefix).partition("-")[0]):
                shutil.rmtree(old, ignore_errors=True)
        staging = tempfile.mkdtemp(prefix=f"{prefix}{os.getpid()}-", dir=folder)
    try:
        with reported_as(folder):
            yield folder / Path(staging).name
    finally:
        shutil.rmtree(staging, ignore_errors=True)


@contextmanager
def reported_as(path: Path) -> Iterator[None]:
    """Name `path` in errors of writing, since a staged file's name means nothing to the user."""
    try:
        yield
    except OutputError as error:
        with writing(path):
            raise error.__cause__ or error from None


def is_disk_full(error: OutputError) -> bool:
    """Tell whether an error comes from a lack of space, which the next file would meet too."""
    return getattr(error.__cause__, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def publish(
    folder: Path,
    staged: Mapping[str, Path],
    claim: Callable[[], None],
    image_folder: Path | None = None,
) -> None:
    """Move staged files to their names in `folder`, in order, while holding the folder's lock.

    `claim` is called first, under the lock, and raises if the names are no longer this run's.
    For maps, `image_folder` is where their image lies, whose own sidecars must be spared.
    """
    with locked(folder):
        claim()
        for name, file in staged.items():
            path = folder / name
            _remove_stale_sidecars(path, image_folder)
            if aux_xml(file).exists():
                _move(aux_xml(file), aux_xml(path))
            _move(file, path)


def refuse_taken(folder: Path, names: Collection[str], overwrite: bool) -> None:
    """Raise if one of these names, which were free at the start, has been taken since."""
    for name in () if overwrite else names:
        if os.path.lexists(folder / name):
            raise NameTakenError(
                f"{folder / name}: has just been written by another run; "
                "give each run its own folder"
            )


def _remove_stale_sidecars(path: Path, image_folder: Path | None) -> None:
    """Remove what other programs keep beside an earlier file, and would apply to the new one."""
    if path.suffix == ".gpkg":
        for suffix in ("-wal", "-shm"):
            Path(f"{path}{suffix}").unlink(missing_ok=True)
    elif image_folder:
        is_apart = os.path.lexists(path) and path.parent.resolve() != image_folder
        remove_sidecars(path, by_stem=is_apart)


def _move(file: Path, path: Path) -> None:
    with replacing(path) as temporary:  # a subfolder may be a link to another disk
        shutil.move(file, temporary)


def _has_ended(process_id: str) -> bool:
    """Tell whether this machine is sure to have no such process."""
    if os.name != "posix" or not process_id.isdecimal():
        return False
    try:
        os.kill(int(process_id), 0)  # signal 0 only asks
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
