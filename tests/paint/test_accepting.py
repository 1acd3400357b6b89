"""Accepting a model's labels as a mask, which teaches but never scores."""

from pathlib import Path

import nibabel
import numpy as np
import pytest
import rasterio
from rasterio.transform import from_origin

import hmfseg
from hmfseg.arrays import UNLABELLED
from hmfseg.io.training_data.reading import read_training_set
from hmfseg.paint.strokes import ACCEPTED
from hmfseg.settings import TrainSettings
from hmfseg.stages.features.planes import ColourSpace
from hmfseg.threads import no_progress
from hmfseg.training.crops import CropSampler
from hmfseg.training.held_out import hold_out
from hmfseg.training.patches import read_patches, sample_values
from hmfseg.windows import Window
from tests.cli.scenes import error_of, read, run, run_json, save
from tests.paint.drawing import draw, open_session, stripes, stroke, write_stripes

pytestmark = pytest.mark.usefixtures("in_tmp_path")
STROKE = 44 * 4  # pixels


def patches_of(images="images", **options):
    found = read_training_set(images, "strokes", TrainSettings(**options))
    return read_patches(found, False, 0, no_progress)


def mark_accepted(session, where=np.s_[:]):
    """Accept the true labels, as if a perfect model had given them."""
    numbers = session.strokes()
    truth = stripes(0, numbers.shape)[1].clip(max=2) + ACCEPTED
    numbers[where] = np.where(numbers == 0, truth, numbers)[where]
    session.paint(numbers)


def test_the_labels_in_view_become_a_mask_that_can_be_corrected_and_undone():
    write_stripes("a.png", "b.png")
    with open_session() as session:
        session.accept()
        assert "no labels to accept" in session.messages()[0]
        draw(session, 1)
        draw(session, 2)
        session.open(1)
        draw(session, 2, np.s_[:2, :8])  # against the model
        session.wait()
        before, labels = session.strokes(), session.preview.numbers.copy()
        session.accept(Window(-50, -50, 32, 500))
        assert np.array_equal(read("strokes/b.png")[2:32], labels[2:32])
        assert not read("strokes/b.png")[32:].any()
        assert (session.strokes()[:2, :8] == 2).all()
        assert (session.strokes()[2:32] > ACCEPTED).all()
        session.undo()
        assert np.array_equal(read("strokes/b.png"), before)
        assert patches_of()[1].accepted is None
        session.redo()
        draw(session, 1, np.s_[10:12, :8])  # the same class, but now painted
        draw(session, 0, np.s_[20:22])
        kept = session.strokes()
    with open_session() as session:
        session.open(1)
        assert np.array_equal(session.strokes(), kept)
        session.remove_class(1)
        assert set(np.unique(session.strokes())) == {0, 2, 2 + ACCEPTED}


def write_map(name, step=10):
    bands, transform = (
        np.moveaxis(stripes(0, (300, 280))[0], 2, 0),
        from_origin(5e5, 4e6, step, step),
    )
    Path(name).parent.mkdir(exist_ok=True)
    with rasterio.open(name, "w", "GTiff", 280, 300, 3, "EPSG:32633", transform, "uint8") as file:
        file.write(bands)


def write_stack(name):
    planes = np.uint8([stripes(seed, (300, 280))[0][..., 0] for seed in range(3)])
    if name.endswith(".tif"):
        save(name, planes, imagej=True, metadata={"axes": "ZYX"})
    else:
        Path(name).parent.mkdir()
        nibabel.save(nibabel.Nifti1Image(planes.T, np.diag([-1, 1, 3, 1])), name)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.png", lambda name: save(name, stripes(0, (300, 280))[0])),
        ("map.tif", write_map),
        ("stack.tif", write_stack),
        ("scan.nii.gz", write_stack),
    ],
)
def test_train_knows_which_pixels_were_accepted_in_any_format(no_fits, name, write):
    write(f"images/{name}")
    with open_session() as session:
        draw(session, 1)
        draw(session, 2, np.s_[250:270, 200:270])
        mark_accepted(session, np.s_[30:260, 5:])
        numbers = session.strokes()
    (patch,) = patches_of()
    assert np.array_equal(patch.labels != UNLABELLED, numbers > 0)
    assert np.array_equal(patch.accepted & (numbers > 0), numbers > ACCEPTED)
    with open_session() as session:
        assert np.array_equal(session.strokes(), numbers)


def test_slices_that_were_painted_one_by_one_keep_it_as_a_volume(no_fits):
    write_stripes("v/0.png", "v/1.png")
    with open_session() as session:
        draw(session, 1)
        draw(session, 2)
        session.open(1)
        mark_accepted(session)
    first, second = patches_of(combine="planes")
    assert (first.accepted, second.accepted.all()) == (None, True)


def painted_folder(*accepted):
    write_stripes("a.png", "b.png", "c.png", "d.png")
    with open_session() as session:
        for image in range(4):
            session.open(image)
            if image < 3:
                draw(session, 1)
                draw(session, 2)
            if image in accepted:
                mark_accepted(session)


@pytest.mark.filterwarnings("ignore:.*a stroke of")
def test_accepting_changes_no_score_from_strokes(no_fits):
    scores = []
    for accepted in (), (0, 3):
        painted_folder(*accepted)
        with open_session() as session:  # a slip, so that the score is not 1
            draw(session, 1, np.s_[58:60, 40:60])
        training = hmfseg.train("images", "strokes", effort="quick", jobs=1).describe()
        assert training["settings"]["labels"] == "strokes"
        scores.append(training["training"]["held_out"]["accuracy"])
    assert scores == pytest.approx([1 - 40 / (6 * STROKE + 40)] * 2, abs=0.01)


def test_a_trial_from_masks_neither_learns_nor_is_tested_on_accepted_pixels(no_fits):
    painted_folder(0, 1, 3)
    training, testing = hold_out(patches_of(), 2, np.random.default_rng(0))
    counts = [sum(np.count_nonzero(p.labels != UNLABELLED) for p in s) for s in (training, testing)]
    assert counts == [4 * STROKE, 2 * STROKE]
    assert hold_out(patches_of()[3:], 2, np.random.default_rng(0)) == ([], [])


def test_an_accepted_image_does_not_drown_the_strokes(no_fits):
    painted_folder(3)
    patches, random = patches_of(), np.random.default_rng(0)
    sampler = CropSampler(patches, 2, ColourSpace.fit(sample_values(patches)))
    files = [sampler.anchor(random)[0].file for _ in range(2000)]
    assert np.bincount(files) / 2000 == pytest.approx(np.array([4, 4, 4, 1]) / 13, abs=0.03)


def test_evaluate_scores_only_what_was_painted(no_fits):
    painted_folder(0, 3)
    for name in "abcd":
        save(f"maps/{name}.png", np.uint8(stripes()[1].clip(max=2)))
    with open_session() as session:
        draw(session, 1, stroke(3))
    found = run_json("evaluate", "maps", "strokes")
    assert (found["pixels"], found["accuracy"]) == (7 * STROKE, pytest.approx(6 / 7))
    assert "accepted from a model, in 2 masks" in run("evaluate", "maps", "strokes").output
    assert "cannot test" in error_of("evaluate", "maps/d.png", "strokes/d.png")
