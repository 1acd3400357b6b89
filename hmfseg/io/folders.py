"""Finding the images in folders."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from hmfseg.errors import InputError
from hmfseg.io.format_table import folder_format, format_by_suffix, format_of, readable_suffixes

PathLike = str | os.PathLike[str]

# Formats that no row reads are found too, so that each file fails by name. Passing over them would
# look like a finished batch.
_FOREIGN = (
    ".heic .heif .avif .jxl .jxr .psd .xcf .tga .exr .pcx .qoi .pfm .cr3 .raw "
    ".czi .zvi .nd2 .lif .lof .oib .oif .oir .vsi .ims .ics .dv .mrxs .vms .isyntax "
    ".dm3 .dm4 .emd .ser .mrc .mrcs .dcm .dicom .nrrd .mha .mhd .fits .fit "
    ".npy .npz .mat .h5 .hdf5 .hdf .he5 .nc .n5 .img .ecw .sid .ntf .bil .bip .bsq .grib"
)
_CAMERA_RAW = (".cr2", ".nef", ".arw", ".dng")  # TIFFs whose first page is only a preview
_FOREIGN_SUFFIXES = (*_FOREIGN.split(), *_CAMERA_RAW)
# Files that belong to an image, or are unfinished or old copies of one.
_NO_IMAGES = (".ovr", ".msk", ".aux", ".rrd", ".bak", ".part", ".tmp", ".crdownload", "~")
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir")


class FoundFile(NamedTuple):
    """An image or a mask, and its place within the folder in which it was found."""

    path: Path
    relative: Path  # from the folder that was given; the bare name of a file given itself

    @property
    def stem(self) -> str:
        """The name without its suffix. A folder of bands has none."""
        return self.relative.name if is_folder(self.path) else stem_of(self.relative)


def stem_of(path: Path) -> str:
    """Return a file's name without its suffix, which may have two parts as .nii.gz does."""
    row = format_by_suffix(path)
    for suffix in row.suffixes if row else ():
        if suffix.count(".") > 1 and path.name.lower().endswith(suffix):
            return path.name[: -len(suffix)]
    return path.stem


def is_folder(path: Path) -> bool:
    """Tell whether a path is a folder of files. A directory that is one image counts as a file."""
    return path.is_dir() and not folder_format(path)


def is_foreign(path: Path) -> bool:
    """Tell whether it is an image in a format that hmfseg does not read."""
    name = path.name.lower()
    if not (name.endswith(_FOREIGN_SUFFIXES) and path.exists()):
        return False
    return name.endswith(_CAMERA_RAW) or format_of(path) is None


def unreadable(path: Path) -> InputError:
    """Return the error for a file that no format recognises."""
    row = format_by_suffix(path)
    if row and row.extra and row.signature:  # only common suffixes get put on other files
        return InputError(f"{path}: is truncated or damaged (it has no {row.name} header)")
    return InputError(
        f"{path}: is not an image that hmfseg reads; use PNG, JPEG or TIFF, NIfTI or OME-Zarr"
    )


def image_suffixes() -> tuple[str, ...]:
    """Return the suffixes of images, whether or not hmfseg reads their format."""
    return (*readable_suffixes(), *_FOREIGN_SUFFIXES)


def is_image(path: Path) -> bool:
    """Tell whether a file is an image, by its suffix or else by its first bytes."""
    name = path.name.lower()
    if name.endswith(image_suffixes()) or folder_format(path):
        return True
    return not name.endswith(_NO_IMAGES) and bool(format_of(path))


def find_images(paths: PathLike | Iterable[PathLike]) -> list[FoundFile]:
    """List the files given, and the images in and below the folders given, sorted by name."""
    found = []
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        try:
            if is_folder(path) and not is_foreign(path):
                inside = [file for file in walk(path) if is_image(file)]
                if not inside:
                    raise InputError(f"{path}: no images in this folder")
                found += [FoundFile(file, file.relative_to(path)) for file in inside]
            else:
                path.stat()
                found.append(FoundFile(path, Path(path.name)))
        except OSError as error:
            raise InputError(f"{error.filename}: cannot be read: {error.strerror}") from error
    return found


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
