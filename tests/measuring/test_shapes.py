"""The columns of --shape, against scikit-image, slow oracles and drawings of known size."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from scipy.spatial import ConvexHull
from skimage.measure import euler_number, label, regionprops

import hmfseg
from hmfseg.measuring import components, instances
from hmfseg.measuring.shapes import thickness
from hmfseg.measuring.shapes.bitmaps import Shape, draw
from hmfseg.measuring.shapes.holes import without_holes
from hmfseg.measuring.shapes.thinning import thinned

COLUMNS = "thickness", "length", "feret_max", "feret_min", "solidity", "circularity"


def measured(labels, spacing=None):
    """The columns of the numbered objects, in the order of their numbers."""
    size = spacing and ",".join(f"{side:.1f}" for side in spacing[::-1]) + "um"
    found = hmfseg.measure(labels.astype(int), objects=True, shape=True, pixel_size=size).objects
    assert np.isnan(found["thickness"][found["value"] == 0]).all()
    order = np.argsort(found["id"])[: np.count_nonzero(found["value"])]
    return {name: found[name][order] for name in COLUMNS}


def one(mask, spacing=None):
    return {name: column.item() for name, column in measured(mask, spacing).items()}


def blobs(seed, shape, level=1.2):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1.5)
    return field > level * field.std()


def grid(shape, spacing=None):
    """Coordinates from a point near the middle."""
    sides = zip(shape, spacing or [1] * len(shape), strict=True)
    return np.meshgrid(*((np.arange(n) - n / 2 + 0.3) * side for n, side in sides), indexing="ij")


def layer(width, degrees, length=np.inf, spacing=(1, 1)):
    rows, columns = grid((300 // spacing[0], 300 // spacing[1]), spacing)
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    across, along = rows * cosine - columns * sine, columns * cosine + rows * sine
    return (abs(across) < width / 2) & (abs(along) < length / 2)


def least_width(mask, spacing):
    """Try the normal of every face of the hull's difference body."""
    steps = np.concatenate([np.eye(mask.ndim), -np.eye(mask.ndim)]) / 2
    points = (np.argwhere(mask)[:, None] + steps).reshape(-1, mask.ndim) * spacing
    corners = points[ConvexHull(points).vertices]
    differences = (corners[:, None] - corners).reshape(-1, mask.ndim)
    return -ConvexHull(differences).equations[:, -1].max()


@pytest.mark.parametrize(
    ("shape", "spacing"), [((60, 80), (1, 1)), ((60, 80), (2, 0.5)), ((12, 20, 24), (3, 1, 1.5))]
)
def test_hulls_equal_those_of_scikit_image(shape, spacing):
    labels = label(blobs(0, shape))
    for region in regionprops(labels):  # scikit-image has no hull for a flat object in a volume
        labels[region.slice] *= labels.ndim == 2 or ~region.image | (min(region.image.shape) > 2)
    labels[labels == np.unique(labels)[2]] = labels.max()  # one object in two pieces
    found, regions = measured(labels, spacing), regionprops(labels, spacing=spacing)
    assert len(regions) > 5
    assert_allclose(found["solidity"], [region.solidity for region in regions])
    assert_allclose(found["feret_max"], [region.feret_diameter_max for region in regions])
    assert_allclose(found["feret_min"], [least_width(region.image, spacing) for region in regions])
    if spacing == (1, 1):
        expected = [4 * np.pi * region.area / region.perimeter_crofton**2 for region in regions]
        assert_allclose(found["circularity"], np.minimum(expected, 1))


def test_the_least_width_may_lie_between_two_edges():
    corners = np.array([(-3, -12, 0), (-3, 12, 0), (3, 0, -12), (3, 0, 12)])
    faces = ConvexHull(corners).equations
    mask = (np.stack(grid((9, 27, 27)), axis=-1) @ faces[:, :3].T + faces[:, 3] < 0).all(axis=-1)
    assert one(mask)["feret_min"] == pytest.approx(least_width(mask, 1))


