import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from hmfseg.errors import InputError, LimitError, UsageError
from hmfseg.io.images import rescaled
from hmfseg.io.images.input_spec import InputSpec
from hmfseg.io.opening import open_image
from hmfseg.records import Record
from hmfseg.units import Overrides, PixelSize
from hmfseg.windows import Window, cut_tiles
from tests.io.files import GREY, RGB, SHAPE, labels_of, read, save, training_set
from tests.io.scenes import blobs, painted, save_calibrated, save_fei, save_geo, save_ome

WHOLE = Window.whole(SHAPE)


def zeiss(*lines):
    text = "\r\n".join(["0", "0", "0", *lines, ""]).encode("cp1252")
    return {"extratags": [(34118, "B", len(text), text)], "metadata": None}


def imagej(lines, resolution):
    description = f"ImageJ=1.52i\n{lines}\n"
    return {"description": description, "resolution": resolution, "metadata": None}


@pytest.mark.parametrize(
    ("options", "microns"),
    [
        (zeiss("AP_PIXEL_SIZE", "Pixel Size = 50.0 nm"), (0.8, 0.8)),
        (zeiss("AP_IMAGE_PIXEL_SIZE", "Image Pixel Size = 2.5 µm"), (2.5, 2.5)),
        ({"description": "Aperio Image\n64x48|MPP = 0.499|A = 1", "metadata": None}, (0.499,) * 2),
        (imagej("unit=um\nyunit=nm", (2, 0.004)), (0.5, 0.25)),
        (imagej("unit=\\u00B5m", (2, 2)), (0.5, 0.5)),
        (imagej("unit=cm", (100, 100)), (100, 100)),
        (imagej("unit=inch", (300, 300)), None),
        (imagej("unit=um\nyunit=sec", (2, 2)), None),
        ({"resolution": (1200, 1200), "resolutionunit": "inch"}, None),
        ({"resolution": (220, 220), "resolutionunit": "centimeter"}, None),
        ({"resolution": (2540, 2540), "resolutionunit": "inch"}, (10, 10)),
    ],
)
def test_pixel_size(tmp_path, options, microns):
    size = open_image(save(tmp_path / "x.tif", GREY, **options)).header.pixel_size
    assert (size and [side * 1e6 for side in size.metres]) == (microns and pytest.approx(microns))


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("0.5um", PixelSize(0.5, 0.5, "um")),
        ("2e1 µm", PixelSize(20, 20, "um")),
        ("0.5, 0.25, 2nm", PixelSize(0.5, 0.25, "nm", 2)),
        ("None", "none"),
    ],
)
def test_the_pixel_size_option(text, size):
    assert Overrides.parse(text).pixel_size == size


@pytest.mark.parametrize("text", ["0.5", "um", "0um", "-1um", "1,5um", "1 furlong", "1,1,1,1m"])
def test_a_pixel_size_that_is_unclear_is_refused(text):
    with pytest.raises(UsageError, match="--pixel-size"):
        Overrides.parse(text)


def test_a_data_bar_is_a_gap_only_if_the_picture_has_it(tmp_path):
    with_bar = save_fei(tmp_path / "x.tif", GREY, 2e-6, scanned_rows=40, bar=8)
    assert open_image(with_bar).header.pixel_area == pytest.approx(4)
    assert_array_equal(read(with_bar).valid.all(axis=1), np.arange(48) < 40)
    assert read(save_fei(tmp_path / "y.tif", GREY, 2e-6, scanned_rows=48, bar=8)).valid is None


@pytest.mark.parametrize("rows", [40, 48])
def test_a_mask_may_cover_the_data_bar_or_not(tmp_path, rows):
    image, mask = save_fei(tmp_path / "x.tif", GREY, 2e-6, 40, 8), blobs(0, SHAPE)
    labels = labels_of(training_set(image, save(tmp_path / "m.png", mask[:rows])).examples[0])
    assert_array_equal(labels[:40], mask[:40])
    assert (labels[40:] == 255).all()


