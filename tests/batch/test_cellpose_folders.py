"""`segment` on a folder in which Cellpose has worked."""

from pathlib import Path

import numpy as np

from tests.batch.discs import picture, save_model, states
from tests.cli.scenes import run, run_json, save


def test_what_cellpose_wrote_is_passed_over(in_tmp_path):
    model, own = save_model("discs.hmf"), states((48, 64), [(24, 16, 1), (24, 46, 1)])
    for name in "a.tif", "b.png", "face_masks.png", "a_cp_output.png", "b_flows.tif":
        save(f"cells/{name}", picture(own))
    save("cells/a_cp_masks.png", own.astype("u2"))
    save("cells/b_masks.png", picture(own))
    np.save("cells/a_seg.npy", own)
    done = run("segment", model, "cells", "-o", "out")
    assert "such as a_cp_masks.png (5 in all)" in done.stderr
    assert {path.stem for path in Path("out/objects").iterdir()} == {"a", "b", "face_masks"}
    named = run_json("segment", model, "cells/b.png", "cells/b_masks.png", "-o", "named")
    assert len(named["images"]) == 2
