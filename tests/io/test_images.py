import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import rasterio
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

from hmfseg import limits
from hmfseg.errors import InputError, LimitError
from hmfseg.io.opening import open_image
from hmfseg.windows import Window
from tests.io.files import GEO_TAGS, GREY, RGB, SHAPE, nodata, paletted, read, save

DEEP = RGB.astype(np.uint16) * 257
PLANES = np.moveaxis(RGB, 2, 0)
OPAQUE = np.full(SHAPE, 255, np.uint8)
CMYK = Image.fromarray(RGB).convert("CMYK")
FIVE = np.random.default_rng(1).integers(0, 9999, (5, 64, 64), np.uint16)

COLOUR_FORMS = [
    *((f"x.{extension}", RGB, {}) for extension in ("png", "PNG", "bmp", "ppm", "tif", "jp2")),
    ("x.webp", RGB, {"lossless": True}),
    ("png.jpg", RGB, {"format": "PNG"}),
    ("rgba.png", np.dstack([RGB, OPAQUE]), {}),
    ("rgba.tif", np.dstack([RGB, OPAQUE]), {}),
    ("deep.png", bytes(imagecodecs.png_encode(DEEP)), {}),
    ("deep.jp2", bytes(imagecodecs.jpeg2k_encode(DEEP, level=0)), {}),
    ("big-endian.tif", DEEP, {"byteorder": ">"}),
    ("double.tif", RGB / 255, {"photometric": "rgb"}),
    ("predicted.tif", DEEP, {"compression": "lzw", "predictor": True, "byteorder": ">"}),
    *((f"{codec}.tif", RGB, {"compression": codec}) for codec in ("packbits", "zstd", "deflate")),
    ("planar.tif", PLANES, {"photometric": "minisblack", "planarconfig": "separate"}),
    ("imagej.tif", PLANES, {"imagej": True, "metadata": {"axes": "CYX"}}),
    ("x.ome.tif", PLANES, {"photometric": "minisblack", "metadata": {"axes": "CYX"}}),
    ("cmyk.tif", CMYK, {}),
]
GREY_FORMS = [
    ("x.png", GREY, {}),
    ("alpha.png", Image.fromarray(GREY).convert("LA"), {}),
    ("alpha.tif", Image.fromarray(GREY).convert("LA"), {}),
    ("rgb.png", np.dstack([GREY] * 3), {}),
    ("rgba.tif", np.dstack([GREY, GREY, GREY, OPAQUE]), {}),
    ("x.gif", GREY, {}),
    ("deep.png", DEEP[..., 0], {}),
    ("deep.pgm", DEEP[..., 0], {}),
    (
        "deep-alpha.png",
        bytes(imagecodecs.png_encode(np.dstack([DEEP[..., 0], DEEP[..., 0] | 1]))),
        {},
    ),
    ("inverted.tif", 255 - GREY, {"photometric": "miniswhite"}),
    ("lut.tif", GREY, {"imagej": True, "colormap": np.ones((3, 256), np.uint16) * 999}),
]


def names(forms):
    return [form[0] for form in forms]


@pytest.mark.parametrize(("name", "data", "options"), COLOUR_FORMS, ids=names(COLOUR_FORMS))
def test_every_colour_form_gives_the_same_light(tmp_path, name, data, options):
    pixels = read(save(tmp_path / name, data, **options), channels=3)
    assert_allclose(pixels.unit_values(), RGB / 255, atol=1e-6)
    assert pixels.valid is None
    assert pixels.values.flags.c_contiguous
    assert pixels.values.flags.writeable


@pytest.mark.parametrize(("name", "data", "options"), GREY_FORMS, ids=names(GREY_FORMS))
def test_every_grey_form_gives_the_same_light(tmp_path, name, data, options):
    pixels = read(save(tmp_path / name, data, **options), channels=1)
    assert_allclose(pixels.unit_values()[..., 0], GREY / 255, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("x.jpg", "RGB", {"quality": 98, "subsampling": 0}),
        ("cmyk.jpg", "CMYK", {"quality": 98}),
        ("jpeg.tif", "RGB", {"compression": "jpeg", "quality": 98}),
        ("palette.png", "P", {}),
        ("palette.tif", "P", {}),
        ("palette.bmp", "P", {}),
    ],
)
def test_lossy_forms_are_read_as_pillow_shows_them(tmp_path, name, mode, options):
    path = save(tmp_path / name, Image.fromarray(RGB).convert(mode), **options)
    with Image.open(path) as shown:
        assert_allclose(read(path).values, np.asarray(shown.convert("RGB"), int), atol=1)


