import csv
import json
import sys
from pathlib import Path

import numpy as np
import pytest
import shapely
from PIL import Image
from pyogrio import raw
from rasterio import Affine
from rasterio.warp import transform_geom
from scipy import stats

from tests.cli.scenes import NAMES, contents, error_of, run, run_json, save, scene, summary
from tests.io.scenes import save_calibrated, save_geo

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def rows(name, folder="out", **wanted):
    with Path(folder, f"{name}.csv").open(encoding="utf-8-sig", newline="") as file:
        return [row for row in csv.DictReader(file) if wanted.items() <= row.items()]


def squares(*sides):
    """Squares of class 1 in a row; the first lies against the left edge."""
    labels = np.zeros((40, 100), np.uint8)
    for place, side in enumerate(sides):
        labels[5 : 5 + side, 25 * place : 25 * place + side] = 1
    return labels


def test_objects_and_fractions_by_subfolder():
    sides = {"a/1": (4, 10, 1), "a/2": (4, 12), "a/3": (), "b/1": (20,)}
    for name, each in sides.items():
        save(f"maps/{name}.png", squares(*each))
    report = run_json("measure", "maps", "-o", "out", "--pixel-size", "0.5um", "--min-size", 2)

    cut, whole = rows("objects", image="a/1.png", value="1")
    assert (cut["pixels"], cut["touches_border"]) == ("16", "true")
    assert whole.items() >= {"area": "25", "area_unit": "um2", "touches_border": "false"}.items()
    assert (whole["perimeter"], whole["centroid_x"], whole["centroid_y"]) == ("18", "15", "5")
    assert float(whole["diameter"]) == pytest.approx(np.sqrt(100 / np.pi))

    a, b = rows("fractions", value="1")
    shares = np.array([117, 160, 0]) / 4000  # the speck is still there
    high = stats.t.interval(0.95, 2, shares.mean(), stats.sem(shares))[1]
    assert [float(a[key]) for key in ("mean_fraction", "fraction_low", "fraction_high")] == (
        pytest.approx([shares.mean(), 0, high])
    )
    assert (a["folder"], a["images"], a["objects"], a["count"]) == ("a", "3", "4", "3")
    assert float(a["density"]) == pytest.approx(3 / (3 * 4000 * 0.25))
    assert (b["mean_fraction"], b["fraction_low"], b["d50"]) == ("0.1", "", "")
    assert [image["objects"] for image in report["images"]] == [2, 2, 0, 1]
    assert Path("out/report.html").read_text("utf-8").count("<svg") == 2


def test_every_form_of_map_gives_the_same_objects():
    labels = squares(4, 10, 7)
    colours = np.array([(0, 0, 0), (200, 30, 0)], np.uint8)
    save("grey.png", labels * 255)
    save("deep.tif", labels * np.uint16(3000))
    save("float.tif", labels.astype(np.float32))
    save("colour.png", colours[labels])
    picture = Image.fromarray(labels)
    picture.putpalette(colours.tobytes())
    picture.save("palette.png")
    for path in sorted(Path().iterdir()):
        run("measure", path, "-o", path.stem)
        found = rows("objects", path.stem)
        assert [row["pixels"] for row in found] == ["16", "49", "100", "3835"]
        assert {(row["area"], row["length_unit"]) for row in found} == {("", "px")}


def test_planes_are_measured_apart_and_are_not_separate_samples():
    save("stack.tif", np.stack([squares(4, 10), squares(4, 10)]))
    run("measure", "stack.tif", "-o", "out", "--vectors", "geojson")
    found = rows("objects", value="1")
    assert [(row["plane"], row["object"]) for row in found] == list(
        zip("1122", "1245", strict=True)
    )
    assert rows("fractions", value="1")[0].items() >= {"images": "1", "fraction_low": ""}.items()
    features = json.loads(Path("out/stack.geojson").read_text())["features"]
    assert features[-1]["geometry"]["plane"] == {"c": -1, "z": 1, "t": 0}


