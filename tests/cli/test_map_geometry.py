"""What maps keep of their image's geometry, units and names, in every format."""

import csv
import json
from pathlib import Path
from xml.etree import ElementTree

import nibabel
import numpy as np
import pytest
import rasterio
import tifffile
from numpy.testing import assert_allclose

from hmfseg.classes import Classes
from hmfseg.io.format_table import TIFF
from hmfseg.io.images.header import Header
from hmfseg.io.labels.map_metadata import read_map_metadata, with_recorded_size
from hmfseg.io.maps import specs
from hmfseg.io.maps.writing import open_map
from hmfseg.io.opening import open_stored
from hmfseg.units import METRES, UNIT_NAMES, plain_unit
from hmfseg.windows import Window
from tests.cli.scenes import error_of, run, run_json, summary
from tests.cli.volume_files import QUICK, TRUTH, TURNS, VOLUME, nifti, save_zarr
from tests.io.scenes import save_geo

pytestmark = pytest.mark.usefixtures("in_tmp_path")

AWKWARD = ("\x1b[32mpore\x00", 'a "b" <c> &amp; ]]>', "two\nlines=\ufffe", "caf\udce9 {0} 🔬")


@pytest.fixture(scope="module")
def segment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("geometry")
    nifti(VOLUME).to_filename(folder / "v.nii")
    nifti(TRUTH).to_filename(folder / "v_mask.nii")
    run("train", folder / "v.nii", folder / "v_mask.nii", "-o", folder / "m.hmf", *QUICK)
    return "segment", folder / "m.hmf"


def write(stem, form):
    path, whole = Path(stem + form.suffix), Window.whole(form.header.shape)
    with open_map(path, form) as add:
        for plane in range(form.header.planes):
            add(form.encode(plane, whole, np.zeros((*whole.shape, form.bands), form.dtype)))
    return path


def classes_named(names):
    values = tuple(range(len(names)))
    return Classes(values, tuple(names), tuple((value, 0, 0) for value in values), 255)


@pytest.mark.parametrize("ending", ["tif", "zarr"])
@pytest.mark.parametrize("turn", [*TURNS, [[0, -1], [1, -1], [2, 1]]])
def test_a_niftis_map_in_another_format_keeps_its_affine(segment, turn, ending):
    (image := nifti(VOLUME, turn)).to_filename("v.nii")
    assert "orientation" not in run(*segment, "v.nii", "-o", "own").stderr
    assert "orientation" in run(*segment, "v.nii", "-o", "out", "--format", ending).stderr
    noted = json.loads(open_stored(f"out/v.{ending}").metadata)["geometry"]
    assert_allclose(noted["affines"]["sform"], image.affine, atol=1e-5)
    labels = nibabel.load("own/v.nii")
    labels.as_reoriented([[0, -1], [1, 1], [2, -1]]).to_filename("mirrored.nii")
    labels.slicer[1:, 2:, 1:].to_filename("cropped.nii")
    for mask in "own/v.nii", "mirrored.nii":
        assert run_json("evaluate", f"out/v.{ending}", mask)["accuracy"] == 1
        assert run_json("evaluate", mask, f"out/v.{ending}")["accuracy"] == 1
    rest = "--rest", "unlabelled", "--unlabelled", "none"
    assert run_json("evaluate", f"out/v.{ending}", "cropped.nii", *rest)["accuracy"] == 1


def test_a_zarrs_map_in_another_format_keeps_its_place(segment):
    save_zarr("v.zarr", VOLUME, translation=[8, 20, 30])
    for ending in "tif", "nii":
        run(*segment, "v.zarr", "-o", ending, "--format", ending)
    assert_allclose(nibabel.load("nii/v.nii").affine[:3, 3], [30, 20, 8])
    save_zarr("part.zarr", tifffile.imread("tif/v.tif")[:, 2:, 4:], translation=[8, 21, 32])
    for labels in "tif/v.tif", "nii/v.nii":
        assert run_json("evaluate", labels, "part.zarr", "--rest", "unlabelled")["accuracy"] == 1


def test_a_slice_is_not_saved_as_a_stack_of_single_rows(segment):
    nifti(VOLUME[:1], [[1, 1], [2, 1], [0, 1]]).to_filename("v.nii")
    assert "one slice" in error_of(*segment, "v.nii", "-o", "out", "--format", "png")


@pytest.mark.parametrize("turn", TURNS)
@pytest.mark.parametrize("slant", [(1, 2), (0, 1), (2, 0)])
def test_a_sheared_grid_has_its_true_areas_and_volumes(segment, slant, turn):
    affine = np.diag([0.5, 0.5, 0.8, 1])
    affine[slant] = 0.2
    for name, array in ("v.nii", VOLUME), ("truth.nii", TRUTH):
        nibabel.Nifti1Image(array.T, affine).as_reoriented(turn).to_filename(name)
    run("measure", "truth.nii", "-o", "sizes")
    with Path("sizes/objects.csv").open(encoding="utf-8-sig") as file:
        (box,) = (row for row in csv.DictReader(file) if row["value"] == "1")
    assert float(box["volume"]) == pytest.approx(TRUTH.sum() * np.linalg.det(affine), 1e-4)

    run(*segment, "v.nii", "-o", "out")
    row, area = summary()[0], np.linalg.norm(np.cross(affine[:3, 0], affine[:3, 1]))
    assert float(row["area"]) == pytest.approx(int(row["pixels"]) * area, 1e-4)
    assert "sheared" in error_of(*segment, "v.nii", "-o", "other", "--format", "tif")

    edges = open_stored("v.nii").header.voxel_edges[::-1, ::-1]  # the same lengths and angles
    assert_allclose(edges.T @ edges, affine[:3, :3].T @ affine[:3, :3], atol=1e-5)


