import json
from pathlib import Path

import nibabel
import numpy as np
import pytest

from tests.cli.scenes import run, run_json, save, scene
from tests.cli.test_measure import rows, squares

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def boxes():
    """A box on the first plane, a whole one, and a speck."""
    labels = np.zeros((8, 20, 30), np.uint8)
    labels[:2, 2:6, 2:6] = labels[2:5, 10:14, 10:20] = labels[6, 3, 20] = 1
    return labels


def save_stack(path, labels, axes="ZYX", **scale):
    save(path, labels, imagej=True, resolution=(2, 2), metadata={"axes": axes, **scale})


def test_a_z_stack_gives_solids_in_the_units_of_its_file():
    save_stack("a.tif", boxes(), unit="um", spacing=2)
    run("measure", "a.tif", "-o", "out", "--min-size", 2)
    cut, whole = rows("objects", value="1")
    assert (cut["pixels"], cut["touches_border"]) == ("32", "true")
    expected = {"plane": "3", "pixels": "120", "volume": "60", "volume_unit": "um3"}
    expected |= {"area": "10", "area_unit": "um2", "perimeter": "", "touches_border": "false"}
    expected |= {"centroid_z": "7", "centroid_plane": "3", "extent_x": "5", "extent_z": "6"}
    assert whole.items() >= expected.items()
    assert float(whole["diameter"]) == pytest.approx(np.cbrt(360 / np.pi))
    (total,) = rows("fractions", value="1")
    assert (total["count"], total["density_unit"], total["d50"]) == ("1.5", "1/um3", "4.857")
    assert float(total["density"]) == pytest.approx(1.5 / (16 * 10 * 15))
    assert "a sphere of their volume" in Path("out/report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("scale", "area"), [({}, ""), ({"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}, "10")]
)
def test_a_stack_with_no_step_has_no_volume_in_units(scale, area):
    save("a.tif", boxes(), ome=True, metadata={"axes": "ZYX"} | scale)
    assert "No step between planes" in run("measure", "a.tif", "-o", "out").stdout
    expected = {"volume": "", "volume_unit": "", "length_unit": "px", "extent_x": "10"}
    assert rows("objects", pixels="120")[0].items() >= (expected | {"area": area}).items()
    assert rows("fractions")[0]["density_unit"] == "1/px3"
    run("measure", "a.tif", "-o", "given", "--pixel-size", "1,1,3nm")
    assert rows("objects", "given", pixels="120")[0]["volume"] == "360"


def test_a_step_makes_a_volume_of_unnamed_pages():
    save("a.tif", boxes())
    assert "plane by plane" in run("measure", "a.tif", "-o", "flat").stdout
    run("measure", "a.tif", "-o", "out", "--pixel-size", "1,1,3nm")
    assert [len(rows("objects", folder, value="1")) for folder in ("flat", "out")] == [6, 3]


@pytest.mark.parametrize(("axes", "planes"), [("TZYX", ["3", "11"]), ("ZTYX", ["5", "6"])])
def test_time_points_stay_separate(axes, planes):
    save("a.tif", np.stack([boxes()] * 2, axes.index("T")), ome=True, metadata={"axes": axes})
    run("measure", "a.tif", "-o", "out")
    found = rows("objects", pixels="120")
    assert [(row["frame"], row["plane"]) for row in found] == list(zip("12", planes, strict=True))


def test_a_nifti_and_a_folder_of_slices_give_the_same_solids():
    nibabel.Nifti1Image(boxes().T, np.diag([-0.5, 0.5, 2, 1])).to_filename("a.nii.gz")
    for number, plane in enumerate(boxes()):
        save(f"slices/z{5 * number}.png", plane)
    run("measure", "a.nii.gz", "-o", "out", "--vectors", "geojson")
    given = "--combine", "planes", "--pixel-size", "0.5,0.5,2mm", "--vectors", "geojson"
    run("measure", "slices", "-o", "other", *given)
    for folder, name in ("out", "a"), ("other", "slices"):
        found = [(row["volume"], row["volume_unit"]) for row in rows("objects", folder, value="1")]
        assert found == [("16", "mm3"), ("60", "mm3"), ("0.5", "mm3")]
        assert Path(folder, f"{name}.geojson").exists()


def test_the_step_that_segment_was_given_reaches_measure(model_file):
    save("a.tif", np.stack([scene(0)[0]] * 5))
    run("segment", model_file, "a.tif", "-o", "maps", "--pixel-size", "1,1,2um")
    run("measure", "maps", "-o", "out")
    assert sum(float(row["volume"]) for row in rows("objects")) == 2 * 5 * 64 * 96


def test_by_plane_gives_the_sections():
    save_stack("a.tif", boxes(), unit="um", spacing=2)
    run("measure", "a.tif", "-o", "out", "--by-plane")
    assert [row["plane"] for row in rows("objects", area="10")] == ["3", "4", "5"]
    assert "volume" not in rows("objects")[0]


def test_the_polygons_of_a_solid_share_its_number():
    labels = boxes()
    labels[3:5, 10:14, 14:16] = 0  # two legs
    save_stack("a.tif", labels, unit="um", spacing=2)
    run("measure", "a.tif", "-o", "out", "--vectors", "geojson", "--min-size", 2)
    features = json.loads(Path("out/a.geojson").read_text())["features"]
    found = [each["properties"] for each in features if each["properties"]["value"]]
    first, second = (int(row["object"]) for row in rows("objects", value="1"))
    assert [(each["object"], each["plane"], each["area"]) for each in found] == [
        *[(first, 1, 4), (first, 2, 4), (second, 3, 10)],
        *[(second, 4, 4), (second, 4, 4), (second, 5, 4), (second, 5, 4)],
    ]


def test_instance_ids_are_known_though_each_plane_shows_few():
    ids = np.zeros((16, 8, 24), np.uint16)
    ids[:, 2:6, 2:18] = np.arange(1, 33).reshape(8, 1, 4).repeat(2, 0).repeat(4, 2)
    save_stack("a.tif", ids)
    run("measure", "a.tif", "-o", "out")
    assert [row["pixels"] for row in rows("objects", **{"class": "object"})] == ["32"] * 32


def test_flat_maps_and_volumes_are_not_averaged_together():
    save_stack("maps/a.tif", boxes())
    save("maps/b.png", squares(4, 10))
    report = run_json("measure", "maps", "-o", "out", "--pixel-size", "1,1,1um")
    found = [(row["density_unit"], row["objects"]) for row in report["classes"] if row["value"]]
    assert found == [("1/um2", 2), ("1/um3", 3)]
    assert rows("objects", pixels="100")[0].items() >= {"area": "100", "volume": ""}.items()
    assert "(3D)" in Path("out/report.html").read_text("utf-8")