@pytest.mark.parametrize("degrees", [0, 10, 30, 45, 75])
@pytest.mark.parametrize(("width", "spacing"), [(3, (1, 1)), (30, (1, 1)), (30, (3, 1))])
def test_a_layer_has_its_thickness_and_length_at_any_angle(degrees, width, spacing):
    within, across = (one(layer(width, degrees, end, spacing), spacing) for end in (240, np.inf))
    for found in within, across:
        assert found["thickness"] == pytest.approx(width, abs=0.8 * max(spacing))
    assert within["length"] == pytest.approx(240, rel=0.03)
    angle = np.radians(degrees)
    assert across["length"] == pytest.approx(300 / max(np.cos(angle), np.sin(angle)), rel=0.015)


def test_a_layer_along_the_edge_has_the_thickness_that_shows():
    found = one(grid((100, 300))[0] > 20)
    assert (found["thickness"], found["length"]) == pytest.approx((30, 300), rel=0.01)


def test_cracks_are_measured_round_bends_and_over_branches():
    rows, columns = grid((200, 200))
    ring = abs(np.hypot(rows, columns) - 80) < 1.5
    fork = (abs(rows) < 3) & (abs(columns) < 90) | (abs(columns) < 3) & (abs(rows - 30) < 30)
    for mask, length in (ring, 160 * np.pi), (ring & (rows > 0), 80 * np.pi), (fork, 240):
        assert one(mask)["length"] == pytest.approx(length, rel=0.015)
    pieces = (abs(rows - 50) < 0.5) & (abs(columns) < 5) | (abs(rows) < 10)
    pieces |= (rows > 0) & (rows < 15) & (columns % 20 < 2)  # bumps, which are pruned
    assert one(pieces)["length"] == pytest.approx(210, rel=0.015)


def test_bumps_and_pores_do_not_lengthen_a_layer():
    rows, columns = grid((80, 300))
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=rows.shape), 2)
    mask = (abs(rows) < 20 + 10 * noise) & (np.hypot(rows - 5, columns % 70 - 30) > 3)
    assert one(label(mask) == label(mask)[40, 150])["length"] == pytest.approx(300, rel=0.02)


def local_thickness(mask, spacing):
    """Paint every pixel's ball, as the definition has it."""
    places = np.argwhere(mask) * spacing
    radii = ndimage.distance_transform_edt(mask, spacing)[mask]
    is_covered = np.linalg.norm(places[:, None] - places, axis=2) < radii
    return (is_covered * 2 * radii).max(axis=1).mean()


@pytest.mark.parametrize("spacing", [(1, 1), (1, 2)])
def test_thickness_is_that_of_the_definition_to_a_pixel(spacing):
    rows, columns = grid((50, 90), spacing)
    mask = (np.hypot(rows, columns + 20) < 18) | (abs(rows - columns / 4) < 4) & (abs(columns) < 40)
    assert one(mask, spacing)["thickness"] == pytest.approx(local_thickness(mask, spacing), abs=1.5)


