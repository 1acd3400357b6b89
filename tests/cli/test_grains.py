"""`measure --boundary`, from the command and from the library."""

import csv
import math
from pathlib import Path

import numpy as np
import pytest

import hmfseg
from tests.cli.scenes import error_of, run, save

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def lattice(side):
    """Sixteen square grains in black, whose white walls each have a gap."""
    rows, columns = np.indices((4 * side - 1,) * 2) % side
    is_gap = (abs(rows - side // 2) < 3) | (abs(columns - side // 2) < 3)
    return np.uint8(255) * ((np.maximum(rows, columns) == side - 1) & ~is_gap)


def rows_of(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_the_tables_have_the_grains_and_their_size():
    save("maps/coarse.png", lattice(40))
    save("maps/fine.png", lattice(20))
    run("measure", "maps", "-o", "out", "--boundary", 255, "--pixel-size", "2um")
    coarse, fine = rows_of("out/grains.csv")
    assert list(fine)[:5] == ["image", "grains", "mean_intercept", "length_unit", "astm_g"]
    assert [fine[key] for key in ("grains", "whole_grains", "length_unit")] == ["16", "4", "um"]
    # Lines cross a boundary 2 / pi times for each unit of its length, of which there are six sides.
    assert float(coarse["mean_intercept"]) == pytest.approx(math.pi / 2 * 2 * 159 / 6, rel=0.07)
    assert float(fine["astm_g"]) - float(coarse["astm_g"]) == pytest.approx(2, abs=0.06)
    objects = [row for row in rows_of("out/objects.csv") if row["image"] == "fine.png"]
    assert {row["value"] for row in objects} == {"0"}
    assert sum(int(row["pixels"]) for row in objects) == 79**2


def test_planes_are_measured_apart_and_g_needs_a_pixel_size():
    found = hmfseg.measure(np.array([lattice(20)] * 2), boundary=255).grains
    assert (found["grains"].tolist(), found["frame"].tolist()) == ([16, 16], [1, 2])
    assert found["length_unit"].tolist() == ["px"] * 2
    assert np.isnan(found["astm_g"]).all()


def test_what_cannot_be_grains_is_refused():
    def error(*options, exit_code=1):
        return error_of("measure", "map.png", "-o", "out", *options, exit_code=exit_code)

    save("map.png", lattice(20))
    assert "class 255 (255); not 'wall'" in error("--boundary", "wall", exit_code=2)
    assert "no class for grains" in error("--boundary", 255, "--background", 0)
    assert not Path("out").exists()
