"""The objects of volumes, against scikit-image on the whole array."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import binary_dilation
from skimage.measure import label, regionprops

from hmfseg.measuring import components as labelling
from hmfseg.measuring import components_3d, splitting
from hmfseg.units import PixelSize
from tests.io.scenes import smooth
from tests.measuring.frames import components, frame_of, properties

SPACING = 2, 0.7, 0.5


def speckled(seed, shape=(9, 21, 26)):
    """Three classes and gaps, from single voxels up to branching solids, and an empty plane."""
    random = np.random.default_rng(seed)
    field = smooth(random, 1 + seed % 2, shape) + random.normal(0, 0.5, shape)
    indices = np.array([2, 0, 255, 1], np.uint8)[np.digitize(field, [-1.5, 0.4, 1.3])]
    indices[seed % len(indices)] = 255
    return indices


def measured(indices):
    return properties(frame_of(indices, PixelSize(0.5, 0.7, "um", 2)))


def balls(shape, centres, radius, sides=(1, 1, 1)):
    places = np.moveaxis(np.indices(shape), 0, -1) * sides
    inside = [np.linalg.norm(places - centre, axis=-1) < radius for centre in centres]
    return np.any(inside, axis=0).astype(np.uint8)


@pytest.mark.parametrize("in_pieces", [False, True])
@pytest.mark.parametrize(
    "indices", [*map(speckled, (0, 3, 8)), speckled(5)[:, :1], speckled(6)[:2, :, :1]]
)
def test_sizes_equal_those_of_scikit_image(indices, in_pieces, monkeypatch):
    if in_pieces:
        monkeypatch.setattr(labelling, "BAND_PIXELS", 26 * 6)
        monkeypatch.setattr(components_3d, "_RUNS_AT_ONCE", 40)
    objects = components(indices)
    expected = regionprops(objects, spacing=SPACING)
    sizes = measured(indices)
    assert_array_equal(sizes["index"], [indices[tuple(r.coords[0])] for r in expected])
    assert_array_equal(sizes["pixels"], [region.num_pixels for region in expected])
    assert_allclose(sizes["volume"], [region.area for region in expected])
    assert_allclose(sizes["diameter"], [region.equivalent_diameter_area for region in expected])
    centroids = [region.centroid for region in expected]
    assert_allclose(
        sizes[["centroid_z", "centroid_y", "centroid_x"]].tolist(),
        np.add(centroids, np.divide(SPACING, 2)),
    )
    extents = [np.multiply(region.image.shape, SPACING) for region in expected]
    assert_allclose(sizes[["extent_z", "extent_y", "extent_x"]].tolist(), extents)
    axes = sizes[["minor_axis", "middle_axis", "major_axis"]].tolist()
    for size, own_axes, region in zip(sizes, axes, expected, strict=True):
        spreads = np.linalg.eigvalsh(np.cov(region.coords_scaled.T, bias=True))
        assert_allclose(np.square(own_axes), 20 * spreads, atol=1e-6)
        assert size["major_axis"] == pytest.approx(region.axis_major_length, abs=1e-6)
        sections = [np.bincount(label(plane).ravel())[1:].max() for plane in region.image]
        by_sides = [np.bincount(label(p, connectivity=1).ravel())[1:].max() for p in region.image]
        assert max(by_sides) <= round(size["area"] / 0.35, 6) <= max(sections)
        beside = {*indices[binary_dilation(objects == region.label)].tolist()} - {size["index"]}
        at_edge = ((region.coords == 0) | (region.coords + 1 == indices.shape)).any()
        assert size["touches_border"] == (at_edge or (255 in beside and len(beside) > 1))


def test_counts_and_sizes_allow_for_every_face():
    """Fields cut from a pattern at every offset must give its true density and mix of sizes."""
    cell = np.zeros((8, 8, 8), np.uint8)
    cell[:4, :4, :4] = cell[5:7, 5:7, 5:7] = 1
    pattern = np.tile(cell, (3, 3, 3))
    found = np.concatenate([measured(pattern[at : at + 17, 1:18, 1:18]) for at in range(8)])
    found = found[found["index"] == 1]
    inner = found[
        (np.abs(found["centroid_row"] - 8.5) < 1)
        & (found["centroid_column"] == found["centroid_row"])
    ]
    assert len(inner) > 18
    assert inner["count"].sum() / 8 == pytest.approx(17 / 8)
    assert inner["weight"].sum() / 8 == pytest.approx(17 / 8 * (17 / 12) ** 2)


def parts(indices, sides=(1, 1, 1)):
    frame = frame_of(indices, PixelSize(sides[2], sides[1], "um", sides[0]))
    found = properties(splitting.split(frame, [0]))
    assert found["pixels"].sum() == indices.size
    return found[found["index"] == 1]


@pytest.mark.parametrize("step", [1, 2.5])
def test_touching_balls_are_parted_in_the_middle(step):
    centres = np.array([(15, 15, 15), (35, 15, 18), (35, 30, 32)])
    found = parts(balls((int(50 / step), 45, 48), centres, 12, (step, 1, 1)), (step, 1, 1))
    places = np.multiply(
        found[["centroid_plane", "centroid_row", "centroid_column"]].tolist(), (step, 1, 1)
    )
    assert_allclose(sorted(places, key=sum), centres, atol=1)


def test_single_solids_stay_whole():
    plane, row, column = np.indices((24, 50, 50)) - np.reshape([12, 25, 25], (3, 1, 1, 1))
    along, across = 0.8 * column + 0.6 * row, 0.8 * row - 0.6 * column
    for inside in (
        np.hypot(np.hypot(along / 24, across / 9), (plane - along / 5) / 6) < 1,
        np.hypot(np.hypot(row, column) - 16, plane) < 5,
    ):
        assert len(parts(inside.astype(np.uint8))) == 1


def test_a_clump_larger_than_a_box_is_split_without_seams(monkeypatch):
    centres = 7 + 11 * np.array([*np.ndindex(3, 3, 3)])
    clump = balls((37, 37, 60), centres, 6.2)
    clump[17:20, 17:20, 30:58] = 1  # a fibre through several boxes
    whole = parts(clump)
    monkeypatch.setitem(splitting.TILES, 3, (15, 9))
    assert len(whole) == len(centres)
    assert_allclose(parts(clump)["pixels"], whole["pixels"], rtol=0.1)
