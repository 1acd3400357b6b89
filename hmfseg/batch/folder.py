"""The output folder of `segment`: what it already holds, and how finished files enter it."""

import filecmp
import os
import shutil
import socket
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hmfseg.batch.journal import Journal, JournalEntry, digest
from hmfseg.batch.outputs import Target, refuse_inputs
from hmfseg.errors import OutputError
from hmfseg.io.atomic import replacing, writing

SUMMARY = "summary.csv"

WriteSummary = Callable[[Path, Iterable[dict[str, Any]]], None]  # from each image's report


class OutputFolder:
    def __init__(self, path: Path, recipe: str, overwrite: bool, resume: bool) -> None:
        if os.path.lexists(path) and not path.is_dir():
            raise OutputError(f"{path}: is not a folder")
        self.path, self.recipe, self.overwrite, self.resume = path, recipe, overwrite, resume
        # In this order, a summary that another process has just written is in the journal.
        self._summary = digest(path / SUMMARY) if (path / SUMMARY).is_file() else None
        self.journal = Journal(path)

    def check(self, targets: Sequence[Target], models: Iterable[Path]) -> None:
        """Refuse a run that would replace what it may not."""
        names = (name for target in targets for name in target.names)
        existing = [self.path / name for name in names if self._holds(name)]
        inputs = [*models, *(target.image.path for target in targets)]
        refuse_inputs([*existing, self.path / SUMMARY], inputs)
        if self.overwrite:
            return
        if existing and not self.resume:
            more = f", as do {len(existing) - 1:,} more" if len(existing) > 1 else ""
            raise OutputError(
                f"{existing[0]}: exists{more}; add --overwrite to replace, or --resume to go on"
            )
        if self._holds(SUMMARY):
            last = self.journal.latest(SUMMARY)
            if not last or self._summary not in self.journal.digests(SUMMARY):
                raise self._foreign(SUMMARY)
            if last.recipe != self.recipe and not self.resume:
                raise OutputError(
                    f"{self.path / SUMMARY}: is from another model or other options; "
                    "choose another folder, or add --overwrite"
                )

    def is_finished(self, target: Target, source: str) -> bool:
        """Whether --resume may skip an image. OutputError if it may neither skip nor redo it."""
        if not self.resume:
            return False
        with writing(self.path / target.names[0]):
            found = {name: digest(self.path / name) for name in target.names if self._holds(name)}
        entry = self.journal.latest(target.names[0])
        if (
            entry
            and (entry.recipe, entry.source) == (self.recipe, source)
            and len(found) == len(target.names)
            and found.items() <= entry.files.items()
        ):
            return True
        if entry and found and not self.overwrite and _differ(entry.image, target.image.path):
            raise OutputError(
                f"{self.path / target.names[0]}: is the map of {entry.image}, not of "
                f"{target.image.path}; choose another folder, or add --overwrite"
            )
        for name, content in found.items():
            is_ours = content in self.journal.digests(name)
            # A power cut can leave a file empty. Any other change may be someone's corrections.
            if not (is_ours or self.overwrite or (self.path / name).stat().st_size == 0):
                raise self._foreign(name)
        return False

    def publish(self, drafts: Mapping[str, Path], source: str, report: dict[str, Any]) -> None:
        """Record finished drafts, then give them their names, the main one last."""
        files = {name: digest(draft) for name, draft in drafts.items()}
        self.journal.add(JournalEntry(self.recipe, source, files, report))
        for name in reversed(files):
            # A subfolder may be a link to another disk, where moving is copying.
            with replacing(self.path / name) as temporary:
                shutil.move(drafts[name], temporary)

    def summarise(self, write: WriteSummary, draft: Path, failed: Collection[str]) -> None:
        """Summarise the label maps here from this model and options, except of `failed` images."""
        self.journal.catch_up()
        while True:
            covered = self.journal.images
            with writing(self.path / SUMMARY):
                write(draft, self._reports(failed))
            self.publish({SUMMARY: draft}, "", {"covers": covered})
            # Another process may have written a fuller summary just before this one replaced it.
            self.journal.catch_up()
            if self.journal.most_covered <= covered:
                return

    def _reports(self, failed: Collection[str]) -> Iterator[dict[str, Any]]:
        for name in sorted(self.journal.names()):
            if name != SUMMARY and self._holds(name):
                entry = self.journal.latest(name)
                if entry and entry.recipe == self.recipe and entry.report["image"] not in failed:
                    yield entry.report

    def _holds(self, name: str) -> bool:
        return os.path.lexists(self.path / name)

    def _foreign(self, name: str) -> OutputError:
        return OutputError(
            f"{self.path / name}: is not as hmfseg wrote it; move it away, or add --overwrite"
        )


def _differ(first: Path, second: Path) -> bool:
    """Whether these are two images, rather than one that was changed, moved or copied."""
    are_files = all(os.access(path, os.R_OK) and path.is_file() for path in (first, second))
    return are_files and not (first.samefile(second) or filecmp.cmp(first, second, shallow=False))


@contextmanager
def drafts_folder(folder: Path) -> Iterator[Path]:
    """A hidden folder for unfinished files. What a killed run left, the next one removes."""
    prefix = f".hmfseg-drafts-{socket.gethostname()}-"
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        for old in folder.glob(f"{prefix}*"):
            if _has_ended(old.name.removeprefix(prefix).partition("-")[0]):
                shutil.rmtree(old, ignore_errors=True)
        drafts = tempfile.mkdtemp(prefix=f"{prefix}{os.getpid()}-", dir=folder)
    try:
        yield folder / Path(drafts).name
    except OutputError as error:  # the name of a draft would mean nothing to the user
        with writing(folder):
            raise error.__cause__ or error from None
    finally:
        shutil.rmtree(drafts, ignore_errors=True)


def _has_ended(process: str) -> bool:
    if os.name != "posix" or not process.isdecimal():
        return False
    try:
        os.kill(int(process), 0)  # signal 0 only asks
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
