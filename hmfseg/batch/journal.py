"""The record, in an output folder, of which files were made from what.

One JSON object a line, only ever appended, so that a killed run loses at most its last line and
several processes can share a folder. A line is written before the files that it describes get their
names, so that hmfseg never takes a file of its own for someone else's.
"""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hmfseg.errors import InputError
from hmfseg.io.atomic import writing
from hmfseg.io.bands import band_files, quality_files, slice_files
from hmfseg.io.formats.gdal.companions import companions, sidecars
from hmfseg.io.images.stored import reading
from hmfseg.io.zarr_folders import files_of, is_zarr

NAME = ".hmfseg-journal"


def digest(path: Path) -> str:
    if path.is_dir():  # a Zarr
        listed = "".join(f"{file.relative_to(path)} {digest(file)}" for file in files_of(path))
        return hashlib.sha256(os.fsencode(listed)).hexdigest()[:32]
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def stamp(path: Path, region: Path | None = None) -> str:
    """Changes with an input or its sidecars. No tool can set ctime back, and no pixel is read."""
    if region:
        return f"{hashlib.sha256(os.fsencode(stamp(region))).hexdigest()[:16]}:{stamp(path)}"
    if not os.access(path, os.F_OK):
        return "missing"
    if path.is_dir():  # its own times change with whatever else is put in it
        if is_zarr(path):
            stamps = map(_chunk_stamp, files_of(path, labels=False))
        else:
            files = {*band_files(path), *quality_files(path), *slice_files(path)}
            stamps = map(stamp, sorted({*files, *path.glob("MTD_MSIL*.xml")}))
        listed = os.fsencode("".join(stamps))
        return f"0 0 {hashlib.sha256(listed).hexdigest()[:16]} {path.resolve()}"
    status, others = path.stat(), sidecars(path)
    if path.suffix.lower() == ".shp":
        others += filter(Path.exists, [path.with_suffix(".prj")])
    if path.suffix.lower() == ".vrt":
        with suppress(InputError), reading(str(path)):  # it fails by name when it is opened
            others = companions(path)
    changed = status.st_ctime_ns + sum(other.stat().st_ctime_ns for other in others)
    return f"{status.st_size} {status.st_mtime_ns} {changed} {path.resolve()}"


def _chunk_stamp(file: Path) -> str:
    """A Zarr may have a million files, and none has sidecars to look for."""
    with suppress(OSError):
        status = file.stat()
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} "
    return "missing"


@dataclass(frozen=True)
class JournalEntry:
    """The outputs of one image, or the summary of the folder."""

    recipe: str  # stands for the release, the model and the options
    source: str  # the input's `stamp`
    files: dict[str, str]  # the digest of each output by its name in the folder; the main one first
    report: dict[str, Any]

    @property
    def name(self) -> str:
        return next(iter(self.files))

    @property
    def image(self) -> Path:
        return Path(self.source.split(" ", 3)[-1])


class Journal:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.images = 0  # how many entries are of images
        self.most_covered = 0  # the most such entries that any summary took in
        self._position = 0
        self._latest: dict[str, bytes] = {}  # unparsed, which takes far less memory
        self._digests: dict[str, tuple[str, ...]] = {}
        self.catch_up()

    def catch_up(self) -> None:
        """Read what any process has added since the last call."""
        if not (self.folder / NAME).is_file():
            return
        with (self.folder / NAME).open("rb") as file:
            file.seek(self._position)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self._position += len(line)
                if entry := _parse(line):
                    self._latest[entry.name] = line
                    self.images += "covers" not in entry.report
                    self.most_covered = max(self.most_covered, entry.report.get("covers", 0))
                    for name, content in entry.files.items():
                        self._digests[name] = tuple({*self.digests(name), content})

    def names(self) -> list[str]:
        return list(self._latest)

    def latest(self, name: str) -> JournalEntry | None:
        return _parse(self._latest[name]) if name in self._latest else None

    def digests(self, name: str) -> tuple[str, ...]:
        """Of every file of this name that hmfseg has written here."""
        return self._digests.get(name, ())

    def add(self, entry: JournalEntry) -> None:
        # The first line break ends a line that a full disk left open.
        line = f"\n{json.dumps(vars(entry), separators=(',', ':'))}\n"
        with writing(self.folder / NAME), (self.folder / NAME).open("ab") as file:
            file.write(line.encode())


def _parse(line: bytes) -> JournalEntry | None:
    try:
        return JournalEntry(**json.loads(line)) if line.strip() else None
    except (ValueError, TypeError):  # cut short; its image is segmented again
        return None
