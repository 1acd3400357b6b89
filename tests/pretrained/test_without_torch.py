"""All of --features that needs no torch: windows, the classifier, the file and its messages."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import reduce
from operator import getitem

import numpy as np
import pytest
from numpy.testing import assert_allclose

from hmfseg.errors import ModelFileError
from hmfseg.model.pipeline import load
from hmfseg.pixels import Pixels
from hmfseg.stages.features.planes import ColourSpace
from hmfseg.stages.features.pretrained import stage
from hmfseg.stages.features.pretrained.tokens import (
    OVERLAP,
    SIDE,
    TokenCache,
    blended,
    token_windows,
)
from hmfseg.training.job import FitJob
from hmfseg.training.patches import Patch
from hmfseg.training.pretrained import probes
from hmfseg.training.pretrained.probes import LabelledTokens, TokenStore, fit_probe, labelled_tokens
from hmfseg.training.train import train
from hmfseg.windows import Tile, Window
from tests.cli.scenes import error_of, run, run_json, scene, write_images
from tests.model.test_archive import array_bytes, rewritten
from tests.pretrained.stand_in import WEIGHTS, use_mean_colours

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    image, mask = scene(0, (128, 128))
    strokes = np.full_like(mask, 255)
    strokes[8::32, 8::16] = mask[8::32, 8::16]
    with pytest.MonkeyPatch.context() as patch:
        use_mean_colours(patch)
        model = train(image, strokes, unlabelled=255, features=WEIGHTS.name, jobs=1)
    model.save(path := tmp_path_factory.mktemp("pretrained") / "model.hmf")
    return path


@pytest.mark.parametrize("length", [1, 15, 512, 513, 961, 5000])
def test_windows_cover_an_image_and_overlap(length):
    shape = length, 40
    found = token_windows(shape, 16, Window.whole(shape))
    tops, bottoms = np.array([(each.top, each.bottom) for each in found]).T
    assert (tops[0], bottoms[-1]) == (0, -(-length // 16))
    assert (bottoms - tops <= SIDE).all()
    assert (bottoms[:-1] - tops[1:] >= OVERLAP).all()
    last = token_windows(shape, 16, Window(length - 1, 0, length, 1))
    assert last == found[-1:]


def test_one_window_fades_into_the_next():
    cells = [Window(0, 0, 1, 10), Window(0, 6, 1, 16)]
    whole, values = blended(cells, [np.zeros((1, 10, 1)), np.full((1, 10, 1), 8)])
    assert whole == Window(0, 0, 1, 16)
    assert_allclose(values[0, 0], [0] * 6 + [1, 3, 5, 7] + [8] * 6)


def test_the_cache_computes_once_and_forgets_the_oldest():
    cache, computed = TokenCache(capacity=20), []

    def get(key):
        return cache.get(key, lambda: computed.append(key) or np.full(10, key, np.uint8))[0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(get, [1] * 8)) == [1] * 8
    assert [get(key) for key in (2, 1, 3, 1, 2)] == [2, 1, 3, 1, 2]
    assert computed == [1, 2, 3, 2]


def test_the_classifier_matches_scikit_learn():
    linear = pytest.importorskip("sklearn.linear_model")
    random = np.random.default_rng(0)
    truth = random.choice(3, 300, p=[0.6, 0.3, 0.1])
    tokens = (5 + random.normal(size=(300, 6)) * np.arange(1, 7) + 3 * np.eye(6)[truth]).astype(
        "f2"
    )
    probe = fit_probe(LabelledTokens(tokens, np.eye(3, dtype="f")[truth], None), 0.3)
    inputs = tokens.astype(float)
    inputs = (inputs - inputs.mean(axis=0)) / inputs.std(axis=0)
    peer = linear.LogisticRegression(C=1 / (300 * 0.3), tol=1e-8).fit(inputs, truth)
    apart = probe.logits(tokens) - peer.predict_log_proba(inputs) + np.log(np.bincount(truth))
    assert_allclose(apart - apart[:, :1], 0, atol=0.02)


def test_a_sample_of_the_tokens_keeps_a_rare_class(monkeypatch):
    use_mean_colours(monkeypatch)
    monkeypatch.setattr(probes, "_MOST_VALUES", 3 * 200)
    labels, pixels = np.zeros((400, 400), np.uint8), Pixels(scene(0, (400, 400))[0])
    labels[:16, :16], sample = 1, pixels.sample(999)
    patches = [Patch(pixels, labels, Tile.whole(labels.shape), 0)]
    store = TokenStore(stage.Tokeniser.fit(WEIGHTS, sample, ColourSpace.fit(sample), [(400, 400)]))
    store.update(patches, FitJob())
    found = labelled_tokens(store, patches, 2, np.random.default_rng(0))
    assert 150 < len(found.tokens) < 250
    assert found.targets.any(axis=0).all()


def test_tiles_get_the_logits_of_the_whole_image(saved, monkeypatch):
    use_mean_colours(monkeypatch)
    segmenter, shape = load(saved).segmenter, (300, 1100)
    pixels = Pixels((scene(1, shape)[0] * np.linspace(0.3, 1, 1100)[:, None]).astype(np.uint8))
    tokens_alone = replace(segmenter, emission=replace(segmenter.emission, trust=1.0))
    (whole,) = tokens_alone.evidence(pixels, Tile.whole(shape)).logs
    assert whole.std(axis=(1, 2)).min() > 0.05
    for tile in segmenter.tiles(shape, 256):
        maps, (logits,), _ = tokens_alone.evidence(pixels.crop(tile.padded.slices), tile)
        (top, left), (_, rows, columns) = maps.corner, logits.shape
        inner = np.s_[:, 4:-4, 4:-4]
        expected = whole[:, top : top + rows, left : left + columns]
        assert_allclose(logits[inner], expected[inner], atol=1e-5)


def test_a_missing_extra_is_one_line_and_info_does_without(saved, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "torch", None)
    write_images("images/a.png")
    training = "train", "images", "masks", "-o", "m.hmf", "--features", "some/network"
    for command in training, ("segment", saved, "images", "-o", "out"):
        assert error_of(*command).endswith('pip install ".[pretrained]"')
    assert not (tmp_path / "out").exists()
    settings = run_json("info", saved)["settings"]
    assert (settings["features"], settings["features_digest"]) == (WEIGHTS.name, WEIGHTS.digest)
    run("score", saved, "images")
    assert "default model" in error_of(*training, "--states", 3, exit_code=2)


def test_a_model_saved_again_has_the_same_bytes(saved, tmp_path):
    load(saved).save("again.hmf")
    assert (tmp_path / "again.hmf").read_bytes() == saved.read_bytes()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("features/tokeniser/weights/name", "a/b; echo"),
        ("features/tokeniser/weights/name", "../b"),
        ("features/tokeniser/weights/revision", "main && echo"),
        ("features/tokeniser/weights/digest", ""),
        ("features/tokeniser/cell", 0),
        ("features/tokeniser/side", 64),
        ("features/tokeniser/width", 4),
        ("features/tokeniser/spread", np.zeros(3, "f")),
        ("features/tokeniser/display/matrix", np.ones((2, 3), "f")),
        ("features/tag", "relative-pyramid"),
        ("emission/trust", 2),
        ("emission/biases", np.zeros(4, "f")),
    ],
)
def test_a_damaged_file_is_refused(saved, tmp_path, key, value):
    def change(index, members):
        *path, last = key.split("/")
        if isinstance(value, np.ndarray):
            members[f"model/segmenter/{key}.npy"] = array_bytes(value)
        else:
            reduce(getitem, path, index["model"]["segmenter"])[last] = value

    with pytest.raises(ModelFileError, match="damaged"):
        load(rewritten(saved, tmp_path / "bad.hmf", change))
