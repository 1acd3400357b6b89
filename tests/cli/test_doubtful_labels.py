"""Labels that allow two readings get the right one or a question, and never a wrong number."""

import json
from pathlib import Path

import nibabel
import numpy as np
import pytest
import roifile
import tifffile

from tests.cli.scenes import error_of, run, run_json, save, scene
from tests.cli.test_honest_scores import iou_of_one, save_geo

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def squares(side=3):
    """Instance ids from 1, each a square of 36 pixels in a cell of 100."""
    ids = np.arange(1, side**2 + 1, dtype=np.uint8).reshape(side, side)
    return np.kron(ids, np.pad(np.ones((6, 6), np.uint8), 2))


OBJECTS = np.minimum(squares(), 1)


def save_with_nodata(path, labels):
    save(path, labels, extratags=[(42113, "s", 0, "0", True)])


def save_boxes(path, boxes, **more):
    """Squares, each given by its least x and y, its side and its attributes."""
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]])
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": [(corners * side + (x, y)).tolist()]},
            "properties": properties,
        }
        for x, y, side, properties in boxes
    ]
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(json.dumps({"type": "FeatureCollection", "features": features, **more}))


@pytest.mark.parametrize("command", ["measure a.png -o out", "evaluate a.png a.png"])
def test_a_map_with_no_labels_is_named(command):
    save("a.png", np.full((9, 9), 255, np.uint8))
    assert "a.png: every pixel is unlabelled" in error_of(*command.split(), "--unlabelled", 255)


def test_false_objects_on_nodata_are_asked_about():
    save_with_nodata("truth.tif", OBJECTS)
    save_with_nodata("map.tif", OBJECTS)
    assert iou_of_one("map.tif", "truth.tif") == 1
    assert run_json("evaluate", "map.tif", "truth.tif", "--unlabelled", "none")["accuracy"] == 1
    save("map.tif", np.ones_like(OBJECTS))
    assert "--unlabelled none" in error_of("evaluate", "map.tif", "truth.tif")
    assert iou_of_one("map.tif", "truth.tif", "--unlabelled", "none") == 0.36
    assert iou_of_one("map.tif", "truth.tif", "--unlabelled", 0) == 1


def test_false_objects_outside_shapes_of_one_class_are_asked_about():
    box = {"left": 2, "top": 2, "right": 8, "bottom": 8}
    roifile.ImagejRoi(roitype=roifile.ROI_TYPE.RECT, **box).tofile("a.roi")
    save("a.png", (squares() == 1).astype(np.uint8))
    assert iou_of_one("a.png", "a.roi") == 1
    save("a.png", OBJECTS)
    assert "--rest background" in error_of("evaluate", "a.png", "a.roi")
    assert iou_of_one("a.png", "a.roi", "--rest", "background") == pytest.approx(1 / 9)
    assert iou_of_one("a.png", "a.roi", "--rest", "unlabelled") == 1


def test_white_objects_are_not_left_out_beside_a_few_instances():
    save("map.png", squares(2))
    save("truth.png", np.minimum(squares(2), 1) * np.uint8(255))
    assert "--unlabelled none" in error_of("evaluate", "map.png", "truth.png")


def test_a_few_instances_in_another_order_are_not_scored_as_classes():
    save("truth.png", squares())
    assert run_json("evaluate", "truth.png", "truth.png")["accuracy"] == 1
    save("map.png", squares()[::-1, ::-1])
    assert "instance ids" in error_of("evaluate", "map.png", "truth.png")


def test_instance_numbers_that_run_on_through_the_files_are_no_classes():
    for number in range(3):
        save(f"images/{number}.png", scene(number)[0][:30, :30])
        save(f"masks/{number}.png", squares() + OBJECTS * np.uint8(10 * number))
    assert "instance ids" in error_of("train", "images", "masks", "-o", "m.hmf")
    assert "--objects" in error_of("measure", "masks", "-o", "out")


def test_a_map_with_no_shapes_is_background_if_the_rest_is():
    for name, left in ("a", 0), ("healthy", 100):
        save_geo(f"maps/{name}.tif", (squares() == 1).astype(np.uint8), left)
        save(f"plain/{name}.png", (squares() == 1).astype(np.uint8))
    crs = {"properties": {"name": "EPSG:32633"}}
    save_boxes("truth.geojson", [(500_020, 4_999_920, 60, {"class": 1})], crs=crs)
    assert iou_of_one("maps", "truth.geojson", "--rest", "background") == 0.5
    save_boxes("truth/a.geojson", [(2, 2, 6, {"class": 1})])
    save_boxes("truth/healthy.geojson", [])
    assert iou_of_one("plain", "truth", "--rest", "background") == 0.5


