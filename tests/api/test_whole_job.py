"""The library's results equal those of the commands."""

import base64
import io
import json
import pickle
import re
import warnings
from pathlib import Path

import nibabel
import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image

import hmfseg
from tests.api.pictures import assert_same_table, blobs
from tests.cli.scenes import NAMES, contents, read, run, run_json, save, scene

pytestmark = pytest.mark.usefixtures("in_tmp_path")
PLACE = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)}


def write_geotiff(path, image):
    rows, columns = image.shape
    with rasterio.open(path, "w", "GTiff", columns, rows, 1, dtype=image.dtype, **PLACE) as file:
        file.write(image, 1)


def write_nifti(path, volume):
    affine = np.array([[0, -0.5, 0, 9], [0.5, 0, 0, -3], [0, 0, -2, 40], [0, 0, 0, 1]])
    scan = nibabel.Nifti1Image(volume.T, affine)
    scan.header.set_xyzt_units("mm")
    nibabel.save(scan, path)


def write_imagej(path, image):
    metadata = {"unit": "um", "spacing": 2, "axes": "TZYX"[-image.ndim :]}
    tifffile.imwrite(path, image, imagej=True, resolution=(2, 2), metadata=metadata)


FILES = {
    "plain.png": (save, (48, 64)),
    "calibrated.tif": (write_imagej, (48, 64)),
    "large.tif": (write_geotiff, (300, 1100)),
    "series.tif": (write_imagej, (2, 9, 24, 32)),
    "scan.nii.gz": (write_nifti, (9, 24, 32)),
}


@pytest.mark.parametrize("ending", ["png", "tif", "nii.gz", "zarr"])
@pytest.mark.parametrize("name", FILES)
def test_a_result_is_saved_and_measured_as_the_commands_do(grey_model, name, ending):
    write, shape = FILES[name]
    write(name, blobs(1, shape)[0])
    grey_model.save("m.hmf")
    result, stem = grey_model.segment(name, jobs=1), name.split(".")[0]
    if ending == "png" and len(shape) > 2:
        with pytest.raises(hmfseg.HmfsegError, match=r"is a stack.*use a \.tif file"):
            result.save("labels.png")
        return
    run("segment", "m.hmf", name, "-o", "command", "--format", ending, "--jobs", 1)
    result.save(f"library/{stem}.{ending}")
    expected = contents("command")
    del expected["summary.csv"]
    assert contents("library") == expected
    if ending == name.split(".", 1)[1]:
        run("measure", "command", "-o", "sizes", "--jobs", 1)
        for labels in result, "library", [f"library/{name}"]:
            found = hmfseg.measure(labels)
            assert_same_table(found.objects, "sizes/objects.csv", without=())
            assert_same_table(found.fractions, "sizes/fractions.csv")
        assert hmfseg.evaluate(result, f"command/{name}").accuracy == 1


@pytest.mark.parametrize("shape", [(48, 64), (9, 24, 32), (2, 9, 24, 32)])
def test_an_array_is_measured_and_scored_as_its_file_is(shape):
    labels, mask = blobs(1, shape)[1], blobs(2, shape)[1]
    write_imagej("labels.tif", labels), write_imagej("mask.tif", mask)
    run("measure", "labels.tif", "-o", "sizes", "--min-size", 70, "--jobs", 1)
    found = hmfseg.measure(labels.astype(int), pixel_size="0.5,0.5,2um", min_size=70)
    assert_same_table(found.objects, "sizes/objects.csv")
    assert_same_table(found.fractions, "sizes/fractions.csv")
    assert ("volume" in found.objects) == (len(shape) > 2)

    expected = run_json("evaluate", "labels.tif", "mask.tif", "--unlabelled", "none")
    expected["provenance"]["command"] = None
    assert hmfseg.evaluate("labels.tif", "mask.tif", unlabelled="none").to_dict() == expected
    for pair in (labels, mask), (labels > 0, "mask.tif"), (["labels.tif"], [mask.tolist()]):
        scores = hmfseg.evaluate(*pair, unlabelled="none")
        assert scores.accuracy == np.mean(labels == mask)
        assert (scores.confusion, scores.mean_iou) == (expected["confusion"], expected["mean_iou"])


