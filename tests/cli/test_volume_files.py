"""NIfTI, OME-Zarr and folders of slices, against the same volume as a TIFF."""

from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from tests.cli.scenes import run, run_json, save
from tests.io.scenes import save_geo

pytestmark = pytest.mark.usefixtures("in_tmp_path")
TRUTH = np.zeros((6, 32, 40), np.uint8)
TRUTH[:, 4:18, 6:22] = 1
VOLUME = (np.random.default_rng(0).normal(80, 25, TRUTH.shape) + 60 * TRUTH).clip(0, 255)
VOLUME = VOLUME.astype(np.uint8)
TURNS = [[0, 1], [1, 1], [2, 1]], [[2, -1], [0, 1], [1, -1]]
QUICK = "--emission", "gaussian", "--states", 2, "--block", 4, "--jobs", 1


def nifti(volume, turn=TURNS[0]):
    return nibabel.Nifti1Image(volume.T, np.diag([0.5, 0.5, 0.8, 1])).as_reoriented(np.array(turn))


@pytest.fixture
def labels(in_tmp_path):
    """Of the TIFF, by a model of a NIfTI whose mask is stored another way."""
    nifti(VOLUME).to_filename("v.nii.gz")
    nifti(TRUTH.astype(np.float32), TURNS[1]).to_filename("v_mask.nii")
    run("train", "v.nii.gz", "v_mask.nii", "-o", "m.hmf", *QUICK)
    tifffile.imwrite("v.tif", VOLUME, imagej=True, metadata={"axes": "ZYX"})
    run("segment", "m.hmf", "v.tif", "-o", "tif")
    found = tifffile.imread("tif/v.tif")
    assert (found == TRUTH).mean() > 0.85
    return found


@pytest.mark.parametrize("turn", TURNS)
def test_nifti_in_any_orientation(labels, turn):
    (image := nifti(VOLUME, turn)).to_filename("w.nii.gz")
    run("segment", "m.hmf", "w.nii.gz", "-o", "out", "--probabilities", "--overlay")
    written, expected = nibabel.load("out/w.nii.gz"), nifti(labels, turn).get_fdata()
    assert_array_equal(written.get_fdata(), expected)
    assert_allclose(written.affine, image.affine, atol=1e-5)
    assert nibabel.load("out/probabilities/w.nii.gz").shape == (*image.shape, 2)
    run("segment", "m.hmf", "w.nii.gz", "-o", "other", "--format", "tif")
    assert_array_equal(tifffile.imread("other/w.tif"), expected.T)
    assert run_json("evaluate", "out/w.nii.gz", "tif/v.tif")["accuracy"] == 1
    run("measure", "out", "-o", "sizes")


@pytest.mark.parametrize(("version", "axes"), [(2, "zyx"), (3, "xzy")])
def test_zarr_with_axes_in_any_order(labels, version, axes):
    order = ["zyx".index(axis) for axis in axes]
    scale = {"type": "scale", "scale": [[0.8, 0.5, 0.5][index] for index in order]}
    multiscale = {
        "axes": [{"name": axis, "type": "space", "unit": "millimeter"} for axis in axes],
        "datasets": [{"path": "0", "coordinateTransformations": [scale]}],
    }
    stated = {"multiscales": [multiscale]}
    stated = {"ome": stated} if version == 3 else stated
    group = zarr.create_group("v.zarr", zarr_format=version, attributes=stated)
    group.create_array("0", data=VOLUME.transpose(order), chunks=(4, 4, 16))
    for option in ("--probabilities", "--overwrite", "--resume"):
        run("segment", "m.hmf", "v.zarr", "-o", "out", option)
    assert_array_equal(zarr.open_group("out/v.zarr")["0"][:], labels.transpose(order))
    assert run_json("evaluate", "out", "tif")["accuracy"] == 1


def test_a_folder_of_slices_with_masks_for_a_few(labels):
    for plane, pixels in enumerate(VOLUME):
        save(f"images/v/z{plane + 8}.png", pixels)
    for plane in (1, 4):
        save(f"masks/v/z{plane + 8}_mask.png", TRUTH[plane])
    planes = "--combine", "planes"
    run("train", "images", "masks", "-o", "slices.hmf", *planes, *QUICK)
    run("segment", "m.hmf", "images", "-o", "out", *planes)
    assert_array_equal(tifffile.imread("out/v.tif"), labels)
    accuracy = run_json("evaluate", "out", "masks", *planes)["accuracy"]
    assert accuracy == pytest.approx((labels == TRUTH)[[1, 4]].mean())


def test_modalities_in_the_fourth_axis():
    nifti(np.stack([VOLUME, 255 - VOLUME[::-1]])).to_filename("v.nii")
    nifti(TRUTH).to_filename("v_mask.nii")
    run("train", "v.nii", "v_mask.nii", "-o", "m.hmf", *QUICK)
    run("segment", "m.hmf", "v.nii", "-o", "out")
    assert (nibabel.load("out/v.nii").get_fdata().T == TRUTH).mean() > 0.85


def test_evaluate_leaves_out_unpainted_planes(labels):
    sparse = TRUTH * (np.arange(6) == 2)[:, None, None].astype(np.uint8)
    tifffile.imwrite("sparse.tif", sparse)
    both = "evaluate", "tif/v.tif", "sparse.tif"
    assert run_json(*both)["pixels"] == TRUTH[0].size
    assert run_json(*both, "--unlabelled", "none")["pixels"] == TRUTH.size


def test_measure_keeps_a_pixel_size_of_none(labels):
    save_geo(Path("scene.tif"), VOLUME[0])
    run("segment", "m.hmf", "scene.tif", "-o", "out", "--pixel-size", "none")
    run("measure", "out", "-o", "sizes")
    run("measure", "out", "-o", "pixels", "--pixel-size", "none")
    assert Path("sizes/objects.csv").read_text() == Path("pixels/objects.csv").read_text()


def test_a_class_on_nodata_is_reported_by_its_cause():
    image, mask = VOLUME[0].astype(np.float32), TRUTH[0].copy()
    image[24:], mask[26:] = np.nan, 2
    tifffile.imwrite("a.tif", image)
    tifffile.imwrite("a_mask.tif", mask)
    run(
        "train", "a.tif", "a_mask.tif", "-o", "m.hmf", "--unlabelled", "none", *QUICK, "--states", 3
    )
    assert run_json("info", "m.hmf")["training"]["classes_on_nodata"] == ["class 2"]
