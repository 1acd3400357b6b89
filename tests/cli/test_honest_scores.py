"""`evaluate` never leaves out, or counts twice, what would flatter a score."""

import json
from pathlib import Path

import nibabel
import numpy as np
import pytest
import rasterio
import roifile
import tifffile
from PIL import Image

from tests.cli.scenes import error_of, run, run_json

pytestmark = pytest.mark.usefixtures("in_tmp_path")

SHAPE = 20, 40, 40


def ball(centre, radius):
    offsets = np.moveaxis(np.indices(SHAPE), 0, -1) - centre
    return (np.linalg.norm(offsets, axis=-1) <= radius).astype(np.uint8)


def box(*slices):
    volume = np.zeros(SHAPE, np.uint8)
    volume[slices] = 1
    return volume


def save(path, array):
    Path(path).parent.mkdir(exist_ok=True)
    if array.ndim == 3:
        tifffile.imwrite(path, array, imagej=True, metadata={"axes": "ZYX"})
    else:
        tifffile.imwrite(path, array)


def save_nifti(path, volume, box=np.s_[:, :, :]):
    nibabel.Nifti1Image(volume.T, np.diag([-1, 1, 1, 1.0])).slicer[box[::-1]].to_filename(path)


def save_geo(path, labels, left=0, crs="EPSG:32633"):
    Path(path).parent.mkdir(exist_ok=True)
    grid = rasterio.Affine(10, 0, 500_000 + 10 * left, 0, -10, 5_000_000)
    with rasterio.open(path, "w", "GTiff", *labels.shape[::-1], 1, crs, grid, "uint8") as file:
        file.write(labels, 1)


def iou_of_one(*arguments):
    scores = run_json("evaluate", *arguments)
    return next(row["iou"] for row in scores["classes"] if row["mask_value"] == 1)


LESION, FALSE = box(*np.s_[8:12, 10:20, 10:20]), box(*np.s_[1:3, 20:30, 20:30])


@pytest.mark.parametrize("in_healthy_scan", [False, True])
def test_objects_in_blank_planes_are_asked_about(in_healthy_scan):
    save("truth/a.tif", LESION), save("truth/b.tif", 0 * LESION)
    save("maps/a.tif", LESION if in_healthy_scan else LESION | FALSE)
    save("maps/b.tif", FALSE if in_healthy_scan else 0 * FALSE)
    message = error_of("evaluate", "maps", "truth")
    assert ("b.tif" if in_healthy_scan else "a.tif") in message
    assert "plane 2" in message
    for option, iou in (("none", 400 / 600), (255, 400 / 600), ("planes", 1)):
        assert iou_of_one("maps", "truth", "--unlabelled", option) == pytest.approx(iou)


def test_blank_planes_on_which_the_map_agrees_are_scored():
    save("truth.tif", LESION), save("map.tif", LESION)
    scores = run_json("evaluate", "map.tif", "truth.tif")
    assert (scores["pixels"], scores["accuracy"]) == (LESION.size, 1)
    assert all(row["is_class"] for row in scores["mask_reading"])


def test_planes_with_no_shapes_are_blank_planes():
    save("map.tif", LESION | FALSE)
    square = {"roitype": roifile.ROI_TYPE.RECT, "left": 10, "top": 10, "right": 20, "bottom": 20}
    rois = [roifile.ImagejRoi(name=f"spot-{z}", position=z, **square) for z in range(9, 13)]
    roifile.roiwrite("rois.zip", rois)
    both = "map.tif", "rois.zip", "--rest", "background"
    assert "--unlabelled none" in error_of("evaluate", *both)
    assert iou_of_one(*both, "--unlabelled", "none") == pytest.approx(400 / 600)
    assert iou_of_one(*both, "--unlabelled", "planes") == 1


