"""Which attribute is the class, and which spellings are one class."""

from pathlib import Path

import numpy as np
import pytest
from shapely import box

from hmfseg.errors import InputError
from tests.io.scenes import save_geo
from tests.io.shapes.drawings import (
    blank,
    feature,
    rois,
    save_json,
    save_labelme,
    save_layer,
    training_set,
)

pytestmark = pytest.mark.usefixtures("in_tmp_path")

BOXES = [box(10 * i, 0, 10 * i + 5, 5) for i in range(4)]
UNIQUE, YEARS = ["water", "forest", "crop", "urban"], [2023, 2024] * 2


def classes_of(rest=None, **columns):
    save_geo(Path("a.tif"), np.ones((40, 60), np.uint8))
    save_layer("a.gpkg", BOXES, **columns)
    classes = training_set("a.tif", "a.gpkg", rest=rest).classes
    return dict(zip(classes.values, classes.names, strict=True))


@pytest.mark.parametrize(
    "columns",
    [
        {"name": UNIQUE, "year": YEARS},
        {"name": UNIQUE, "surveyor": ["ann", "bob"] * 2},
        {"code": [11, 42, 21, 82], "year": YEARS},
        {"class": ["water"] * 4, "year": YEARS},
        {"name": ["lake"] * 4, "year": YEARS, "rest": "background"},
        {"name": list("aabb"), "code": [1, 1, 2, 2], "corine": [311, 311, 512, 512]},
        {"name": ["a", "a", "b", None], "code": [1, 1, 2, 2]},
    ],
)
def test_attributes_that_give_different_classes_are_listed(columns):
    listed = ".*".join(name for name in columns if name != "rest")
    with pytest.raises(InputError, match=f"{listed}.*--class-field"):
        classes_of(**columns)


def test_names_and_their_codes_are_one_choice():
    assert classes_of(code=[7, 7, 3, 3], name=["oak", "Oak ", "ash", "ash"]) == {3: "ash", 7: "oak"}


def test_what_differs_for_every_shape_yields_to_an_attribute_called_the_class():
    assert classes_of(owner=UNIQUE, cover=list("aabb")) == {1: "a", 2: "b"}


def test_files_may_spell_the_attribute_in_different_cases():
    save_geo(Path("a.tif"), np.ones((40, 60), np.uint8))
    save_layer("shapes/x.gpkg", BOXES[:2], crop=["oat", "rye"])
    save_layer("shapes/y.shp", BOXES[2:], CROP=["oat", "pea"])
    assert training_set("a.tif", "shapes").classes.names == ("oat", "pea", "rye")


def labelled(kind, labels):
    """Save one small box for each label, and return the file."""
    blank("a.png")
    pairs = list(zip(labels, BOXES, strict=False))
    if kind == "imagej":
        return rois("a.zip", *({"name": label} for label in labels))
    if kind == "labelme":
        save_labelme("a.json", *((n, "polygon", list(at.exterior.coords)) for n, at in pairs))
    elif kind == "coco":
        rings = [np.ravel(at.exterior.coords).tolist() for _, at in pairs]
        listed = [
            {"image_id": 0, "category_id": i, "segmentation": [r]} for i, r in enumerate(rings, 1)
        ]
        classes = [{"id": i, "name": label} for i, label in enumerate(labels, 1)]
        images = [{"id": 0, "file_name": "a.png"}]
        save_json("a.json", {"images": images, "categories": classes, "annotations": listed})
    elif kind == "qupath":
        save_json("a.json", [feature(at, classification={"name": n}) for n, at in pairs])
    else:
        save_json("a.json", [feature(at, c=n) for n, at in pairs])
    return "a.json"


@pytest.mark.parametrize("kind", ["labelme", "coco", "qupath", "imagej", "geojson"])
def test_spellings_of_a_name_are_one_class(kind):
    path = labelled(kind, [" forêt  dense ", "fore\u0302t\u00a0dense", "\u200bForêt dense", "eau"])
    assert set(training_set("a.png", path, rest="unlabelled").classes.names) == {
        "eau",
        "forêt dense",
    }
    Path("classes.csv").write_text("index,name\n4,Eau\ufeff\n9,Fore\u0302t dense\n", "utf-8")
    assert training_set("a.png", path, rest="unlabelled").classes.values == (4, 9)


@pytest.mark.parametrize("labels", [["Co", "CO"], ["CO", "Co"]])
def test_a_legend_keeps_apart_names_that_differ_only_in_case(labels):
    Path("classes.csv").write_text("index,name\n4,Co\n9,CO\n")
    classes = training_set("a.png", labelled("labelme", labels), rest="unlabelled").classes
    assert (classes.values, classes.names) == ((4, 9), ("Co", "CO"))
