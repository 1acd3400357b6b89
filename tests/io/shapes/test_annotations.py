"""The files of LabelMe, COCO, QuPath, ImageJ and ilastik."""

import base64
import gzip
import io
import json
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageDraw
from roifile import ROI_TYPE
from shapely import box

from hmfseg.errors import InputError, UsageError
from tests.cli.scenes import save
from tests.io.shapes.drawings import (
    blank,
    coco,
    counts,
    feature,
    names,
    rois,
    save_json,
    save_labelme,
    training_set,
)

pytestmark = pytest.mark.usefixtures("in_tmp_path")

SQUARE = ("cat", "rectangle", [[14, 14], [5, 5]])


def test_labelme_shapes_are_drawn_as_labelme_draws_them():
    outline = [(3.7, 2.2), (31.4, 9.9), (22.1, 35.6), (15.5, 14.5)]
    blank("a.png")
    save_labelme(
        "a.json",
        ("p", "polygon", outline),
        ("_background_", "rectangle", [(20.5, 15.5), (17, 10)]),
        ("c", "circle", [(45, 10), (48.5, 16)]),
        ("l", "linestrip", [(5, 33), (30, 30), (38, 37)]),
        ("d", "point", [(52.6, 30.2)]),
        ("__ignore__", "polygon", [(0, 0), (6, 0), (0, 6)]),
    )
    stamp, content = io.BytesIO(), json.loads(Path("a.json").read_text())
    Image.fromarray(np.eye(4, dtype=np.uint8)).save(stamp, "png")
    picture = {"shape_type": "mask", "mask": base64.b64encode(stamp.getvalue()).decode()}
    content["shapes"].append({"label": "m", "points": [(38.2, 20.9), (41, 23)], **picture})
    save_json("a.json", content)

    expected, radius = Image.new("L", (60, 40)), np.hypot(3.5, 6)
    draw = ImageDraw.Draw(expected)
    draw.polygon(outline, 1, 1)
    draw.rectangle([17, 10, 20.5, 15.5], 0, 0)
    draw.ellipse([45 - radius, 10 - radius, 45 + radius, 10 + radius], 2, 2)
    draw.line([(5, 33), (30, 30), (38, 37)], 3, 10, joint="curve")
    draw.ellipse([47.6, 25.2, 57.6, 35.2], 4, 4)
    draw.polygon([(0, 0), (6, 0), (0, 6)], 5, 5)
    draw.point([(38 + i, 20 + i) for i in range(4)], 6)
    assert_array_equal(names(".", ".")[0], np.array(["background", *"pcld", "", "m"])[expected])


def test_labelme_files_pair_by_name_and_subfolder():
    blank("images/x/1.jpg", "images/y/1.jpg", "images/y/2.jpg")
    save_labelme("shapes/x/1.json", SQUARE)
    save_labelme("shapes/y/1.json", ("dog", *SQUARE[1:]))
    assert [plane[9, 9] for plane in names("images", "shapes")] == ["cat", "dog"]
    assert counts(names("images", "shapes", rest="unlabelled")[0]) == {"": 2300, "cat": 100}
    with pytest.raises(InputError, match="has no image"):
        names("images/y/2.jpg", "shapes")
    with pytest.raises(UsageError, match="no meaning for LabelMe"):
        names("images", "shapes", class_field="label")
    save_labelme("shapes/y/2.json", SQUARE, size=(80, 120))
    with pytest.raises(InputError, match=r"2.json: was drawn on 120 x 80 pixels, but .* 60 x 40"):
        names("images", "shapes")


def test_masks_beside_their_shapes_are_still_the_masks():
    blank("images/a.png")
    save_labelme("masks/a.json", SQUARE)
    save("masks/a.png", np.tri(40, 60, dtype=np.uint8))
    assert training_set("images", "masks").classes.names == ("class 0", "class 1")
    with pytest.raises(UsageError, match="is for shapes"):
        names("images", "masks", class_field="label")


