"""Finding the images in folders."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hmfseg.errors import InputError, MissingExtraError
from hmfseg.io.format_table import folder_format, format_by_suffix, format_of, readable_suffixes
from hmfseg.io.series_paths import file_of, series_path, series_stem, split_series

PathLike = str | os.PathLike[str]

# Formats that no row reads are found too, so that each file fails by name. Passing over them would
# look like a finished batch.
_FOREIGN = (
    ".heic .heif .avif .jxl .jxr .psd .xcf .tga .exr .pcx .qoi .pfm .cr3 .raw "
    ".zvi .lof .oib .oif .oir .vsi .ims .ics .dv .mrxs .vms .isyntax "
    ".dm5 .dcm .dicom .nrrd .mha .mhd .fits .fit "
    ".npy .npz .mat .h5 .hdf5 .hdf .he5 .nc .n5 .img .ecw .sid .ntf .bil .bip .bsq .grib"
)
_CAMERA_RAW = (".cr2", ".nef", ".arw", ".dng")  # TIFFs whose first page is only a preview
_FOREIGN_SUFFIXES = (*_FOREIGN.split(), *_CAMERA_RAW)
# Files that belong to an image, or are unfinished or old copies of one.
_NO_IMAGES = (".ovr", ".msk", ".aux", ".rrd", ".bak", ".part", ".tmp", ".crdownload", "~")
_DICOM_SIGNATURE = slice(128, 132), b"DICM"
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir")


class FoundFile(NamedTuple):
    """An image or a mask, and its place within the folder in which it was found."""

    path: Path
    relative: Path  # from the folder that was given; the bare name of a file given itself

    @property
    def stem(self) -> str:
        """The name without its suffix. A folder of bands has none."""
        if is_folder(self.path):
            return self.relative.name
        # Only the whole path tells whether it names a series.
        return stem_of(self.path if self.relative.name == self.path.name else self.relative)


def stem_of(path: Path) -> str:
    """Return a file's name without its suffix, which may have two parts as .nii.gz does.

    The second series of x.czi has the stem x_s2.
    """
    file, number = split_series(path)
    if number:
        return series_stem(stem_of(file), number)
    row = format_by_suffix(path)
    for suffix in row.suffixes if row else ():
        if suffix.count(".") > 1 and path.name.lower().endswith(suffix):
            return path.name[: -len(suffix)]
    return path.stem


def is_folder(path: Path) -> bool:
    """Tell whether a path is a folder of files. A directory that is one image counts as a file."""
    return path.is_dir() and not folder_format(path)


def is_foreign(path: Path) -> bool:
    """Tell whether it is an image in a format that hmfseg does not read, as it is installed."""
    name = path.name.lower()
    if not ((name.endswith(_FOREIGN_SUFFIXES) or _is_native(path)) and file_of(path).exists()):
        return False
    return name.endswith(_CAMERA_RAW) or format_of(path) is None or bool(missing_extra(path))


def _is_native(path: Path) -> bool:
    return bool((row := format_by_suffix(path)) and row.is_native)


def missing_extra(path: Path) -> str | None:
    """Say what must be installed, if a file is in a microscope's format that needs it."""
    try:
        if (row := format_of(path)) and row.is_native:
            row.require_extra(f"{path}: {row.name}")
    except MissingExtraError as error:
        return str(error)
    return None


def unreadable(path: Path) -> InputError:
    """Return the error for a file that no installed reader recognises."""
    if advice := missing_extra(path):
        return InputError(advice)
    if is_dicom(path):
        return InputError(f"{path}: is DICOM, which hmfseg does not read; convert it to NIfTI")
    if path.suffix.lower() == ".emi":
        return InputError(f"{path}: only describes the .ser files beside it; pass those")
    row = format_by_suffix(path)
    if row and row.extra and row.signature:  # only common suffixes get put on other files
        return InputError(f"{path}: is truncated or damaged (it has no {row.name} header)")
    return InputError(
        f"{path}: is not an image that hmfseg reads; use PNG, JPEG or TIFF, NIfTI or OME-Zarr"
    )


def is_dicom(path: Path) -> bool:
    """Tell whether a file is DICOM. Scanners often give theirs no suffix."""
    place, signature = _DICOM_SIGNATURE
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(place.stop)[place] == signature
    return False


def exported_from(files: Iterable[FoundFile]) -> dict[FoundFile, FoundFile]:
    """Find each microscope's file that has a namesake beside it in a common format."""
    files = list(files)
    natives = [found for found in files if _is_native(found.path)]
    others = (one for one in files if not (_is_native(one.path) or is_foreign(one.path)))
    namesakes = {(found.path.parent, found.stem): found for found in others} if natives else {}
    places = ((found, (found.path.parent, found.stem)) for found in natives)
    return {found: namesakes[place] for found, place in places if place in namesakes}


def image_suffixes() -> tuple[str, ...]:
    """Return the suffixes of images, whether or not hmfseg reads their format."""
    return (*readable_suffixes(), *_FOREIGN_SUFFIXES)


def is_image(path: Path) -> bool:
    """Tell whether a file is an image, by its suffix or else by its first bytes."""
    name = path.name.lower()
    if name.endswith(image_suffixes()) or folder_format(path):
        return True
    return not name.endswith(_NO_IMAGES) and bool(format_of(path) or is_dicom(path))


def find_images(paths: PathLike | Iterable[PathLike]) -> list[FoundFile]:
    """List the files given, and the images in and below the folders given, sorted by name.

    Each series of a file that holds several is an image.
    """
    found = []
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        try:
            if is_folder(path) and not is_foreign(path):
                inside = [file for file in walk(path) if is_image(file)]
                if not inside:
                    raise InputError(f"{path}: no images in this folder")
                images = (image for file in inside for image in _series_in(file))
                found += [FoundFile(image, image.relative_to(path)) for image in images]
            else:
                file_of(path).stat()
                found += [FoundFile(image, Path(image.name)) for image in _series_in(path)]
        except OSError as error:
            raise InputError(f"{error.filename}: cannot be read: {error.strerror}") from error
    return found


def _series_in(path: Path) -> list[Path]:
    """Return the path of each series of a file, or its own path if it has only one."""
    named = format_by_suffix(path)
    if (named and not named.series) or file_of(path) != path:  # so that no PNG is opened here
        return [path]
    count = row.count_series(path) if (row := format_of(path)) else 1
    return [series_path(path, number + 1) for number in range(count)] if count > 1 else [path]


def walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield every file below a folder that is not hidden.

    Links are followed, unless they lead back up.
    """
    real = folder.resolve()
    if real in above:
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
            continue
        if entry.is_dir() and not (
            entry.name.lower().endswith(".n5") or folder_format(Path(entry))
        ):
            yield from walk(folder / entry.name, (*above, real))
        else:
            yield folder / entry.name