@pytest.mark.parametrize(
    ("write", "options"),
    [
        (lambda path, image: save_calibrated(path, image, 0.004), ["--format", "png"]),
        (lambda path, image: save_calibrated(path, image, 80), ["--format", "png"]),
        (save, ["--pixel-size", "2,3.5mm"]),
        (save_geo, ["--pixel-size", "3m"]),
        (
            lambda path, image: save_geo(path, image, "EPSG:4326", Affine(0.2, 0, 5, 0, -0.3, 70)),
            [],
        ),
    ],
)
def test_areas_are_those_of_the_summary(model_file, write, options):
    write(Path("a.tif"), scene(0)[0])
    extras = "--overlay", "--confidence", "--probabilities", "--state-map"
    run("segment", model_file, "a.tif", "-o", "maps", *extras, *options)
    assert len(run_json("measure", "maps", "-o", "out")["images"]) == 1
    for row in summary("maps"):
        found = rows("objects", value=row["value"], area_unit=row["area_unit"])
        assert {one["class"] for one in found} == {row["class"]}
        assert sum(float(one["area"]) for one in found) == pytest.approx(float(row["area"]), 1e-8)
    page = Path("out/report.html").read_text("utf-8")
    assert NAMES[1] not in page
    assert "[red]&lt;b&gt;" in page


def test_lengths_in_degrees_are_on_the_ground():
    save_geo(Path("a.tif"), squares(4, 11), "EPSG:4326", Affine(0.001, 0, 5, 0, -0.001, 60.01))
    run("measure", "a.tif", "-o", "out")
    (square,) = rows("objects", pixels="121")
    assert float(square["perimeter"]) == pytest.approx(20 * (55.8 + 111.4), rel=1e-3)
    assert abs(float(square["orientation"])) == pytest.approx(90, abs=0.01)
    assert float(square["centroid_x"]) == pytest.approx(5.0305)


def test_units_are_brought_to_one_and_maps_without_any_are_named():
    save_calibrated(Path("maps/a.tif"), squares(4, 10), 0.5)
    nanometres = {"imagej": True, "resolution": (1 / 500,) * 2, "metadata": {"unit": "nm"}}
    save("maps/b.tif", squares(4, 10), **nanometres)
    save("maps/c.png", squares(4, 20, 20))
    assert "c.png: has no size in um" in run("measure", "maps", "-o", "out").stderr
    (row,) = rows("fractions", value="1")
    assert (row["images"], float(row["density"]), row["d90"]) == ("3", 1.5 / 1000, "5.642")


def test_split_leaves_the_background_whole():
    down, across = np.ogrid[:60, :90]
    pair = (np.hypot(down - 30, across - 33) < 15) | (np.hypot(down - 30, across - 57) < 15)
    save("a.png", pair.astype(np.uint8))
    run("measure", "a.png", "-o", "out", "--split", "--vectors", "geojson")
    assert [row["value"] for row in rows("objects")] == ["1", "1", "0"]
    features = json.loads(Path("out/a.geojson").read_text())["features"]
    areas = [shapely.geometry.shape(feature["geometry"]).area for feature in features]
    assert areas == [int(row["pixels"]) for row in rows("objects")]
    assert features[0]["properties"]["classification"]["name"] == "class 1"


