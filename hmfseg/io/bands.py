"""Folders that stand for one image: a file for each band of a scene, or for each slice."""

import re
from collections.abc import Iterable
from pathlib import Path

from hmfseg.errors import InputError
from hmfseg.io.folders import FoundFile, PathLike, find_images, is_folder, is_image, walk
from hmfseg.io.format_table import format_of
from hmfseg.io.quality import quality_table

_BAND = re.compile(
    r"(?<![a-z0-9])(b\d{1,3}a?(?:_vcid_\d)?|band_?\d{1,3})(?![a-z0-9])", re.IGNORECASE
)
# Quality masks, previews, angles and by-products, which come in the same folder.
_NO_BAND = re.compile(
    r"(^|_)(QA|BQA|MSK|TCI|PVI|SCL|AOT|WVP|SAA|SZA|VAA|VZA|Fmask|pixel_qa|thumb|thumbnail|browse"
    r"|SR_ATMOS|ST_(ATRAN|CDIST|DRAD|EMIS|EMSD|TRAD|URAD))(_|$)"
)
_RESOLUTION = re.compile(r"R(\d+)m")  # the subfolders of a Sentinel-2 scene


def _scene_of(file: Path) -> Path | None:
    """Return the folder of the scene that a file is a band of, or None if it is no band."""
    if _NO_BAND.search(file.stem.replace(".", "_")) or _is_quality(file):
        return None
    return _folder_of(file)


def _is_quality(file: Path) -> bool:
    return quality_table(file) is not None and band_of(file) is None


def _folder_of(file: Path) -> Path | None:
    """Return the folder of the scene that a file belongs to."""
    if product := next((one for one in file.parents if one.suffix == ".SAFE"), None):
        return product if "IMG_DATA" in file.parts else None
    return file.parents[1] if _RESOLUTION.fullmatch(file.parent.name) else file.parent


def slice_files(folder: Path) -> list[Path]:
    """List the images in a folder of slices, in natural order."""
    files = (path for path in folder.iterdir() if not path.name.startswith("."))
    return sorted(filter(is_image, files), key=lambda file: _natural(file.name))


def _is_stack(path: Path) -> bool:
    row = format_of(path)
    return row is not None and row.holds_stack(path)


def as_volumes(root: Path, files: Iterable[FoundFile]) -> list[FoundFile]:
    """Return the folders of the slices that were found in `root`. A stack is a volume already."""
    volumes: dict[FoundFile, None] = {}
    for file in files:
        below = file.relative.parent
        folder = FoundFile(root / below, below if below.parts else Path(root.resolve().name))
        volumes[folder if folder in volumes or not _is_stack(file.path) else file] = None
    return list(volumes)


def as_scenes(root: Path, files: Iterable[FoundFile], combine: str = "bands") -> list[FoundFile]:
    """Replace the files found in `root` by their folders. A file that was given itself stays."""
    if not is_folder(root):
        return list(files)
    if combine == "planes":
        return as_volumes(root, files)
    scenes = dict.fromkeys(_scene_of(Path(root.resolve().name, file.relative)) for file in files)
    below = [Path(*scene.parts[1:]) for scene in scenes if scene]
    if not below:
        raise InputError(f"{root}: holds only quality masks and previews, and no bands")
    return [FoundFile(root / one, one if one.parts else Path(root.resolve().name)) for one in below]


def find_scenes(places: Iterable[PathLike], combine: str = "bands") -> list[FoundFile]:
    """Find the folders in `places` that `--combine` reads as one image each."""
    return [one for place in places for one in as_scenes(Path(place), find_images(place), combine)]


def band_files(folder: Path) -> list[Path]:
    """List the bands of a scene in natural order, each at its finest resolution."""
    own = Path(folder.resolve().name)
    inside = (file for file in walk(folder) if _scene_of(own / file.relative_to(folder)) == own)
    files: list[Path] = []
    finest: dict[str, Path] = {}
    for file in sorted(filter(is_image, inside), key=lambda file: _natural(file.parent.name)):
        if _RESOLUTION.fullmatch(file.parent.name):
            finest.setdefault(band_of(file) or file.stem, file)
        else:
            files.append(file)
    files += finest.values()
    if all(map(band_of, files)):  # Landsat's ST_B6 comes between SR_B5 and SR_B7
        return sorted(files, key=lambda file: _natural(re.sub(r"S[RT]_(?=B\d)", "", file.name)))
    return sorted(files, key=lambda file: _natural(file.name))


def quality_files(folder: Path) -> list[Path]:
    """Return the files of a scene that say where its clouds are."""
    own = Path(folder.resolve().name)
    inside = (file for file in walk(folder) if _folder_of(own / file.relative_to(folder)) == own)
    return sorted(file for file in inside if _is_quality(file) and is_image(file))


def band_names(files: list[Path]) -> list[str]:
    """Name each file's band, such as B4, or else by the part of its name that is its own."""
    words = [re.split(r"[\s_.-]+", file.stem) for file in files]
    start = _shared(words)
    end = _shared([own[start:][::-1] for own in words])
    rests = ["_".join(own[start : len(own) - end]) for own in words]
    names = [band_of(file) or rest for file, rest in zip(files, rests, strict=True)]
    for index, name in enumerate(names):
        if name in names[:index]:
            raise InputError(
                f"{files[index].parent}: {files[names.index(name)].name} and {files[index].name} "
                "are the same band; give each scene a folder of its own"
            )
    return names


def _shared(lists: list[list[str]]) -> int:
    """Count the words that all the lists start with."""
    return [*(len(set(words)) == 1 for words in zip(*lists, strict=False)), False].index(False)


def band_of(file: Path) -> str | None:
    """Return the band that a file's name states, such as B4, or None."""
    found = _BAND.findall(file.stem)
    return found[-1].upper() if found else None


def _natural(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.casefold())
