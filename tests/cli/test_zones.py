"""`measure --zones`, against shapely's test of each pixel's centre."""

import csv
import json
import math
from pathlib import Path

import numpy as np
import pytest
import shapely
from PIL import Image
from pyogrio import raw
from rasterio import warp
from rasterio.transform import from_origin
from roifile import ImagejRoi, roiwrite

import hmfseg
from hmfseg.batch import shared_ground
from tests.cli.scenes import error_of, run, save, write_training_set
from tests.io.scenes import save_geo

pytestmark = pytest.mark.usefixtures("in_tmp_path")

CRS, LEFT, TOP = "EPSG:32633", 500_000, 5_000_000
MAPPED = np.random.default_rng(0).integers(1, 4, (60, 30), np.uint8).repeat(10, 0).repeat(7, 1)
ZONES = {  # in pixels
    "=ring": shapely.Point(80.3, 250.1).buffer(70, 64) - shapely.Point(90, 260).buffer(20.2),
    "007": shapely.Polygon([(10.2, 20.3), (200.1, 300.7), (30.6, 590.2)]),  # over the ring
    "<isles>": shapely.box(150, 10, 190, 50) | shapely.box(400, 10, 440, 130),
    "Ö, cut": shapely.box(180, 500, 240, 560),
    "abroad": shapely.box(900, 900, 950, 950),
}


def write_map(path, rows=slice(0, 600), values=MAPPED, **options):
    save_geo(
        Path(path), values[rows], CRS, from_origin(LEFT, TOP - 10 * rows.start, 10, 10), **options
    )


def write_zones(path, zones=ZONES, crs="EPSG:4326", **columns):
    def on_map(points):
        return np.transpose(warp.transform(CRS, crs, *(points * (10, -10) + (LEFT, TOP)).T))

    shapes = shapely.to_wkb(shapely.transform(list(zones.values()), on_map))
    columns = columns or {"district": list(zones), "people": [5.0] * len(zones)}
    cells = [
        np.array(own, object if isinstance(own[0], str) else float) for own in columns.values()
    ]
    raw.write(path, shapes, cells, list(columns), geometry_type="MultiPolygon", crs=crs)


def expected(zones=ZONES, values=MAPPED):
    rows, columns = np.indices(values.shape) + 0.5
    inside = {name: shapely.contains_xy(shape, columns, rows) for name, shape in zones.items()}
    return {
        (name, value): (values[own] == value).sum()
        for name, own in inside.items()
        for value in (1, 2, 3)
        if own.any()
    }


def measured(*arguments, **options):
    table = hmfseg.measure(*arguments, **options).zones
    keys = list(zip(table["zone"], table["value"], strict=True))
    assert len(set(keys)) == len(keys)
    return dict(zip(keys, table["pixels"], strict=True)), table


@pytest.mark.parametrize(
    ("name", "crs"), [("z.gpkg", "EPSG:3035"), ("z.geojson", "EPSG:4326"), ("z.shp", CRS)]
)
def test_zones_may_overlap_and_have_holes_and_parts(monkeypatch, name, crs):
    monkeypatch.setattr(shared_ground, "BAND_PIXELS", 1)
    write_map("map.tif")
    write_zones(name, crs=crs)
    pixels, table = measured("map.tif", zones=name)
    assert pixels == expected()
    assert np.array_equal(table["area"], 100 * table["pixels"])
    assert table["coverage"][::3].tolist() == [1, 1, 0.25, 0.5]


