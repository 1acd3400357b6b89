"""Every report names its models, the release and the command."""

import hashlib
import html
import shutil
from pathlib import Path

import pytest

import hmfseg
from tests.cli.scenes import run, run_json, save, scene, write_images


@pytest.fixture
def model(in_tmp_path, model_file):
    """Label two images, and return the model as reports name it."""
    Path("models").mkdir()
    shutil.copy(model_file, "models/<m>.hmf")
    write_images("in/day/a.png", "in/day/b.png")
    for seed, name in enumerate("ab"):
        save(f"masks/day/{name}.png", scene(seed)[1])
    run("segment", "models/<m>.hmf", "in", "-o", "out")
    return {"name": "<m>.hmf", "digest": hashlib.sha256(model_file.read_bytes()).hexdigest()}


@pytest.mark.parametrize(
    ("typed", "shown", "page"),
    [
        (
            "segment models/<m>.hmf in -o out --jobs 1 --resume --report --nodata -1",
            "segment 'models/<m>.hmf' in -o DIR --report --nodata -1",
            "out/report.html",
        ),
        ("evaluate out masks --html e.html", "evaluate out masks --html FILE", "e.html"),
        ("measure --by-plane out -o m", "measure out -o DIR --by-plane", "m/report.html"),
        ("sample out/day/a.png -o p.csv", "sample out/day/a.png -o FILE", None),
        ("score models/<m>.hmf in", "score 'models/<m>.hmf' in", None),
    ],
)
def test_json_and_pages(model, typed, shown, page):
    assert run_json(*typed.split())["provenance"] == {
        "hmfseg_version": hmfseg.__version__,
        "command": f"hmfseg {shown}",
        "models": [model],
        "unknown_maps": 0,
    }
    if page:
        footer = Path(page).read_text("utf-8").split("<footer>")[1]
        texts = *model.values(), hmfseg.__version__, shown
        assert all(html.escape(text) in footer for text in texts)


def test_a_changed_or_foreign_map_has_no_model(model):
    save("out/day/b.png", scene(1)[1])
    found = hmfseg.evaluate("out", "masks").provenance
    assert (found["models"], found["unknown_maps"], found["command"]) == ([model], 1, None)
    run("evaluate", "masks", "masks", "--html", "page.html")
    assert "The model of 2 label maps is not known" in Path("page.html").read_text("utf-8")


def test_maps_of_two_models_name_both(model):
    hmfseg.train("in", classes=3).save("other.hmf")
    run("segment", "other.hmf", "in/day/a.png", "-o", "out/second")
    found = run_json("measure", "out", "-o", "sizes")["provenance"]["models"]
    assert [one["name"] for one in found] == [model["name"], "other.hmf"]
