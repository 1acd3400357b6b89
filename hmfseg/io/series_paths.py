"""The path of one series in a file that holds several: `x.czi#2` is the second image of `x.czi`.

Such a path is passed around like that of any image, but only `file_of(path)` is on the disk.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from hmfseg.errors import InputError

Series = TypeVar("Series")

_NUMBERED = re.compile(r"(.+)#([1-9]\d{0,8})", re.DOTALL)


def series_path(file: Path, number: int) -> Path:
    """Return the path of a file's series, counted from 1."""
    return file.with_name(f"{file.name}#{number}")


def split_series(path: Path) -> tuple[Path, int | None]:
    """Return the file that a path stands for, and the number of its series if it names one."""
    found = _NUMBERED.fullmatch(path.name)
    if found and not os.path.lexists(path) and os.path.lexists(file := path.parent / found[1]):
        return file, int(found[2])
    return path, None


def file_of(path: Path) -> Path:
    """Return the file that holds a series. Any other path stays as it is."""
    return split_series(path)[0]


def chosen_series(path: Path, series: Sequence[Series]) -> Series:
    """Return the one of a file's series that a path names, or its only one."""
    file, number = split_series(path)
    if not series:
        raise InputError(f"{file}: holds no image")
    if number is None and len(series) > 1:
        raise InputError(
            f"{file}: holds {len(series)} series, each an image of its own; name one as "
            f"{series_path(file, 1).name}, whose mask is named {series_stem(file.stem, 1)}"
        )
    if number and number > len(series):
        raise InputError(f"{path}: there is no such series; the file holds {len(series)}")
    return series[(number or 1) - 1]


def series_stem(stem: str, number: int) -> str:
    """Return the stem of a series' maps and masks: x_s2 for x, and x_s2.ome for x.ome."""
    bare = stem[:-4] if stem.lower().endswith(".ome") else stem
    return f"{bare}_s{number}{stem[len(bare) :]}"
