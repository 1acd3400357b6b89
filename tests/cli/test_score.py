from pathlib import Path

import numpy as np
import pytest

import hmfseg
from tests.cli.scenes import error_of, run, run_json, save, scene, write_images

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.mark.parametrize(
    "options",
    [{}, {"estimator": "bethe"}, {"estimator": "dual", "method": "viterbi", "seed": 4}],
)
def test_scores_are_those_of_the_library(model_file, options):
    write_images("in/a.png")
    save("in/wide.tif", scene(1, (32, 5000))[0], rowsperstrip=8)  # several tiles
    flags = [f"--{name}={value}" for name, value in options.items()]
    images = run_json("score", model_file, "in", *flags)["images"]
    assert [Path(image["path"]).name for image in images] == ["a.png", "wide.tif"]
    for image in images:
        assert image["log_likelihood"] == hmfseg.load(model_file).score(image["path"], **options)


def test_a_stack_scores_the_sum_of_its_planes(model_file):
    planes = [scene(seed)[0] for seed in range(2)]
    save("stack.tif", np.stack(planes), imagej=True, metadata={"axes": "ZYXS"})
    (image,) = run_json("score", model_file, "stack.tif")["images"]
    assert image["log_likelihood"] == pytest.approx(sum(map(hmfseg.load(model_file).score, planes)))


def test_versus_names_the_best_model_as_it_was_typed(model_file):
    hmfseg.train([scene(9)[0] // 3], classes=3, block=8, jobs=1).save("dark.hmf")
    save("in/bright.png", scene(0)[0])
    save("in/dark.png", scene(0)[0] // 3)
    arguments = "score", model_file, "in", "--versus", "./dark.hmf"
    images = run_json(*arguments)["images"]
    assert [image["best_model"] for image in images] == [str(model_file), "./dark.hmf"]
    assert images[1]["log_likelihood"] == images[1]["log_likelihoods"][str(model_file)]
    assert run(*arguments).stdout.endswith("./dark.hmf\n")


@pytest.mark.parametrize(
    ("structures", "estimator", "words"),
    [
        (("dependency-tree", "mesh"), "bethe", "the Bethe estimate"),
        (("mesh8", "dependency-tree"), "bethe", "the Bethe estimate"),
        (("quadtree-up", "quadtree-down"), "exact", "their exact values"),
    ],
)
def test_versus_compares_other_structures_by_one_estimator(structures, estimator, words):
    save(image := "a.png", scene(0)[0])
    expected = {}
    for structure in structures:
        model = hmfseg.train(*scene(9), structure=structure, states=3, jobs=1)
        model.save(structure)
        expected[structure] = model.score(
            image, estimator="bethe" if estimator == "bethe" else None
        )
    arguments = "score", structures[0], image, "--versus", structures[1]
    report = run_json(*arguments)
    assert (report["estimator"], report["images"][0]["log_likelihoods"]) == (estimator, expected)
    assert words in run(*arguments).stdout


def test_versus_refuses_models_of_other_blocks(model_file):
    hmfseg.train([scene(9)[0]], classes=2, block=16, jobs=1).save("coarse.hmf")
    assert "block" in error_of("score", model_file, "in", "--versus", "coarse.hmf", exit_code=2)


def test_a_bad_file_does_not_stop_the_rest(model_file):
    write_images("in/b.png")
    Path("in/a.png").write_text("not a picture")
    report = run_json("score", model_file, "in", "absent.png", exit_code=1)
    assert [Path(image["path"]).name for image in report["images"]] == ["b.png"]
    assert [Path(image["path"]).name for image in report["failed"]] == ["absent.png", "a.png"]
