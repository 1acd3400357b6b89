"""What only a real process shows: signals, full disks and numba's cache."""

import os
import shutil
import signal
import time
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

import hmfseg
from tests.cli.scenes import (
    contents,
    messages,
    read,
    run,
    run_json,
    save,
    scene,
    start,
    summary,
    write_images,
    write_training_set,
)
from tests.io.files import GEO_TAGS

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_stopped_run_leaves_only_whole_files_and_resumes(model_file, name):
    write_images(*(f"in/{number:02}.tif" for number in range(12)), shape=(200, 400))
    arguments = "segment", model_file, "in", "--tile", 256, "--probabilities", "-o"
    run(*arguments, "whole")
    # A shell starts background jobs, such as a test run, with SIGINT ignored.
    process = start(*arguments, "out", preexec_fn=lambda: signal.signal(2, signal.SIG_DFL))
    while not Path("out/00.tif").exists() and process.poll() is None:
        time.sleep(0.002)
    process.send_signal(getattr(signal, name))
    printed = messages(process.communicate()[1])

    expected = {"SIGINT": (-2, ["Error: interrupted"]), "SIGTERM": (143, ["Error: terminated"])}
    assert (process.returncode, printed) == expected.get(name, (-9, []))
    left = contents("out")
    if name == "SIGKILL":
        left = {path: data for path, data in left.items() if ".hmfseg-" not in path}
    assert left.items() < contents("whole").items()
    assert run_json(*arguments, "out", "--resume")["images"][0]["skipped"]
    assert contents("out") == contents("whole")


def with_room_for(size):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))}


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_a_full_disk_stops_the_run_and_spares_earlier_results(model_file, suffix):
    write_images(f"in/a{suffix}", f"in/b{suffix}", shape=(400, 400))
    arguments = "segment", model_file, "in", "-o", "out", "--overlay", "--overwrite"
    run(*arguments)
    before = contents("out")
    process = start(*arguments, **with_room_for(50_000))
    assert messages(process.communicate()[1]) == ["Error: out: cannot be written: File too large"]
    assert process.returncode == 1
    assert contents("out") == before


def test_a_disk_that_fills_under_the_overviews_fails_the_image(model_file):
    save("a.tif", scene(0, (600, 2100))[0], extratags=GEO_TAGS)
    run("segment", model_file, "a.tif", "-o", "whole")
    room = with_room_for(Path("whole/a.tif").stat().st_size - 3000)
    process = start("segment", model_file, "a.tif", "-o", "out", **room)
    assert "a.tif: cannot be written" in process.communicate()[1]
    assert (process.returncode, contents("out")) == (1, {})


def test_a_full_disk_spares_the_earlier_model(model_file):
    folders = write_training_set(Path())
    shutil.copy(model_file, "m.hmf")
    before = contents(".")
    options = "--states", 3, "--block", 8, "--seed", 1, "--overwrite"
    process = start("train", *folders, "-o", "m.hmf", *options, **with_room_for(1000))
    (line,) = messages(process.communicate()[1])
    assert "m.hmf: cannot be written" in line
    assert contents(".") == before


def test_four_processes_share_a_model_a_cold_cache_and_a_folder(model_file, tmp_path):
    names = [f"{number}.png" for number in range(5)]
    write_images(*names)
    cold = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    processes = [start("segment", model_file, name, "-o", "out", env=cold) for name in names[:4]]
    printed = "".join(process.communicate()[1] for process in processes)
    assert [process.returncode for process in processes] == [0] * 4, printed
    assert "Compiling" in printed

    assert start("segment", model_file, names[4], "-o", "out", env=cold).communicate()[1] == ""
    assert [row["image"] for row in summary()[::3]] == names
    for seed, name in enumerate(names):
        assert_array_equal(read(f"out/{name}"), scene(seed)[1])


def test_a_read_only_install_with_no_home(model_file, tmp_path):
    # Permissions do not bind root, so a file stands wherever a cache folder could be made.
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(hmfseg.__file__).parent, "hmfseg", ignore=ignored)
    for module in list(Path("hmfseg").rglob("__init__.py")):
        module.with_name("__pycache__").touch()
    Path("home").touch()
    write_images("a.png")
    environment = {"HOME": str(tmp_path / "home"), "PYTHONPATH": str(tmp_path)}
    process = start("segment", model_file, "a.png", "-o", "out", env=environment)
    printed = process.communicate()[1]
    assert (process.returncode, messages(printed)) == (0, [])
    assert "Compiling" in printed
    assert_array_equal(read("out/a.png"), scene(0)[1])
    assert not list(tmp_path.rglob("*.nbc"))