@pytest.mark.parametrize("runs", [[810, 20, 20, 20, 20, 5, 1505], "Zi0d0d000A]^1"])
def test_coco_polygons_run_lengths_and_crowds(runs):
    crowd = {"segmentation": {"size": [40, 60], "counts": runs}, "iscrowd": 1, "category_id": 5}
    parts = {"segmentation": [[0, 0, 10, 0, 10, 10, 0, 10], [5, 5, 15, 5, 15, 15, 5, 15]]}
    first, second = names(*coco(crowd, parts))
    expected = np.full((40, 60), "background")
    expected[10:30, 20:22] = expected[10:15, 22] = "dog"
    expected[:10, :10] = expected[5:15, 5:15] = "cat"
    assert_array_equal(first, expected)
    assert counts(second) == {"background": 2400}
    assert training_set("images", "coco.json").classes.values == (0, 1, 5)


def test_bare_boxes_are_no_masks():
    bare = {"segmentation": [], "bbox": [0, 0, 20, 10]}
    with pytest.raises(InputError, match=r"coco\.json: holds only bounding boxes"):
        names(*coco(bare))
    files = coco({"segmentation": [[0, 0, 10, 0, 10, 10, 0, 10]]}, bare)
    assert counts(names(*files)[0]) == {"": 100, "cat": 100, "background": 2200}
    assert training_set(*files).classes.reading[-1].value == "bare boxes"


def test_qupath_names_colours_and_nesting():
    blank("images/slide.ome.tif", "images/other.png")
    shapes = [
        feature(box(10, 10, 20, 20), classification={"name": "Tumor", "color": [200, 0, 0]}),
        feature(
            box(0, 0, 30, 30) - box(0.5, 25, 5, 29),
            classification={"name": "Stroma", "colorRGB": -6895466},
        ),
        feature(box(0, 0, 60, 40), classification={"name": "Region*"}),
        feature(box(40, 0, 50, 10), objectType="annotation"),
    ]
    save_json("shapes/slide.ome.tif - 20x.geojson", shapes)
    assert counts(names("images", "shapes")[0]) == {"": 1516, "Stroma": 784, "Tumor": 100}
    assert training_set("images", "shapes").classes.colours == ((150, 200, 150), (200, 0, 0))


@pytest.mark.parametrize(
    ("titles", "groups", "expected"),
    [
        (["cell", "cell-1", "bg"], [0, 0, 0], ["cell", "cell", "bg"]),
        (["cell 1", "cell 2", "bg_1"], [0, 0, 0], ["cell", "cell", "bg"]),
        (["phase1", "phase2", "phase1-1"], [0, 0, 0], ["phase1", "phase2", "phase1"]),
        (["0012-0034", "0001-0020-0030", "0012-0034-1"], [0, 0, 0], ["object"] * 3),
        (["0012-0034", "0020-0030", "x"], [2, 1, 2], ["group 2", "group 1", "group 2"]),
    ],
)
def test_rois_take_their_classes_from_names_or_groups(titles, groups, expected):
    blank("a.png")
    path = rois(
        "RoiSet.zip", *({"name": n, "group": g} for n, g in zip(titles, groups, strict=True))
    )
    assert names("a.png", path, rest="background")[0][0, :30:10].tolist() == expected


def test_composite_and_oval_rois_on_their_planes():
    save("a.tif", np.ones((3, 2, 40, 60), np.uint8), imagej=True, metadata={"axes": "ZCYX"})
    path = [0, 0, 0, 1, 20, 0, 1, 20, 20, 1, 0, 20, 4, 0, 5, 5, 1, 5, 10, 1, 10, 10, 1, 10, 5, 4]
    ring = {"shape_roi_size": len(path), "multi_coordinates": np.float32(path), "position": 1}
    oval = {
        "roitype": ROI_TYPE.OVAL,
        "left": 7,
        "top": 1,
        "right": 41,
        "bottom": 38,
        "z_position": 3,
    }
    rois("a.zip", ring | {"name": "ring"}, oval | {"name": "oval"})
    assert [counts(plane) for plane in names(".", ".", rest="background")] == [
        {"ring": 375, "background": 2025},
        {"": 2400},
        {"oval": 994, "background": 1406},  # as ImageJ fills it
    ]


