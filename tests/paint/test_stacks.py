"""Painting in volumes, with no screen."""

import shlex
from pathlib import Path

import nibabel
import numpy as np
import pytest
import zarr

from hmfseg.io.training_data.reading import read_training_set
from hmfseg.model.pipeline import load
from hmfseg.paint.stack import describe_position
from hmfseg.settings import TrainSettings
from hmfseg.windows import Window
from tests.cli.scenes import read, run, save
from tests.paint.drawing import open_session
from tests.volumes.balls import balls, save_stack

pytestmark = pytest.mark.usefixtures("in_tmp_path")

IMAGE, MASK = balls(0, (12, 40, 48), noise=8)


def stroke_plane(session, plane, image=0, mask=MASK):
    """Every fifth row, with the brushes 1 and 2."""
    session.open(image, plane)
    numbers = session.strokes()
    numbers[::5] = mask[plane, ::5] + 1
    session.paint(numbers)


def labels(session, plane, image=0):
    session.open(image, plane)
    session.wait()
    return session.preview.numbers


def test_strokes_on_two_planes_give_the_volume_model_of_train():
    save_stack("images/v.tif", IMAGE, step=2)
    with open_session() as session:
        assert session.plane == 6
        stroke_plane(session, 3)
        stroke_plane(session, 9)
        assert np.mean(labels(session, 6) == MASK[6] + 1) > 0.85
        assert session.save().result()
        shown = np.array([labels(session, plane) for plane in range(12)])
        assert session.is_final
        assert session.suggest().result().plane not in (3, 9)
    assert np.flatnonzero(read("strokes/v.tif").any(axis=(1, 2))).tolist() == [3, 9]
    run("train", "images", "strokes", "-o", "trained.hmf")
    assert Path("model.hmf").read_bytes() == Path("trained.hmf").read_bytes()
    assert load("model.hmf").depth.step == 2
    run(*shlex.split(session.segment_command())[1:])
    assert np.mean(read("model-labels/v.tif") == shown) > 0.99
    with open_session() as session:
        assert (session.plane, session.painting.on(0).planes) == (3, {3, 9})


def save_nifti():
    turned = nibabel.Nifti1Image(IMAGE.T, np.diag([1, 1, 1.5, 1]))
    turned.as_reoriented(np.array([[2, -1], [0, 1], [1, -1]])).to_filename("images/v.nii.gz")


def save_zarr():
    axes = [{"name": axis, "type": "space", "unit": "micrometer"} for axis in "xzy"]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1, 1.5, 1]}]}
    stated = {"multiscales": [{"version": "0.4", "axes": axes, "datasets": [level]}]}
    group = zarr.create_group("images/v.zarr", zarr_format=2, attributes=stated)
    group.create_array("0", data=IMAGE.transpose(2, 0, 1).copy())


def save_slices():
    for number, plane in enumerate(IMAGE):
        save(f"images/v/z{number}.png", plane)


@pytest.mark.parametrize(
    ("write", "name", "combine"),
    [(save_nifti, "v.nii.gz", None), (save_zarr, "v.tif", None), (save_slices, "v.tif", "planes")],
)
def test_strokes_on_other_volume_files_resume_and_train(write, name, combine):
    Path("images").mkdir()
    write()
    with open_session(combine=combine) as session:
        stroke_plane(session, 3)
        assert np.mean(labels(session, 4) == MASK[4] + 1) > 0.85
    assert {path.name for path in Path("strokes").iterdir()} == {"classes.csv", name}
    with open_session(combine=combine) as again:
        assert (again.plane, again.messages()) == (3, [])
        assert np.array_equal(again.strokes()[::5], MASK[3, ::5] + 1)
    found = read_training_set("images", "strokes", TrainSettings(combine=combine))
    indices = found.examples[3].labels().read(Window.whole(MASK.shape[1:]))
    assert np.array_equal(indices[::5], MASK[3, ::5])
    assert found.input_spec.depth


def test_quick_labels_follow_volumes_on_unrelated_scales():
    for name, scale in ("a", np.uint8(1)), ("b", np.float32(40)), ("c", np.float32(0.3)):
        save_stack(f"images/{name}.tif", IMAGE * scale)
    with open_session() as session:
        stroke_plane(session, 3)
        stroke_plane(session, 9, image=1)
        assert np.mean(labels(session, 6, image=2) == MASK[6] + 1) > 0.85
        assert session.messages() == []


def test_stepping_keeps_to_one_time_point():
    save_stack("images/v.tif", np.stack([IMAGE] * 3), axes="TZYX")
    with open_session() as session:
        for plane in 2, 14, 20:
            session.open(0, plane)
            session.paint(np.eye(40, 48, dtype=np.uint8))
        assert [session.plane_beside(by) for by in (-30, -1, 1, 30)] == [12, 19, 21, 23]
        assert [session.plane_beside(by, painted=True) for by in (-1, 1)] == [14, 20]
        assert describe_position(session.header, 20, session.painting.on(0).planes) == (
            "Plane 9 of 12, time 2 of 3. Strokes on: 3, 9, and 1 elsewhere"
        )


def test_the_contrast_is_that_of_the_whole_stack():
    save_stack("images/v.tif", IMAGE * np.arange(12, dtype=np.uint16)[:, None, None])
    with open_session() as session:
        session.open(0, 0)
        assert session.canvas.sample(5000).max() * 65535 > 1500
