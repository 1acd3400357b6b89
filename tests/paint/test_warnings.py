"""The painter shows what training warns of."""

import pytest

import hmfseg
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
