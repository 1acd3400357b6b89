"""`--combine mosaic`: the georeferenced files of a folder are one scene."""

from pathlib import Path

import numpy as np
import pytest
import rasterio
from numpy.testing import assert_array_equal
from rasterio.vrt import WarpedVRT
from shapely import box

import hmfseg
from hmfseg.errors import InputError
from hmfseg.io.images.band_gaps import column_pieces
from hmfseg.windows import Window
from tests.cli.scenes import error_of, read, run, run_json, save, scene, summary
from tests.io.scenes import UTM
from tests.io.shapes.drawings import save_layer
from tests.scenes.ground import opened, pixels_of, save_at, save_warped

pytestmark = pytest.mark.usefixtures("in_tmp_path")
MOSAIC, QUICK = ("--combine", "mosaic"), ("--states", 3, "--block", 8, "--jobs", 1)
# Tiles are often called like bands. These overlap, and the first does not lie at the corner.
CUTS = {"A1": (20, 0, 64, 50), "B1": (0, 0, 30, 50), "B2": (0, 41, 64, 96)}


def cut(pixels, folder="site", **options):
    for name, ends in CUTS.items():
        save_at(f"{folder}/{name}.tif", pixels[Window(*ends).slices], *ends[:2], **options)


def test_the_labels_and_areas_are_those_of_the_uncut_scene(model_file):
    image = scene(0)[0]
    image[10:40, 35:60] = 0  # a black lake, which the cuts run through
    cut(image), save_at("whole.tif", image)
    run("segment", model_file, "site", "whole.tif", "-o", "out", *MOSAIC)
    with rasterio.open("out/site.tif") as found, rasterio.open("out/whole.tif") as whole:
        assert (found.transform, found.crs) == (whole.transform, whole.crs)
        assert_array_equal(found.read(), whole.read())
    areas = [row["area"] for row in summary()]
    assert areas[: len(areas) // 2] == areas[len(areas) // 2 :]
    scores = run_json("score", model_file, "site", "whole.tif", *MOSAIC)["images"]
    assert scores[0]["log_likelihood"] == scores[1]["log_likelihood"]
    labels = hmfseg.load(model_file).segment("site", combine="mosaic").labels
    assert_array_equal(labels, read("out/whole.tif"))


@pytest.mark.parametrize("gap", ["nodata", "nan", "one band", "mask", "alpha", "collar"])
def test_a_gap_is_filled_from_the_next_scene_and_else_the_first_counts(gap):
    first, second = (
        scene(seed)[0].astype("f4" if gap in ("nan", "one band") else "u1") for seed in (0, 1)
    )
    hole = np.zeros((64, 96), bool)
    hole[:20, 30:] = True
    expected, shown = np.where(hole[..., None], second, first), np.uint8(255) * ~hole
    first[hole, : 1 if gap == "one band" else 3] = (
        np.nan if first.dtype == "f4" else gap != "collar"
    )
    options = {
        "nodata": {"nodata": 1},
        "mask": {"mask": shown},
        "alpha": {"alpha": "yes", "photometric": "rgb"},
    }
    save_at(
        "site/a.tif", np.dstack([first, shown]) if gap == "alpha" else first, **options.get(gap, {})
    )
    save_at("site/b.tif", second)
    found = pixels_of("site", "mosaic")
    assert found.valid is None
    assert_array_equal(found.values, expected)


def test_scenes_of_band_files_fill_one_anothers_clouds():
    cloudy = np.indices((64, 96))[1] < np.reshape([40, 10], (2, 1, 1))
    for seed, name in enumerate(("site/may/LC08_a", "site/z/LC08_b")):
        for band in range(3):
            save_at(f"{name}_B{band + 1}.TIF", scene(seed)[0][..., band])
        quality = np.where(cloudy[seed], 22280, 21824).astype(np.uint16)
        save_at(f"{name}_QA_PIXEL.TIF", quality)
    expected = np.where(cloudy[0, ..., None], scene(1)[0], scene(0)[0])
    for _ in ("a folder each", "all in one"):
        found = pixels_of("site", "mosaic")
        assert_array_equal(found.valid, ~cloudy[1])
        assert_array_equal(found.values[found.valid], expected[found.valid])
        assert pixels_of("site", "mosaic", nodata="none").valid is None
        for file in list(Path("site").glob("*/*")):
            file.rename(f"site/{file.name}")


@pytest.mark.parametrize("other", ["order", "float", "int16", "offset", "reflectance", "8 bits"])
def test_scenes_are_brought_to_the_same_bands_and_numbers(other):
    counts = scene(0)[0].astype(np.uint16) * (257 if other == "8 bits" else 20)
    east, own = counts[:, 48:], {"descriptions": ("r", "g", "b")}
    if other in ("offset", "reflectance"):
        own["scales"] = (1e-4,) * 3
    pixels, stated = {
        "order": (east[..., ::-1], {"descriptions": ("B", "G", "R")}),
        "float": (east.astype("f4"), {}),
        "int16": (east.astype("i2"), {}),
        "offset": (east + 1000, own | {"offsets": (-0.1,) * 3}),
        "reflectance": (east.astype("f4") / 10_000, {}),
        "8 bits": ((east // 257).astype("u1"), {}),
    }[other]
    save_at("site/a.tif", counts[:, :48], then=own)
    save_at("site/b.tif", pixels, left=48, then=stated)
    assert_array_equal(pixels_of("site", "mosaic").values, counts)


@pytest.mark.parametrize("crs", ["EPSG:32634", "EPSG:4326", "EPSG:32633"])
def test_a_scene_off_the_grid_is_resampled_as_gdal_does_in_any_window(crs):
    image = scene(0, (96, 160))[0]
    save_at("site/b.tif", image[:, :100])
    save_warped("site/a.tif", image[:, 90:], crs, 0.3, 90.3, nodata=0)
    file, found = opened("site", "mosaic"), pixels_of("site", "mosaic")
    grid = rasterio.Affine(*file.header.grid.transform)
    top, left = rasterio.transform.rowcol(grid, *UTM * (0.5, 0.5))
    assert_array_equal(found.values[top : top + 96, left : left + 100], image[:, :100])
    size = dict(zip(("height", "width"), file.header.shape, strict=True))
    with rasterio.open("site/a.tif") as source:
        warped = WarpedVRT(source, crs="EPSG:32633", transform=grid, tolerance=1e-6, **size).read()
    east = np.s_[:, left + 100 :]
    assert np.mean(found.values[east] == np.moveaxis(warped, 0, 2)[east]) > 0.999
    window = Window(7, 85, 71, 133)
    assert_array_equal(file.planes[0].read(window).values, found.values[window.slices])
    assert "a.tif: has another grid" in file.stored.notes[0]


def test_bands_that_are_named_in_words_are_no_scenes():
    image = scene(0)[0]
    for band, name in enumerate(("blue", "nir", "red")):
        save_at(f"site/a/{name}.tif", image[:, :50, band])
        save_at(f"site/b/{name}.tif", image[:, 50:, band], left=50)
    assert_array_equal(pixels_of("site", "mosaic").values, image)


def test_a_large_window_is_read_in_pieces_that_join_exactly():
    image = scene(0, (700, 1900))[0]
    save_at("site/a.tif", image[:, :801]), save_at("site/b.tif", image[:, 801:], left=801)
    window = Window(3, 130, 699, 1890)
    assert len(column_pieces(window)) > 2
    assert_array_equal(opened("site", "mosaic").planes[0].read(window).values, image[window.slices])


def test_ground_between_scenes_is_a_gap_and_no_file_stays_open():
    resource = pytest.importorskip("resource")
    for number in range(80):
        save_at(f"site/{number}.tif", np.full((4, 4), number + 1, np.uint8), left=5 * number)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with Path("site/0.tif").open("rb") as file:
        resource.setrlimit(resource.RLIMIT_NOFILE, (file.fileno() + 60, limits[1]))
    try:
        found = pixels_of("site", "mosaic")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert_array_equal(found.valid[0], np.arange(399) % 5 < 4)
    assert_array_equal(found.values[0, ::5, 0], np.arange(80) + 1)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path, pixels: save_at(path, pixels[..., :2]), "has 2 bands, but"),
        (lambda path, pixels: save_at(path, pixels, then={"descriptions": "rgn"}), r"\(r, g, n\)"),
        (save, "has no georeferencing"),
        (lambda path, pixels: save_at(path, pixels, crs=None), "has no coordinate system"),
        (lambda path, pixels: save_at(path, pixels, 40_000, 40_000), "lies so far"),
    ],
)
def test_a_file_that_does_not_belong_is_named(write, cause):
    cut(scene(0)[0], then={"descriptions": "rgb"})
    write("site/odd.tif", scene(0)[0])
    with pytest.raises(InputError, match=rf"^site/odd\.tif: .*{cause}"):
        opened("site", "mosaic")


