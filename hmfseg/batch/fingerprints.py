"""Telling whether a file has changed: by a digest of its bytes, or quickly by its metadata."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hmfseg.errors import InputError
from hmfseg.io.bands import slice_files
from hmfseg.io.format_table import folder_format, format_of
from hmfseg.io.formats.gdal.companions import companions, sidecars
from hmfseg.io.images.stored import reading
from hmfseg.io.series_paths import file_of
from hmfseg.io.zarr_folders import files_of


def digest(path: Path) -> str:
    """Return a hash of the bytes of a file, or of all the files of a Zarr."""
    if path.is_dir():  # a Zarr
        listed = "".join(f"{file.relative_to(path)} {digest(file)}" for file in files_of(path))
        return hashlib.sha256(os.fsencode(listed)).hexdigest()[:32]
    with file_of(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def fingerprint(path: Path, parts: Sequence[Path] = ()) -> str:
    """Return a text that changes with an input or its sidecars, and ends in its path.

    It is made from sizes and times, so no pixel is read. No tool can set ctime back.
    `parts` are the files of an image that `--combine` makes.
    """
    file = file_of(path)
    if not os.access(file, os.F_OK):
        return "missing"
    if parts or path.is_dir():  # a folder's own times change with whatever else is put in it
        if folder_format(path) and not parts:
            each = map(_chunk_fingerprint, files_of(path, labels=False))
        else:
            each = map(fingerprint, parts or slice_files(path))
        listed = os.fsencode("".join(each))
        return f"0 0 {hashlib.sha256(listed).hexdigest()[:16]} {path.resolve()}"
    status, others = file.stat(), sidecars(file)
    if path.suffix.lower() == ".shp":
        others += filter(Path.exists, [path.with_suffix(".prj")])
    with suppress(InputError), reading(str(path)):  # it fails by name when it is opened
        if (row := format_of(path)) and row.has_sources:
            others = companions(path)
    changed = status.st_ctime_ns + sum(other.stat().st_ctime_ns for other in others)
    return f"{status.st_size} {status.st_mtime_ns} {changed} {path.resolve()}"


def _chunk_fingerprint(file: Path) -> str:
    """Fingerprint one file of a Zarr, which may have a million, without looking for sidecars."""
    with suppress(OSError):
        status = file.stat()
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} "
    return "missing"
