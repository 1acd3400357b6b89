"""Shapes through the commands: as truth, as reference points and as regions."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.transform import from_origin
from shapely import Point, box
from sklearn.metrics import cohen_kappa_score, f1_score

from hmfseg.measuring.adjusted import stratified_estimates
from tests.cli.scenes import error_of, read, run, run_json, save, scene, write_images
from tests.io.scenes import save_geo
from tests.io.shapes.drawings import feature, save_json, save_labelme, save_layer

pytestmark = pytest.mark.usefixtures("in_tmp_path")

# The worked example of Olofsson and others (2014): points by map class and true class, and pixels.
POINTS = np.array([[66, 0, 5, 4], [0, 55, 8, 12], [1, 0, 153, 11], [2, 1, 9, 313]])
MAPPED = np.array([200_000, 150_000, 3_200_000, 6_450_000])
HECTARES = [[21_158, 11_686, 285_770, 581_386], [6_158, 3_756, 15_510, 16_282]]


def test_the_worked_example_of_olofsson_and_others():
    found = stratified_estimates(POINTS, MAPPED * 0.09)
    assert_allclose(found.area, HECTARES, atol=1)
    assert_allclose(found.accuracy, [0.95, 0.02], atol=0.005)
    users = [[0.88, 0.73, 0.93, 0.96], [0.07, 0.10, 0.04, 0.02]]
    assert_allclose(found.users_accuracy, users, atol=0.005)
    assert_allclose(found.producers_accuracy[:, 0], [0.75, 0.21], atol=0.005)


def test_points_give_corrected_areas_over_every_map():
    """The same example at a thousandth of the pixels, with one tile on which no point fell."""
    labels = np.repeat(np.uint8([1, 2, 3, 4]), MAPPED // 1000).reshape(100, 100)
    save_geo(Path("maps/north.tif"), labels[:80])
    save_geo(Path("maps/south.tif"), labels[80:], transform=from_origin(500_000, 4_999_200, 10, 10))
    places = [np.argwhere(labels == i)[:n] for i, n in enumerate(POINTS.sum(axis=1), 1)]
    points = [Point(column + 0.5, row + 0.5) for row, column in np.concatenate(places)]
    truth = np.repeat([1, 2, 3, 4] * 4, POINTS.ravel())
    save_layer("points.gpkg", points, "EPSG:4326", truth=truth)

    report = run_json("evaluate", "maps", "points.gpkg", "--html", "page.html")
    areas = report["area_estimates"]
    found = [[row[key] * 0.9 for row in areas["classes"]] for key in ("area", "area_ci95")]
    assert_allclose(found, HECTARES, atol=1)
    assert (areas["area_unit"], areas["points"]) == ("m2", 640)
    mapped = np.repeat([1, 2, 3, 4], POINTS.sum(axis=1))
    assert report["kappa"] == pytest.approx(cohen_kappa_score(truth, mapped))
    assert_allclose(list(report["f1"].values()), f1_score(truth, mapped, average=None))
    assert "23,509 ± 6,842" in Path("page.html").read_text("utf-8")


def test_a_class_with_no_points_widens_every_interval():
    found = stratified_estimates(np.array([[30, 0], [0, 0]]), np.array([900.0, 100.0]))
    assert_allclose(found.area, [[900, 100], [98, 98]])


def test_names_in_shapes_find_their_values_in_the_labels():
    image, mask = scene(0)
    save("images/a.png", image)
    every = []
    for value, name in {3: "clay", 7: "moss", 200: "water"}.items():
        squares = np.argwhere(mask[::16, ::16] == value) * 16
        shapes = [(name, "rectangle", [(c, r), (c + 15, r + 15)]) for r, c in squares.tolist()]
        save_labelme(f"{name}.json", *shapes, size=mask.shape)
        every += shapes
    save_labelme("images/a.json", *every, size=mask.shape)
    assert (
        "moss"
        in run("train", "images", "images", "-o", "m.hmf", "--states", 3, "--block", 8).stdout
    )
    run("segment", "m.hmf", "images", "-o", "maps")
    report = run_json("evaluate", "maps", "images")
    assert (report["accuracy"], report["area_estimates"]) == (1, None)
    assert run_json("evaluate", "maps", "water.json", "--rest", "unlabelled")["accuracy"] == 1

    save("theirs/a.png", mask)
    assert "no class named like its own" in error_of("evaluate", "theirs", "images")
    assert run_json("evaluate", "theirs", "images", "--match")["accuracy"] == 1
    run("measure", "maps", "-o", "out", "--vectors", "geojson")
    assert run_json("evaluate", "maps", "out/a.geojson")["pixels"] == mask.size


def test_a_file_of_shapes_is_the_region_of_every_scene(model_file):
    save_geo(Path("images/a.tif"), scene(0)[0])
    save_geo(Path("images/far.tif"), scene(1)[0], transform=from_origin(600_000, 5e6, 10, 10))
    save_layer("plots.gpkg", [box(8, 4, 60, 50) - box(20, 20, 30, 30)], "EPSG:4326", a=[1], b=["x"])
    run("segment", model_file, "images", "-o", "out", "--region", "plots.gpkg")
    expected = np.zeros((64, 96), bool)
    expected[4:50, 8:60], expected[20:30, 20:30] = True, False
    assert_array_equal(read("out/a.tif") != 255, expected)
    assert (read("out/far.tif") == 255).all()
    line = error_of("segment", model_file, "images/far.tif", "-o", "o", "--region", "plots.gpkg")
    assert "plots.gpkg: by their coordinates, its shapes lie outside every image" in line


def test_regions_in_pixels_go_by_name(model_file):
    write_images("images/a.png", "images/b.png", "images/c.png")
    for name, width in (("a", 10), ("b", 20)):
        shapes = [box(0, 0, width, 10), Point(50, 50)]
        save_json(f"shapes/{name}.geojson", [feature(s, objectType="annotation") for s in shapes])
    line = error_of("segment", model_file, "images", "-o", "out", "--region", "shapes")
    assert "c.png: has no shapes in shapes" in line
    assert [(read(f"out/{name}.png") != 255).sum() for name in "ab"] == [100, 200]
    run("segment", model_file, "images", "-o", "all", "--region", "shapes/b.geojson")
    assert (read("all/c.png") != 255).sum() == 200

    images = [{"id": i, "file_name": f"{name}.png"} for i, name in enumerate("abc")]
    outlines = [[0, 0, side, 0, side, side, 0, side] for side in (3, 4, 5)]
    listed = [
        {"image_id": i, "category_id": 1, "segmentation": [o]} for i, o in enumerate(outlines)
    ]
    save_json("coco.json", {"images": images, "annotations": listed, "categories": [{"id": 1}]})
    run("segment", model_file, "images", "-o", "coco", "--region", "coco.json")
    assert [(read(f"coco/{name}.png") != 255).sum() for name in "abc"] == [9, 16, 25]