def test_a_map_knows_how_imagej_counts_the_pages_of_its_image():
    truth = box(*np.s_[1:3, :20])[:4]
    image = np.random.default_rng(0).integers(0, 20, (4, 2, 40, 40), np.uint8)
    image += 200 * truth[:, None]
    tifffile.imwrite("a.tif", image, imagej=True, metadata={"axes": "ZCYX"})
    save("mask.tif", truth)
    run("train", "a.tif", "mask.tif", "-o", "m.hmf", "--states", 2, "--block", 4)
    run("segment", "m.hmf", "a.tif", "-o", "maps")
    roi = roifile.ImagejRoi.frompoints([(5, 5), (25, 10)], name="1")
    roi.roitype, roi.position = roifile.ROI_TYPE.POINT, -2
    roi.counters, roi.counter_positions = np.zeros(2, "u1"), np.array([4, 5], "u4")
    Path("a.roi").write_bytes(roi.tobytes())
    assert run_json("evaluate", "maps/a.tif", "a.roi", "--class-field", "name")["accuracy"] == 1


def test_false_objects_beyond_a_tapering_one_count():
    truth = ball((12, 12, 12), 5)
    save("truth.tif", truth), save("map.tif", truth | FALSE)
    assert iou_of_one("map.tif", "truth.tif") == pytest.approx(truth.sum() / (truth.sum() + 200))


def test_planes_that_are_blank_among_planes_with_no_0_are_unpainted():
    labels = 1 + box(*np.s_[:, :20])
    save("map.tif", labels), save("truth.tif", labels * box(np.s_[::5]))
    assert run_json("evaluate", "map.tif", "truth.tif")["pixels"] == labels[::5].size


@pytest.mark.parametrize("margin", [0, 2])
@pytest.mark.parametrize("truth", [LESION, ball((12, 12, 12), 5)], ids=["box", "ball"])
def test_objects_outside_a_cropped_mask_are_asked_about(truth, margin):
    crop = tuple(slice(axis.min() - margin, axis.max() + 1 + margin) for axis in truth.nonzero())
    save_nifti("truth.nii", truth, crop)
    save_nifti("right.nii", truth), save_nifti("map.nii", truth | FALSE)
    assert run_json("evaluate", "right.nii", "truth.nii")["pixels"] == truth.size
    assert "--rest background" in error_of("evaluate", "map.nii", "truth.nii")
    iou = truth.sum() / (truth.sum() + FALSE.sum())
    assert iou_of_one("map.nii", "truth.nii", "--rest", "background") == pytest.approx(iou)
    assert iou_of_one("map.nii", "truth.nii", "--rest", "unlabelled") == 1


def test_train_learns_the_outside_of_a_cropped_mask_if_told():
    noise = np.random.default_rng(0).integers(0, 30, SHAPE, np.uint8)
    save_nifti("scan.nii", LESION * np.uint8(100) + noise)
    save_nifti("mask.nii", LESION, np.s_[8:12, 10:20, 10:20])
    train = "train", "scan.nii", "mask.nii", "-o", "m.hmf", "--states", 2, "--block", 2
    assert "--rest background" in error_of(*train)
    shares = [row["share"] for row in run_json(*train, "--rest", "background")["mask_reading"]]
    assert shares == pytest.approx([1 - LESION.mean(), LESION.mean()])


def test_a_tile_of_land_cover_is_scored_where_it_lies():
    cover = np.repeat(np.uint8([0, 1, 1, 2, 2, 2]), 8)[:, None].repeat(64, 1)
    save_geo("map.tif", cover), save_geo("truth.tif", cover[:, 16:32], left=16)
    assert run_json("evaluate", "map.tif", "truth.tif")["pixels"] == 48 * 16


COVER = np.random.default_rng(0).integers(0, 2, (6, 12), np.uint8).repeat(8, 0).repeat(8, 1)


def save_points(places):
    features = [
        {
            "type": "Feature",
            "properties": {"cover": int(COVER[row, column])},
            "geometry": {
                "type": "Point",
                "coordinates": [500_005 + 10 * column, 4_999_995 - 10 * row],
            },
        }
        for row, column in places
    ]
    crs = {"type": "name", "properties": {"name": "EPSG:32633"}}
    collection = {"type": "FeatureCollection", "crs": crs, "features": features}
    Path("points.geojson").write_text(json.dumps(collection))


def test_shared_ground_and_its_points_count_once():
    east = COVER[:, 32:].copy()
    east[:20, :16] = 255  # a gap in the first map, which the second fills
    save_geo("maps/east.tif", east, left=32), save_geo("maps/west.tif", COVER[:, :64])
    places = [(row, column) for row in range(2, 48, 5) for column in range(1, 96, 5)]
    save_points(places)
    scores = run_json("evaluate", "maps", "points.geojson")
    assert (scores["pixels"], scores["accuracy"]) == (len(places), 1)
    areas = [row["mapped_area"] for row in scores["area_estimates"]["classes"]]
    assert areas == pytest.approx(100 * np.bincount(COVER.ravel()))
    assert "overlap" in run("evaluate", "maps", "points.geojson").stdout


