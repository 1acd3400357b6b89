import json
from html.parser import HTMLParser

import numpy as np
import pytest
from click.testing import CliRunner
from sklearn import metrics

from hmfseg.classes import Classes
from hmfseg.cli import main
from hmfseg.io.images.header import Header
from hmfseg.io.maps import specs
from hmfseg.io.maps.writing import open_map
from hmfseg.windows import Window
from tests.io.files import (
    COLOURS,
    GREY,
    REGIONS,
    RGB,
    SHAPE,
    labels_of,
    paletted,
    regions,
    save,
    training_set,
    with_values,
)

SHIFTED = np.roll(REGIONS, 5, axis=1)
TWO = np.minimum(REGIONS, 1)
STROKES = np.where(np.indices(SHAPE)[0] % 16 == 3, REGIONS + 1, 0).astype(np.uint8)


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def evaluate(*options, exit_code=0):
    arguments = ["evaluate", "labels", "masks", "--jobs", "1", *options]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def scores(*options, exit_code=0):
    return json.loads(evaluate("--json", *options, exit_code=exit_code).stdout)


def write_map(path, form, values):
    with open_map(path.with_suffix(form.suffix), form) as add:
        add(form.encode(0, Window.whole(SHAPE), values))


def write_labels(path, classes, indices):
    write_map(path, specs.label_spec(classes, Header(SHAPE)), classes.to_values(indices))


def test_scores_agree_with_scikit_learn(tmp_path):
    random = np.random.default_rng(0)
    truth = random.choice([3, 7, 9, 255], (3, *SHAPE)).astype(np.uint8)
    guess = random.choice([3, 7, 9, 11, 255], truth.shape)
    found = np.where(random.random(truth.shape) < 0.6, truth, guess).astype(np.uint8)
    for number in range(3):
        save(tmp_path / f"masks/{number}_mask.png", truth[number])
        save(tmp_path / f"labels/{number}.tif", found[number])
    data = scores()
    pixels = truth[truth != 255], found[truth != 255]
    expected = metrics.confusion_matrix(*pixels)
    assert data["accuracy"] == pytest.approx(metrics.accuracy_score(*pixels))
    assert data["mean_iou"] == pytest.approx(
        metrics.jaccard_score(*pixels, labels=[3, 7, 9], average="macro")
    )
    assert data["confusion"] == expected[:4, :4].tolist()
    assert data["no_class"] == expected[:4, 4].tolist()
    for key, oracle in [("precision", metrics.precision_score), ("recall", metrics.recall_score)]:
        each = oracle(*pixels, labels=[3, 7, 9], average=None)
        assert [row[key] for row in data["classes"][:3]] == pytest.approx(each.tolist())
    assert data["images"][1]["accuracy"] == pytest.approx(
        (truth[1] == found[1])[truth[1] != 255].mean()
    )


@pytest.mark.parametrize(
    ("trained_on", "option", "tested_on"),
    [
        (with_values(3, 7, 200), None, with_values(3, 7, 200)),
        (with_values(3, 7, 200), None, with_values(7, 7, 200)),
        (with_values(0, 255), None, with_values(0, 255)),
        (with_values(0, 255), None, with_values(255)),
        (with_values(0, 255), None, TWO),
        (TWO, None, with_values(0, 255)),
        (with_values(0, 1, 255), "none", with_values(0, 1, 255)),
        (with_values(5, 700, 65535, dtype="u2"), None, with_values(5, 700, 65535, dtype="u2")),
        (COLOURS[REGIONS], None, COLOURS[REGIONS]),
        (COLOURS[REGIONS], None, paletted(2 - REGIONS, COLOURS[2::-1])),
        (paletted(REGIONS), None, COLOURS[REGIONS]),
        (paletted(REGIONS), None, paletted(2 - REGIONS, COLOURS[2::-1])),
        (REGIONS, None, paletted(REGIONS)),
    ],
)
def test_classes_are_matched_by_meaning(tmp_path, trained_on, option, tested_on):
    found = training_set(GREY, save(tmp_path / "train.png", trained_on), unlabelled=option)
    indices = labels_of(found.examples[0])
    if isinstance(tested_on, np.ndarray) and tested_on.ndim == 2 and tested_on.min() > 5:
        indices = np.searchsorted(found.classes.values, tested_on).astype(np.uint8)
    indices[:12] = 255
    write_labels(tmp_path / "labels/x", found.classes, indices)
    save(tmp_path / "masks/x.png", tested_on)
    data = scores()
    assert (data["accuracy"], data["pixels"]) == (0.75, REGIONS.size)
    assert len(data["classes"]) == len(found.classes)


