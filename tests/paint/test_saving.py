"""The painter's three models, and what can happen while it saves."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import hmfseg
from hmfseg.cli import console
from hmfseg.paint import screen
from hmfseg.training import label_kind
from hmfseg.training.unet import fitting
from tests.cli.scenes import run, save
from tests.paint.drawing import Trainings, draw, open_session, share, stroke, write_stripes
from tests.paint.test_stacks import IMAGE, MASK, labels, stroke_plane
from tests.volumes.balls import save_stack

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.fixture
def trainings(monkeypatch):
    return Trainings(monkeypatch)


@pytest.fixture
def students(monkeypatch):
    """Let images as small as these teach a student, briefly."""
    monkeypatch.setattr(label_kind, "_LARGE", 0)
    monkeypatch.setattr(fitting, "STUDENT_WORK", 6e6)


def painted(**options):
    write_stripes("a.png")
    session = open_session(**options)
    draw(session, 1)
    draw(session, 2)
    return session


def is_what_train_gives(*options):
    run("train", "images", "strokes", "-o", "trained.hmf", "--jobs", 1, *options)
    return Path("model.hmf").read_bytes() == Path("trained.hmf").read_bytes()


def test_a_stroke_a_pause_and_saving_each_show_their_own_model(trainings, students):
    save("images/noise.png", np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8))
    trainings.held, stages = "quick", []
    with painted(pause=0.05) as session:
        assert trainings.is_held.wait(300)
        session._trainer.submit("wait", lambda: None).result()  # after the labelling
        assert "rough preview" in session.status
        trainings.release.set()
        session.wait()
        assert "quick model's" in session.status
        assert (session.is_final, session.progress) == (False, None)
        session.on_progress = lambda stage, *_: stages.append(stage)
        session.save()
        session.wait()
        assert "Fitting the student" in stages
        assert "saved model's" in session.status
        assert (session.is_final, session.progress) == (True, None)
        shown = session.preview
        assert shown.model.segmenter.emission.tag == "unet"
        assert min(share(session, 1, 1), share(session, 2, 2)) > 0.9
        assert session.suggest().result()
        session.open(1)
        session.wait()
        assert session.preview.unfamiliar.mean() > 0.5 > shown.unfamiliar.mean()
        assert is_what_train_gives()
        assert np.array_equal(
            hmfseg.load("model.hmf").segment("images/a.png").labels, shown.numbers
        )

        session.rename_class(1, "resin")  # the better labels stay, but the file is out of date
        session.wait()
        assert "saved model's" in session.status
        assert (session.is_final, session.is_worth_saving) == (False, True)
        session.open(0)
        draw(session, 2, stroke(3))
        session.wait()
        assert "quick model's" in session.status
    assert trainings.finished == ["quick", "normal", "quick"]


def test_a_student_of_volumes_labels_volumes_and_single_planes(students):
    save_stack("images/v.tif", IMAGE, step=2)
    save("images/w.tif", IMAGE[5])
    with open_session() as session:
        stroke_plane(session, 3)
        stroke_plane(session, 9)
        assert session.save().result()
        assert np.mean(labels(session, 6) == MASK[6] + 1) > 0.85
        assert np.mean(labels(session, 0, image=1) == MASK[5] + 1) > 0.85
        model = session.preview.model
        assert (model.segmenter.emission.tag, model.sees_volumes) == ("unet", True)
        assert session.suggest().result()
        assert session.messages() == []


def test_at_effort_quick_the_model_of_the_pause_is_saved(trainings):
    with painted(pause=0.05, effort="quick") as session:
        session.wait()
        assert session.is_final
        assert "full model's" in session.status
        assert session.save().result()
    assert trainings.finished == ["quick"]
    assert is_what_train_gives("--effort", "quick")


def test_saving_twice_trains_once_and_cuts_the_quick_training_short(trainings):
    trainings.held = "quick"
    with painted(pause=0.05) as session:
        assert trainings.is_held.wait(300)
        saves = session.save(), session.save()
        assert [each.result(300) for each in saves] == [Path("model.hmf")] * 2
        assert session.save().result()
        session.wait()
    assert (trainings.started, trainings.finished) == (["quick", "normal"], ["normal"])


def test_a_stroke_during_saving_is_in_the_model_and_closing_waits_for_it(trainings):
    trainings.held = "normal"
    with painted() as session, ThreadPoolExecutor(1) as pool:
        session.add_class()
        session.save()
        assert trainings.is_held.wait(300)
        assert session.progress == ("Held", 1, 4)
        draw(session, 3)
        closing = pool.submit(session.close)
        trainings.release.set()
        closing.result()
    assert session.saved is session.painting
    assert hmfseg.load("model.hmf").classes.values == (1, 2, 3)
    assert is_what_train_gives()


def test_a_save_goes_on_in_the_terminal_once_the_window_is_closed(trainings, monkeypatch):
    write_stripes("a.png")
    trainings.held, stages = "quick", []

    def run_window(session):
        draw(session, 1)
        draw(session, 2)
        session.save()
        assert trainings.is_held.wait(300)

    def progress_bars():
        trainings.release.set()
        return nullcontext(lambda stage, *_: stages.append(stage))

    for module in "napari", "qtpy", "hmfseg.paint.window":
        monkeypatch.setitem(sys.modules, module, SimpleNamespace(run_window=run_window))
    monkeypatch.setattr(screen, "check_screen", lambda: None)
    monkeypatch.setattr(console, "progress_bars", progress_bars)
    run("paint", "images", "strokes", "-o", "model.hmf", "--effort", "quick", "--jobs", 1)
    assert "Fitting the network" in stages
    assert trainings.finished == ["quick"]
    assert hmfseg.load("model.hmf").describe()["settings"]["effort"] == "quick"


def test_erasing_a_class_during_saving_is_a_message(trainings):
    trainings.held = "normal"
    with painted() as session:
        saving = session.save()
        assert trainings.is_held.wait(300)
        session.undo()
        assert saving.result(300) is None
        assert "Not saved: a model needs strokes of two classes." in session.messages()
        assert session.progress is None
    assert not Path("model.hmf").exists()


def test_an_interrupt_cancels_saving(trainings):
    trainings.held = "normal"
    session = painted()
    saving = session.save()
    assert trainings.is_held.wait(300)
    with pytest.raises(KeyboardInterrupt), session:
        raise KeyboardInterrupt
    assert saving.result() is None
    assert not Path("model.hmf").exists()