@pytest.mark.parametrize(("left", "pixels"), [(32, COVER.size), (64, 48 * 128), (0, 48 * 128)])
def test_maps_with_masks_of_their_own(left, pixels):
    for folder in "maps", "truth":
        save_geo(f"{folder}/a.tif", COVER[:, :64]), save_geo(f"{folder}/b.tif", COVER[:, 32:], left)
    scores = run_json("evaluate", "maps", "truth")
    assert scores["pixels"] == pixels
    assert [image["pixels"] for image in scores["images"]] == [48 * 64] * 2


def test_two_dates_cannot_share_one_truth():
    save_geo("maps/2020.tif", COVER), save_geo("maps/2021.tif", COVER)
    save_points([(3, 3), (20, 50), (40, 70)])
    assert "overlap" in error_of("evaluate", "maps", "points.geojson")


def cells(numbers):
    """A square for each number, every fourth with a stray pixel."""
    ids = np.zeros((80, 80), np.uint16)
    for place, number in enumerate(numbers):
        top, left = 10 * (place // 8), 10 * (place % 8)
        ids[top : top + 6, left : left + 6] = number
        ids[top + 8, left + 8] = number * (place % 4 == 0)
    return ids


@pytest.mark.parametrize("numbers", [range(1, 5), range(1, 26), range(7, 900, 30)])
def test_instance_ids_are_not_scored_as_classes(numbers):
    save("ids.tif", cells(numbers)), save("binary.tif", (cells(numbers) > 0).astype(np.uint8))
    assert "instance ids" in error_of("evaluate", "ids.tif", "binary.tif")
    assert "instance ids" in error_of("evaluate", "binary.tif", "ids.tif")


def test_a_legend_makes_many_numbers_classes():
    save("ids.tif", cells(range(1, 26)))
    assert "--legend" in error_of("evaluate", "ids.tif", "ids.tif")
    Path("names.csv").write_text("index,name\n" + "".join(f"{n},organ {n}\n" for n in range(26)))
    assert len(run_json("evaluate", "ids.tif", "ids.tif", "--legend", "names.csv")["iou"]) == 26


def objects_in(*arguments):
    run("measure", *arguments, "-o", "sizes", "--overwrite")
    return Path("sizes/objects.csv").read_text().count(",1,object,")


def test_instances_in_colour_or_with_cellposes_name():
    colours = np.random.default_rng(0).integers(1, 255, (26, 3), np.uint8)
    colours[0] = 0
    Image.fromarray(colours[cells(range(1, 26))]).save("colours.png")
    Image.fromarray(cells(range(1, 4))).save("a_cp_masks.png")
    assert "instance ids" in error_of("evaluate", "colours.png", "colours.png")
    assert (objects_in("colours.png"), objects_in("a_cp_masks.png")) == (25, 3)


def test_masks_that_each_count_a_few_objects():
    for count in (3, 5, 6, 9):
        save(f"masks/{count}.tif", cells(range(1, count + 1)))
        save(f"images/{count}.tif", cells([200] * count))
    assert "instance ids" in error_of("train", "images", "masks", "-o", "m.hmf")
    assert "--objects" in error_of("measure", "masks", "-o", "sizes")
    assert objects_in("masks", "--objects") == 23


def test_the_table_counts_no_label_on_a_gap():
    image = np.float32(COVER + np.random.default_rng(0).normal(0, 0.1, COVER.shape))
    image[:, 32:] = np.nan
    save("image.tif", image), save("mask.tif", COVER)
    report = run_json("train", "image.tif", "mask.tif", "-o", "m.hmf", "--states", 2, "--block", 4)
    seen = np.bincount(COVER[:, :32].ravel()) / COVER.size
    shares = {row["value"]: row["share"] for row in report["mask_reading"]}
    assert shares == pytest.approx({"0": seen[0], "1": seen[1], "on gaps": 2 / 3})