def test_a_colour_that_the_model_never_saw_is_not_matched_by_position(tmp_path):
    found = training_set(GREY, COLOURS[REGIONS])
    write_labels(tmp_path / "labels/x", found.classes, labels_of(found.examples[0]))
    save(tmp_path / "masks/x.png", COLOURS[with_values(0, 1, 3)])
    assert scores()["accuracy"] == pytest.approx((REGIONS < 2).mean())


def test_numbers_against_colours_need_a_legend_or_match(tmp_path):
    save(tmp_path / "labels/x.png", REGIONS)
    save(tmp_path / "masks/x.png", COLOURS[REGIONS])
    assert "--match" in evaluate(exit_code=1).stderr
    rows = "".join(f"{i},c{i},{r},{g},{b}\n" for i, (r, g, b) in enumerate(COLOURS))
    save(tmp_path / "classes.csv", f"index,name,r,g,b\n{rows}".encode())
    assert scores("--legend", "classes.csv")["accuracy"] == scores("--match")["accuracy"] == 1


@pytest.mark.parametrize(
    ("trained_on", "option", "tested_on"),
    [(STROKES, 0, STROKES), (with_values(0, 1, 255), None, with_values(0, 255))],
)
def test_masks_are_read_as_in_training(tmp_path, trained_on, option, tested_on):
    classes = training_set(GREY, trained_on, unlabelled=option).classes
    write_labels(tmp_path / "labels/x", classes, np.minimum(REGIONS, len(classes) - 1))
    save(tmp_path / "masks/x.png", tested_on)
    data = scores()
    assert (data["accuracy"], data["pixels"]) == (1, np.isin(tested_on, classes.values).sum())


@pytest.mark.parametrize(
    ("trained_on", "option", "tested_on"),
    [(STROKES, 0, REGIONS), (REGIONS, None, REGIONS + 1), (TWO + 1, None, TWO)],
)
def test_classes_numbered_from_zero_and_from_one_need_match(
    tmp_path, trained_on, option, tested_on
):
    classes = training_set(GREY, trained_on, unlabelled=option).classes
    write_labels(tmp_path / "labels/x", classes, np.minimum(REGIONS, len(classes) - 1))
    save(tmp_path / "masks/x.png", tested_on)
    assert "seem to number the same classes" in evaluate(exit_code=1).stderr
    assert scores("--match")["accuracy"] == 1


def test_strokes_that_lack_the_last_class_are_not_taken_as_numbered_from_zero(tmp_path):
    classes = training_set(GREY, STROKES, unlabelled=0).classes
    save(tmp_path / "masks/x.png", STROKES % 3)
    write_labels(tmp_path / "labels/x", classes, REGIONS)
    assert scores()["accuracy"] == 1
    write_labels(tmp_path / "labels/x", classes, (REGIONS + 1) % 3)
    assert scores("--unlabelled", "0")["accuracy"] == 0


def test_a_class_absent_from_a_perfect_prediction_is_shown_as_absent(tmp_path):
    write_labels(tmp_path / "labels/x", Classes.numbered(3), TWO)
    save(tmp_path / "masks/x.png", TWO)
    data = scores()
    assert (data["mean_iou"], data["iou"]) == (1, {"class 0": 1, "class 1": 1, "class 2": None})
    assert any(
        line.startswith("class 2") and "absent" in line for line in evaluate().stdout.splitlines()
    )


def test_a_single_class_labelled_wrongly_scores_nothing(tmp_path):
    save(tmp_path / "labels/x.png", REGIONS * 0 + 1)
    save(tmp_path / "masks/x.png", REGIONS * 0)
    assert scores()["accuracy"] == 0


def test_match_pairs_classes_one_to_one(tmp_path):
    clusters = with_values(2, 0, 1)
    clusters[:4, :4] = 3
    write_labels(tmp_path / "labels/x", Classes.numbered(4), clusters)
    save(tmp_path / "masks/x.png", with_values(10, 20, 30))
    data = scores("--match")
    assert data["accuracy"] == pytest.approx(1 - 16 / REGIONS.size)
    pairs = [(row["mask_value"], row["label_value"]) for row in data["classes"]]
    assert pairs == [(10, 2), (20, 0), (30, 1), (None, 3)]


