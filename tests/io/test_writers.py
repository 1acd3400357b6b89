import pickle

import numpy as np
import pytest
import rasterio
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from hmfseg.classes import Classes
from hmfseg.errors import OutputError
from hmfseg.io.atomic import replacing
from hmfseg.io.format_table import PNG, TIFF
from hmfseg.io.formats.tiff import writer as tiff_writer
from hmfseg.io.images.header import Grid, Header
from hmfseg.io.maps import rendering, specs
from hmfseg.io.maps.writing import open_map
from hmfseg.io.opening import open_image
from hmfseg.pixels import Pixels
from hmfseg.windows import Window, cut_tiles
from tests.io.files import (
    COLOURS,
    GREY,
    REGIONS,
    SHAPE,
    labels_of,
    regions,
    save,
    training_set,
    with_values,
)

CLASSES = Classes(
    (3, 7, 200), ("<b>", "é & $x$", "=1+1"), ((9, 9, 99), (200, 0, 0), (0, 99, 0)), 255
)
LARGE = (600, 700)
GRID = Grid(rasterio.CRS.from_epsg(32633).to_wkt(), (10, 0, 5e5, 0, -10, 4e6))
LABELS = CLASSES.to_values(regions(LARGE))
PROBABILITIES = np.random.default_rng(0).dirichlet([1, 1, 1], LARGE).astype(np.float32)


def write(path, form, planes, size=256, valid=None, step=1):
    path = path.with_name(path.name + form.suffix)
    with open_map(path, form) as add:
        for number, plane in enumerate(planes):
            for tile in cut_tiles(form.header.shape, size)[::step]:
                part = tile.core.slices
                piece = form.encode(
                    number, tile.core, plane[part], None if valid is None else valid[part]
                )
                add(pickle.loads(pickle.dumps(piece)))
    return path


def test_a_png_has_the_users_values_in_colour(tmp_path):
    header = open_image(save(tmp_path / "x.png", LABELS, dpi=(5080, 2540))).header
    labels = np.where(np.eye(*LARGE), 255, LABELS)
    with Image.open(write(tmp_path / "y", specs.label_spec(CLASSES, header), [labels])) as picture:
        assert_array_equal(picture, labels)
        assert picture.convert("RGB").getpixel((699, 0)) == CLASSES.colours[1]
        assert picture.info["dpi"] == pytest.approx((5080, 2540))


@pytest.mark.parametrize("is_big", [False, True])
@pytest.mark.parametrize("size", [256, 512, 1024])
@pytest.mark.parametrize(
    "transform", [rasterio.Affine(10, 0, 5e5, 0, -10, 4e6), rasterio.Affine(8, 6, 5e5, 6, -8, 4e6)]
)
def test_gdal_reads_a_geotiff_in_the_same_place(tmp_path, monkeypatch, transform, size, is_big):
    if is_big:
        monkeypatch.setattr(tiff_writer, "_MOST_CLASSIC_BYTES", 0)
    crs = rasterio.CRS.from_proj4("+proj=laea +lat_0=52.5 +lon_0=11 +ellps=GRS80 +units=m")
    profile = {"height": 600, "width": 700, "count": 1, "dtype": "uint8", "endianness": "big"}
    with rasterio.open(tmp_path / "x.tif", "w", crs=crs, transform=transform, **profile) as scene:
        scene.write(LABELS, 1)
    image = open_image(tmp_path / "x.tif")
    path = write(tmp_path / "y", specs.label_spec(CLASSES, image.header), [LABELS], size, step=-1)
    with rasterio.open(path) as result, rasterio.open(tmp_path / "x.tif") as scene:
        assert (result.crs, result.transform, result.nodata) == (scene.crs, transform, 255)
        assert result.colormap(1)[7] == (200, 0, 0, 255)
        assert result.tags(1)["CLASS_7"] == "é & $x$"
        assert not result.overviews(1)
        assert_array_equal(result.read(1), LABELS)
    assert (image.header.pixel_area, image.header.area_unit) == (
        pytest.approx(100, rel=0.01),
        "m2",
    )
    with tifffile.TiffFile(path) as tiff:
        assert tiff.is_bigtiff == is_big


def test_georeferenced_probabilities_are_named_bands_with_nan_where_there_is_no_data(tmp_path):
    valid = np.eye(*LARGE) == 0
    form = specs.probability_spec(CLASSES, Header(LARGE, grid=GRID))
    with rasterio.open(write(tmp_path / "y", form, [PROBABILITIES], valid=valid)) as result:
        assert result.descriptions == CLASSES.names
        expected = np.where(valid[..., None], PROBABILITIES, np.nan)
        assert_allclose(np.moveaxis(result.read(), 0, 2), expected, atol=1e-5)


