"""Slides and electron micrographs, whose tags do not tell the whole story."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

from hmfseg.io.images.channels import with_channels
from hmfseg.io.opening import open_image
from hmfseg.units import Overrides
from hmfseg.windows import Window
from tests.io.files import labels_of, read, save, training_set
from tests.io.scenes import save_geo

PINK = np.full((16, 16, 3), (200, 60, 150), np.uint8)
YCBCR = np.full((16, 16, 3), (112, 149, 190), np.uint8)
# That colour with its chroma halved across, from OpenJPEG's opj_compress.
SUBSAMPLED = bytes.fromhex(
    "ff4fff51002f000000000010000000100000000000000000000000100000001000000000000000000003070101"
    "070201070201ff52000c00000001000004040001ff5c00044040ff640005000178ff90000a0000000000400001"
    "ff93c3e70e115054aff4c87fc3e72814005caf28e761400000018484bbaf580061212fc7d41c14005cadd11737"
    "800000000c2425ffd9"
)


def j2k(tile, mct=False, form="j2k"):
    return imagecodecs.jpeg2k_encode(tile, codecformat=form, mct=mct, reversible=True)


def jpeg(space="ycbcr", subsampling="444", bare=False):
    """A bare one lacks the first segment, in which JFIF or Adobe state the colour space."""
    data = imagecodecs.jpeg8_encode(PINK, 100, outcolorspace=space, subsampling=subsampling)
    return data[:2] + data[4 + int.from_bytes(data[4:6]) :] if bare else data


def save_slide(path, tiles, compression, photometric):
    form = {"shape": (16, 32, 3), "dtype": "u1", "tile": (16, 16), "metadata": None}
    save(path, iter(tiles), compression=compression, photometric="rgb", **form)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages.first.tags[262].overwrite(tifffile.PHOTOMETRIC[photometric])
    return path


@pytest.mark.parametrize(
    ("tile", "compression", "photometric"),
    [
        (j2k(YCBCR), 33003, "RGB"),
        (j2k(YCBCR), 33003, "YCBCR"),
        (j2k(YCBCR), 34712, "YCBCR"),
        (SUBSAMPLED, 33003, "RGB"),
        (SUBSAMPLED, 33003, "YCBCR"),
        (j2k(PINK, mct=True), 33003, "RGB"),
        (j2k(PINK, form="jp2"), 33003, "RGB"),
        (j2k(PINK), 33005, "RGB"),
        (jpeg(), "jpeg", "RGB"),
        (jpeg(subsampling="420", bare=True), "jpeg", "RGB"),
        (jpeg("rgb", bare=True), "jpeg", "RGB"),
        (jpeg("rgb"), "jpeg", "YCBCR"),
        (jpeg(bare=True), "jpeg", "YCBCR"),
    ],
    ids=range(13),
)
def test_tiles_come_out_as_rgb_and_missing_ones_as_gaps(tmp_path, tile, compression, photometric):
    pixels = read(save_slide(tmp_path / "a.tif", [b"", tile], compression, photometric))
    assert_allclose(pixels.values[:, 16:], PINK, atol=3)
    assert_array_equal(pixels.valid, np.indices((16, 32))[1] >= 16)


def test_missing_tiles_turn_with_the_image_and_lie_in_their_own_slice(tmp_path):
    tile, form = np.ones((16, 16), "u1"), {"shape": (16, 32), "dtype": "u1", "tile": (16, 16)}
    turned = save(tmp_path / "a.tif", iter([tile, None]), extratags=[(274, "H", 1, 8)], **form)
    assert_array_equal(read(turned).valid, np.indices((32, 16))[0] >= 16)
    for name, tiles in (("s/1.tif", [tile, tile]), ("s/2.tif", [tile, None])):
        save(tmp_path / name, iter(tiles), **form)
    planes = open_image(tmp_path / "s", overrides=Overrides(combine="planes")).planes
    assert planes[0].read(Window(0, 10, 16, 32)).valid is None
    assert planes[1].read(Window(0, 10, 16, 32)).valid.sum() == 16 * 6


def test_missing_tiles_of_a_mask_or_a_geotiff_are_zeros(tmp_path):
    ones, form = np.ones((16, 16), "u1"), {"shape": (48, 48), "dtype": "u1", "tile": (16, 16)}
    mask = save(tmp_path / "m.tif", iter([ones] * 4 + [None] + [ones] * 4), **form)
    numbers = tifffile.imread(mask)
    tiles = {"tiled": True, "blockxsize": 16, "blockysize": 16, "sparse_ok": True}
    scene = save_geo(tmp_path / "x.tif", numbers * 9, **tiles)
    assert read(scene).valid is None
    assert_array_equal(labels_of(training_set(scene, mask).examples[0]), numbers)


def save_zeiss(path, picture):
    """Every ninth entry of the grey palette is lent to a mark, and one of those is white."""
    palette = np.repeat(np.arange(256), 3).reshape(256, 3)
    palette[9:243:9], palette[243] = (0, 255, 0), 255
    text = b"0\r\nAP_PIXEL_SIZE\r\nPixel Size = 5 nm\r\n"
    tags = [(34118, "B", len(text), text)]
    return save(path, picture, colormap=(palette.T * 257).astype("u2"), extratags=tags)


@pytest.mark.parametrize("bar", ["framed", "black", None])
def test_a_zeiss_file_is_grey_and_its_bar_is_a_gap(tmp_path, bar):
    picture = np.random.default_rng(0).integers(1, 243, (192, 256), np.uint8)
    if bar:
        picture[170:191, 1:-1] = 0
        picture[171:190, 2:-2] = 243 if bar == "framed" else 0
        picture[176:184, 20:200:3] = 18
    else:  # a round specimen, on a background that is clipped to black
        picture[np.hypot(*(np.indices(picture.shape) - 90)) > 80] = 0
    plane = open_image(save_zeiss(tmp_path / "a.tif", picture)).planes[0]
    pixels = with_channels(plane, 1).read(Window.whole(picture.shape))
    assert_array_equal(pixels.values[:170, :, 0], picture[:170])
    assert_array_equal(pixels.valid, np.indices(picture.shape)[0] < 170 if bar else None)