def test_stacks_and_large_files_are_counted_whole(tmp_path):
    large = regions((300, 5000))
    stack = np.stack([large, np.roll(large, 100, axis=1)])
    options = {"tile": (256, 256), "compression": "deflate"}
    save(tmp_path / "labels/x.tif", stack, **options)
    save(tmp_path / "masks/x.tif", stack[[0, 0]], **options)
    data = scores("--html", "page.html", "--images", "labels")
    assert (data["pixels"], data["accuracy"]) == (
        stack.size,
        pytest.approx((stack == large).mean()),
    )
    assert "plane 2" in (tmp_path / "page.html").read_text("utf-8")


def test_the_other_files_of_segment_are_not_labels(tmp_path):
    for name in ("x", "overlay/y"):  # a user's own folder may have any name
        write_labels(tmp_path / "labels" / name, Classes.numbered(3), REGIONS)
        save(tmp_path / f"masks/{name}.png", REGIONS)
    write_map(tmp_path / "labels/overlay/x", specs.overlay_spec(Header(SHAPE)), RGB)
    write_map(tmp_path / "labels/confidence/x", specs.confidence_spec(Header(SHAPE)), GREY / 255)
    save(tmp_path / "labels/summary.csv", b"image,class\n")
    data = scores()
    assert (data["accuracy"], len(data["images"]), data["without_mask"]) == (1, 2, [])


def test_bad_files_are_named_and_the_rest_are_scored(tmp_path):
    for name in ("good", "cut", "small", "photo", "no mask"):
        save(tmp_path / f"labels/{name}.png", SHIFTED)
    masks = {
        "good": REGIONS,
        "cut": b"\x89PNG",
        "small": REGIONS[1:],
        "photo": RGB,
        "lone": REGIONS,
    }
    for name, mask in masks.items():
        save(tmp_path / f"masks/{name}.png", mask)
    result = evaluate("--json", exit_code=1)
    data = json.loads(result.stdout)
    assert data["accuracy"] == pytest.approx((SHIFTED == REGIONS).mean())
    assert len(data["without_mask"]) == 1
    assert len(data["failed"]) == len(result.stderr.splitlines()) == 4
    for cause in (
        "cut.png: is truncated",
        "64 x 47",
        "photo.png: has too many",
        "lone.png: has no",
    ):
        assert cause in result.stderr


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.text, self.addresses = [], []
        self.feed(path.read_text("utf-8"))

    def handle_data(self, data):
        self.text.append(data)

    def handle_starttag(self, tag, attrs):
        self.addresses += [value for name, value in attrs if name in ("src", "href")]


def test_the_page_is_self_contained_and_names_stay_text(tmp_path):
    names = ["=1+1", "<b>", "[red]$x$"]
    legend = "index,name\n" + "".join(f"{index},{name}\n" for index, name in enumerate(names))
    save(tmp_path / "masks/classes.csv", legend.encode())
    for name, labels in {"a": REGIONS, "b é &amp; 'x'": SHIFTED}.items():
        save(tmp_path / f"labels/{name}.png", labels)
        save(tmp_path / f"masks/{name}.png", REGIONS)
        save(tmp_path / f"images/{name}.tif", RGB / np.float32(9e5), photometric="rgb")
    report = evaluate("--html", "out/page.html", "--images", "images").stdout
    page = Page(tmp_path / "out/page.html")
    assert all(name in page.text and name in report for name in names)
    assert page.text.index("b é &amp; 'x'.png") < page.text.index("a.png")
    assert [address[:11] for address in page.addresses] == ["data:image/"] * 8


def test_the_page_counts_one_image_in_the_singular(tmp_path):
    save(tmp_path / "labels/x.png", REGIONS)
    save(tmp_path / "masks/x.png", REGIONS)
    evaluate("--html", "page.html")
    assert "<b>1</b>image<" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_the_page_replaces_nothing_unasked_and_never_an_input(tmp_path):
    save(tmp_path / "labels/x.png", REGIONS)
    mask = save(tmp_path / "masks/x.png", REGIONS)
    page, before = save(tmp_path / "page.html", b"earlier"), mask.read_bytes()
    assert "--overwrite" in evaluate("--html", "page.html", exit_code=1).stderr
    assert "is an input" in evaluate("--html", str(mask), "--overwrite", exit_code=1).stderr
    assert (page.read_bytes(), mask.read_bytes()) == (b"earlier", before)
    evaluate("--html", "page.html", "--overwrite")
    assert "100.0%" in Page(page).text
    evaluate("--images", "labels", exit_code=2)
