"""The painter on a microscope's own files."""

from pathlib import Path

import numpy as np
import pytest

from tests.cli.scenes import read
from tests.microscopes.files import write_lif
from tests.paint.drawing import draw, open_session, share, stripes

pytest.importorskip("bioio_lif")


def test_a_series_is_painted_in_its_chosen_channels(in_tmp_path):
    Path("images").mkdir()
    scenes = (np.moveaxis(stripes(seed)[0], 2, 0).astype(np.uint16, order="C") for seed in range(2))
    write_lif(Path("images/x.lif"), *((each, "CYX", {"X": 1e-6, "Y": 1e-6}) for each in scenes))
    with open_session(first=["images/x.lif#2"], channels="1,2") as session:
        assert session.canvas.plane.channels == 2
        draw(session, 1)
        draw(session, 2)
        assert share(session, 2, 2) > 0.9
    assert read("strokes/x_s2.tif").max() == 2
