"""The model file: a zip of NumPy arrays and one JSON member, which mirrors nested dataclasses."""

import dataclasses
import io
import json
import math
import zipfile
import zlib
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

from hmfseg.arrays import Array
from hmfseg.errors import ModelFileError
from hmfseg.io.atomic import replacing
from hmfseg.limits import MAX_MODEL_BYTES

FORMAT = "hmfseg model"
FORMAT_VERSION = 1
_INDEX = "model.json"
_MAX_INDEX_BYTES = 8 * 2**20

Record = TypeVar("Record")


def write_archive(record: object, path: Path) -> None:
    members: dict[str, bytes] = {}
    index = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "model": _encode(record, "model", members),
    }
    members = {_INDEX: json.dumps(index, indent=1).encode(), **members}
    if sum(map(len, members.values())) > MAX_MODEL_BYTES:
        raise ModelFileError(f"{path}: the model is over the limit of {MAX_MODEL_BYTES >> 20} MB")
    with replacing(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, data in members.items():
            # A ZipInfo has a fixed date, so that one model always gives the same bytes.
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)


def _encode(value: Any, name: str, members: dict[str, bytes]) -> Any:
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if field.init]
        return {key: _encode(getattr(value, key), f"{name}/{key}", members) for key in names}
    if isinstance(value, tuple):
        return [_encode(item, f"{name}/{index}", members) for index, item in enumerate(value)]
    if isinstance(value, np.ndarray):
        np.save(buffer := io.BytesIO(), value, allow_pickle=False)
        members[f"{name}.npy"] = buffer.getvalue()
        return f"{name}.npy"
    return value.item() if isinstance(value, np.generic) else value


def read_archive(kind: type[Record], path: Path) -> Record:
    try:
        with zipfile.ZipFile(path) as archive:
            return _decode(kind, _read_index(archive, path)["model"], archive)
    except OSError as error:
        raise ModelFileError(f"{path}: cannot be read: {error.strerror or error}") from error
    except zipfile.BadZipFile as error:
        raise ModelFileError(f"{path}: is not an hmfseg model, or is damaged") from error
    except (ValueError, LookupError, TypeError, EOFError, RuntimeError, zlib.error) as error:
        raise ModelFileError(f"{path}: is a damaged model: {error}") from error


def _read_index(archive: zipfile.ZipFile, path: Path) -> Any:
    foreign = ModelFileError(f"{path}: is not an hmfseg model")
    if _INDEX not in archive.namelist():
        raise foreign
    unpacked = sum(member.file_size for member in archive.infolist())
    if unpacked > MAX_MODEL_BYTES or archive.getinfo(_INDEX).file_size > _MAX_INDEX_BYTES:
        raise ModelFileError(f"{path}: unpacks to {unpacked >> 20} MB, too large for a model")
    index = json.loads(_read_member(archive, _INDEX))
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
    array = np.load(io.BytesIO(data), allow_pickle=False)
    if np.isnan(array).any():
        raise ValueError(f"{name} holds NaN")
    return array


def _decode(kind: Any, value: Any, archive: zipfile.ZipFile) -> Any:
    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if origin in (Union, UnionType):
        if value is None and NoneType in arguments:
            return None
        return _decode(arguments[0], value, archive)
    if dataclasses.is_dataclass(kind) and isinstance(value, dict):
        hints = get_type_hints(kind)
        return origin(**{key: _decode(hints[key], item, archive) for key, item in value.items()})
    if origin is tuple and isinstance(value, list):
        kinds = arguments[:1] * len(value) if arguments[-1] is ... else arguments
        return tuple(_decode(*pair, archive) for pair in zip(kinds, value, strict=True))
    if origin in (np.ndarray, NDArray):  # from NumPy 2.5, the alias is its own origin
        return _read_array(archive, value)
    if isinstance(value, (int, float) if kind is float else origin):
        return value
    raise TypeError(f"found {type(value).__name__} in place of {origin.__name__}")