def test_results_are_paired_with_a_folder_by_name_and_with_a_list_by_position(model, model_file):
    for seed, name in enumerate(["a", "sub/a", "b"]):
        for folder, pixels in zip(("images", "masks"), scene(seed), strict=True):
            save(f"{folder}/{name}.png", pixels)
    run("segment", model_file, "images", "-o", "labels", "--jobs", 1)
    expected = run_json("evaluate", "labels", "masks")
    expected["provenance"]["command"] = None
    assert hmfseg.evaluate("labels", Path("masks")).to_dict() == expected
    results = [model.segment(f"images/{name}.png") for name in ("b", "sub/a", "a")]
    masks = [scene(seed)[1] for seed in (2, 1, 0)]
    for truth in "masks", masks, [f"masks/{name}.png" for name in ("b", "sub/a", "a")]:
        scores = hmfseg.evaluate(iter(results), truth)
        assert (scores.confusion, scores.iou) == (expected["confusion"], expected["iou"])
    assert hmfseg.evaluate(results, np.stack(masks)).confusion == expected["confusion"]
    column = np.array([f"labels/{name}.png" for name in ("b", "sub/a", "a")])
    assert hmfseg.evaluate(column, "masks").confusion == expected["confusion"]
    with pytest.raises(hmfseg.HmfsegError, match="one path or array, not a list"):
        model.segment(masks)
    assert hmfseg.evaluate(results[0], "masks").accuracy == np.mean(results[0].labels == masks[0])
    assert hmfseg.evaluate([results[0]] * 2, masks[:1] * 2).pixels == 2 * masks[0].size
    assert set(hmfseg.measure(results).objects["image"]) == {"a.png", "b.png", "sub/a.png"}
    assert set(hmfseg.measure(masks).objects["image"]) == {f"label map {n}" for n in (1, 2, 3)}
    with pytest.raises(hmfseg.HmfsegError, match="differ in number: 3 and 2"):
        hmfseg.evaluate(results, masks[:2])
    with pytest.raises(hmfseg.HmfsegError, match="has no mask of its own name in masks"):
        hmfseg.evaluate(masks, "masks")


def test_shapes_are_a_truth_and_a_region(grey_model):
    image, mask = blobs(1)
    write_geotiff("scene.tif", image), grey_model.save("m.hmf")
    corners = [(0, 0), (32, 0), (32, 48), (0, 48), (0, 0)]
    polygon = {"type": "Polygon", "coordinates": [[PLACE["transform"] * c for c in corners]]}
    feature = {"type": "Feature", "properties": {"class": "matrix"}, "geometry": polygon}
    crs = {"type": "name", "properties": {"name": PLACE["crs"]}}
    shapes = {"type": "FeatureCollection", "crs": crs, "features": [feature]}
    Path("left.geojson").write_text(json.dumps(shapes))
    result = grey_model.segment("scene.tif")
    assert hmfseg.evaluate(result, "left.geojson").accuracy == np.mean(result.labels[:, :32] == 0)

    run("segment", "m.hmf", "scene.tif", "-o", "labels", "--region", "left.geojson", "--jobs", 1)
    left = np.broadcast_to(np.arange(64) < 32, mask.shape)
    save("regions/scene.png", left * np.uint8(255))
    for region in "left.geojson", "regions", "regions/scene.png", left:
        found = grey_model.segment("scene.tif", region=region)
        assert np.array_equal(found.labels, read("labels/scene.tif"))
        assert np.array_equal(np.isnan(found.probabilities).any(axis=2), ~left)
    assert np.array_equal(np.isnan(grey_model.segment(image, region=left).confidence), ~left)


