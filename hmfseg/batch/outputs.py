"""Which files a run will write, checked before any work."""

import os
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path

from hmfseg.batch.masking import NO_MASKING, Masking
from hmfseg.errors import OutputError
from hmfseg.io.atomic import writing
from hmfseg.io.folders import FoundFile, is_image, walk
from hmfseg.io.format_table import Format, map_format_of
from hmfseg.io.images.header import Header
from hmfseg.io.labels.legends import LEGEND_NAMES
from hmfseg.io.labels.shapes.files import has_shape_suffix
from hmfseg.io.series_paths import file_of

OBJECTS = "objects"  # the subfolder of the maps of numbered objects


@dataclass(frozen=True, slots=True)
class Target:
    """An image of a run, with the names of its outputs."""

    image: FoundFile
    names: tuple[str, ...]  # of its maps inside the output folder, the label map first
    masking: Masking = NO_MASKING


def plan_targets(
    images: Iterable[FoundFile],
    suffixes: Callable[[Header], Mapping[str, str]],
    maskings: Mapping[FoundFile, Masking],
) -> list[Target]:
    """Name the outputs of each image, and refuse two images that would share a name.

    `suffixes(header)` gives the file suffix of each output, by its subfolder.
    """

    @cache
    def endings(map_format: Format) -> Mapping[str, str]:
        return suffixes(Header((1, 1), map_format))

    targets = []
    claimed: dict[str, Path] = {}
    for image in images:
        stem = image.relative.with_name(image.stem).as_posix()
        names = tuple(
            f"{subfolder}/{stem}{suffix}" if subfolder else stem + suffix
            for subfolder, suffix in endings(map_format_of(image.path)).items()
        )
        for name in names:
            # On macOS, Windows and most network drives, letter case does not keep files apart.
            rival = claimed.setdefault(name.casefold(), image.path)
            if rival is not image.path:
                advice = "" if rival.parent == image.path.parent else ", or give a folder over both"
                raise OutputError(
                    f"{rival} and {image.path} would both be written to {name}; rename one{advice}"
                )
        targets.append(Target(image, names, maskings.get(image, NO_MASKING)))
    return targets


def refuse_inputs(existing: Sequence[Path], inputs: Iterable[Path], option: str = "-o") -> None:
    """Raise if one of these outputs is an input, or a folder that holds one.

    Files are compared, not names, so that no link or other spelling hides an input.
    """

    def identity(path: Path) -> tuple[int, int] | Path:
        status = path.stat() if os.access(path, os.F_OK) else None
        return (status.st_dev, status.st_ino) if status else path

    outputs = {identity(path): path for path in existing}
    for path in map(file_of, inputs) if outputs else ():
        if any(identity(place) in outputs for place in (path, *path.resolve().parents)):
            raise OutputError(
                f"{path}: is an input, which is never replaced; choose another {option}"
            )


def check_output(path: Path, inputs: Sequence[Path], overwrite: bool, option: str = "-o") -> None:
    """Raise, before any work, if a file may not or cannot be written."""
    with writing(path):
        if path.is_dir():
            raise OutputError(f"{path}: is a folder; {option} names a file")
        if os.path.lexists(path):
            legend = [path] if path.name.lower() in LEGEND_NAMES else []
            inside = (file for place in inputs if place.is_dir() for file in walk(place))
            files = (file for file in inside if is_image(file) or has_shape_suffix(file))
            refuse_inputs([path], chain(legend, inputs, files), option)
            if not overwrite:
                raise OutputError(f"{path}: exists; add --overwrite to replace it")
        nearest = next(folder for folder in path.absolute().parents if folder.exists())
        tempfile.TemporaryFile(dir=nearest).close()
