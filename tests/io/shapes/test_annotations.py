"""The files of LabelMe, COCO, QuPath, ImageJ and ilastik."""

import base64
import io
import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageDraw
from roifile import ROI_TYPE, ImagejRoi, roiwrite
from shapely import box

from hmfseg.errors import InputError, UsageError
from tests.cli.scenes import save
from tests.io.shapes.drawings import (
    blank,
    counts,
    feature,
    names,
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
    draw.line([(5, 33), (30, 30), (38, 37)], 3, 10)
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
    with pytest.raises(UsageError, match="are for shapes"):
        names("images", "masks", rest="background")


def coco(*annotations):
    images = [
        {"id": number, "file_name": f"C:\\photos\\{name}.jpg", "height": 40, "width": 60}
        for number, name in enumerate(["a", "empty", "elsewhere"])
    ]
    classes = [{"id": 0, "name": "cat"}, {"id": 5, "name": "dog"}]
    listed = [{"image_id": 0, "category_id": 0} | one for one in annotations]
    blank("images/a.png", "images/empty.png")
    save_json("coco.json", {"images": images, "categories": classes, "annotations": listed})
    return "images", "coco.json"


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


def rois(path, *listed):
    boxes = [
        {"roitype": ROI_TYPE.RECT, "left": 10 * i, "top": 0, "right": 10 * i + 5, "bottom": 4}
        for i in range(len(listed))
    ]
    Path(path).unlink(missing_ok=True)
    made = [ImagejRoi(**own | more) for own, more in zip(boxes, listed, strict=True)]
    roiwrite(path, made, name=[f"{i}.roi" for i in range(len(made))])
    return path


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
    ring = {"shape_roi_size": len(path), "multi_coordinates": np.float32(path), "position": 2}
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