def test_a_class_smaller_than_a_pixel_is_named():
    save("a.png", scene(0)[0])
    boxes = (2, 2, 9, "field"), (20, 2, 9, "wood"), (40.1, 5.1, 0.3, "pond")
    save_boxes("a.geojson", [(*box, {"class": name}) for *box, name in boxes])
    assert "'pond' would be lost" in error_of("train", "a.png", "a.geojson", "-o", "m.hmf")


@pytest.mark.parametrize("cover", [[1.1, 2.3], [None, None]])
def test_another_attribute_does_not_stand_in_for_an_unusable_class(cover):
    rows = zip((0, 20), cover, ("Al", "Bo"), strict=True)
    save_boxes("a.geojson", [(x, 0, 9, {"landcover": c, "surveyor": n}) for x, c, n in rows])
    save("a.png", scene(0)[0])
    assert "landcover cannot be the class" in error_of("train", "a.png", "a.geojson", "-o", "m")


@pytest.mark.parametrize("affine", [np.eye(4), np.diag([-1.0, -1, 1, 1])])
def test_a_picture_beside_a_single_slice_is_checked_for_its_order(affine):
    labels = np.zeros((32, 32), np.uint8)
    labels[2:10, 12:30] = 1
    nibabel.Nifti1Image(labels, affine).to_filename("square.nii")
    save("itk.png", labels.T)
    save("nibabel.png", labels)
    assert iou_of_one("square.nii", "itk.png") == 1
    assert (
        "rows and columns swapped"
        in run("evaluate", "square.nii", "nibabel.png", exit_code=1).stderr
    )
    nibabel.Nifti1Image(labels[:20], affine).to_filename("oblong.nii")
    for picture in labels[:20], labels[:20].T:
        save("oblong.png", picture)
        assert iou_of_one("oblong.nii", "oblong.png") == 1


@pytest.mark.parametrize("shape", [(3, 1, 1), (6, 5, 1), (2, 6, 5, 1)])
def test_an_imagej_stack_may_be_one_pixel_wide(shape):
    labels = (np.arange(np.prod(shape)) % 3 == 0).astype(np.uint8).reshape(shape)
    axes = "TZYX"[-len(shape) :]
    tifffile.imwrite("thin.tif", labels, imagej=True, metadata={"axes": axes})
    tifffile.imwrite("a.tif", labels[..., None], imagej=True, metadata={"axes": axes + "S"})
    assert run_json("evaluate", "thin.tif", "a.tif", "--unlabelled", "none")["accuracy"] == 1


def test_a_cut_cube_does_not_pass_for_a_thin_stack():
    cube = np.ones((8, 8, 8), np.uint8)
    tifffile.imwrite("a.tif", cube, imagej=True, truncate=True, metadata={"axes": "ZYX"})
    Path("a.tif").write_bytes(Path("a.tif").read_bytes()[:-100])
    assert "truncated" in run("measure", "a.tif", "-o", "out", exit_code=1).stderr


@pytest.mark.parametrize(("left", "warns"), [(0, False), (15, True), (30, False)])
def test_measure_says_when_ground_counts_twice(left, warns):
    save_geo("maps/a.tif", OBJECTS)
    save_geo("maps/b.tif", OBJECTS, left)
    assert ("overlap" in run("measure", "maps", "-o", "out").stderr) == warns


def test_segment_says_so_too_across_runs():
    image = OBJECTS * np.uint8(100) + np.random.default_rng(0).integers(9, 50, (30, 30), np.uint8)
    save_geo("a.tif", image)
    save_geo("b.tif", image, 15)
    save("mask.png", OBJECTS)
    run("train", "a.tif", "mask.png", "-o", "m.hmf", "--states", 2, "--block", 4, "--jobs", 1)
    assert "overlap" not in run("segment", "m.hmf", "a.tif", "-o", "out").stderr
    assert "a.tif and b.tif overlap" in run("segment", "m.hmf", "b.tif", "-o", "out").stderr


def test_measure_says_when_it_knows_no_background():
    save("maps/a.png", 2 - OBJECTS)
    Path("maps/classes.csv").write_text("index,name\n1,Pore\n2,Resin\n")
    assert "No class is known to be the background" in run("measure", "maps", "-o", "a").stdout
    assert run_json("measure", "maps", "-o", "b", "--background", "resin")["background"] == [
        "Resin"
    ]
