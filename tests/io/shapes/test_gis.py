import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import shapely
from numpy.testing import assert_array_equal
from rasterio.features import rasterize
from rasterio.transform import from_origin
from shapely import LineString, Point, box

from hmfseg.errors import InputError
from tests.cli.scenes import error_of
from tests.io.scenes import save_geo
from tests.io.shapes.drawings import (
    blank,
    counts,
    feature,
    names,
    save_json,
    save_layer,
    training_set,
)

pytestmark = pytest.mark.usefixtures("in_tmp_path")

RING = Point(18.3, 19.1).buffer(15) - Point(20, 18).buffer(6)
ISLANDS = shapely.union(Point(50, 8).buffer(5.2), shapely.Polygon([(28, 20.2), (70, 26), (41, 45)]))
TWO = [box(2, 2, 12, 12), box(20, 20, 40, 30)]


@pytest.fixture(autouse=True)
def _scene(in_tmp_path):
    save_geo(Path("images/a.tif"), np.ones((40, 60), np.uint8))


@pytest.mark.parametrize("crs", ["EPSG:32633", "EPSG:4326", "EPSG:3857"])
@pytest.mark.parametrize("name", ["x.gpkg", "x.shp", "x.geojson"])
def test_polygons_land_on_their_pixels_from_any_coordinate_system(name, crs):
    save_layer(name, [RING, ISLANDS], crs, id=[1, 2], cover=["forêt", "water"])
    expected = np.array(["", "forêt", "water"])[rasterize([(RING, 1), (ISLANDS, 2)], (40, 60))]
    assert_array_equal(names("images", name), [expected])


def test_a_zipped_shapefile_is_read():
    save_layer("parts/x.shp", TWO, cover=["a", "b"])
    assert counts(names("images", shutil.make_archive("x", "zip", "parts"))[0])["b"] == 200


def test_one_file_serves_many_scenes_and_a_named_file_its_own():
    for name, east in (("b", 500_300), ("far", 600_000)):
        moved = from_origin(east, 5_000_000, 10, 10)
        save_geo(Path(f"images/{name}.tif"), np.ones((40, 60), np.uint8), transform=moved)
    save_layer("x.gpkg", TWO, kind=[7, 0])
    found = training_set("images", "x.gpkg")
    assert (found.classes.values, found.images_without_mask) == ((0, 7), ("images/far.tif",))
    assert [counts(plane)["class 0"] for plane in names("images", "x.gpkg")] == [200, 100]
    save_layer("each/a.gpkg", TWO, kind=[7, 0])
    assert len(names("images", "each")) == 1


def test_lines_and_points_are_strokes_and_rest_is_a_choice():
    save_layer("x.gpkg", [LineString([(3.5, 5.5), (22.5, 9.5)]), Point(40.9, 30.9)], c=["a", "b"])
    (plane,) = names("images", "x.gpkg")
    assert (counts(plane), plane[30, 40]) == ({"": 2379, "a": 20, "b": 1}, "b")
    assert counts(names("images", "x.gpkg", rest="background")[0])["background"] == 2379


def test_the_class_is_the_only_attribute_that_can_be_one():
    shapes = [box(10 * i, 0, 10 * i + 5, 5) for i in range(4)]
    others = {"id": [1, 2, 3, 4], "size": [0.5, 0.5, 1, 2], "by": ["me"] * 4}
    save_layer("one.gpkg", shapes, use=["a", "a", "b", None], **others)
    assert counts(names("images", "one.gpkg")[0]) == {"": 2325, "a": 50, "b": 25}
    save_layer("two.gpkg", shapes, use=list("aabb"), year=[2020, 2021] * 2, **others)
    with pytest.raises(InputError, match=r"use \(a, b\), year \(2020, 2021\); .* --class-field"):
        names("images", "two.gpkg")
    assert training_set("images", "two.gpkg", class_field="YEAR").classes.values == (2020, 2021)
    for field, cause in (("crop", "no attribute 'crop'; it has use"), ("size", "it holds 0.5")):
        with pytest.raises(InputError, match=cause):
            names("images", "two.gpkg", class_field=field)


def test_a_legend_gives_names_their_values_and_numbers_their_names():
    Path("classes.csv").write_text("index,name\n4,Water\n9,Forest\n")
    save_layer("x.gpkg", TWO, text=["forest", "water"], code=[9, 4])
    for field in ("text", "code"):
        classes = training_set("images", "x.gpkg", class_field=field).classes
        assert (classes.values, classes.names) == ((4, 9), ("Water", "Forest"))


def test_geojson_in_pixels_goes_by_name_and_either_way_up():
    blank("plain/a.png", "plain/b.png")
    for name, sign in (("a", 1), ("b", -1)):
        shapes = [shapely.transform(one, lambda points, s=sign: points * (1, s)) for one in TWO]
        save_json(
            f"shapes/{name}.geojson", [feature(s, c=name + str(i)) for i, s in enumerate(shapes)]
        )
    assert [plane[25, 30] for plane in names("plain", "shapes")] == ["a1", "b1"]
    assert counts(names("plain/a.png", "shapes")[0]) == {"": 2100, "a0": 100, "a1": 200}


def test_what_cannot_be_used_is_named_with_its_cause(monkeypatch):
    blank("plain/a.png")
    save_layer("far.gpkg", [box(900, 0, 910, 5), box(950, 0, 960, 5)], c=["a", "b"])
    save_layer("x.shp", TWO, c=["a", "b"])
    Path("x.shx").unlink()
    save_layer("x.geojson", TWO, "EPSG:4326", c=["a", "b"])
    Path("cut.geojson").write_text(Path("x.geojson").read_text()[:300])
    Path("cut.gpkg").write_bytes(Path("far.gpkg").read_bytes()[:2000])
    Path("text.gpkg").write_text("not a database")
    save_json("none.geojson", {"type": "FeatureCollection", "features": []})
    for images, masks, cause in [
        ("images", "far.gpkg", "outside every image"),
        ("plain", "x.geojson", "no image is georeferenced"),
        ("images", "x.shp", ".shx file is missing"),
        ("images", "cut.geojson", "damaged"),
        ("images", "cut.gpkg", "damaged"),
        ("images", "text.gpkg", "is not a .gpkg file"),
        ("images", "none.geojson", "holds no shapes"),
        ("images", "gone.gpkg", "cannot be read"),
    ]:
        line = error_of("train", images, masks, "-o", "m.hmf")
        assert line.startswith(f"Error: {masks}: ")
        assert cause in line
    monkeypatch.setitem(sys.modules, "pyogrio", None)
    assert 'pip install ".[formats]"' in error_of("train", "images", "far.gpkg", "-o", "m.hmf")
    assert len(names("images", "x.geojson")) == 1


def test_names_take_the_codes_that_go_with_them():
    shapes = [*TWO, box(50, 0, 55, 5)]
    save_layer("x.gpkg", shapes, name=["oak", "ash", "oak"], code=[11, 42, 11], id=[1, 2, 3])
    classes = training_set("images", "x.gpkg", class_field="name").classes
    assert (classes.values, classes.names) == ((11, 42), ("oak", "ash"))


@pytest.mark.parametrize("name", ["!new/x.gpkg", "a!b/x;1.shp", "why?/x.gpkg"])
def test_a_path_is_no_url(name):
    save_layer(f"plain/x{Path(name).suffix}", TWO, cover=["a", "b"])
    Path(name).parent.mkdir()
    for part in Path("plain").iterdir():
        part.rename(Path(name).with_suffix(part.suffix))
    assert counts(names("images", name)[0])["b"] == 200
