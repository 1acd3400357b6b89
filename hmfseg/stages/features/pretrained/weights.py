"""Which weights a model was trained on, and where on this machine they are."""

import hashlib
import json
import re
import shlex
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from hmfseg import extras
from hmfseg.errors import WeightsError
from hmfseg.records import Record

FAMILIES = ("dinov2", "dinov2_with_registers", "dinov3_vit", "vit")
_FILES = "*config.json", "*.safetensors", "*.safetensors.index.json"  # no code, and no pickles
_HUB_NAME = re.compile(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}", re.ASCII)
_HEXADECIMAL = re.compile(r"[0-9a-f]{40,64}")


@dataclass(frozen=True, slots=True)
class Weights:
    """The identity of a pretrained network's weights."""

    name: str  # on Hugging Face, or the absolute path of a folder
    revision: str | None  # the commit on Hugging Face; None for a folder
    digest: str

    @classmethod
    def read(cls, record: Record) -> "Weights":
        name, revision = record.text("name"), None
        if record.has("revision"):  # both go into a command for the user to run
            revision = record.text("revision")
            record.require(_HEXADECIMAL.fullmatch(revision), "revision")
            record.require(_HUB_NAME.fullmatch(name), "name", "is not a Hugging Face name")
        record.require(name.isprintable() and 0 < len(name) < 4096, "name")
        record.require(_HEXADECIMAL.fullmatch(record.text("digest")), "digest")
        return cls(name, revision, record.text("digest"))

    def record(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def fetch(cls, typed: str | PathLike[str]) -> "Weights":
        """Find or download what the user gave to --features. Nothing else is downloaded."""
        _require("--features")
        folder, name = Path(typed).expanduser(), str(typed)
        if name and folder.is_dir():
            _check_family(folder, name)
            weights = cls(str(folder.resolve()), None, _digest(folder))
        elif isinstance(typed, str) and _HUB_NAME.fullmatch(name) and not folder.exists():
            folder = _cached(name, "main") or _download(name)
            _check_family(folder, name)
            weights = cls(name, folder.name, _digest(folder))
        else:
            raise WeightsError(f"--features {name}: is neither a folder nor a Hugging Face name")
        if not weights.digest:
            raise WeightsError(f"{name}: has no .safetensors weights, the only kind that is read")
        return weights

    def folder(self) -> Path:
        """Find exactly these weights on this machine, without using the network."""
        _require("a model trained with --features")
        places = [Path(self.name)]
        if self.revision:
            places = [*filter(None, (_cached(self.name, each) for each in (self.revision, "main")))]
        found = {_digest(place): place for place in dict.fromkeys(places)}
        if self.digest in found:
            _check_family(found[self.digest], self.name)
            return found[self.digest]
        fault = "differ from those of training" if any(found) else "are missing"
        remedy = "copy the folder that training used to that path"
        if self.revision:
            command = ["hf", "download", self.name, "--revision", self.revision]
            command += [word for files in _FILES for word in ("--include", files)]
            remedy = f"run {shlex.join(command + ['--force-download'] * any(found))}"
        raise WeightsError(f"the weights of {self.name} {fault}: {remedy}")


def _require(subject: str) -> None:
    extras.require("pretrained", subject, "torch", "transformers", "huggingface_hub")


def _digest(folder: Path) -> str:
    """Hash the SHA-256 of each file of weights in turn. With no files, the result is empty."""
    digests = b""
    for path in sorted(folder.glob("*.safetensors")):
        if path.is_file():
            with path.open("rb") as file:
                digests += hashlib.file_digest(file, "sha256").digest()
    return hashlib.sha256(digests).hexdigest() if digests else ""


def _check_family(folder: Path, name: str) -> None:
    try:
        family = json.loads((folder / "config.json").read_bytes())["model_type"]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise WeightsError(f"{name}: has no config.json that names a model_type") from error
    if family not in FAMILIES:
        raise WeightsError(f"{name}: is a {family}, and --features takes {', '.join(FAMILIES)}")


def _cached(name: str, revision: str) -> Path | None:
    from huggingface_hub import snapshot_download

    try:
        folder = Path(
            snapshot_download(
                name, revision=revision, allow_patterns=[*_FILES], local_files_only=True
            )
        )
    except (OSError, ValueError):
        return None
    return folder if (folder / "config.json").exists() and any(folder.glob(_FILES[1])) else None


def _download(name: str) -> Path:
    """Download the configuration first, so that a wrong network costs no gigabytes."""
    from huggingface_hub import hf_hub_download, snapshot_download

    try:
        _check_family(Path(hf_hub_download(name, "config.json")).parent, name)
        return Path(snapshot_download(name, allow_patterns=[*_FILES]))
    except WeightsError:
        raise
    except Exception as error:  # the client passes on those of its HTTP library
        cause = next(iter(str(error).splitlines()), type(error).__name__)
        raise WeightsError(
            f"{name}: is no folder here, and cannot be downloaded: {cause}"
        ) from error