@pytest.mark.parametrize("spacing", [(1, 1), (2, 1), (1, 1, 1), (2, 1, 1)])
def test_a_ball_is_round(spacing):
    shape = [48 // side for side in spacing]
    found = one(np.linalg.norm(grid(shape, spacing), axis=0) < 20, spacing)
    assert [found[name] for name in COLUMNS[:4]] == pytest.approx([40] * 4, rel=0.08)
    assert found["circularity"] > 0.95


def test_a_long_ellipse_has_its_circularity_with_oblong_pixels():
    rows, columns = grid((60, 180), (3, 1))
    ellipse = np.hypot((rows + columns) / 100, (rows - columns) / 40) < 1
    # Ramanujan's perimeter, for axes of 5 and 2.
    perimeter = np.pi * (21 - np.sqrt(17 * 11))
    assert one(ellipse, (3, 1))["circularity"] == pytest.approx(
        40 * np.pi**2 / perimeter**2, rel=0.1
    )


def test_a_fibre_and_a_plate_in_a_volume():
    places = np.stack(grid((60, 60, 60)), axis=-1)
    along = places @ [0.48, 0.6, 0.64]
    fibre = one(((places**2).sum(axis=-1) - along**2 < 9) & (abs(along) < 35))
    assert (fibre["thickness"], fibre["length"]) == pytest.approx((5.7, 70), rel=0.06)
    assert one(abs(along) < 5)["thickness"] == pytest.approx(10, rel=0.05)
    assert one(np.stack([layer(20, 30)] * 3))["thickness"] == pytest.approx(20, rel=0.03)
    assert np.isnan(one(abs(np.linalg.norm(places, axis=-1) - 20) < 3)["length"])  # a shell


def test_the_smallest_and_the_largest_objects():
    assert one(np.pad([[1]], 3)) == pytest.approx(
        dict.fromkeys(COLUMNS, 1) | {"feret_min": 0.5**0.5}
    )
    whole = one(np.ones((6, 8)))
    assert np.isnan([whole["thickness"], whole["length"]]).all()
    assert whole["feret_min"] == 6


@pytest.mark.parametrize("shape", [(70, 90), (14, 24, 40)])
def test_strips_and_bands_change_nothing(shape, monkeypatch):
    labels = label(blobs(1, shape, level=0.3), connectivity=1) % 7
    expected = measured(labels)
    monkeypatch.setattr(thickness, "STRIP_PIXELS", 400)
    monkeypatch.setattr(components, "BAND_PIXELS", 200)
    monkeypatch.setattr(instances, "MOST_BYTES_HELD", 500)
    for name, column in measured(labels).items():
        assert_allclose(column, expected[name], rtol=0.01 if name == "thickness" else 1e-6)


def shape_of(mask):
    """The `Shape` of a mask, and the function that turns its bitmaps into masks."""
    margins = [(int(mask.ndim == 3),) * 2, (1, 1), (1, 1 + -(mask.shape[-1] + 2) % 32)]
    box = np.pad(mask.reshape(-1, *mask.shape[-2:]), margins)
    steps = np.diff(box.astype(int), axis=2, prepend=0)
    runs = np.column_stack([np.argwhere(steps > 0), np.argwhere(steps < 0)[:, 2]]).astype("i4", "C")
    bits = np.zeros(box.size // 32, np.uint32)
    draw(runs, box.shape, bits)

    def unpacked(bits):
        pixels = np.unpackbits(bits.view(np.uint8), bitorder="little").reshape(box.shape)
        return pixels[margins[0][0] :, 1:, 1:][: len(box) - 2 * margins[0][0]].squeeze()[
            tuple(map(slice, mask.shape))
        ]

    return Shape(runs, int(mask.sum()), box.shape, bits, None, None, np.ones(3)), unpacked


@pytest.mark.parametrize("shape", [(50, 70), (16, 20, 40)])
def test_thinning_keeps_the_topology(shape):
    mask = blobs(2, shape, level=-0.2)
    own, unpacked = shape_of(mask)
    skeleton = unpacked(thinned(own))
    assert skeleton.sum() < mask.sum() / 2
    assert not (skeleton & ~mask).any()
    assert (label(skeleton).max(), euler_number(skeleton)) == (
        label(mask).max(),
        euler_number(mask),
    )


@pytest.mark.parametrize("shape", [(50, 70), (16, 20, 40)])
def test_only_small_holes_are_filled(shape):
    mask = blobs(3, shape, level=-1.3)
    holes = label(ndimage.binary_fill_holes(mask) & ~mask, connectivity=1)
    sizes = np.bincount(holes.ravel())[holes]
    is_small = (holes > 0) & (sizes < (np.pi if len(shape) == 2 else 4 / 3 * np.pi))
    assert 0 < is_small.sum() < np.count_nonzero(holes)
    own, unpacked = shape_of(mask)
    assert_array_equal(unpacked(without_holes(own, 2).bits), mask | is_small)
