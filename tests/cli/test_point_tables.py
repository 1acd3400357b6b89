"""`evaluate` reads reference points from CSV files, however they were saved."""

from pathlib import Path

import numpy as np
import pytest
from rasterio import warp
from rasterio.transform import from_origin

import hmfseg
from tests.cli.scenes import error_of, run, run_json, save
from tests.io.scenes import save_geo

CRS = "EPSG:32616"
MAPPED = np.random.default_rng(0).integers(1, 4, (40, 50)).astype(np.uint8)
ROWS, COLUMNS = np.divmod(np.arange(7, 2000, 83), 50)
X, Y = 499_002.5 + 5 * COLUMNS, 4_481_997.5 - 5 * ROWS
LON, LAT = np.round(warp.transform(CRS, "EPSG:4326", X, Y), 7)
TRUTH = np.append(MAPPED[ROWS, COLUMNS][:20], MAPPED[ROWS, COLUMNS][20:] % 3 + 1)  # 20 of 25 agree


@pytest.fixture(autouse=True)
def _map(in_tmp_path):
    save_geo(Path("map.tif"), MAPPED, CRS, from_origin(499_000, 4_482_000, 5, 5))


def table(header, row, x=X, y=Y):
    cells = zip(x, y, TRUTH, MAPPED[ROWS, COLUMNS], strict=True)
    lines = (row.format(x=x, y=y, t=t, m=m, n=n) for n, (x, y, t, m) in enumerate(cells))
    return "\n".join([header, *lines, ""])


def german(text):
    return text.translate({ord("."): ",", ord(","): "."})


def write(text):
    Path("points.csv").write_bytes(text.encode())
    return "evaluate", "map.tif", "points.csv"


TABLES = {
    "plain": table("lon,lat,class", "{x},{y},{t}", LON, LAT),
    "latitude first": table("Latitude (°N), Longitude (°E), Cover", "{y}, {x}, {t}", LON, LAT),
    "Excel": "\ufeff" + german(table("Lat;Long;Class", "{y};{x};{t}\r", LON, LAT)) + ";;\r\n\r\n",
    "quoted commas": table("lon,lat,class", '"{x}";"{y}";{t}', LON, LAT).translate(
        {46: 44, 59: 44}
    ),
    "titled": "Field visit, June\n\nsep=;\n" + table("x;y;crop;height", "{x};{y};{t};1.{m}"),
    "thousands": table("Easting (m),Northing (m),class", '"{x:,}","{y:,}",{t}'),
    "German thousands": german(table("X;Y;class", "{x:,};{y:,};{t}")),
    "ArcGIS": table("OBJECTID\tClassified\tGrndTruth\tPOINT_X\tPOINT_Y", "{n}\t{m}\t{t}\t{x}\t{y}"),
    "QGIS in degrees": table("X,Y,id,class", "{x},{y},{n},{t}", LON, LAT),
    "WKT": table("WKT,class", '"POINT ({x} {y})",{t}'),
    "pandas": table(",x,y,map_class,reference", "{n},{x},{y},{m},{t}.0"),
    "a column of EPSG": table(
        "x,y,epsg,class", "{x},{y},3857,{t}", *warp.transform(CRS, 3857, X, Y)
    ),
}


@pytest.mark.parametrize("name", TABLES)
def test_every_form_gives_the_same_points(name):
    found = run_json(*write(TABLES[name]))
    assert (found["pixels"], found["accuracy"]) == (25, 0.8)


def test_an_inferred_system_is_named_and_an_unknown_one_is_asked_for():
    assert "read as EPSG:32616" in run(*write(table("x,y,class", "{x},{y},{t}"))).stdout
    command = write(table("x,y,class", "{x},{y},{t}", *warp.transform(CRS, 3857, X, Y)))
    assert "coordinate system" in (error := error_of(*command))
    assert "--crs, which is EPSG:32616 for map.tif" in error
    assert run_json(*command, "--crs", "EPSG:3857")["accuracy"] == 0.8
    assert hmfseg.evaluate("map.tif", "points.csv", crs=3857).accuracy == 0.8
    for wrong in "EPSG:999999", "map.tif", "UTM":
        assert "no known coordinate system" in error_of(*command, "--crs", wrong)
    assert "--crs is for" in error_of("evaluate", "map.tif", "map.tif", "--crs", 3857, exit_code=2)


def test_points_off_the_map_or_with_no_class_are_counted():
    command = write(table("x,y,class", "{x},{y},{t}") + "400000,4400000,1\n499001,4481999,NA\n")
    assert "--crs" in error_of(*command)
    found = run_json(*command, "--crs", "map")["area_estimates"]
    assert (found["points"], found["points_left_out"], found["points_without_class"]) == (25, 1, 1)


def test_a_micrograph_takes_pixels():
    save("map.png", MAPPED)
    write(table("x,y,class", "{x},{y},{t}", COLUMNS, ROWS))
    assert run_json("evaluate", "map.png", "points.csv")["accuracy"] == 0.8
    write(TABLES["plain"])
    assert "no image is georeferenced" in error_of("evaluate", "map.png", "points.csv")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header"),
        ("a,b,class\n1,2,3\n", "no header"),
        ("x,y,class\n\n", "no points"),
        ("lon,lat,class\n-87.01,40.48,1\n,40.48,2\n", "line 3 has the coordinate ''"),
        ("lon,lat,class\n87°0'40\"W,40.48,1\n", "line 2 has the coordinate"),
        ("lon,lat,class\n-87,01,40,48,1\n", "line 2 has more cells"),
        ("lon,lat,class\n499100,4481900,1\n", "call the columns x and y"),
        ("lon,lat,class\n40.48,-87.01,1\n", "outside every image"),
        ("x;y;class\n499.100;481.900;1\n", "may be decimal"),
        ("x,y,point_x,class\n1,2,3,4\n", "both x and point_x"),
        ("x,y,class,class\n1,2,3,4\n", "two columns named class"),
        ("x,y,map_class,truth\n499100,4481900,1,\n", "none of its attributes"),
        ("x,y\n499100,4481900\n", "no column for the true class"),
    ],
)
def test_a_bad_table_is_named_with_the_cause(text, cause):
    assert cause in (error := error_of(*write(text)))
    assert "points.csv" in error


@pytest.mark.parametrize("encoding", ["cp1252", "cp1251", "utf-16"])
def test_a_table_is_read_in_the_encodings_of_excel(encoding):
    text = table("x;y;class;note", "{x};{y};{t};§ {n}°")
    Path("points.csv").write_bytes(text.encode(encoding))
    assert hmfseg.evaluate("map.tif", "points.csv", class_field="class").accuracy == 0.8


@pytest.mark.filterwarnings("ignore::hmfseg.UnfamiliarWarning")
def test_a_name_in_a_guessed_encoding_must_be_a_class_of_the_map():
    Path("classes.csv").write_text("value,name\n1,forêt\n2,pré\n3,eau\n", "utf-8")
    model = hmfseg.train(50 * MAPPED, MAPPED, legend="classes.csv", emission="gaussian", jobs=1)
    model.segment(50 * MAPPED).save("named.tif")
    Path("points.csv").write_bytes("x,y,class\n5,5,forêt\n9,9,pré\n".encode("cp1252"))
    assert run_json("evaluate", "named.tif", "points.csv")["area_estimates"]["points"] == 2
    Path("points.csv").write_bytes("x,y,class\n499100,4481900,forêt\n".encode("cp1252"))
    assert "CSV UTF-8" in error_of("evaluate", "map.tif", "points.csv")
