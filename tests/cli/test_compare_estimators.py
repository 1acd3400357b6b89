import csv
import json

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import hmfseg
from hmfseg.cli import main
from tests.model.scenes import scene


def run(*arguments):
    return CliRunner().invoke(main, ["compare-estimators", *map(str, arguments)])


@pytest.fixture
def images(tmp_path):
    (folder := tmp_path / "images").mkdir()
    for seed, (name, shape) in enumerate({"=$x$ é": (64, 48), "b": (40, 80), "c": (1, 1)}.items()):
        pixels = scene(seed, shape, cell=12)[0].clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(folder / f"{name}.png")
    return folder


@pytest.fixture
def model(images, tmp_path):
    hmfseg.train(images, classes=4, jobs=1).save(tmp_path / "model.hmf")
    return tmp_path / "model.hmf"


def test_it_writes_figures_scores_and_a_summary_and_replaces_nothing(model, images, tmp_path):
    out = tmp_path / "study"
    result = run(model, images, "-o", out, "--json")
    assert result.exit_code == 0, result.output
    summary = json.loads((out / "summary.json").read_text())
    assert json.loads(result.stdout) == summary
    assert set(summary["interval90_nats"]) == {"unique", "dual", "average15"}
    assert set(summary["error_nats"]) == {*summary["interval90_nats"], "average50", "bethe"}
    for number in (3, 4, 5):
        assert np.asarray(Image.open(out / f"figure{number}.png")).std() > 10
    scores = (out / "scores.csv").read_text("utf-8-sig")
    rows = list(csv.DictReader(scores.splitlines()))
    assert len(rows) == 3 * 50
    expected = hmfseg.load(model).score(rows[50]["image"], estimator="unique", method="viterbi")
    assert float(rows[50]["viterbi"]) == pytest.approx(expected)

    refused = run(model, images, "-o", out, "--seed", 1)
    assert (refused.exit_code, "--overwrite" in refused.stderr) == (1, True)
    assert (out / "scores.csv").read_text("utf-8-sig") == scores
    assert "is an input" in run(model, out / "figure3.png", "-o", out, "--overwrite").stderr


def test_a_bad_file_is_named_and_the_rest_are_studied(model, images, tmp_path):
    (images / "0.png").write_bytes(b"not a picture")
    result = run(model, images, "-o", tmp_path / "study", "--trees", 1)
    assert result.exit_code == 1
    assert "0.png" in result.stderr
    assert "on 3 images" in result.stdout
    assert result.stdout.endswith(f"Figures and scores: {tmp_path / 'study'}\n")


def test_a_model_without_dependency_trees_is_a_usage_error(images, tmp_path):
    hmfseg.train(images, classes=2, structure="mesh").save(tmp_path / "mesh.hmf")
    result = run(tmp_path / "mesh.hmf", images, "-o", tmp_path / "study")
    assert (result.exit_code, "no dependency trees" in result.stderr) == (2, True)
    assert not (tmp_path / "study").exists()


def test_an_output_that_cannot_be_written_is_refused_before_the_work(model, images, monkeypatch):
    monkeypatch.setattr("hmfseg.batch.study.compare_files", None)
    for output in (model, model / "study"):
        result = run(model, images, "-o", output)
        assert (result.exit_code, "cannot be written" in result.stderr) == (1, True)