def test_confidence_is_floats_in_a_tiff_and_grey_in_a_png(tmp_path):
    confidence = PROBABILITIES.max(axis=2)
    both = [specs.confidence_spec(Header(LARGE, row)) for row in (TIFF, PNG)]
    tiff, png = (write(tmp_path / "y", form, [confidence]) for form in both)
    assert_allclose(tifffile.imread(tiff), confidence, atol=1e-5)
    with Image.open(png) as picture:
        assert_allclose(picture, confidence * 255, atol=0.501)


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "resolution": (2, 4), "metadata": {"unit": "um", "spacing": 3.0}},
        {
            "ome": True,
            "metadata": {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25, "PhysicalSizeZ": 3},
        },
        {"resolution": (2e4, 4e4), "resolutionunit": 3, "metadata": {}},
    ],
    ids=["ImageJ", "OME", "plain"],
)
@pytest.mark.parametrize("size", [256, 1024])
def test_a_stack_comes_out_as_a_stack_of_the_same_scale(tmp_path, options, size):
    options = options | {"metadata": options["metadata"] | {"axes": "TZCYX"}}
    source = save(tmp_path / "x.tif", np.zeros((2, 3, 2, 330, 340), np.uint8), **options)
    header = open_image(source).header
    labels = [np.roll(LABELS, -50 * plane, 1)[:330, :340] for plane in range(6)]
    path = write(tmp_path / "y", specs.label_spec(CLASSES, header), labels, size)
    with tifffile.TiffFile(path) as tiff:
        assert tiff.series[0].axes == "TZYX"
        assert_array_equal(tiff.asarray(), np.reshape(labels, (2, 3, 330, 340)))
    result = open_image(path)
    assert (result.header.pixel_area, result.header.area_unit) == (pytest.approx(1 / 8), "um2")
    assert result.header.calibration == header.calibration

    chances = [PROBABILITIES[plane : plane + 330, :340] for plane in range(6)]
    form = specs.probability_spec(CLASSES, header)
    first, second = (write(tmp_path / name, form, chances, size) for name in "pq")
    last = open_image(first).planes[5]
    assert_allclose(last.read(Window.whole(last.shape)).values, chances[5], atol=1e-5)
    assert (first.read_bytes() == second.read_bytes()) == ("ome" not in options)  # its identifier
    if "resolutionunit" not in options:
        assert open_image(first).header.channel_names == CLASSES.names


@pytest.mark.parametrize("row", [PNG, TIFF], ids=["png", "tiff"])
@pytest.mark.parametrize(
    ("mask", "option"),
    [
        (with_values(0, 255), None),
        (with_values(0, 1, 255), None),
        (with_values(0, 1, 255), "none"),
        (with_values(3, 700, 65535, dtype="u2"), None),
        (with_values(3, 255, 70000, dtype="u4"), None),
        (COLOURS[REGIONS], None),
        (np.pad(REGIONS[::4, ::4], [(0, 36), (0, 48)]), "none"),
    ],
)
def test_a_label_map_trains_unchanged(tmp_path, mask, option, row):
    found = training_set(GREY, mask, unlabelled=option)
    indices = labels_of(found.examples[0])
    indices[-2:] = 255
    form = specs.label_spec(found.classes, Header(SHAPE, row))
    again = training_set(GREY, write(tmp_path / "y", form, [found.classes.to_values(indices)]))
    for field in ("values", "names", "colours", "unlabelled"):
        assert getattr(again.classes, field) == getattr(found.classes, field)
    assert_array_equal(labels_of(again.examples[0]), indices)


@pytest.mark.parametrize("row", [PNG, TIFF], ids=["png", "tiff"])
@pytest.mark.parametrize("count", [36, 700])
def test_a_state_map_keeps_every_state(tmp_path, count, row):
    states = np.arange(GREY.size).reshape(SHAPE) % count
    path = write(tmp_path / "y", specs.state_spec(count, Header(SHAPE, row)), [states])
    assert_array_equal(tifffile.imread(path) if row == TIFF else Image.open(path), states)


def test_an_overlay_is_half_image_and_half_class():
    pixels = Pixels(np.array([[[1000], [1040], [1020]]], np.uint16))
    rgb = rendering.as_rgb(pixels, 1000 / 65535, 1040 / 65535)
    mixed = rendering.overlay(rgb, np.array([[1, 1, 255]], np.uint8), CLASSES.colours)
    assert_allclose(mixed, [[(100, 0, 0), (227, 127, 127), (64, 64, 64)]], atol=1)


@pytest.mark.parametrize("row", [PNG, TIFF], ids=["png", "tiff"])
def test_a_failure_leaves_the_earlier_file_and_nothing_else(tmp_path, row):
    form = specs.label_spec(CLASSES, Header(LARGE, row))
    path = write(tmp_path / "y", form, [LABELS])
    before = path.read_bytes()
    with pytest.raises(ValueError, match="do not add up"):
        write(tmp_path / "y", form, [LABELS], step=2)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)


def test_a_place_that_cannot_be_written_is_named(tmp_path):
    path = save(tmp_path / "file", b"") / "x.png"
    with pytest.raises(OutputError, match=r"x\.png: cannot be written"), replacing(path):
        pass
