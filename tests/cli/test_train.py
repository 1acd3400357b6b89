from pathlib import Path

import pytest

from hmfseg.reports.model import model_report
from tests.cli.scenes import (
    NAMES,
    contents,
    error_of,
    read,
    run,
    run_json,
    scene,
    write_images,
    write_training_set,
)

pytestmark = pytest.mark.usefixtures("in_tmp_path")
QUICK = "--states", 3, "--block", 8, "--jobs", 1


def test_the_default_model_trains_reports_and_segments():
    report = run("train", *write_training_set(Path()), "-o", "new/m.hmf", "--jobs", 1).stdout
    for words in (*NAMES, "read as", "held-out IoU", "network", "trained on 3 images"):
        assert words in report
    assert run("info", "new/m.hmf").stdout == report

    write_images("a.png")
    run("segment", "new/m.hmf", "a.png", "-o", "out", "--probabilities", "--state-map")
    assert (read("out/a.png") == scene(0)[1]).mean() > 0.9
    assert run_json("score", "new/m.hmf", "a.png")["images"][0]["path"] == "a.png"


def test_training_without_masks():
    images, _ = write_training_set(Path())
    report = run_json("train", images, "-o", "m.hmf", "--classes", 3, "--block", 8, "--jobs", 1)
    assert [one["value"] for one in report["classes"]] == [0, 1, 2]
    assert report == run_json("info", "m.hmf")


def test_unlabelled_takes_a_value_out_of_the_classes():
    arguments = "train", *write_training_set(Path()), "-o", "m.hmf", *QUICK
    report = run_json(*arguments, "--unlabelled", 200)
    assert [one["value"] for one in report["classes"]] == [3, 7]


def test_images_with_no_mask_are_counted():
    folders = write_training_set(Path())
    write_images("images/extra.png")
    assert "1 more had no mask" in run("train", *folders, "-o", "m.hmf", *QUICK).stdout


def test_weak_classes_are_named(model_file):
    model = run_json("info", model_file)
    iou = dict(zip(NAMES, (0.9, 0.05, None), strict=True))
    model["training"]["held_out"] = {"accuracy": 0.8, "mean_iou": 0.475, "iou": iou}
    model["training"]["weak_classes"] = NAMES[1:]
    report = model_report(model)
    assert f"Learned poorly: {NAMES[1]}\n" in report
    assert f"Too few labels to test: {NAMES[2]}\n" in report


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        (["old.hmf"], "--overwrite"),
        (["images", "--overwrite"], "is a folder"),
        (["images/100.png", "--overwrite"], "is an input"),
        (["masks/100.png", "--overwrite"], "is an input"),
        (["masks/classes.csv", "--overwrite"], "is an input"),
        (["old.hmf/m.hmf"], "cannot be written"),
    ],
)
def test_a_bad_output_is_refused_before_training(output, cause, monkeypatch):
    monkeypatch.delattr("hmfseg.training.train.train")
    folders = write_training_set(Path())
    Path("old.hmf").write_text("precious")
    before = contents(".")
    assert cause in error_of("train", *folders, "-o", *output)
    assert contents(".") == before


def test_overwrite_replaces_a_model():
    Path("m.hmf").write_text("old")
    run("train", *write_training_set(Path()), "-o", "m.hmf", "--overwrite", *QUICK)
    assert run_json("info", "m.hmf")["channels"] == 3


@pytest.mark.parametrize("path", ["absent.hmf", "a.png", "."])
def test_what_is_not_a_model_gets_one_line(path):
    write_images("a.png")
    assert path in error_of("info", path)


def test_the_legend_beside_a_single_mask_is_an_input():
    write_training_set(Path())
    arguments = "images/100.png", "masks/100.png", "-o", "masks/classes.csv", "--overwrite"
    assert "is an input" in error_of("train", *arguments, *QUICK)
