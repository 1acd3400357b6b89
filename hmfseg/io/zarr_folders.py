"""Telling the folders that are OME-Zarr images from folders of images, without the zarr library."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

_DEEPEST = 3  # a plate holds rows, which hold wells, which hold images
# The files of a Zarr map: chunks, metadata, and what file browsers leave in any folder.
_MAP_FILE = re.compile(
    r"(\d+/)?(zarr\.json|\.zattrs|\.zarray|\.zgroup)|\d+(/c)?(/\d+)+"
    r"|(.*/)?(\.DS_Store|\._.*|Thumbs\.db)"
)


def _json(path: Path) -> dict[str, Any]:
    """Read a JSON object. It is empty if the file is missing or damaged, as the reader will say."""
    with suppress(OSError, ValueError, RecursionError):
        if path.is_file() and isinstance(content := json.loads(path.read_bytes()), dict):
            return content
    return {}


def attributes(group: Path) -> dict[str, Any]:
    """Read a group's attributes, with those that version 0.5 keeps under "ome" among them."""
    own = _json(group / "zarr.json").get("attributes") or _json(group / ".zattrs")
    own = own if isinstance(own, dict) else {}
    return own | own["ome"] if isinstance(own.get("ome"), dict) else own


def image_group(path: Path) -> Path | None:
    """Find the group with the pixels, if `path` is one image. bioformats2raw nests it."""
    stated = attributes(path)
    if "multiscales" in stated:
        return path
    is_wrapped = "bioformats2raw.layout" in stated and not (path / "1").exists()
    return path / "0" if is_wrapped and "multiscales" in attributes(path / "0") else None


def _is_array(path: Path) -> bool:
    return bool(_json(path / ".zarray")) or _json(path / "zarr.json").get("node_type") == "array"


def _lists_labels(path: Path) -> bool:
    return path.name == "labels" and image_group(path.absolute().parent) is not None


def _holds_images(folder: Path, depth: int = _DEEPEST) -> bool:
    if not depth or _is_array(folder) or not os.access(folder, os.R_OK | os.X_OK):
        return False
    inside = (path for path in folder.iterdir() if path.is_dir())
    return any(image_group(path) or _holds_images(path, depth - 1) for path in inside)


def is_zarr(path: Path) -> bool:
    """Tell whether a folder stands for one image, sound or not. A plate is a folder of images."""
    if not path.is_dir():
        return False
    if image_group(path) or _is_array(path) or _lists_labels(path):
        return True
    return path.name.lower().endswith(".zarr") and not _holds_images(path)


def label_images(path: Path) -> list[Path]:
    """List the label images that an image keeps inside itself, in groups of any depth."""
    labels = path if _lists_labels(path) else (image_group(path) or path) / "labels"
    found: list[Path] = []
    for folder, names, _ in os.walk(labels):
        inside = [Path(folder, name) for name in names]
        found += filter(image_group, inside)
        names[:] = [one.name for one in inside if not (image_group(one) or _is_array(one))]
    return sorted(found)


def is_label_image(path: Path) -> bool | None:
    """Tell a label image from an image of intensities. None if its metadata does not say.

    Only an image of intensities has a `labels` group, and what holds for one image of a plate
    holds for all.
    """
    group = (image_group(path) or path).absolute()
    if attributes(group).keys() & {"image-label", "hmfseg"}:
        return True
    is_in_well = "well" in attributes(group.parent)
    if (group / "labels").is_dir() or (is_in_well and _has_labels(group.parent.parent.parent)):
        return False
    return None


@lru_cache(maxsize=1)  # each of a plate's images asks
def _has_labels(plate: Path) -> bool:
    return any(plate.glob("*/*/*/labels"))


def holds_only_a_map(folder: Path) -> bool:
    """Tell whether all that is in it, if anything, is of a Zarr that hmfseg wrote."""
    if "hmfseg" not in attributes(folder):
        return os.access(folder, os.R_OK) and not any(folder.iterdir())
    names = (file.relative_to(folder).as_posix() for file in files_of(folder))
    return all(map(_MAP_FILE.fullmatch, names))


def files_of(path: Path, labels: bool = True) -> Iterator[Path]:
    """Yield every file in a Zarr, hidden ones too, in a fixed order."""
    for folder, inside, names in os.walk(path):
        inside[:] = sorted(name for name in inside if labels or name != "labels")
        yield from (Path(folder, name) for name in sorted(names))
