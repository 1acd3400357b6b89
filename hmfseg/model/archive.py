"""The model file: a zip of NumPy arrays, and a JSON index in which each has its name."""

import io
import json
import math
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from hmfseg.arrays import Array
from hmfseg.errors import ModelFileError
from hmfseg.io.atomic import replacing
from hmfseg.limits import MAX_MODEL_BYTES
from hmfseg.model.migration import from_version_1
from hmfseg.records import Record

FORMAT = "hmfseg model"
FORMAT_VERSION = 3
_MIGRATIONS = (from_version_1,)  # each from one version to the next
_INDEX = "model.json"
_MAX_INDEX_BYTES = 8 * 2**20
_DAMAGE = ValueError, LookupError, TypeError, AttributeError, EOFError, RuntimeError, zlib.error

Content = TypeVar("Content")


def write_archive(record: dict[str, Any], path: Path, read: Callable[[Record, int], Any]) -> None:
    """Write the file, which replaces nothing until `read_archive` has opened it with `read`."""
    members: dict[str, bytes] = {}
    index = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "model": _encode(record, "model", members),
    }
    members = {_INDEX: json.dumps(index, indent=1).encode(), **members}
    if sum(map(len, members.values())) > MAX_MODEL_BYTES:
        raise ModelFileError(f"{path}: the model is over the limit of {MAX_MODEL_BYTES >> 20} MB")
    with replacing(path) as temporary:
        with zipfile.ZipFile(temporary, "w") as archive:
            for name, data in members.items():
                # A ZipInfo has a fixed date, so that one model always gives the same bytes.
                archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
        try:
            read_archive(temporary, read)
        except ModelFileError as error:
            raise ModelFileError(
                f"{path}: was not written, since the model would not open again: "
                f"{error.__cause__ or error}"
            ) from error


def _encode(value: Any, name: str, members: dict[str, bytes]) -> Any:
    if isinstance(value, dict):
        return {key: _encode(item, f"{name}/{key}", members) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_encode(item, f"{name}/{index}", members) for index, item in enumerate(value)]
    if isinstance(value, np.ndarray):
        np.save(buffer := io.BytesIO(), value, allow_pickle=False)
        members[f"{name}.npy"] = buffer.getvalue()
        return f"{name}.npy"
    return value.item() if isinstance(value, np.generic) else value


def read_archive(path: Path, read: Callable[[Record, int], Content]) -> Content:
    """Open a model file, and return what `read` makes of it.

    `read` gets the index in the current format, and the version that the file has.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            index = _read_index(archive, path)
            values, load_array = index["model"], partial(_read_array, archive)
            version = Record(index, load_array, _INDEX).integer("version", 1, FORMAT_VERSION)
            for migrate in _MIGRATIONS[version - 1 :]:
                values = migrate(values)
            return read(Record(values, load_array), version)
    except OSError as error:
        raise ModelFileError(f"{path}: cannot be read: {error.strerror or error}") from error
    except zipfile.BadZipFile as error:
        raise ModelFileError(f"{path}: is not an hmfseg model, or is damaged") from error
    except _DAMAGE as error:
        raise ModelFileError(f"{path}: is a damaged model: {error}") from error


def _finite(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError(f"{_INDEX} holds {value}")
    return value


def _read_index(archive: zipfile.ZipFile, path: Path) -> Any:
    foreign = ModelFileError(f"{path}: is not an hmfseg model")
    if _INDEX not in archive.namelist():
        raise foreign
    unpacked = sum(member.file_size for member in archive.infolist())
    if unpacked > MAX_MODEL_BYTES or archive.getinfo(_INDEX).file_size > _MAX_INDEX_BYTES:
        raise ModelFileError(f"{path}: unpacks to {unpacked >> 20} MB, too large for a model")
    index = json.loads(_read_member(archive, _INDEX), parse_float=_finite, parse_constant=_finite)
    if not isinstance(index, dict) or index.get("format") != FORMAT:
        raise foreign
    if index["version"] > FORMAT_VERSION:
        raise ModelFileError(
            f"{path}: has format version {index['version']}, newer than the {FORMAT_VERSION} "
            "that this release reads; upgrade hmfseg"
        )
    return index


def _read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    member = archive.getinfo(name)
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} has an unknown compression")
    with archive.open(member) as file:
        return file.read(member.file_size)  # never unpack more than was declared


def _read_array(archive: zipfile.ZipFile, name: str) -> Array:
    data = _read_member(archive, name)
    np.lib.format.read_magic(file := io.BytesIO(data))
    shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    if dtype.kind not in "biuf" or math.prod(shape) * dtype.itemsize > len(data):
        raise ValueError(f"{name} is not an array of numbers of the size that it declares")
    return np.load(io.BytesIO(data), allow_pickle=False)
