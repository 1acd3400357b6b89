"""The record, in an output folder, of which files were made from what.

One JSON object a line, only ever appended, so that a killed run loses at most its last line and
several processes can share a folder. A line is written before the files that it describes get their
names, so that hmfseg never takes a file of its own for someone else's.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hmfseg.io.atomic import writing

NAME = ".hmfseg-journal"


@dataclass(frozen=True)
class JournalEntry:
    """One line of the journal: the outputs of one image, or the summary of the folder."""

    recipe: str  # a digest of the release, the model and the options; these names are keys on disk
    source: str  # the input's `fingerprint`
    files: dict[str, str]  # the digest of each output by its name in the folder; the main one first
    report: dict[str, Any]  # an image's statistics, or how many entries a summary covers

    @property
    def name(self) -> str:
        """The name of the main file in the folder."""
        return next(iter(self.files))

    @property
    def image(self) -> Path:
        """The absolute path of the input, which ends its fingerprint."""
        return Path(self.source.split(" ", 3)[-1])


class Journal:
    """The entries of one folder, by the names of their files."""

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
        """Return the name of the main file of each entry."""
        return list(self._latest)

    def latest(self, name: str) -> JournalEntry | None:
        """Return the last entry whose main file has this name."""
        return _parse(self._latest[name]) if name in self._latest else None

    def digests(self, name: str) -> tuple[str, ...]:
        """Return the digest of every file of this name that hmfseg has written here."""
        return self._digests.get(name, ())

    def add(self, entry: JournalEntry) -> None:
        """Append an entry to the file. It is seen after the next `catch_up`."""
        # The first line break ends a line that a full disk left open.
        line = f"\n{json.dumps(vars(entry), separators=(',', ':'))}\n"
        with writing(self.folder / NAME), (self.folder / NAME).open("ab") as file:
            file.write(line.encode())


def _parse(line: bytes) -> JournalEntry | None:
    try:
        return JournalEntry(**json.loads(line)) if line.strip() else None
    except (ValueError, TypeError):  # cut short; its image is segmented again
        return None
