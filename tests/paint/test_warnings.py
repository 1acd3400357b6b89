"""The painter shows what training warns of."""

from itertools import product

import numpy as np
import pytest

import hmfseg
from hmfseg.windows import Window
from tests.paint.drawing import draw, open_session, stroke, write_stripes

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def test_strokes_with_swapped_classes_are_named_until_they_are_mended():
    write_stripes(*(f"{n}.png" for n in range(5)))
    with open_session(effort="quick") as session:

        def paint(image, first, second):
            session.open(image)
            draw(session, first, stroke(1))
            draw(session, second, stroke(2))

        for image in range(5):
            paint(image, *((2, 1) if image == 3 else (1, 2)))
        with pytest.warns(hmfseg.TrainingWarning):
            assert session.save().result()
        (kept,) = hmfseg.load("model.hmf").describe()["training"]["warnings"]
        assert "3.png" in kept
        assert session.messages() == [f"Warning: {kept}"]
        paint(3, 1, 2)
        assert session.save().result()
        assert session.messages() == []


def paint_well(session):
    """Three short strokes of each class on each of two images."""
    session.add_class()
    for image in 0, 1:
        session.open(image)
        for number, top in product((1, 2, 3), (4, 24, 44)):
            draw(session, number, np.s_[top : top + 12, 32 * number - 20 : 32 * number - 17])


def test_a_wrong_stroke_and_one_that_spills_are_marked_until_they_are_mended():
    write_stripes("a.png", "b.png")
    with open_session(effort="quick") as session:
        paint_well(session)
        draw(session, 1, wrong := np.s_[10:46, 88:91])
        session.open(0)
        draw(session, 2, np.s_[58:61, 24:54])  # 8 columns too far left
        with pytest.warns(hmfseg.TrainingWarning):
            assert session.save().result()
        assert hmfseg.load("model.hmf").describe()["training"]["warnings"] == [
            "b.png: a stroke of class 1, 43% down and 93% across, looks like class 3",
            "a.png: a stroke of class 2, 92% down and 29% across, seems to cross into class 1",
        ]
        first, second = session.suspects()
        assert (first.image, first.window) == (1, Window(5, 83, 51, 96))
        assert (second.image, second.window.left) == (0, 19)
        assert "yellow boxes: 2" in session.messages()[0]
        draw(session, 0, np.s_[58:61, 24:33])
        assert session.suspects() == [first]
        session.open(1)
        draw(session, 0, wrong)
        assert session.save().result()
        assert (session.suspects(), session.messages()) == ([], [])
