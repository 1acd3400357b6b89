"""Finding the images in folders."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from hmfseg.errors import InputError
from hmfseg.io.zarr_folders import is_zarr

PathLike = str | os.PathLike[str]

# A file's first bytes, by the name of Pillow's plugin where it has one.
_MAGIC = {
    "Tiff": rb"II[*+]\0|MM\0[*+]",
    "Png": rb"\x89PNG",
    "Jpeg": rb"\xff\xd8\xff",
    "Bmp": rb"BM....\0\0",
    "Gif": rb"GIF8[79]a",
    "WebP": rb"RIFF....WEBP",
    "Ppm": rb"P[1-6]\s",
    "Jpeg2K": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "Nifti": rb".{344}n\+1\0|.{4}n\+2\0",
    "Vrt": rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<VRTDataset",
}
_READABLE = (
    ".png .jpg .jpeg .jpe .jfif .tif .tiff .btf .tf2 .tf8 .gtiff .svs .ndpi .scn .bif .qptiff "
    ".lsm .stk .vrt .bmp .gif .webp .pbm .pgm .ppm .pnm .jp2 .j2k .nii .nii.gz .zarr"
)
# Listed so that each fails by name. Passing over them would look like a finished batch.
_FOREIGN = (
    ".heic .heif .avif .jxl .jxr .psd .xcf .tga .exr .pcx .qoi .pfm .cr3 .raw "
    ".czi .zvi .nd2 .lif .lof .oib .oif .oir .vsi .ims .ics .dv .mrxs .vms .isyntax "
    ".dm3 .dm4 .emd .ser .mrc .mrcs .dcm .dicom .nrrd .mha .mhd .fits .fit "
    ".npy .npz .mat .h5 .hdf5 .hdf .he5 .nc .n5 .img .ecw .sid .ntf .bil .bip .bsq .grib"
)
_CAMERA_RAW = (".cr2", ".nef", ".arw", ".dng")  # TIFFs whose first page is only a preview
_FOREIGN_ENDINGS = (*_FOREIGN.split(), *_CAMERA_RAW)
EXTENSIONS = (*_READABLE.split(), *_FOREIGN_ENDINGS)
# Files that belong to an image, or are unfinished or old copies of one.
_NO_IMAGES = (".ovr", ".msk", ".aux", ".rrd", ".bak", ".part", ".tmp", ".crdownload", "~")
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir")


class FoundFile(NamedTuple):
    path: Path
    relative: Path  # from the folder that was given; the bare name of a file given itself

    @property
    def stem(self) -> str:
        """A folder of bands has no extension."""
        return self.relative.name if is_folder(self.path) else stem_of(self.relative)


def stem_of(path: Path) -> str:
    return path.name[: -len(".nii.gz")] if path.name.lower().endswith(".nii.gz") else path.stem


def is_folder(path: Path) -> bool:
    """A Zarr is a directory too, but counts as a file."""
    return path.is_dir() and not is_zarr(path)


def format_of(path: Path) -> str | None:
    """By the file's first bytes. None also if it cannot be read, which its reader will report."""
    if not (os.access(path, os.R_OK) and path.is_file()):
        return None
    with path.open("rb", buffering=0) as file:
        head = file.read(348)
    if head.startswith(b"\x1f\x8b") and path.name.lower().endswith(".nii.gz"):
        return "Nifti"
    return next((form for form, magic in _MAGIC.items() if re.match(magic, head, re.DOTALL)), None)


def is_foreign(path: Path) -> bool:
    """Whether it is an image in a format that hmfseg does not read."""
    name = path.name.lower()
    if not (name.endswith(_FOREIGN_ENDINGS) and path.exists()):
        return False
    return name.endswith(_CAMERA_RAW) or format_of(path) is None


def unreadable(path: Path) -> InputError:
    if path.name.lower().endswith((".nii", ".nii.gz")):
        return InputError(f"{path}: is truncated or damaged (it has no NIfTI header)")
    return InputError(
        f"{path}: is not an image that hmfseg reads; use PNG, JPEG or TIFF, NIfTI or OME-Zarr"
    )


def is_image(path: Path) -> bool:
    name = path.name.lower()
    if name.endswith(EXTENSIONS) or is_zarr(path):
        return True
    return not name.endswith(_NO_IMAGES) and bool(format_of(path))


def find_images(paths: PathLike | Iterable[PathLike]) -> list[FoundFile]:
    """The files given, and the images in the folders given and their subfolders, sorted by name."""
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
    """Every file that is not hidden. Links are followed, unless they lead back up."""
    real = folder.resolve()
    if real in above:
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
            continue
        if entry.is_dir() and not (entry.name.lower().endswith(".n5") or is_zarr(Path(entry))):
            yield from walk(folder / entry.name, (*above, real))
        else:
            yield folder / entry.name
