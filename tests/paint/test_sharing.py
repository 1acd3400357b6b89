"""Several painters on one folder, and the values of removed classes."""

import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

from hmfseg.errors import UsageError
from hmfseg.paint import scribbles
from tests.cli.scenes import contents, read
from tests.paint.drawing import as_train_reads, draw, open_session, stroke, write_stripes

pytestmark = pytest.mark.usefixtures("no_fits")


@pytest.mark.parametrize("images", ["images", "images/sub", "images/sub/a.png"])
def test_two_painters_keep_each_others_strokes_and_classes(images):
    write_stripes("sub/a.png")
    with open_session() as first, open_session(images) as second:
        draw(first, 1)
        first.add_class()
        first.rename_class(3, "crack")
        draw(first, 3)
        second.add_class()
        second.rename_class(4, "pore")
        draw(first, 2)
        draw(second, 4, np.s_[:4])
        first.undo()
        assert "undo starts afresh" in first.messages()[0]
    classes, (mask,) = as_train_reads()
    assert classes.names == ("class 1", "class 2", "crack", "pore")
    assert np.bincount(mask[mask > 0]).tolist() == [0, 176, 176, 176, 384]
    assert set(contents("strokes")) == {"classes.csv", "sub/a.png"}


def test_a_file_that_changes_despite_the_lock_is_not_replaced(monkeypatch):
    monkeypatch.setattr(scribbles, "locked", lambda _: nullcontext())
    write_stripes("a.png")
    with open_session() as first, open_session() as second:
        draw(first, 1)
        with monkeypatch.context() as patch:  # the second painter slips in just before the write
            patch.setattr(first._trainer, "hold", lambda: draw(second, 2))
            draw(first, 1, stroke(3))
        assert "not saved yet" in first.messages()[0]
        draw(first, 2, np.s_[:1])
    assert np.bincount(read("strokes/a.png").ravel())[1:].tolist() == [352, 176 + 96]


def test_painters_in_two_processes_lose_no_stroke():
    write_stripes("a.png")
    code = (
        "import sys; from hmfseg.paint import background_trainer, session\n"
        "background_trainer.BackgroundTrainer.follow = lambda *_: None\n"
        "painter, number = session.Session('images', 'strokes', 'm.hmf'), int(sys.argv[1])\n"
        "for row in range(number - 1, 64, 2):\n"
        "    numbers = painter.strokes(); numbers[row] = number; painter.paint(numbers)\n"
    )
    painters = [subprocess.Popen([sys.executable, "-c", code, number]) for number in "12"]
    assert [painter.wait() for painter in painters] == [0, 0]
    assert read("strokes/a.png")[:, 0].tolist() == [1, 2] * 32


@pytest.mark.parametrize("first", ["a.png", "x/a.png"])
@pytest.mark.parametrize("images", ["images/y", "images/y/a.png"])
def test_a_painter_on_a_part_leaves_the_strokes_of_a_namesake_alone(first, images):
    write_stripes(first, "y/a.png")
    with open_session() as session:
        draw(session, 1)
    before = contents("strokes")
    with open_session(images) as session:
        assert not session.strokes().any()
        draw(session, 2)
        assert "same name" in session.messages()[0]
    assert contents("strokes") == before


def test_a_painter_on_a_part_writes_into_its_subfolder():
    write_stripes("b.png", "y/a.png", "y/b.png")
    with open_session() as session:
        session.open(1)
        draw(session, 1)
    with open_session("images/y/b.png") as session:
        draw(session, 2)
    assert set(contents("strokes")) == {"classes.csv", "y/a.png", "y/b.png"}


def test_a_subfolder_of_strokes_cannot_get_classes_of_its_own():
    write_stripes("a.png", "sub/b.png")
    with open_session() as first, open_session("images/sub", "strokes/sub") as second:
        draw(first, 1)
        draw(second, 2)
        assert "give that folder" in second.messages()[0]
    assert set(contents("strokes")) == {"classes.csv", "a.png"}
    with pytest.raises(UsageError, match="give that folder"):
        open_session("images/sub", "strokes/sub")


def test_the_legend_of_a_subfolder_follows_the_folders():
    write_stripes("a.png", "sub/b.png")
    with open_session("images/sub", "strokes/sub") as session:
        draw(session, 1)
    with open_session() as session:
        session.rename_class(2, "pore")
        session.open(0)
        draw(session, 2)
    assert as_train_reads()[0].names == ("class 1", "pore")


def test_a_removed_value_is_never_given_again():
    write_stripes("a.png")
    with open_session() as session:
        draw(session, 2)
        session.remove_class(2)
        session.add_class()
    with open_session() as session:
        session.remove_class(2)
        session.add_class()
        assert [brush.value for brush in session.brushes] == [1, 4]


@pytest.mark.parametrize("trouble", ["not open", "image damaged", "strokes damaged"])
def test_a_class_stays_while_strokes_out_of_reach_may_have_it(trouble):
    write_stripes("a.png", "b.png")
    with open_session() as session:
        draw(session, 2)
    if trouble != "not open":
        Path((trouble.startswith("image") and "images") or "strokes", "a.png").write_bytes(b"torn")
    before = contents("strokes")
    with open_session("images/b.png" if trouble == "not open" else "images") as session:
        session.remove_class(2)
        assert any("Not done" in each and "a.png" in each for each in session.messages())
        assert len(session.brushes) == 2
    assert contents("strokes") == before