def test_the_command_writes_the_table_and_names_what_it_left_out():
    write_map("map.tif")
    write_zones("z.gpkg")
    text = run("measure", "map.tif", "-o", "out", "--zones", "z.gpkg").stdout
    assert "have no rows: abroad." in text
    assert "`coverage` shows: <isles>, Ö, cut." in text
    assert "&lt;isles&gt;" in Path("out/report.html").read_text("utf-8")
    with Path("out/zones.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0])[:6] == ["zone", "value", "class", "pixels", "area", "area_unit"]
    assert [row["zone"] for row in rows[::3]] == ["'=ring", "007", "<isles>", "Ö, cut"]
    assert [int(row["pixels"]) for row in rows] == list(expected().values())


def test_adjoining_maps_are_summed_and_shared_ground_counts_once():
    clouded, changed = MAPPED.copy(), MAPPED.copy()
    clouded[250:300], changed[200:250] = 0, 1
    write_map("maps/a.tif", slice(0, 300), clouded, nodata=0)
    write_map("maps/b.tif", slice(200, 600), changed, nodata=0)
    write_zones("z.gpkg")
    pixels, table = measured("maps", zones="z.gpkg", jobs=2)
    assert pixels == expected()
    assert table["image"][::3].tolist() == ["a.tif; b.tif", "a.tif; b.tif", "a.tif", "b.tif"]
    assert table["coverage"][:6] == pytest.approx([1] * 6, abs=0.002)


def test_two_dates_have_their_own_rows():
    write_map("maps/june.tif")
    write_map("maps/may.tif", values=MAPPED % 3 + 1)
    write_zones("z.gpkg")
    table = hmfseg.measure("maps", zones="z.gpkg").zones
    for name, values in ("june.tif", MAPPED), ("may.tif", MAPPED % 3 + 1):
        assert table["pixels"][table["image"] == name].tolist() == [
            *expected(ZONES, values).values()
        ]


def test_a_map_in_degrees_has_areas_on_the_ground():
    values = np.ones((600, 20), np.uint8)
    save_geo(Path("map.tif"), values, "+proj=longlat +R=6371000", from_origin(0, 60, 0.1, 0.1))
    features = [
        {"type": "Feature", "geometry": shapely.box(0, south, 1, south + 10).__geo_interface__}
        for south in (0, 50)
    ]
    Path("z.geojson").write_text(json.dumps({"features": features}))
    table = hmfseg.measure("map.tif", zones="z.geojson").zones
    sines = np.sin(np.radians([[0, 10], [50, 60]]))
    assert table["zone"].tolist() == ["1", "2"]
    assert table["area"] == pytest.approx(6371e3**2 * math.radians(1) * np.diff(sines)[:, 0], 1e-4)


def test_a_country_on_the_far_side_of_the_earth_is_no_zone():
    write_map("map.tif")
    shapes = {"near": shapely.box(14, 44, 16, 46), "far": shapely.box(-175, -10, -155, 10)}
    features = [
        {"type": "Feature", "properties": {"name": name}, "geometry": shape.__geo_interface__}
        for name, shape in shapes.items()
    ]
    Path("z.geojson").write_text(json.dumps({"features": features}))
    assert set(hmfseg.measure("map.tif", zones="z.geojson").zones["zone"]) == {"near"}


def test_the_field_chooses_the_names_and_equal_names_are_one_zone():
    write_map("map.tif")
    write_zones("z.gpkg", code=list("abcde"), title=list("vwxyz"), state=[7, 7, 8, math.nan, 8])
    assert "code (a), title (v), state (7)" in error_of(
        "measure", "map.tif", "-o", "out", "--zones", "z.gpkg"
    )
    first, second, third, fourth, _ = ZONES.values()
    pixels, _ = measured("map.tif", zones="z.gpkg", zone_field="STATE")
    assert pixels == expected({"7": first | second, "8": third, "shape 4": fourth})
    with pytest.raises(hmfseg.HmfsegError, match="no attribute 'nom'; it has code"):
        hmfseg.measure("map.tif", zones="z.gpkg", zone_field="nom")


def roi(name, left, top, right, bottom, **position):
    corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
    return ImagejRoi.frompoints(np.array(corners, "f4"), name=name, **position)


def test_each_micrograph_has_its_own_rois():
    Path("rois").mkdir()
    for name, left in ("a", 0), ("b", 40):
        save(f"maps/{name}.png", MAPPED)
        roiwrite(f"rois/{name}_RoiSet.zip", [roi("weld", left, 5, 99, 50), roi("base", 0, 0, 9, 9)])
    save("maps/c.png", MAPPED)
    table = hmfseg.measure("maps", zones="rois", pixel_size="2um").zones
    assert table["zone"][::3].tolist() == ["weld", "base"] * 2
    assert table["area"][6:9].tolist() == [4 * (MAPPED[5:50, 40:99] == v).sum() for v in (1, 2, 3)]
    assert set(table["area_unit"]) == {"um2"}
    assert len(set(hmfseg.measure("maps", zones="rois/a_RoiSet.zip").zones["image"])) == 3


def test_a_roi_runs_through_a_volume_or_lies_on_its_own_plane():
    stack = np.array([MAPPED, MAPPED % 3 + 1])
    roiwrite("z.zip", [roi("all", 0, 0, 30, 30), roi("second", 0, 0, 70, 10, z=1)])
    pixels, table = measured(stack, zones="z.zip", pixel_size="1,1,3um")
    assert pixels["all", 1] == (stack[:, :30, :30] == 1).sum()
    assert pixels["second", 1] == (stack[1, :10, :70] == 1).sum()
    assert np.array_equal(table["volume"], 3 * table["pixels"])
    by_plane = hmfseg.measure(stack, zones="z.zip", by_plane=True).zones
    assert by_plane["frame"][::3].tolist() == [1, 2, 2]


@pytest.mark.parametrize("orientation", [3, 6, 8])
def test_rois_lie_on_a_photo_as_it_is_stored(orientation):
    model = hmfseg.train(*write_training_set(Path()), emission="gaussian")
    exif = Image.Exif()
    exif[274] = orientation
    with Image.open("images/100.png") as photo:
        photo.save("turned.png", exif=exif)
    roi("corner", 0, 0, 80, 30).tofile("z.roi")
    plain, turned = (
        measured(model.segment(name), zones="z.roi")[0] for name in ("images/100.png", "turned.png")
    )
    assert turned == pytest.approx(plain, abs=60)


def test_zones_that_miss_the_map_are_an_error_and_nothing_is_written():
    def error(labels, zones):
        line = error_of("measure", labels, "-o", "out", "--zones", zones)
        assert zones in line
        return line

    write_map("map.tif")
    save("map.png", MAPPED)
    write_zones("far.gpkg", {"abroad": ZONES["abroad"]})
    assert "no zone overlaps map.tif" in error("map.tif", "far.gpkg")
    assert "no image is georeferenced" in error("map.png", "far.gpkg")
    write_zones("corner.gpkg", {"near": shapely.Polygon([(-90, 50), (50, -90), (-90, -90)])})
    assert "no zone overlaps a pixel's centre in map.tif" in error("map.tif", "corner.gpkg")
    assert "takes polygons" in error("map.tif", "map.png")
    assert "No such file" in error("map.tif", "missing.gpkg")
    assert not Path("out").exists()