@pytest.mark.parametrize("down", [-100, 100])
def test_vectors_lie_where_the_map_does(down):
    labels = np.tile(squares(4, 10, 1), (1, 3))
    labels[15, 35] = 1  # joined by a corner
    save_geo(Path("a.tif"), labels, transform=Affine(100, 0, 700_000, 0, down, 7_000_000))
    for form in ("gpkg", "geojson"):
        run("measure", "a.tif", "-o", form, "--vectors", form, "--min-size", 2)
        about, _, shapes, (numbers, values, names, _) = raw.read(f"{form}/a.{form}")
        shapes, found = shapely.from_wkb(shapes), rows("objects", form)
        assert about["crs"] == {"gpkg": "EPSG:32633", "geojson": "EPSG:4326"}[form]
        assert shapely.is_valid(shapes).all()
        assert all(part.exterior.is_ccw for part in shapely.get_parts(shapes))
        listed = [(int(row["object"]), int(row["value"]), row["class"]) for row in found]
        assert list(zip(numbers, values, names, strict=True)) == listed
        for shape, row in zip(shapes, found, strict=True):
            back = shapely.geometry.shape(transform_geom(about["crs"], "EPSG:32633", shape))
            centre = float(row["centroid_x"]), float(row["centroid_y"])
            assert back.centroid.coords[0] == pytest.approx(centre, abs=0.01)
            assert back.area == pytest.approx(float(row["area"]))


def test_a_geopackage_of_pixels_or_of_no_objects_opens():
    save("a.png", squares(4))
    run("measure", "a.png", "-o", "out", "--vectors", "gpkg")
    assert shapely.from_wkb(raw.read("out/a.gpkg")[2][0]).bounds == (0, 5, 4, 9)
    run("measure", "a.png", "-o", "out", "--vectors", "gpkg", "--min-size", 10**6, "--overwrite")
    assert len(raw.read("out/a.gpkg")[2]) == len(rows("objects")) == 0


def test_bad_files_are_named_and_the_rest_measured():
    for name in "ab":
        save(f"maps/{name}.png", squares(4, 10))
    save("maps/photo.png", scene(0)[0])
    Path("maps/cut.png").write_bytes(Path("maps/a.png").read_bytes()[:-30])
    np.save("maps/other.npy", squares(4))
    report = run_json("measure", "maps", "-o", "out", "--vectors", "geojson", exit_code=1)
    assert [Path(one["path"]).stem for one in report["failed"]] == ["cut", "other", "photo"]
    assert len(contents("out")) == 5
    run("measure", "maps", "-o", "again", "--vectors", "geojson", "--jobs", 3, exit_code=1)
    assert contents("again") == contents("out")

    before = contents("out")
    assert "exists; add --overwrite" in error_of("measure", "maps", "-o", "out")
    assert "too many colours" in error_of("measure", "maps/photo.png", "-o", "out", "--overwrite")
    assert contents("out") == before


def test_a_missing_extra_is_one_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyogrio", None)
    save("a.png", squares(4))
    assert 'pip install ".[formats]"' in error_of(
        "measure", "a.png", "-o", "o", "--vectors", "gpkg"
    )
    run("measure", "a.png", "-o", "o", "--vectors", "geojson")


@pytest.mark.parametrize("side", [6, 20])
def test_instance_ids_are_objects_even_where_they_touch(side):
    ids = np.arange(1, side**2 + 1, dtype=np.uint16).reshape(side, side).repeat(3, 0).repeat(4, 1)
    save("maps/many.tif", np.pad(ids, 1))
    save("maps/few.png", np.pad(ids[:3, :8], 1))
    assert "instance ids" in run("measure", "maps", "-o", "out").stdout
    assert [row["pixels"] for row in rows("objects", value="1")] == ["12"] * (side**2 + 2)
    assert [row["class"] for row in rows("fractions")] == ["background", "object"]
    save("photo.tif", np.random.default_rng(0).integers(0, 60_000, (30, 30), np.uint16))
    assert "too many" in error_of("measure", "photo.tif", "-o", "photo")


def test_objects_says_that_a_few_numbers_are_instance_ids():
    save("a.png", np.pad(np.array([[3, 7, 8]], np.uint8).repeat(4, 0).repeat(5, 1), 2))
    run("measure", "a.png", "-o", "out", "--objects")
    assert [row["pixels"] for row in rows("objects", **{"class": "object"})] == ["20"] * 3
