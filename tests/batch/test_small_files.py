"""Folders of many small images, which are shared out as whole files, among processes."""

import errno
import os
import signal
import sys
import time
from pathlib import Path

import pytest

from hmfseg.batch import crew, drafts, segment
from tests.cli.scenes import contents, error_of, messages, run, run_json, start, write_images

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def where(items):
    """The process that did them. A helper dies of an item of None."""
    if None in items and items[0] != os.getpid():
        os._exit(1)
    return os.getpid()


def hired(team, items):
    """Ask until a helper has answered."""
    team.hire(1)
    deadline = time.monotonic() + 60
    while (process := team.run(items)) == os.getpid():
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return process


def test_what_a_helper_dies_of_is_done_here():
    with crew.Crew(where, 1) as team:
        hired(team, [])
        assert {team.run([os.getpid(), None]) for _ in range(4)} == {os.getpid()}


def test_helpers_end_with_their_crew_and_ignore_modules_in_the_working_folder():
    Path("pickle.py").write_text("raise SystemExit")
    with crew.Crew(where, 1) as team:
        process = hired(team, [])
    with pytest.raises(ProcessLookupError):
        os.kill(process, 0)


def test_helpers_that_cannot_start_are_done_without(monkeypatch):
    monkeypatch.setattr(sys, "executable", "missing")
    with crew.Crew(where, 1) as team:
        team.hire(2)
        assert team.run([]) == os.getpid()


def test_processes_give_the_same_files_and_failures_as_threads(model_file, monkeypatch):
    write_images(*(f"in/{number}.png" for number in range(9)))
    write_images("in/5-large.tif", shape=(300, 300))
    Path("in/3-broken.png").write_bytes(Path("in/3.png").read_bytes()[:2000])
    arguments = "segment", model_file, "in", "--confidence", "--jobs", 2, "-o"
    expected = run(*arguments, "threads", exit_code=1)

    def hire_only_helpers(team, count):
        assert team._free.get() is None
        hire(team, count)

    hire, alone = crew.Crew.hire, []
    monkeypatch.setattr(crew.Crew, "hire", hire_only_helpers)
    monkeypatch.setattr(segment, "_FILES_A_PROCESS", 4)
    monkeypatch.setattr(drafts, "_alone", lambda *call: alone.append(call))
    found = run(*arguments, "processes", exit_code=1)
    assert not alone
    assert messages(found.stderr) == messages(expected.stderr)
    assert contents("processes") == contents("threads")


@pytest.mark.skipif(os.name != "posix", reason="needs process groups")
def test_ctrl_c_leaves_only_whole_files_and_the_run_resumes(model_file):
    write_images(*(f"in/{number:03}.png" for number in range(130)))
    arguments = "segment", model_file, "in", "-o"
    run(*arguments, "whole", "--jobs", 1)
    own_terminal = {"process_group": 0, "preexec_fn": lambda: signal.signal(2, signal.SIG_DFL)}
    process = start(*arguments, "out", "--jobs", 2, **own_terminal)
    while not Path("out/005.png").exists() and process.poll() is None:
        time.sleep(0.002)
    os.killpg(process.pid, signal.SIGINT)
    assert (messages(process.communicate()[1]), process.returncode) == (["Error: interrupted"], -2)
    assert contents("out").items() < contents("whole").items()
    assert run_json(*arguments, "out", "--resume")["images"][0]["skipped"]
    assert contents("out") == contents("whole")


def test_a_full_disk_stops_the_run_at_once(model_file, monkeypatch):
    def fail(path, *_):
        tried.append(path)
        raise OSError(errno.ENOSPC, "No space left on device")

    write_images(*(f"in/{number}.png" for number in range(5)))
    tried = []
    monkeypatch.setattr(segment, "_FILES_A_PROCESS", 4)
    monkeypatch.setattr("hmfseg.io.formats.png.PngWriter.save", fail)
    line = error_of("segment", model_file, "in", "-o", "out", "--jobs", 1)
    assert (line, len(tried)) == ("Error: out: cannot be written: No space left on device", 1)