def test_dim_16_bit_colour_keeps_its_low_byte(tmp_path):
    path = save(tmp_path / "x.png", bytes(imagecodecs.png_encode(RGB.astype(np.uint16))))
    assert_array_equal(read(path).values, RGB)


@pytest.mark.parametrize(
    ("name", "options", "inverted"),
    [("x.png", {}, False), ("x.tif", {"photometric": "miniswhite"}, True)],
)
def test_one_bit_is_black_and_white(tmp_path, name, options, inverted):
    pixels = read(save(tmp_path / name, GREY > 127, **options))
    assert_array_equal(pixels.values[..., 0], ((GREY > 127) != inverted) * 255)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("extension", ["png", "webp", "jpg", "tif"])
def test_orientation_is_applied_to_any_window(tmp_path, extension, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    path = save(tmp_path / f"x.{extension}", Image.fromarray(RGB), exif=exif, lossless=True)
    with Image.open(path) as picture:
        upright = np.asarray(ImageOps.exif_transpose(picture))
    plane = open_image(path).planes[0]
    window = Window(3, 7, 20, 41)
    assert plane.shape == upright.shape[:2]
    assert_array_equal(plane.read(window).values, upright[window.slices])


@pytest.mark.parametrize("dialect", ["imagej", "ome", "shaped"])
def test_axes_tell_channels_from_planes(tmp_path, dialect):
    options = {} if dialect == "shaped" else {dialect: True}
    bands = save(tmp_path / "c.tif", FIVE, metadata={"axes": "CYX"}, **options)
    stack = save(tmp_path / "z.tif", FIVE, metadata={"axes": "ZYX"}, **options)
    assert_array_equal(read(bands).values, np.moveaxis(FIVE, 0, 2))
    assert_array_equal([read(stack, plane=z).values[..., 0] for z in range(5)], FIVE)
    assert (len(open_image(bands).planes), len(open_image(stack).planes)) == (1, 5)


@pytest.mark.parametrize(
    ("axes", "options"),
    [
        ("TZCYX", {"imagej": True}),
        ("TZCYX", {"imagej": True, "truncate": True}),
        ("TCZYX", {"ome": True, "compression": "deflate"}),
        ("CTZYX", {}),
    ],
)
def test_hyperstack_planes_gather_their_channels(tmp_path, axes, options):
    data = np.random.default_rng(2).integers(0, 256, (2, 5, 6, 9, 11), np.uint8)
    stored = data.transpose(["TZCYX".index(axis) for axis in axes])
    path = save(tmp_path / "x.tif", stored, metadata={"axes": axes}, **options)
    assert open_image(path).header.stack_shape == (2, 5)
    assert_array_equal(read(path, plane=8).values, np.moveaxis(data[1, 3], 0, 2))


def test_a_stack_written_plane_by_plane_keeps_every_plane(tmp_path):
    for plane in FIVE:
        tifffile.imwrite(tmp_path / "x.tif", plane, append=True)
    assert_array_equal([read(tmp_path / "x.tif", plane=z).values[..., 0] for z in range(5)], FIVE)


def test_bands_last_as_tifffile_saves_them_by_default(tmp_path):
    bands = np.moveaxis(FIVE, 0, 2)
    assert_array_equal(read(save(tmp_path / "x.tif", bands)).values, bands)


def test_hundreds_of_bands(tmp_path):
    cube = np.random.default_rng(3).random((8, 9, 220), np.float32)
    path = save(tmp_path / "x.tif", cube, photometric="minisblack", planarconfig="contig")
    assert_array_equal(read(path).values, cube)


def test_overviews_are_not_planes(tmp_path):
    with tifffile.TiffWriter(tmp_path / "x.tif") as tiff:
        tiff.write(RGB, metadata=None)
        tiff.write(RGB[::2, ::2], subfiletype=1, metadata=None)
    assert [plane.shape for plane in open_image(tmp_path / "x.tif").planes] == [SHAPE]


HOLE = np.zeros(SHAPE, bool)
HOLE[:4, :6] = True


def holed(values, fill):
    return np.where(HOLE[..., None], np.array(fill, values.dtype), values)


GAP_FORMS = [
    ("nan.tif", holed(RGB / np.float32(255), [0, np.nan, 0]), {"photometric": "rgb"}),
    ("infinite.tif", holed(RGB / 255, -np.inf), {"photometric": "rgb"}),
    ("lowest.tif", holed(RGB / np.float32(255), np.finfo("f4").min), {"photometric": "rgb"}),
    ("untagged.tif", holed(RGB.astype("i2"), -9999), {"photometric": "rgb"}),
    (
        "tagged.tif",
        holed(RGB.astype("f4"), -1.1),
        {"photometric": "rgb", "extratags": [nodata(-1.1)]},
    ),
    ("zero.tif", holed(RGB, 0), {"extratags": [nodata(0)]}),
    ("alpha.png", holed(np.dstack([RGB, OPAQUE]), 0), {}),
    ("alpha.tif", holed(np.dstack([RGB, OPAQUE]), 0), {}),
    ("key.png", holed(RGB, [1, 2, 3]), {"transparency": (1, 2, 3)}),
    ("palette.png", paletted(np.where(HOLE, 3, GREY % 3)), {"transparency": 3}),
]


@pytest.mark.parametrize(("name", "data", "options"), GAP_FORMS, ids=names(GAP_FORMS))
def test_gaps_are_not_valid(tmp_path, name, data, options):
    assert_array_equal(read(save(tmp_path / name, data, **options), channels=3).valid, ~HOLE)


def test_a_few_zeros_at_the_edge_are_data_without_a_nodata_tag(tmp_path):
    assert read(save(tmp_path / "x.tif", holed(RGB, 0), extratags=GEO_TAGS)).valid is None


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_gdals_internal_mask_marks_gaps(tmp_path):
    profile = {"driver": "GTiff", "height": 48, "width": 64, "count": 3, "dtype": "uint8"}
    with rasterio.open(tmp_path / "x.tif", "w", **profile) as scene:
        scene.write(PLANES)
        scene.write_mask(~HOLE)
    pixels = read(tmp_path / "x.tif", channels=3)
    assert_array_equal(pixels.valid, ~HOLE)
    assert_array_equal(pixels.values, RGB)


def test_near_infrared_tagged_as_alpha_is_data(tmp_path):
    bands = np.dstack([RGB, np.where(HOLE, 0, GREY[::-1])])
    path = save(tmp_path / "x.tif", bands, extrasamples=["unassalpha"])
    assert_array_equal(read(path, channels=4).values, bands)
    assert read(path, channels=4).valid is None
    assert read(path, channels=3).valid is None


@pytest.mark.parametrize(
    ("image", "channels", "message"),
    [
        (GREY, 3, "has 1 channel, but the model has 3 channels"),
        (np.moveaxis(RGB, 2, 0), 3, "move its first axis to the end"),
        (RGB, 1, "has 3 channels of colour, but the model has 1 channel"),
        (np.moveaxis(FIVE, 0, 2), 3, "has 5 channels"),
        (np.dstack([RGB, OPAQUE]), 4, "has 3 channels and alpha"),
    ],
)
def test_other_channels_are_named(image, channels, message):
    with pytest.raises(InputError, match=message):
        read(image, channels)


def test_arrays_keep_their_values_and_masks():
    assert_array_equal(read(GREY).values[..., 0], GREY)
    assert_array_equal(read(DEEP.astype(">u2")[::-1]).values, DEEP[::-1])
    masked = read(np.ma.masked_array(GREY, HOLE))
    assert_array_equal(masked.valid, ~HOLE)
    assert_array_equal(masked.values[..., 0], GREY)


@pytest.mark.parametrize(
    "array",
    [np.zeros(5), np.zeros((2, 3, 4, 5)), np.zeros((0, 4)), RGB * 1j, [["a"]], [[1], []], None],
)
def test_arrays_that_are_no_image_are_refused(array):
    with pytest.raises(InputError, match="the array"):
        open_image(array)


@pytest.mark.parametrize(
    ("name", "data", "options"),
    [
        ("x.png", RGB, {}),
        ("deep.png", bytes(imagecodecs.png_encode(DEEP)), {}),
        ("x.jpg", RGB, {}),
        ("x.bmp", RGB, {}),
        ("x.tif", RGB, {}),
        ("jpeg.tif", RGB, {"compression": "jpeg"}),
        ("stack.tif", FIVE, {"metadata": None, "compression": "deflate"}),
        ("imagej.tif", FIVE, {"imagej": True}),
        ("one-header.tif", FIVE, {"imagej": True, "truncate": True}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("kept", [0.003, 0.5, 0.9])
def test_truncated_files_are_named(tmp_path, name, data, options, kept):
    path = save(tmp_path / name, data, **options)
    path.write_bytes(path.read_bytes()[: max(12, int(path.stat().st_size * kept))])
    with pytest.raises(InputError, match=f"{name}: is truncated"):
        read(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "is empty"), (b"notes", "is not an image"), (None, "cannot be read")],
)
def test_files_that_are_no_image_are_named(tmp_path, content, cause):
    if content is not None:
        save(tmp_path / "x.png", content)
    with pytest.raises(InputError, match=f"x.png: {cause}"):
        open_image(tmp_path / "x.png")


def test_an_animation_is_not_cut_to_its_first_frame(tmp_path):
    frames = [Image.fromarray(plane) for plane in PLANES]
    path = save(tmp_path / "x.gif", frames[0], save_all=True, append_images=frames[1:])
    with pytest.raises(InputError, match="animation"):
        open_image(path)


def png_declaring(side):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    return (
        b"\x89PNG\r\n\x1a\n"
        + header
        + chunk(b"IDAT", zlib.compress(bytes(99)))
        + chunk(b"IEND", b"")
    )


def test_a_small_png_that_declares_a_huge_image_is_refused_from_its_header(tmp_path):
    with pytest.raises(LimitError, match=f"{limits.MAX_DECODED_PIXELS:,}"):
        open_image(save(tmp_path / "x.png", png_declaring(100_000)))
    with pytest.raises(InputError, match="far too short"):
        open_image(save(tmp_path / "x.png", png_declaring(20_000)))


@pytest.mark.parametrize("options", [{}, {"compression": "deflate"}, {"tile": (16, 16)}])
@pytest.mark.parametrize("side", [100_000, 2_000_000])
def test_a_small_tiff_that_declares_a_huge_image_is_refused_from_its_header(
    tmp_path, options, side
):
    path = save(tmp_path / "x.tif", GREY, metadata=None, **options)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for code in (256, 257, 278):
            if code in tiff.pages[0].tags:
                tiff.pages[0].tags[code].overwrite(side, dtype=4)
    with pytest.raises(InputError, match=r"limit|truncated"):
        open_image(path)


@pytest.mark.parametrize(
    "description",
    [
        "ImageJ=1.11a\nimages=2000000000\nslices=2000000000\n",
        '{"shape": [2000000000, 48, 64]}',
        '<?xml version="1.0"?><OME><Image><Pixels DimensionOrder="XYZCT" Type="uint8" SizeX="64" '
        'SizeY="48" SizeZ="2000000000" SizeC="1" SizeT="1"><TiffData/></Pixels></Image></OME>',
    ],
)
def test_a_small_tiff_that_declares_a_huge_stack_is_refused(tmp_path, description):
    path = save(tmp_path / "x.tif", GREY, description=description, metadata=None)
    with pytest.raises(InputError, match=r"limit|truncated"):
        open_image(path)


def test_a_huge_tiff_with_every_tile_left_out_is_refused(tmp_path):
    options = {"shape": (81920, 81920), "dtype": "u1", "tile": (8192, 8192), "compression": "zlib"}
    with pytest.raises(InputError, match="holds no pixels"):
        open_image(save(tmp_path / "x.tif", iter([b""] * 100), **options))


@pytest.mark.parametrize("extension", ["jpg", "png"])
def test_damaged_exif_does_not_lose_the_picture(tmp_path, extension):
    path = save(tmp_path / f"x.{extension}", RGB, exif=b"Exif\0\0not a directory")
    assert read(path).shape == SHAPE


def test_too_many_bands_are_refused():
    with pytest.raises(LimitError, match="bands"):
        open_image(np.zeros((1, 1, limits.MAX_BANDS + 1)))


@pytest.mark.parametrize(
    ("name", "options", "area", "unit"),
    [
        ("map.tif", {"extratags": GEO_TAGS}, 100, "m2"),
        (
            "x.tif",
            {"imagej": True, "resolution": (2, 4), "metadata": {"unit": "micron"}},
            1 / 8,
            "um2",
        ),
        ("x.ome.tif", {"metadata": {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25}}, 1 / 8, "um2"),
        ("x.tif", {"resolution": (5000, 5000), "resolutionunit": "centimeter"}, 4, "um2"),
        ("x.png", {"dpi": (12700, 12700)}, 4, "um2"),
        ("camera.tif", {"resolution": (300, 300), "resolutionunit": "inch"}, None, None),
        ("screen.jpg", {"dpi": (72, 72)}, None, None),
        ("plain.tif", {}, None, None),
    ],
)
def test_pixel_area(tmp_path, name, options, area, unit):
    image = open_image(save(tmp_path / name, GREY, **options))
    assert (image.header.pixel_area, image.header.area_unit) == (area and pytest.approx(area), unit)
