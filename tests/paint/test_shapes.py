"""Folders with shapes for some images and the painter's files for others."""

import json
from pathlib import Path

import numpy as np
import pytest

from hmfseg.errors import InputError
from tests.cli.scenes import contents, error_of, run, save
from tests.paint.drawing import (
    SHAPE,
    draw,
    names_as_train_reads,
    open_session,
    question,
    write_stripes,
)

pytestmark = pytest.mark.usefixtures("no_fits")

BOXES = {"pore": [[4, 14], [20, 30]], "crack": [[70, 14], [90, 30]]}
SPOT = np.s_[2:6, 2:90]


def labelme(name, *labels):
    shapes = [{"label": one, "points": BOXES[one], "shape_type": "rectangle"} for one in labels]
    Path("strokes").mkdir(exist_ok=True)
    content = {"shapes": shapes, "imagePath": f"{name}.png"}
    Path(f"strokes/{name}.json").write_text(json.dumps(content))


@pytest.mark.parametrize("rest", [None, "unlabelled"])
@pytest.mark.parametrize("images", ["images", "images/a.png"])
def test_only_the_painted_image_gets_a_file(rest, images):
    write_stripes("a.png", "b.png")
    labelme("a", "pore")
    labelme("b", "pore", "crack")
    expected = names_as_train_reads(rest=rest)
    with open_session(images, rest=rest) as session:
        assert set(contents("strokes")) == {"a.json", "b.json"}
        number = session.brushes.find(name="pore").number
        draw(session, number, SPOT)
        session.rename_class(number, "hole")
    expected[0][SPOT] = expected[expected == "pore"] = "hole"
    assert np.array_equal(names_as_train_reads(), expected)
    assert not Path("strokes/b.png").exists()
    labelme("b", "crack")
    assert np.array_equal(names_as_train_reads()[0], expected[0])


def test_later_shapes_join_the_strokes_in_train_and_evaluate():
    write_stripes("a.png", "b.png")
    with open_session() as session:
        draw(session, 1)
        draw(session, 2)
    labelme("b", "crack")
    first, second = names_as_train_reads()
    assert set(first.flat) == {"", "class 1", "class 2"}
    assert set(second.flat) == {"background", "crack"}
    assert np.array_equal(names_as_train_reads(images="images/a.png")[0], first)
    for name in "ab":
        save(f"maps/{name}.png", np.ones(SHAPE, np.uint8))
    scores = json.loads(run("evaluate", "maps", "strokes", "--json", "--jobs", "1").stdout)
    assert [image["pixels"] for image in scores["images"]] == [352, 64 * 96]
    with open_session() as session:
        draw(session, 1, SPOT)
    first[SPOT] = "class 1"
    assert np.array_equal(names_as_train_reads(), [first, second])


def test_changed_shapes_stop_training_until_the_painter_has_merged_them():
    write_stripes("a.png")
    labelme("a", "pore")
    with open_session() as session:
        draw(session, 2, SPOT)
    labelme("a", "crack")
    with pytest.raises(InputError, match=r"a\.json.*a\.png"):
        names_as_train_reads()
    save("maps/a.png", np.ones(SHAPE, np.uint8))
    assert "a.json" in error_of("evaluate", "maps", "strokes")
    with open_session() as session:
        session.add_class()
    (names,) = names_as_train_reads()
    assert [names[3, 9], names[20, 9], names[20, 80]] == ["pore", "background", "crack"]


def test_a_removed_class_does_not_come_back_from_the_shapes():
    write_stripes("a.png", "b.png")
    labelme("a", "pore", "crack")
    labelme("b", "crack")
    expected = names_as_train_reads()
    with open_session() as session:
        session.remove_class(session.brushes.find(name="crack").number)
    with open_session() as session:
        assert [brush.name for brush in session.brushes] == ["background", "pore"]
    expected[expected == "crack"] = ""
    assert np.array_equal(names_as_train_reads(), expected)


def test_numbered_shapes_keep_their_values_and_their_field():
    write_stripes("a.png", "b.png")
    Path("strokes").mkdir()
    features = [
        {
            "type": "Feature",
            "properties": {"cover": 1 + n % 2, "type": 5 + n // 2},
            "geometry": {"type": "Point", "coordinates": [10 * n + 9, 20]},
        }
        for n in range(4)
    ]
    for name in "ab":
        content = {"type": "FeatureCollection", "features": features}
        Path(f"strokes/{name}.geojson").write_text(json.dumps(content))
    assert "--class-field" in question()
    with open_session(class_field="cover") as session:
        session.rename_class(1, "land")
        session.rename_class(2, "sea")
        draw(session, 1, SPOT)
    with open_session() as session:
        for number, name in (1, "x"), (2, "land"), (1, "sea"):
            session.rename_class(number, name)
    assert names_as_train_reads()[:, 20, [9, 19]].tolist() == [["sea", "land"]] * 2


def test_shapes_for_an_image_with_no_mask_are_not_passed_over():
    write_stripes("a.png", "b.png")
    labelme("a", "pore")
    save("strokes/a.png", np.eye(*SHAPE, dtype=np.uint8))
    assert len(names_as_train_reads()) == 1
    labelme("b", "pore")
    with pytest.raises(InputError, match=r"b\.json"):
        names_as_train_reads()
