"""Folders of strokes that 0.2.0 saved, beside the masks or the shapes that it took up."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from hmfseg.errors import InputError
from tests.cli.scenes import contents, read
from tests.paint.drawing import as_train_reads, draw, open_session

pytestmark = pytest.mark.usefixtures("no_fits")

RELEASED = Path(__file__).parent / "released"


def copy(folder):
    for source, target in ("images", "images"), (folder, "strokes"):
        shutil.copytree(RELEASED / source, target)
    for path in Path("strokes").iterdir():
        os.utime(path, (0, 0))


@pytest.mark.parametrize("folder", ["masks", "shapes"])
def test_it_trains_as_before_opens_whole_and_takes_more_strokes(folder):
    copy(folder)
    values, names, colours = json.loads((RELEASED / f"{folder}.json").read_text())
    expected = np.array([*values, *[-1] * 255])[read(RELEASED / f"{folder}.png")].reshape(3, 16, 24)
    classes, masks = as_train_reads()
    assert (list(classes.names), list(map(list, classes.colours))) == (names, colours)
    assert np.array_equal(masks, expected)
    before = contents("strokes")
    with open_session() as session:
        assert ([brush.name for brush in session.brushes], session.messages()) == (names, [])
        for image in 2, 1, 0:
            session.open(image)
            assert np.array_equal(np.array([-1, *values])[session.strokes()], expected[image])
        assert contents("strokes") == before
        draw(session, 2, np.s_[14:])
    expected[0, 14:] = values[1]
    assert np.array_equal(as_train_reads()[1], expected)


def test_shapes_edited_after_it_are_noticed():
    copy("shapes")
    path = Path("strokes/b.json")
    path.write_text(path.read_text().replace("[2, 2]", "[5, 5]"))
    with pytest.raises(InputError, match=r"b\.json"):
        as_train_reads()
