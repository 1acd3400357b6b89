"""Matching the classes of new labels to those of an earlier model."""

import json

import numpy as np
import pytest

from hmfseg.classes import Classes, MaskValue
from hmfseg.errors import InputError
from hmfseg.io.images.input_spec import InputSpec
from hmfseg.io.training_data.known_classes import EarlierModel
from hmfseg.io.training_data.reading import read_training_set
from hmfseg.settings import TrainSettings
from hmfseg.windows import Window
from tests.cli.scenes import save

COLOURS = (200, 0, 0), (0, 200, 0), (0, 0, 200)
NAMES = "matrix", "pore", "crack"
MODEL = Classes((0, 1, 2), NAMES, COLOURS, 255)
IMAGE = np.random.default_rng(0).integers(0, 255, (40, 60), np.uint8)


def strokes(values, blank=255):
    mask = np.full((40, 60, *np.shape(values[0])), blank, np.uint8)
    for number, value in enumerate(values):
        mask[4 + 8 * number, 5:30] = value
    return mask


def matched(mask, model=MODEL, image=IMAGE, **options):
    """Return the new classes, and the index of each stroke among them."""
    earlier = EarlierModel(model, InputSpec(), 1)
    found = read_training_set(image, mask, TrainSettings(**options), earlier=earlier)
    labels = found.examples[0].labels().read(Window.whole(IMAGE.shape))
    assert labels[0, 0] == 255
    return found.classes, [index for index in labels[4::8, 10].tolist() if index != 255]


@pytest.mark.parametrize("values", [[2], [0], [1, 2], [2, 0, 1]])
def test_values_match_and_the_model_keeps_its_classes(values):
    classes, indices = matched(strokes(values))
    assert indices == values
    assert (classes.values, classes.names, classes.colours) == ((0, 1, 2), NAMES, COLOURS)


def test_a_new_value_is_a_new_class_with_a_colour_of_its_own():
    classes, indices = matched(strokes([9, 1]), legend={9: ("oxide", "#c80000")})
    assert (indices, classes.values, classes.names[3]) == ([3, 1], (0, 1, 2, 9), "oxide")
    assert len(set(classes.colours)) == 4


def test_colours_match_in_any_order():
    mask = strokes([COLOURS[2], (9, 90, 190), COLOURS[1]], blank=0)
    classes, indices = matched(mask, unlabelled="#000000")
    assert (indices, classes.values, classes.colours[3]) == ([2, 3, 1], (0, 1, 2, 3), (9, 90, 190))


def test_names_settle_strokes_that_leave_0_unpainted():
    legend = {1: "Matrix", 2: "pore", 3: "oxide"}
    classes, indices = matched(strokes([1, 2, 3], 0), unlabelled=0, legend=legend)
    assert (indices, classes.values, classes.names) == ([0, 1, 3], (0, 1, 2, 3), (*NAMES, "oxide"))


def test_what_was_unlabelled_for_the_model_is_unlabelled_again():
    rows = [MaskValue(str(value), "", 0.3, bool(value)) for value in (1, 2, 0)]
    model = Classes((1, 2), NAMES[:2], COLOURS[:2], 255, tuple(rows))
    assert matched(strokes([2], 0), model)[1] == [1]


def test_a_legend_of_all_the_classes_renames_them():
    legend = {0: "matrix", 1: ("hole", "#010203"), 2: "class 2"}
    classes, _ = matched(strokes([2]), legend=legend)
    assert (classes.names, classes.colours[1]) == (("matrix", "hole", "crack"), (1, 2, 3))


def test_shapes_match_by_name(tmp_path):
    def box(name, row):
        return {"label": name, "shape_type": "rectangle", "points": [[5, row - 2], [30, row + 2]]}

    save(tmp_path / "a.png", IMAGE)
    shapes = {"shapes": [box("crack", 4), box("bubble", 12)], "imagePath": "a.png"}
    (tmp_path / "a.json").write_text(json.dumps(shapes | {"imageHeight": 40, "imageWidth": 60}))
    classes, indices = matched(tmp_path / "a.json", image=tmp_path / "a.png", rest="unlabelled")
    assert (indices, classes.values, classes.names) == ([2, 3], (0, 1, 2, 3), (*NAMES, "bubble"))


@pytest.mark.parametrize(
    ("mask", "options", "cause"),
    [
        (strokes([1, 2], 0), {"unlabelled": 0}, "0 is unlabelled here but a class of the model"),
        (strokes([1, 2], 0), {}, "is ambiguous"),
        (strokes([1, 2, 3]), {}, "under other numbers"),
        (strokes([1, 2]), {"legend": {1: "crack", 2: "pore"}}, "crack has the value 1 here, but 2"),
        (strokes([1, 2]), {"legend": {1: "oxide"}}, "1 is oxide here, but pore in the model"),
        (strokes([7, 8]), {}, "none of its classes"),
        (strokes([(9, 90, 190)], 0), {"unlabelled": "#000000"}, "none of its classes"),
    ],
)
def test_an_ambiguous_match_stops_with_the_cause(mask, options, cause):
    with pytest.raises(InputError, match=cause):
        matched(mask, **options)
