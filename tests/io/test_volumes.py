import numpy as np
import pytest
import tifffile

from hmfseg.io.images.header import Header
from hmfseg.io.opening import open_stored
from hmfseg.units import Overrides


@pytest.mark.parametrize(
    ("axes", "shape", "volumes"),
    [
        ("", (), [[0]]),
        ("T", (2,), [[0], [1]]),
        ("Q", (2,), [[0], [1]]),
        ("TZ", (2, 3), [[0, 1, 2], [3, 4, 5]]),
        ("ZT", (3, 2), [[0, 2, 4], [1, 3, 5]]),
    ],
)
def test_time_points_are_separate_volumes(axes, shape, volumes):
    header = Header((4, 4), stack_axes=axes, stack_shape=shape)
    assert [list(volume) for volume in header.volumes()] == volumes


def test_the_step_is_in_the_unit_of_the_pixels(tmp_path):
    stack = np.zeros((5, 8, 8), np.uint8)
    imagej = {"axes": "ZYX", "unit": "nm", "spacing": 2, "zunit": "um"}
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, resolution=(2, 2), metadata=imagej)
    ome = {"axes": "ZYX", "PhysicalSizeX": 1, "PhysicalSizeY": 1, "PhysicalSizeZ": 3}
    tifffile.imwrite(tmp_path / "b.ome.tif", stack, metadata=ome)
    assert open_stored(tmp_path / "a.tif").header.plane_step == pytest.approx(2000)
    assert open_stored(tmp_path / "b.ome.tif").header.plane_step == pytest.approx(3)


def test_a_step_makes_plain_pages_a_volume(tmp_path):
    tifffile.imwrite(tmp_path / "plain.tif", np.zeros((5, 40, 40), np.uint8))
    header = open_stored(tmp_path / "plain.tif", overrides=Overrides.parse("1,1,4um")).header
    assert (header.volumes(), header.plane_step) == ([range(5)], 4)