@pytest.mark.parametrize("axes", ["zyxc", "xyzc"])
def test_ilastik_strokes_in_a_stack(axes):
    save("images/cells.tif", np.ones((5, 40, 60), np.uint8))
    blank("images/other.png")
    strokes = np.zeros((5, 40, 60, 1), np.uint8)
    strokes[2, 11, 21:30], strokes[3, 10:15, 25] = 1, 2
    order = ["zyxc".index(axis) for axis in axes]
    box = [np.s_[2:4, 10:15, 20:30, 0:1][index] for index in order]
    with h5py.File("project.ilp", "w") as project:
        image = project.create_group("Input Data/infos/lane0001/Raw Data")
        image["filePath"] = b"D:\\data\\cells.h5/volume"
        image["axistags"] = json.dumps({"axes": [{"key": axis} for axis in axes]})
        image["shape"] = strokes.transpose(order).shape
        applet = project.create_group("PixelClassification")
        applet["LabelNames"], applet["LabelColors"] = [b"wall", b"core"], [(1, 2, 3), (9, 8, 7)]
        applet.create_group("LabelSets/labels000")
        block = applet.create_dataset("LabelSets/labels001/b", data=strokes.transpose(order)[*box])
        block.attrs["blockSlice"] = f"[{','.join(f'{s.start}:{s.stop}' for s in box)}]"
    expected = np.array(["", "wall", "core"])[strokes[..., 0]]
    assert_array_equal(names("images", "project.ilp"), expected)
    assert training_set("images", "project.ilp").classes.colours == ((1, 2, 3), (9, 8, 7))


def test_shapes_on_a_turned_photograph_follow_their_program():
    exif = Image.Exif()
    exif[274] = 6
    save("a.jpg", np.ones((60, 40), np.uint8), exif=exif)
    save_labelme("a.json", SQUARE)
    assert names("a.jpg", "a.json")[0][9, 9] == "cat"
    assert names("a.jpg", rois("a.zip", {"name": "a"}, {"name": "b"}))[0][4, 56] == "a"


@pytest.mark.parametrize("empty", [[[]], [[3, 4]], None, {"size": [40, 60], "counts": []}])
def test_an_empty_outline_is_a_bare_box_under_every_shape(empty):
    bare = {"segmentation": empty, "bbox": [0, 0, 5, 20]}
    files = coco({"segmentation": [[0, 0, 30, 0, 30, 15, 0, 15]]}, bare)
    assert counts(names(*files)[0]) == {"": 25, "cat": 450, "background": 1925}


@pytest.mark.parametrize("name", ["a.geojson.gz", "a.zip"])
def test_qupaths_compressed_exports(name):
    blank("images/a.png", "images/b.png")
    shapes = [feature(box(0, 0, 9, i), classification={"name": f"c{i}"}) for i in (1, 3)]
    data = json.dumps(shapes).encode()
    if name.endswith(".zip"):
        with zipfile.ZipFile(name, "w") as archive:
            archive.writestr("a.geojson", data)
    else:
        Path(name).write_bytes(gzip.compress(data))
    for masks in (name, "."):
        assert [counts(one) for one in names("images", masks)] == [{"": 2373, "c1": 9, "c3": 18}]


def test_ilastik_133_saved_strokes_in_an_order_of_its_own():
    blank("a.png")
    strokes = np.tri(40, 60, dtype=np.uint8) + 1
    with h5py.File("a.ilp", "w") as project:
        project["ilastikVersion"] = b"1.3.3"
        project["workflowName"] = b"Object Classification (from pixel classification)"
        image = project.create_group("Input Data/infos/lane0000/Raw Data")
        image["filePath"] = b"a.png"
        image["axistags"] = json.dumps({"axes": [{"key": axis} for axis in "yxc"]})
        project["PixelClassification/LabelNames"] = [b"wall ", b"core"]
        block = "PixelClassification/LabelSets/labels000/b"
        project[block] = strokes.T[None, :, :, None, None]
        project[block].attrs["blockSlice"] = "[0:1,0:60,0:40,0:1,0:1]"
    assert_array_equal(names("a.png", "a.ilp")[0], np.array(["", "wall", "core"])[strokes])