@pytest.mark.parametrize(
    ("word", "metres"),
    [
        ("Picometers", 1e-12),
        ("\u212b", 1e-10),
        ("micrometre", 1e-6),
        ("MM", 1e-3),
        ("Mm", 1e6),
        ("decimeter", 0.1),
        ("foot", 12 * 0.0254),
        ("mile", 1760 * 36 * 0.0254),
        ("parsec", 3.0857e16),
    ],
)
def test_spellings_of_units(word, metres):
    assert METRES[plain_unit(word)] == pytest.approx(metres, rel=1e-4, abs=0)


@pytest.mark.parametrize("unit", UNIT_NAMES)
def test_every_unit_is_read_back_from_every_format(unit):
    save_zarr("v.zarr", TRUTH[0], "yx", unit=UNIT_NAMES[unit])
    header = open_stored("v.zarr").header
    tiff = open_stored(write("a", specs.confidence_spec(specs.with_suffix(header, ".tif")))).header
    ome = Header(header.shape, TIFF, dialect="ome").calibrated(header.pixel_size)
    headers = [specs.with_suffix(header, ending) for ending in (".png", ".tif", ".nii")]
    headers += [ome, specs.with_suffix(ome, ".zarr")]
    for number, each in enumerate(headers):
        stored = open_stored(write(str(number), specs.label_spec(classes_named("ab"), each)))
        size = with_recorded_size(stored).header.pixel_size
        assert_allclose(size.metres, 0.5 * METRES[unit], rtol=1e-6)
    assert unit == "inch" or tiff.pixel_size == header.pixel_size


@pytest.mark.parametrize("dialect", ["ome", "imagej", "plain"])
def test_awkward_text_leaves_a_tiff_readable(dialect):
    calibration = {"tunit": "µs\nimages=9"} if dialect == "imagej" else {}
    header = Header((8, 8), TIFF, dialect=dialect, calibration=calibration, slice_names=AWKWARD)
    classes = classes_named(AWKWARD)
    labels = write("labels", specs.label_spec(classes, header))
    assert tuple(entry.name for entry in read_map_metadata(open_stored(labels)).entries) == AWKWARD
    probabilities = write("probabilities", specs.probability_spec(classes, header))
    names = open_stored(probabilities).header.channel_names
    assert names[:2] == ("\ufffd[32mpore\ufffd", AWKWARD[1])
    for path in labels, probabilities:
        with tifffile.TiffFile(path) as tiff:
            assert ElementTree.fromstring(tiff.gdal_metadata).tag == "GDALMetadata"


@pytest.mark.parametrize("ending", [".tif", ".png"])
def test_awkward_text_leaves_a_georeferenced_map_readable(ending):
    save_geo(Path("scene.tif"), np.ones((8, 1024), np.uint8))
    header = specs.with_suffix(open_stored("scene.tif").header, ending)
    path = write("labels", specs.label_spec(classes_named(AWKWARD), header))
    names = [one.text for one in ElementTree.parse(f"{path}.aux.xml").iter("Category")]
    assert names[1:3] == [AWKWARD[1], "two lines=\ufffd"]
    assert tuple(entry.name for entry in read_map_metadata(open_stored(path)).entries) == AWKWARD
    with rasterio.open(write("p", specs.probability_spec(classes_named(AWKWARD), header))) as file:
        assert list(file.descriptions) == names


def test_a_ball_in_a_sheared_grid_is_round():
    affine = np.eye(4)
    affine[1, 2] = 0.5
    places = nibabel.affines.apply_affine(affine, np.moveaxis(np.indices((30, 40, 30)), 0, -1))
    ball = np.linalg.norm(places - [15, 27, 15], axis=-1) < 11
    nibabel.Nifti1Image(ball.astype(np.uint8), affine).to_filename("ball.nii")
    run("measure", "ball.nii", "-o", "sizes")
    with Path("sizes/objects.csv").open(encoding="utf-8-sig") as file:
        (row,) = (row for row in csv.DictReader(file) if row["value"] == "1")
    assert_allclose([float(row["minor_axis"]), float(row["major_axis"])], 22, rtol=0.02)
    assert (row["extent_x"], row["extent_y"]) == ("21", "")


def test_a_tiff_of_nibabels_array_with_square_slices():
    truth = nifti(TRUTH[:, :, :32])
    truth.to_filename("labels.nii")
    tifffile.imwrite("mask.tif", np.asarray(truth.dataobj))
    assert run_json("evaluate", "labels.nii", "mask.tif")["accuracy"] == 1


def test_measure_refuses_an_image_whose_labels_are_missing():
    save_zarr("v.zarr", TRUTH)
    Path("v.zarr/labels").mkdir()
    assert "no label image" in error_of("measure", "v.zarr", "-o", "sizes")


def test_the_report_shows_a_nifti_as_its_tiff_map_lies(segment):
    nifti(VOLUME, TURNS[1]).to_filename("v.nii")
    run(*segment, "v.nii", "-o", "out", "--format", "tif")
    run("evaluate", "out/v.tif", "out/v.tif", "--html", "report.html", "--images", "v.nii")
