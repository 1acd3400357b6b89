"""Counts: connectivity at corners, edge corrections, and the cost of splitting."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree
from skimage.measure import label, regionprops

from hmfseg.measuring import components as labelling
from hmfseg.measuring import splitting
from tests.measuring.frames import components, frame_of, properties
from tests.measuring.test_objects import discs


def grains(shape, count):
    """Zeros behind walls of ones, which are one pixel thick and joined only at corners."""
    seeds = np.random.default_rng(0).uniform(0, shape, (count, len(shape)))
    ids = KDTree(seeds).query(np.moveaxis(np.indices(shape), 0, -1))[1]
    walls = np.zeros(shape, bool)
    for axis in range(len(shape)):
        walls |= np.diff(ids, axis=axis, append=ids.take([-1], axis)) != 0
    return walls.astype(np.uint8)


def large(found, index, pixels=20):
    return found[(found["index"] == index) & (found["pixels"] >= pixels)]


@pytest.mark.parametrize(("shape", "count"), [((120, 130), 20), ((40, 41, 42), 8)])
@pytest.mark.parametrize("wall", ["one class", "two classes", "gap"])
def test_grains_do_not_join_through_a_thin_wall(shape, count, wall):
    indices = grains(shape, count)
    assert label(indices == 0).max() < count / 2
    second = np.indices(shape)[-1] % 2 == 0
    indices[indices == 1] = 255 if wall == "gap" else 1
    indices[(indices == 1) & second & (wall == "two classes")] = 2
    assert len(large(properties(frame_of(indices)), 0)) == count


@pytest.mark.parametrize("around", [0, 2, 255])
def test_a_diagonal_crack_is_one_object(around):
    square, cube = np.full((9, 9), around, np.uint8), np.full((9, 9, 9), around, np.uint8)
    square[np.diag_indices(9)] = cube[np.diag_indices(9, 3)] = 1
    for indices in square, square[::-1], cube, cube[:, ::-1]:
        assert large(properties(frame_of(indices)), 1, 1)["pixels"].tolist() == [9]


@pytest.mark.parametrize("shape", [(25, 30), (7, 9, 10)])
@pytest.mark.parametrize("seed", range(4))
def test_noise_of_four_classes_has_the_components_of_the_oracle(shape, seed, monkeypatch):
    random = np.random.default_rng(seed)
    indices = random.choice(np.uint8([0, 1, 2, 3, 255]), shape, p=random.dirichlet([8] * 5))
    monkeypatch.setattr(labelling, "BAND_PIXELS", shape[-1] * (1 + 3 * seed))
    found, expected = properties(frame_of(indices)), regionprops(components(indices))
    assert_array_equal(found["pixels"], [region.area for region in expected])
    assert_allclose(found["centroid_row"], [region.centroid[-2] for region in expected])


def test_a_perimeter_does_not_reach_through_a_wall():
    indices = grains((120, 130), 20)
    found = large(properties(frame_of(indices)), 0, 1)
    expected = [r.perimeter for r in regionprops(label(indices == 0, connectivity=1))]
    assert_allclose(np.sort(found["perimeter"]), np.sort(expected))


def test_splitting_convex_grains_changes_nothing():
    frame = frame_of(grains((120, 130), 20))
    assert_array_equal(properties(splitting.split(frame, [1])), properties(frame))


@pytest.mark.parametrize("thickness", [1, 2, 3, 6])
@pytest.mark.parametrize("size", [1, 2, 4])
@pytest.mark.parametrize("border", ["faces", "edges", "gaps", "planes of gaps"])
def test_a_thin_field_has_the_true_density(thickness, size, border):
    """One object lies at every position along the thin axis, so the count must be the thickness."""
    space = np.zeros((20, 3, 50), np.uint8)
    for start in range(16):
        space[start : start + size, 1, 1 + 3 * start] = 1
    field = space[6 : 6 + thickness]
    if "gaps" in border:
        field = np.pad(field, [(2, 2), (0, 0), (0, 0)], constant_values=255)
    found = properties(frame_of(field[:, 1] if border in ("edges", "gaps") else field))
    expected = size if thickness == 1 else thickness  # a single layer can only count sections
    assert found["count"][found["index"] == 1].sum() == expected


@pytest.mark.parametrize("gaps", ["slanting", "scattered"])
def test_gaps_leave_the_density_true(gaps):
    rows, columns = np.indices((400, 400))
    is_gap = np.random.default_rng(0).random(rows.shape) < 0.004
    is_gap = (0.31 * rows + 0.95 * columns) % 73 > 30 if gaps == "slanting" else is_gap
    indices = np.where(is_gap, 255, np.tile(discs((20, 20), [(10, 10)], 7), (20, 20)))
    found = properties(frame_of(indices.astype(np.uint8)))
    count = found["count"][found["index"] == 1].sum()
    assert count / (~is_gap).sum() == pytest.approx(1 / 400, rel=0.04)


def fibres(shape):
    places = np.indices(shape)
    if len(shape) == 3:
        return ((places[0] + places[2]) % 8 < 3) & ((places[1] + places[2]) % 8 < 3)
    return places.sum(axis=0) % 16 < 7


@pytest.mark.parametrize(
    "inside",
    [
        fibres((300, 300)),
        fibres((48, 48, 48)),
        np.hypot(*(np.indices((300, 300)) - 150)) % 12 < 4,
    ],
)
def test_splitting_costs_no_more_than_a_few_passes_over_the_pixels(inside, monkeypatch):
    seen, transform = [], splitting.ndimage.distance_transform_edt

    def counting(picture, spacing):
        seen.append(picture.size)
        return transform(picture, spacing)

    monkeypatch.setattr(splitting.ndimage, "distance_transform_edt", counting)
    frame = frame_of(inside.astype(np.uint8))
    assert_array_equal(properties(splitting.split(frame, [0])), properties(frame))
    assert 0 < sum(seen) < 3 * inside.size


@pytest.mark.parametrize("tiles", [(1024, 256), (64, 24)])
def test_slanting_chains_are_split_in_one_picture_as_they_are_alone(tiles, monkeypatch):
    centres = [
        (10 + 9 * step, 9 * step + shift) for step in range(24) for shift in range(-200, 240, 34)
    ]
    indices = discs((240, 240), centres, 7.2)
    indices[np.arange(220) + 5, np.arange(220) + 16] = 1  # too thin to have a marker
    frame = frame_of(indices)
    monkeypatch.setattr(splitting, "_COMPACT", 10**6)
    alone = properties(splitting.split(frame, [0]))
    monkeypatch.setattr(splitting, "_COMPACT", 2)
    monkeypatch.setitem(splitting.TILES, 2, tiles)
    together = properties(splitting.split(frame, [0]))
    assert len(large(alone, 1)) > 5 * len(large(properties(frame), 1))
    assert len(large(together, 1, 1)) == pytest.approx(len(large(alone, 1, 1)), rel=0.04)


def test_a_slanting_fibre_is_not_cut_where_it_crosses_tiles(monkeypatch):
    monkeypatch.setitem(splitting.TILES, 2, (48, 24))
    rows, columns = np.indices((260, 260))
    fibre = (np.abs(rows - columns) < 9) & (np.abs(rows + columns - 260) < 220)
    found = properties(splitting.split(frame_of(fibre.astype(np.uint8)), [0]))
    assert len(large(found, 1, 1)) == 1
