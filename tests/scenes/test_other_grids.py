"""A band on another grid than its scene, such as a DEM in degrees."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.transform import from_origin, xy
from rasterio.warp import transform

from tests.cli.scenes import run, save, scene
from tests.io.scenes import UTM, save_geo
from tests.scenes.ground import opened, pixels_of, save_at, save_warped

pytestmark = pytest.mark.usefixtures("in_tmp_path")
ROWS, COLUMNS = np.indices((64, 96))


def save_slope(path, step, hole=False):
    """Save a plane in degrees, far larger than the scene, and return its height on the scene."""
    grid, shape = from_origin(14.99, 45.16, step, step), (round(0.02 / step), round(0.04 / step))

    def height(east, north):
        return 1e4 * (np.asarray(east) - 15) + 2e4 * (np.asarray(north) - 45.15)

    heights = height(*xy(grid, *np.indices(shape).reshape(2, -1))).reshape(shape).astype("f4")
    if hole:
        heights[round(0.008 / step) : round(0.009 / step)] = -9999
    save_geo(Path(path), heights, "EPSG:4326", grid)
    places = transform("EPSG:32633", "EPSG:4326", *xy(UTM, ROWS.ravel(), COLUMNS.ravel()))
    return height(*places).reshape(ROWS.shape)


@pytest.mark.parametrize("step", [1 / 3600, 5e-5])
@pytest.mark.parametrize("names", [["x_B1", "x_B2"], ["red"], ["stacked"]])
def test_a_dem_is_interpolated_on_the_scenes_grid_but_not_across_its_gaps(names, step):
    bands = scene(0)[0][..., : 3 if names == ["stacked"] else len(names)]
    for name, band in zip(names, np.split(bands, len(names), axis=2), strict=True):
        save_at(f"s/{name}.tif", band)
    expected = save_slope("s/dem.tif", step, hole=True)
    header, found = opened("s", "bands").header, pixels_of("s", "bands")
    dem = header.channel_names.index("dem")
    assert header.grid.transform == tuple(UTM)[:6]
    assert_array_equal(np.delete(found.values, dem, axis=2), bands)
    assert 0.7 < found.valid.mean() < 0.9
    errors = np.abs(found.values[..., dem] - expected)[found.valid]
    assert errors.max() < 2e4 * step
    assert_allclose(np.quantile(errors, 0.9), 0, atol=0.01)


def test_classes_of_8_bits_are_not_mixed_and_the_scene_keeps_its_collar():
    save_at("s/x_B1.tif", np.where(COLUMNS < 9, 0, 500).astype(np.uint16))
    save_warped("s/soil.tif", scene(0, (96, 128))[1], "EPSG:4326", -16, -16)
    found = pixels_of("s", "bands")
    assert set(np.unique(found.values[..., 0])) == {3, 7, 200}
    assert_array_equal(found.valid, COLUMNS >= 9)


def test_train_says_what_was_resampled():
    (
        save_at("s/x_B1.tif", scene(0)[0][..., 0]),
        save_slope("s/dem.tif", 1e-3),
        save("m.png", scene(0)[1]),
    )
    said = run("train", "s", "m.png", "-o", "m.hmf", "--combine", "bands", "--states", 3).stderr
    assert "s/dem.tif: has another grid, and was resampled to that of the scene" in said
