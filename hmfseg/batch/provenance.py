"""Which model, release and command a report comes from."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

from hmfseg import __version__
from hmfseg.batch import journal
from hmfseg.batch.fingerprints import digest


@dataclass(frozen=True, slots=True)
class ModelFile:
    """The identity of a saved model."""

    name: str  # with no folder
    digest: str  # its SHA-256

    @classmethod
    def of(cls, path: str | Path) -> "ModelFile":
        return cls(Path(path).name, hashlib.sha256(Path(path).read_bytes()).hexdigest())


@dataclass(frozen=True, slots=True)
class Provenance:
    """What made a report."""

    command: str | None  # None from the library
    models: Sequence[ModelFile]
    unknown_maps: int = 0  # label maps that are not as `segment` left them

    @classmethod
    def of_models(cls, command: str, paths: Iterable[str | Path]) -> "Provenance":
        """Describe a run of some models."""
        return cls(command, list(map(ModelFile.of, paths)))

    @classmethod
    def of_maps(cls, command: str | None, maps: Iterable[Path]) -> "Provenance":
        """Describe a run on label maps, whose models are in the journals of their folders."""
        read = cache(_maps_in)

        def model_of(path: Path) -> ModelFile | None:
            with suppress(OSError):
                for folder in path.parents:
                    if known := read(folder).get(path.relative_to(folder).as_posix()):
                        return known[1] if known[0] == digest(path) else None
            return None

        found = [model_of(Path(os.path.realpath(path))) for path in maps]
        return cls(command, list(dict.fromkeys(filter(None, found))), found.count(None))

    def data(self) -> dict[str, Any]:
        """Return the key that every JSON report has."""
        return {"provenance": {"hmfseg_version": __version__, **asdict(self)}}


def _maps_in(folder: Path) -> dict[str, tuple[str, ModelFile]]:
    """Return the digest and the model of each map that `segment` wrote in a folder, by name."""
    known: dict[str, tuple[str, ModelFile]] = {}
    entries = journal.Journal(folder)
    for entry in filter(None, map(entries.latest, entries.names())):
        if "model" in entry.report:  # a summary has none
            model = ModelFile(**entry.report["model"])
            known |= {name: (content, model) for name, content in entry.files.items()}
    return known
