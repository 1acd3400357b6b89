"""The painter opens a folder whose masks hold no label."""

import numpy as np
import pytest

from tests.cli.scenes import save
from tests.paint.drawing import SHAPE, as_train_reads, draw, open_session, stripes, write_stripes

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def test_empty_layers_stay_unlabelled():
    write_stripes("a.png", "b.png")
    for name in "ab":
        save(f"strokes/{name}.png", np.zeros(SHAPE, np.uint8))
    with open_session(unlabelled="0") as session:
        draw(session, 1)
        draw(session, 2)
    classes, masks = as_train_reads()
    assert len(classes) == 2
    assert sum(np.count_nonzero(mask >= 0) for mask in masks) == 2 * 44 * 4


def test_a_mask_that_was_wholly_erased_can_be_painted_again():
    write_stripes("a.png")
    save("strokes/a.png", stripes()[1].astype(np.uint8))
    with open_session() as session:
        session.paint(0 * session.strokes())
    with open_session() as session:
        assert not session.strokes().any()
        draw(session, 1)
        draw(session, 2)
    assert np.count_nonzero(as_train_reads()[1][0] >= 0) == 2 * 44 * 4
