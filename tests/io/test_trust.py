"""Nothing in a file or a folder is dropped, and damage is not read as a picture."""

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from hmfseg.errors import InputError
from hmfseg.io.folders import find_images
from hmfseg.io.opening import open_image
from tests.io.files import GREY, REGIONS, RGB, SHAPE, read, read_mask_files, save
from tests.io.scenes import blobs, save_geo

STACK = np.random.default_rng(0).integers(1, 256, (6, *SHAPE), np.uint8)
PAGES = [Image.fromarray(plane) for plane in STACK]


def read_all(path):
    return [read(path, plane=plane).values for plane in range(open_image(path).header.planes)]


@pytest.mark.parametrize("kept", [0.31, 0.5, 0.83])
@pytest.mark.parametrize(
    ("name", "data", "options"),
    [
        ("pillow.tif", PAGES[0], {"save_all": True, "append_images": PAGES[1:]}),
        ("libtiff.tif", PAGES[0], {"compression": "tiff_lzw"}),
        ("imagej.tif", STACK, {"imagej": True}),
        ("one-header.tif", STACK, {"imagej": True, "truncate": True}),
        ("x.ome.tif", STACK, {}),
        ("raw.tif", RGB, {}),
        ("deep.tif", GREY.astype(np.uint16) * 9 + 1, {"rowsperstrip": 8}),
        *((f"{codec}.tif", RGB, {"compression": codec}) for codec in ("jpeg", "lzw", "packbits")),
        *((f"{c}.tif", RGB, {"compression": c, "tile": (16, 16)}) for c in ("zlib", "zstd")),
        ("geo.tif", RGB, {}),
        ("geo-lzw.tif", RGB, {"compress": "lzw"}),
        ("geo-zlib.tif", RGB, {"compress": "deflate"}),
        ("x.png", RGB, {}),
        ("x.jpg", RGB, {}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_tail_of_zeros_is_refused(tmp_path, name, data, options, kept):
    path = (save_geo if name.startswith("geo") else save)(tmp_path / name, data, **options)
    whole = path.read_bytes()
    path.write_bytes(whole[: int(len(whole) * kept)].ljust(len(whole), b"\0"))
    with pytest.raises(InputError, match=f"{name}: is truncated or damaged"):
        read_all(path)


@pytest.mark.parametrize("options", [{}, {"compression": "lzw"}, {"compression": "packbits"}])
@pytest.mark.parametrize("seed", range(3))
def test_black_ends_are_legal(tmp_path, options, seed):
    rows, columns = np.indices(SHAPE)
    shapes = [rows < 0, rows < 20, rows + columns / 9 < 30, blobs(seed, SHAPE) & (rows < 30)]
    for shown in [*shapes, (rows < 20) & (columns < 60), (rows < 20) & (STACK[seed] > 9)]:
        picture = STACK[seed] * shown
        for array in (
            picture,
            np.stack([STACK[0], picture, 0 * picture, 0 * picture, 0 * picture]),
        ):
            path = save(tmp_path / "x.tif", array, **options)
            assert_array_equal(np.squeeze(read_all(path)), array)


def test_a_png_that_fails_its_checksum_is_refused(tmp_path):
    data = bytearray(save(tmp_path / "x.png", RGB).read_bytes())
    data[data.rindex(b"IEND") - 6] ^= 1
    with pytest.raises(InputError, match="CRC"):
        read(save(tmp_path / "x.png", bytes(data)))


@pytest.mark.parametrize("name", ["x.tif", "x.ome.tif"])
@pytest.mark.parametrize("second", [GREY[:30], GREY[::2, ::2], GREY.astype(np.uint16)])
def test_a_series_of_another_form_is_named(tmp_path, name, second):
    with tifffile.TiffWriter(tmp_path / name) as tiff:
        tiff.write(GREY), tiff.write(second)
    with pytest.raises(InputError, match="holds 2 series"):
        open_image(tmp_path / name)


@pytest.mark.parametrize("size", [0.5, 2])
def test_series_are_planes_only_if_they_share_a_scale(tmp_path, size):
    with tifffile.TiffWriter(tmp_path / "x.ome.tif") as tiff:
        for side in (0.5, size):
            tiff.write(GREY, metadata={"PhysicalSizeX": side, "PhysicalSizeY": side})
    if size == 0.5:
        assert open_image(tmp_path / "x.ome.tif").header.planes == 2
    else:
        with pytest.raises(InputError, match="holds 2 series"):
            open_image(tmp_path / "x.ome.tif")


def test_an_unmarked_thumbnail_is_no_series(tmp_path):
    with tifffile.TiffWriter(tmp_path / "x.tif") as tiff:
        tiff.write(GREY, metadata=None), tiff.write(RGB[::8, ::8], metadata=None)
    assert_array_equal(read(tmp_path / "x.tif").values[..., 0], GREY)


def test_a_folder_yields_every_image_file(tmp_path):
    content = save(tmp_path / "a.tif", GREY).read_bytes()
    for name in ("b.ndpi", "c", "d.gel", "a.tif.ovr", "a.tif.msk"):
        save(tmp_path / name, content)
    for name in ("e.npy", "f.nii.gz", "g.zarr/0/0", "notes.txt", "a.tfw"):
        save(tmp_path / name, b"1")
    names = [found.path.name for found in find_images(tmp_path)]
    assert names == ["a.tif", "b.ndpi", "c", "d.gel", "e.npy", "f.nii.gz", "g.zarr"]


@pytest.mark.parametrize("form", ["plain", "exif", "alpha"])
def test_a_lossy_webp_mask_is_read_as_a_jpeg_is(tmp_path, form):
    def reading(mask):
        exif = Image.Exif()
        exif[305] = "an editor"
        opacity = np.where(np.arange(64) < 60, 255, 0).astype(np.uint8) + 0 * mask
        mask = np.dstack([mask] * 3 + [opacity] * (form == "alpha"))
        saving = {"quality": 80} | ({"exif": exif} if form == "exif" else {})
        return read_mask_files(tmp_path, [mask], ".webp", saving)

    classes, (labels,) = reading(np.uint8(REGIONS == 1) * 255)
    assert classes.values == (0, 255)
    assert_array_equal(labels[:, :60], REGIONS[:, :60] == 1)
    assert (labels[:, 60:] == 255).all() == (form == "alpha")
    with pytest.raises(InputError, match="compression has mixed up"):
        reading(REGIONS * 100)
