"""The ways in which ImageJ names a plane, and the counters of its multi-point tool."""

import numpy as np
import pytest
from roifile import ROI_TYPE, ImagejRoi, roiwrite

from hmfseg.errors import InputError
from tests.cli.scenes import save
from tests.io.shapes.drawings import blank, names, rois, training_set

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def stack(axes):
    sizes = [{"T": 5, "Z": 3, "C": 2}[axis] for axis in axes]
    save("a.tif", np.ones((*sizes, 40, 60), np.uint8), imagej=True, metadata={"axes": axes + "YX"})
    return "a.tif"


@pytest.mark.parametrize(
    ("axes", "stated", "expected"),
    [
        ("Z", {}, [0, 1, 2]),
        ("Z", {"position": 2}, [1]),
        ("T", {"position": 4}, [3]),
        ("Z", {"name": "0003-0014-0014"}, [2]),
        ("Z", {"name": "00002-00014-10014-1"}, [1]),
        ("Z", {"name": "0003-0014"}, [0, 1, 2]),
        ("Z", {"name": "0003-0014-0014", "position": 1}, [0]),
        ("Z", {"z_position": 1, "t_position": 3}, [2]),
        ("T", {"z_position": 3, "t_position": 1}, [2]),
        ("ZC", {"position": 3}, [2]),
        ("ZC", {"position": 4}, [1]),
        ("ZC", {"c_position": 2, "name": "0002-0014-0014"}, [0, 1, 2]),
        ("ZC", {"t_position": 1}, [0, 1, 2]),
        ("TC", {"position": 4}, [3]),
        ("TZ", {"z_position": 2, "t_position": 4}, [10]),
        ("TZ", {"t_position": 2}, [3, 4, 5]),
        ("TZC", {"z_position": 2}, [1, 4, 7, 10, 13]),
        ("TZC", {"position": 3}, [2]),
        ("TZC", {"position": 4}, [9]),
        ("TZC", {"position": 16}, [7]),
    ],
)
def test_a_roi_lies_on_the_planes_where_imagej_shows_it(axes, stated, expected):
    planes = names(stack(axes), rois("a.zip", {"name": "cell"} | stated), rest="background")
    assert [index for index, plane in enumerate(planes) if plane[0, 0]] == expected


def test_one_stack_index_proves_that_all_positions_are_stack_indices():
    path = rois("a.zip", {"name": "a", "position": 2}, {"name": "b", "position": 6})
    assert [plane[0, 0] + plane[0, 10] for plane in names(stack("ZC"), path)] == ["a", "", "b"]


@pytest.mark.parametrize(
    "stated", [{"position": 7}, {"z_position": 4}, {"z_position": 2, "t_position": 2}]
)
def test_a_roi_beyond_the_stack_is_refused(stated):
    with pytest.raises(InputError, match="beyond the 3 planes"):
        names(stack("ZC"), rois("a.zip", {"name": "cell"} | stated), rest="background")


def multi_point(name, row, counters, pages=(0, 0, 0)):
    roi = ImagejRoi.frompoints([(column, row) for column in range(3)], name=name)
    roi.roitype = ROI_TYPE.POINT
    roi.counters, roi.counter_positions = np.uint8(counters), np.uint32(pages)
    return roi


def test_each_point_has_its_own_plane_and_counter():
    roiwrite("a.zip", [multi_point("0006-0000-0001", 0, [0, 2, 2], [2, 3, 6])])
    found = [plane[0, :3].tolist() for plane in names(stack("ZC"), "a.zip")]
    assert found == [["counter 0", "", ""], ["", "counter 2", ""], ["", "", "counter 2"]]
    assert training_set("a.tif", "a.zip").classes.values == (1, 2)
    roiwrite("b.zip", [multi_point("points", 0, [3, 5, 5])])
    assert training_set("a.tif", "b.zip").classes.values == (3, 5)


def test_counters_yield_to_names_that_say_the_same_and_else_are_a_choice():
    blank("a.png")
    roiwrite("same.zip", [multi_point("live", 0, [0] * 3), multi_point("dead", 1, [1] * 3)])
    assert names("a.png", "same.zip")[0][:2, 0].tolist() == ["live", "dead"]
    roiwrite("a.zip", [multi_point("left", 0, [0, 1, 1]), multi_point("right", 1, [1, 0, 0])])
    with pytest.raises(InputError, match="choose counter, name or group with --class-field"):
        names("a.png", "a.zip")
    assert names("a.png", "a.zip", class_field="counter")[0][1, 0] == "counter 1"
    assert names("a.png", "a.zip", class_field="name")[0][1, 0] == "right"
