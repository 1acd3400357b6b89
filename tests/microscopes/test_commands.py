"""The commands on the microscopes' own files."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

from hmfseg.io.opening import open_stored
from tests.cli.scenes import PROGRAM, messages, run, save, summary
from tests.io.files import GREY, REGIONS, training_set
from tests.microscopes.files import write_czi, write_dm3, write_lif, write_mrc

pytest.importorskip("bioio_czi")
pytest.importorskip("rsciio")
pytestmark = pytest.mark.usefixtures("in_tmp_path")

SIGNAL = (REGIONS * 80 + GREY // 8).astype(np.uint16)


def test_train_on_a_scene_and_segment_every_format():
    planes = {(0, 0): GREY, (0, 1): GREY, (1, 0): GREY, (1, 1): SIGNAL}
    tiles = [
        (plane.astype(np.uint16), {"scene": scene, "plane": {"C": channel}})
        for (scene, channel), plane in planes.items()
    ]
    write_czi(Path("images/x.czi"), tiles, ["GFP", "DAPI"]), save("masks/x_s2.png", REGIONS)
    run("train", "images", "masks", "-o", "m.hmf", "--channels", "DAPI", "--states", 3)
    steps = {"X": 5e-7, "Y": 5e-7, "Z": 2e-6, "T": 30}
    write_lif(Path("images/film.lif"), (np.tile(SIGNAL, (2, 3, 1, 1)), "TZYX", steps))
    write_dm3(Path("images/tem.dm3"), (SIGNAL, [(5000, "A")] * 2))
    write_dm3(Path("images/pattern.dm3"), (SIGNAL, [(2, "1/nm")] * 2))
    write_dm3(Path("images/eels.dm3"), (SIGNAL[0], [(1, "eV")]))
    Path("images/broken.nd2").write_bytes(b"\xda\xce\xbe\x0a" + bytes(5000))

    command = [*PROGRAM, "segment", "m.hmf", "images", "-o", "out", "--json", "--jobs", "2"]
    ran = subprocess.run(command, capture_output=True, text=True)
    failed = [Path(one["path"]).name for one in json.loads(ran.stdout)["failed"]]
    assert (ran.returncode, failed) == (1, ["broken.nd2", "eels.dm3"])
    assert all(line.startswith(("Error: ", "Warning: ")) for line in messages(ran.stderr))
    labels = tifffile.imread("out/x_s2.tif")
    assert (labels == REGIONS).mean() > 0.9
    for name in "tem", "pattern", "film":
        with tifffile.TiffFile(f"out/{name}.tif") as tiff:
            assert tiff.is_ome
            assert_array_equal(tiff.asarray().reshape(-1, *labels.shape)[-1], labels)
    assert str(open_stored("out/tem.tif").header.pixel_size) == "5000 Å"
    film = open_stored("out/film.tif").header
    assert (film.stack_axes, film.plane_step) == ("TZ", pytest.approx(2))
    assert float(film.calibration["TimeIncrement"]) == 30
    areas = {row["image"]: row["area"] for row in summary()}
    assert (areas["pattern.dm3"], bool(areas["tem.dm3"])) == ("", True)


def test_a_file_gives_way_to_its_export(model_file):
    write_czi(Path("images/x.czi"), [(SIGNAL, {})])
    save("images/x.tif", np.dstack([GREY] * 3)), save("masks/x.png", REGIONS)
    assert (
        "x.czi: its maps" in run("segment", model_file, "images", "-o", "out", exit_code=1).stderr
    )
    assert {row["image"] for row in summary()} == {"x.tif"}
    assert training_set("images", "masks").input_spec.storage == "uint8"


def test_slices_make_a_volume_and_an_mrc_may_be_a_mask():
    Path("slices").mkdir()
    for number in range(3):
        write_dm3(Path(f"slices/{number}.dm3"), (SIGNAL + number, [(5, "nm")] * 2))
    write_mrc(Path("mask.mrc"), np.stack([REGIONS] * 3))
    found = training_set("slices", "mask.mrc", combine="planes")
    assert (len(found.examples), str(found.input_spec.pixel_size)) == (3, "5 nm")


def test_a_folder_of_pngs_loads_none_of_it():
    save("images/a.png", GREY), Path("images/classes.csv").write_text("0,a")
    script = (
        "import sys; from hmfseg.batch.inputs import find_inputs; from pathlib import Path;"
        "before = set(sys.modules); find_inputs([Path('images')]); print(set(sys.modules) - before)"
    )
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ran.stdout == "set()\n", ran.stderr