def test_training_takes_one_mask_or_a_mask_for_each_scene_or_shapes():
    image, mask = scene(0)
    cut(image), save_at("whole.tif", image), save_at("masks/site.tif", mask), cut(mask, "each")
    run("train", "whole.tif", "masks/site.tif", "-o", "whole.hmf", *QUICK)
    run("train", "site", "masks", "-o", "site.hmf", *QUICK, *MOSAIC)
    first, second = (hmfseg.load(f"{name}.hmf").segment(image) for name in ("whole", "site"))
    assert_array_equal(first.probabilities, second.probabilities)
    each = run_json("train", "site", "each", "-o", "each.hmf", *QUICK, *MOSAIC)
    assert each["training"]["images"] == 3
    save_layer("fields.gpkg", [box(30, 5, 60, 25), box(30, 35, 60, 60)], crop=["a", "b"])
    drawn = run_json("train", "site", "fields.gpkg", "-o", "drawn.hmf", *QUICK, *MOSAIC)
    assert drawn["training"]["images"] == 1


def test_each_folder_is_a_mosaic_and_a_bad_one_fails_alone(model_file):
    cut(scene(0)[0], "all/north"), cut(scene(1)[0], "all/south")
    save("all/south/photo.png", scene(0)[0])
    assert "photo.png" in error_of("segment", model_file, "all", "-o", "out", *MOSAIC)
    assert {row["image"] for row in summary()} == {"north"}