@pytest.mark.parametrize(
    "legend",
    [
        {0: "matrix", np.uint8(1): "pore"},
        {"matrix": 0, "pore": 1},
        {False: "matrix", True: "pore"},
        {"0": "matrix", "1": "pore"},
        {0: ("matrix", "#000000"), 1: ("pore", (255, 0, 0))},
    ],
)
def test_a_legend_may_be_a_dictionary(legend):
    mask = blobs(1)[1]
    assert list(hmfseg.evaluate(mask, mask, legend=legend).iou) == ["matrix", "pore"]
    assert hmfseg.measure(mask, legend=legend).fractions["class"].tolist() == ["matrix", "pore"]


def test_a_legend_names_the_colours_of_a_mask():
    mask = np.array([(0, 0, 255), (255, 0, 0)], np.uint8)[blobs(1)[1]]
    scores = hmfseg.evaluate(mask, mask, legend={(0, 0, 255): "sea", "#ff0000": "roof"})
    assert scores.iou == {"sea": 1, "roof": 1}


def test_saving_replaces_only_our_own_maps_unless_told_and_never_the_image(grey_model):
    image, mask = blobs(1)
    write_geotiff("scene.tif", image), save("mask.png", mask)
    result, before = grey_model.segment("scene.tif"), contents(".")
    with pytest.raises(hmfseg.HmfsegError, match="is an input, which is never replaced"):
        result.save("./scene.tif", overwrite=True)
    with pytest.raises(hmfseg.HmfsegError, match="exists; add overwrite=True"):
        result.save("mask.png")
    with pytest.raises(hmfseg.HmfsegError, match=r"ends in one of \.png"):
        result.save("labels.jpg")
    assert contents(".") == before
    result.save("mask.png", overwrite=True)
    assert Path("mask.png.aux.xml").exists()
    grey_model.segment(image.T).save("mask.png")
    assert read("mask.png").shape == (64, 48)
    assert not Path("mask.png.aux.xml").exists()
    with pytest.raises(hmfseg.HmfsegError, match="exists"):
        result.save("mask.png", overwrite=False)


def test_models_and_results_survive_pickling(grey_model):
    image, mask = blobs(1)
    for model in grey_model, hmfseg.train(image, mask, jobs=1):
        result = model.segment(image, pixel_size="2um")
        copy, copied_result = pickle.loads(pickle.dumps((model, result)))
        assert np.array_equal(copy.segment(image).probabilities, result.probabilities)
        assert_same_table(hmfseg.measure(copied_result).objects, hmfseg.measure(result).objects)


def test_only_an_unfamiliar_image_raises_a_warning(model):
    with warnings.catch_warnings(action="error"):
        model.segment(scene(0)[0])
    noise = np.random.default_rng(0).integers(0, 2, (64, 96, 3), np.uint8) * np.uint8(255)
    with pytest.warns(hmfseg.UnfamiliarWarning, match=r"the array: \d+% of it") as caught:
        model.segment(noise)
    assert caught[0].filename == __file__


def test_results_have_short_reprs_and_a_picture_with_names_as_text(model):
    image, mask = scene(0, (64, 2048))
    result = model.segment(image)
    for shown in model, result, hmfseg.evaluate(result, mask), hmfseg.measure(result):
        assert re.fullmatch(r"<hmfseg\.\w+: .{10,50}>", repr(shown))
    page = result._repr_html_()
    assert NAMES[1] not in page
    assert "[red]&lt;b&gt;" in page
    assert base64.b64encode(result._repr_png_()).decode() in page
    picture = np.asarray(Image.open(io.BytesIO(result._repr_png_())))
    colours = dict(zip(model.classes.values, model.classes.colours, strict=True))
    expected = [[colours[value] for value in row] for row in result.labels[::4, ::4]]
    assert np.array_equal(picture[..., :3], expected)