def test_display_settings_are_not_data(tmp_path):
    inverted = save(tmp_path / "x.tif", GREY, photometric="miniswhite", **imagej("", (1, 1)))
    assert_array_equal(read(inverted).values[..., 0], GREY)
    marked, palette = Image.fromarray(GREY), np.arange(256, dtype=np.uint8).repeat(3)
    palette[3:6] = 0, 255, 0
    marked.putpalette(palette.tobytes())
    for name in ("marked.tif", "marked.png"):
        assert_array_equal(read(save(tmp_path / name, marked), 1).values[..., 0], GREY)


def test_four_bits_span_the_whole_scale(tmp_path):
    path = save_geo(tmp_path / "x.tif", GREY >> 4, nbits=4)
    assert_array_equal(read(path).values[..., 0], (GREY >> 4) * 17)


def conformed(found, path):
    return found.input_spec.conformed(open_image(path).planes[0], found.channels).read(WHOLE).values


def save_labelled(path, picture, names):
    metadata = {"axes": "CYX", "Labels": list(names)}
    return save(path, np.moveaxis(picture, 2, 0), imagej=True, metadata=metadata)


def save_described(path, picture, names):
    return save_geo(path, picture, then={"descriptions": tuple(names)}, photometric="minisblack")


@pytest.mark.parametrize("write", [save_ome, save_labelled, save_described])
def test_channels_are_matched_by_name(tmp_path, write):
    first = write(tmp_path / "a.tif", RGB, ["DAPI", "CD3", "PanCK"])
    more = np.dstack([GREY[::-1], RGB[..., ::-1]])
    second = write(tmp_path / "b.tif", more, ["GFP", "panck", "CD3", "DAPI"])
    found = training_set([second, first], None)
    assert found.input_spec.channel_names == ("DAPI", "CD3", "PanCK")
    for example in found.examples:
        assert_array_equal(example.image().read(WHOLE).values, RGB)
    assert_array_equal(conformed(found, save(tmp_path / "unnamed.png", RGB)), RGB)
    with pytest.raises(InputError, match="no channel named 'CD3'"):
        conformed(found, write(tmp_path / "c.tif", RGB, ["DAPI", "CD8", "PanCK"]))


@pytest.mark.parametrize(
    "names", ["Band 1,Band 2,Band 3", "{}_B2,{}_B3,{}_B4", "c:1/3 - a,c:2/3 - a,c:3/3 - a"]
)
def test_names_that_tell_nothing_leave_channels_in_order(tmp_path, names):
    paths = [
        save_labelled(tmp_path / f"{stem}.tif", RGB, names.replace("{}", stem).split(","))
        for stem in "ab"
    ]
    assert training_set(paths, None).input_spec.channel_names == ()


COUNTS = RGB.astype(np.uint16) * 20 + 100


def scaled(scale, offset):
    return {"then": {"scales": [scale] * 3, "offsets": [offset] * 3}}


PRODUCTS = {
    "counts": (COUNTS, {}),
    "before 2022": (COUNTS, scaled(1e-4, 0)),
    "after 2022": (COUNTS + 1000, scaled(1e-4, -0.1)),
    "other steps": (COUNTS * 4 + 8000, scaled(2.5e-5, -0.2)),
    "reflectance": (COUNTS / np.float32(1e4), {}),
    "counts as floats": (COUNTS.astype("f"), {}),
}


