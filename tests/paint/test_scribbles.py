"""The painter's files: resuming, other programs' strokes, and what is never written."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from hmfseg.errors import HmfsegError
from hmfseg.io.formats.png import PngWriter
from hmfseg.paint.session import Session
from tests.cli.scenes import contents, read, save
from tests.paint.drawing import (
    SHAPE,
    as_train_reads,
    draw,
    open_session,
    question,
    stripes,
    stroke,
    write_stripes,
)

TWO = np.zeros(SHAPE, np.uint8)
TWO[stroke(1)], TWO[stroke(2)] = 1, 2
RED_AND_BLUE = np.uint8([(0, 0, 0, 0), (255, 0, 0, 255), (0, 0, 255, 255)])


pytestmark = pytest.mark.usefixtures("no_fits")


def test_opening_again_resumes_with_the_classes_as_they_were_left():
    write_stripes("a.png", "b.tif")
    images = contents("images")
    with open_session() as session:
        session.add_class()
        session.add_class()
        session.open(1)
        for number in 1, 2, 3:
            draw(session, number)
        session.rename_class(1, "forêt")
        session.recolour_class(3, (1, 2, 3))
        session.remove_class(2)
        with open_session() as again:  # the first was never closed, as after a kill
            assert (again.image, again.painted_images()) == (1, {1})
            assert [brush.name for brush in again.brushes] == ["forêt", "class 3", "class 4"]
            assert np.array_equal(again.strokes() > 0, session.strokes() > 0)
        classes, _ = as_train_reads()
        assert (classes.values, classes.colours[1]) == ((1, 3), (1, 2, 3))
        session.undo()
        assert as_train_reads()[0].values == (1, 2, 3)
        session.paint(np.zeros(SHAPE, np.uint8))
    assert list(contents("strokes")) == ["classes.csv"]
    assert contents("images") == images


@pytest.mark.parametrize(
    ("name", "pixels", "legend"),
    [
        ("a_Labels.png", TWO, None),
        ("a - Labels.tif", TWO.astype(np.int32), "index,name\n1,one\n2,two\n"),
        ("a.png", RED_AND_BLUE[TWO], None),
        ("a.png", RED_AND_BLUE[TWO], "name,r,g,b\nred,255,0,0\nblue,0,0,255\n"),
        ("a.png", RED_AND_BLUE[TWO][..., :3], None),
        ("a.png", TWO - np.uint8(1), "index,name\n0,zero\n1,one\n"),
    ],
    ids=["ilastik", "napari", "gimp", "gimp with legend", "on black", "0 is a class"],
)
def test_other_programs_strokes_are_taken_up_and_their_files_left_alone(name, pixels, legend):
    write_stripes("a.png")
    save(Path("strokes", name), pixels)
    if legend:
        Path("strokes/classes.csv").write_text(legend)
    before = contents("strokes")
    is_on_zero = (pixels.ndim == 2 and pixels.max() == 2) or pixels.shape[-1] == 3
    if is_on_zero:
        assert "pass --unlabelled" in question()
    with open_session(unlabelled=0 if is_on_zero else None) as session:
        assert len(session.brushes) == 2
        assert np.array_equal(session.strokes() > 0, TWO > 0)
        session.recolour_class(1, (9, 9, 9))
        draw(session, 0, np.s_[:20])
        draw(session, 1, stroke(3))
        painted, brushes = session.strokes(), session.brushes
    after = contents("strokes")
    assert after[name] == before[name]
    assert after.get("classes.csv.original") == before.get("classes.csv")
    classes, (mask,) = as_train_reads()
    assert set(classes.names) == {brush.name for brush in brushes}
    assert np.array_equal(mask, np.array([-1, *(brush.value for brush in brushes)])[painted])
    with open_session() as session:
        assert np.array_equal(session.strokes(), painted)
    assert contents("strokes") == after


def test_files_of_one_class_each_and_a_blank_one_are_strokes_too():
    write_stripes("a.png", "b.png", "c.png", "d.png")
    save("strokes/a.png", TWO * (TWO == 1))
    save("strokes/b.png", TWO * (TWO == 2))
    save("strokes/c.png", TWO * 0)
    with open_session(unlabelled=0) as session:
        assert session.painted_images() == {0, 1}
        session.rename_class(1, "one")
    assert [np.count_nonzero(mask >= 0) for mask in as_train_reads()[1]] == [176, 176, 0]


def test_strokes_on_a_turned_photo_stay_upright():
    exif = Image.Exif()
    exif[274] = 3
    save("images/a.jpg", np.full((*SHAPE, 3), 99, np.uint8), exif=exif)
    with open_session() as session:
        session.paint(TWO)
    assert np.array_equal(as_train_reads()[1][0] > 0, TWO > 0)


def test_a_failed_write_keeps_the_old_file_and_is_made_good(monkeypatch):
    write_stripes("a.png")

    def fill_the_disk(self):
        self.path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    with open_session() as session:
        draw(session, 1)
        with monkeypatch.context() as patch:
            patch.setattr(PngWriter, "save", fill_the_disk)
            draw(session, 2)
        assert "No space left" in session.messages()[0]
        assert read("strokes/a.png").max() == 1
        session.add_class()
    assert np.array_equal(read("strokes/a.png"), TWO)


def test_a_mask_that_cannot_be_read_is_named_and_kept():
    write_stripes("a.png")
    save("strokes/a.png", TWO[:30])
    with open_session(unlabelled=0) as session:
        draw(session, 1)
        assert "has 96 x 30 pixels" in session.messages()[0]
    assert np.array_equal(read("strokes/a.png"), TWO[:30])


@pytest.mark.parametrize(
    ("scribbles", "model", "words"),
    [
        ("images", "model.hmf", "folder of their own"),
        (".", "model.hmf", "folder of their own"),
        ("strokes", "images/a.png", "is an input"),
        ("strokes", "notes.txt", "exists"),
    ],
)
def test_no_input_is_ever_written(scribbles, model, words):
    save("images/a.png", stripes()[0])
    Path("notes.txt").write_text("mine")
    before = contents(".")
    with pytest.raises(HmfsegError, match=words):
        Session("images", scribbles, model)
    assert contents(".") == before
