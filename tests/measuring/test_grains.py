"""Grains from broken walls, against the drawn grains and the geometry of simple patterns."""

import math
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import ndimage

from hmfseg.measuring import grains
from hmfseg.measuring.grain_size import astm_number, mean_intercept
from hmfseg.objects import decoder
from hmfseg.units import PixelSize
from hmfseg.windows import Window
from tests.measuring.frames import frame_of, properties

drawing = SimpleNamespace(
    **runpy.run_path(str(Path(__file__).parents[2] / "sample_images/make_grains.py"))
)


def found(indices, size=None, background=(), min_size=1):
    return grains.as_grains(frame_of(indices.astype(np.uint8), size), [1], background, min_size)


def keys_of(frame):
    return frame.reads[0](Window.whole(frame.shape))


def intercept_on_random_lines(numbers):
    """Heyn's method: the length of test lines at all angles, over the boundaries crossed."""
    random, middle = np.random.default_rng(0), len(numbers) / 2
    along, crossings, length = np.arange(-1.5 * middle, 1.5 * middle, 2.0), 0, 0
    for angle, offset in random.uniform((0, -1.5 * middle), (math.pi, 1.5 * middle), (900, 2)):
        turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        places = turn @ [along, np.full_like(along, offset)] + middle
        met = numbers[*places[:, ((places >= 0) & (places < 2 * middle)).all(axis=0)].astype(int)]
        crossings += max(len(set(met)) - 1, 0)  # the drawn grains are convex
        length += 2 * max(len(met) - 1, 0)
    return length / crossings


def squares(side=20, count=5):
    rows, columns = np.indices((side * count,) * 2) % side
    indices = (rows == 0) | (columns == 0)
    indices[0, 1:] &= indices[1, 1:]
    indices[:, 0] = indices[:, 1]
    return indices.astype(np.uint8)


@pytest.mark.parametrize(
    "case",
    [
        {},
        {"size": 16, "width": 1, "gap": 1.5},
        {"size": 70, "width": 3, "gap": 8},
        {"spread": 0.8},
        {"stretch": 3},
        {"width": 1, "gap": 0},
        {"width": 4},
        {"gap": 7},
        {"specks": 2},
    ],
    ids=str,
)
def test_a_seventh_of_the_boundary_may_be_missing(case):
    usual = {"size": 36, "spread": 0, "stretch": 1, "width": 2, "gap": 3, "specks": 0}
    case, random = SimpleNamespace(**usual | case), np.random.default_rng(1)
    numbers = drawing.grains(random, 12 * case.size, case.size, case.spread, case.stretch)
    lines = drawing.broken(random, drawing.walls(numbers, case.width), case.gap)
    lines |= ndimage.binary_dilation(random.random(lines.shape) < case.specks / case.size**2)
    frame = found(lines)
    assert ndimage.label(~lines)[1] < 0.9 * 144  # or there would be nothing to close
    assert len(properties(frame)) == pytest.approx(144, rel=0.1)
    assert abs(2 * math.log2(mean_intercept(frame) / intercept_on_random_lines(numbers))) < 0.3
    assert not (keys_of(frame) & 255).any()  # every pixel of a wall went to a grain


def test_a_grain_with_an_unbroken_wall_is_not_cut_at_its_neck():
    rows, columns = np.indices((70, 110))
    inside = np.hypot(rows - 35, abs(columns - 55) - 21) < 23
    indices = ndimage.binary_dilation(inside, np.ones((5, 5))) & ~inside
    assert len(np.unique(keys_of(found(indices))[inside])) == 1
    indices[24:32, 54:57] = indices[39:47, 54:57] = True  # what is left of a wall across the neck
    assert len(np.unique(keys_of(found(indices))[inside & ~indices])) == 2


def test_tiles_and_bands_change_no_grain(monkeypatch):
    random = np.random.default_rng(2)
    lines = drawing.broken(random, drawing.walls(drawing.grains(random, 400, 40), 2), 3)
    whole = keys_of(found(lines))
    monkeypatch.setattr(grains, "TILE", 96)
    monkeypatch.setattr(decoder, "BAND_PIXELS", 1)
    assert np.array_equal(keys_of(found(lines)), whole)


@pytest.mark.parametrize("down", [1, 1.5])
def test_the_intercept_of_rectangles_is_pi_times_area_over_perimeter(down):
    frame = found(squares(20, 16), PixelSize(1, down, "um"))
    expected = math.pi * 400 * down / (40 + 40 * down) * 16 / 15  # the edges are no boundaries
    assert len(properties(frame)) == 256
    assert mean_intercept(frame) == pytest.approx(expected, rel=0.09)


def test_the_background_and_gaps_stay_as_they_are():
    indices = np.pad(squares(), ((0, 0), (0, 60)), constant_values=2)
    indices[40:60, 130] = 1  # a scratch in the mount
    frame = found(indices, background=[2])
    assert np.array_equal(keys_of(frame)[:, 100:], indices[:, 100:])
    assert (properties(frame).index == 0).sum() == 25

    # The mount ends an intercept, but missing data do not.
    alone = mean_intercept(found(squares()))
    assert mean_intercept(frame) < 0.97 * alone
    indices[:, 100:] = 255
    assert mean_intercept(found(indices)) == pytest.approx(alone, rel=0.01)


def test_grains_of_two_phases_need_no_wall_between_them():
    indices = np.zeros((40, 80), np.uint8)
    indices[:, 40:], indices[20] = 2, 1
    objects = properties(found(indices))
    assert sorted(objects.index) == [0, 0, 2, 2]
    assert objects.pixels == pytest.approx([800] * 4, abs=45)


def test_a_small_grain_joins_a_neighbour():
    indices = squares()
    indices[46, 40:47] = indices[40:47, 46] = 1
    assert len(properties(found(indices))) == 26
    objects = properties(found(indices, min_size=60))
    assert (len(objects), objects.pixels.sum()) == (25, indices.size)


@pytest.mark.parametrize("shape", [(30, 40), (1, 9), (1, 1)])
@pytest.mark.parametrize("index", [0, 1, 255])
def test_a_map_of_one_value_has_no_intercept(shape, index):
    frame = found(np.full(shape, index))
    assert (keys_of(frame) & 255 == index).all()
    assert len(np.unique(keys_of(frame))) == 1
    assert math.isnan(mean_intercept(frame))


def test_the_grain_size_number_follows_the_formula_of_e112():
    for micrometres in 320, 40, 8.4:
        expected = -6.643856 * math.log10(micrometres / 1000) - 3.288
        assert astm_number(micrometres, "um") == pytest.approx(expected, abs=1e-3)
    assert astm_number(0.04, "mm") == pytest.approx(6)
    assert math.isnan(astm_number(40, "px"))