@pytest.mark.parametrize(
    ("trained", "given"),
    [
        ("before 2022", "after 2022"),
        ("after 2022", "before 2022"),
        ("before 2022", "other steps"),
        ("counts", "after 2022"),
        ("counts as floats", "after 2022"),
        ("reflectance", "after 2022"),
        ("after 2022", "reflectance"),
        ("before 2022", "counts"),
        ("before 2022", "counts as floats"),
    ],
)
def test_scale_and_offset_give_the_numbers_of_training(tmp_path, trained, given):
    first, second = (
        save_geo(tmp_path / f"{name}.tif", PRODUCTS[name][0], **PRODUCTS[name][1])
        for name in (trained, given)
    )
    assert_allclose(conformed(training_set(first, None), second), PRODUCTS[trained][0], 1e-4)
    one, other = (
        e.image().read(WHOLE).values for e in training_set([first, second], None).examples
    )
    assert_allclose(*(np.float32(values) for values in (one, other)), 1e-4)


def test_training_images_come_to_one_scale_and_keep_thin_strokes(tmp_path):
    mask = blobs(0)
    strokes = np.full((384, 384), 255, np.uint8)
    strokes[100], strokes[:, 201] = 0, 1
    save_calibrated(tmp_path / "images/a.tif", painted(mask), 2)
    save_calibrated(tmp_path / "images/b.tif", painted(np.kron(mask, np.ones((4, 4), int))), 0.5)
    save(tmp_path / "masks/a.png", mask), save(tmp_path / "masks/b.png", strokes)
    found = training_set(tmp_path / "images", tmp_path / "masks")
    fine = found.examples[1]
    assert (found.input_spec.pixel_size, fine.shape) == (PixelSize(2, 2, "um"), (96, 96))
    assert np.mean((fine.image().read(Window.whole((96, 96))).values[..., 0] > 125) == mask) == 1
    assert (labels_of(fine)[25, :50] == 0).all()
    assert (labels_of(fine)[30:, 50] == 1).all()


def test_a_scale_too_far_from_the_models_is_refused(tmp_path):
    header = open_image(save_calibrated(tmp_path / "x.tif", GREY, 100)).header
    with pytest.raises(LimitError, match="--pixel-size"):
        InputSpec(pixel_size=PixelSize(1, 1, "um")).working_shape(header, "x")


@pytest.mark.parametrize("shape", [(19, 23), (101, 90), (30, 200)])
def test_rescaled_windows_are_parts_of_the_whole(monkeypatch, shape):
    values = np.where(blobs(0, SHAPE), np.nan, GREY).astype("f")
    raster = rescaled.at_size(open_image(values).planes[0], shape)
    whole = raster.read(Window.whole(shape))
    assert 0.3 < whole.valid.mean() < 0.95
    assert whole.values[whole.valid].mean() == pytest.approx(np.nanmean(values), rel=0.03)
    monkeypatch.setattr(rescaled, "_MOST_PIXELS_READ", 200)
    for tile in cut_tiles(shape, 16):
        part, expected = raster.read(tile.core), whole.crop(tile.core.slices)
        assert_allclose(part.unit_values(), expected.unit_values(), atol=0.5)


def test_a_resolution_unit_of_0_is_none(tmp_path):
    with tifffile.TiffFile(save(tmp_path / "x.tif", GREY), mode="r+") as tiff:
        tiff.pages[0].tags["ResolutionUnit"].overwrite(0)
    assert open_image(tmp_path / "x.tif").header.resolution_unit == 1


KIND = InputSpec("uint16", 9.0, ("a", "b"), (2.0, 3.0), (-1.0, 0.0), PixelSize(1, 2, "nm"), -5.0)


def test_the_kind_of_image_is_saved_whole():
    assert InputSpec.read(Record(KIND.record(), None), 2) == KIND


@pytest.mark.parametrize(
    "change",
    [
        {"storage": "object"},
        {"channel_names": ["a"]},
        {"scales": [0, 1]},
        {"offsets": [np.nan, 1]},
        {"pixel_size": {"across": 0, "down": 1, "unit": "um"}},
        {"pixel_size": {"across": 1, "down": 1, "unit": "pixel"}},
    ],
)
def test_a_damaged_kind_is_refused(change):
    with pytest.raises(ValueError, match=next(iter(change))):
        InputSpec.read(Record(KIND.record() | change, None), 2)
