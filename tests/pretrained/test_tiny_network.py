"""--features from end to end, on a tiny network with random weights. `.ci/pretrained` runs it."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from hmfseg.errors import WeightsError
from hmfseg.model.pipeline import load
from hmfseg.stages.features.pretrained import backbone, stage
from hmfseg.stages.features.pretrained.tokens import TokenCache
from hmfseg.stages.features.pretrained.weights import FAMILIES, Weights
from hmfseg.training.train import train
from tests.cli.scenes import (
    contents,
    error_of,
    run,
    run_json,
    scene,
    write_images,
    write_training_set,
)
from tests.paint.drawing import draw, open_session, share, write_stripes
from tests.volumes.balls import balls

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
hub = pytest.importorskip("huggingface_hub")
pytestmark = pytest.mark.usefixtures("in_tmp_path")
COMMIT = "c" * 40


def write_network(folder, seed=0, family="dinov2"):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(
        family, patch_size=7, image_size=28, intermediate_size=32, num_register_tokens=2, **sizes
    )
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    return Path(folder)


def test_a_volume_gives_the_network_its_own_plane(network):
    (image, mask), (other, truth) = balls(0, (8, 48, 48)), balls(1, (8, 48, 48))
    train(image, mask, features=network, pixel_size="1,1,1um").save("model.hmf")
    assert np.mean(load("model.hmf").segment(other).labels == truth) > 0.8


def strokes_of(mask):
    strokes = np.full_like(mask, 255)
    for column in range(5, 11):
        strokes[8::16, column::16] = mask[8::16, column::16]
    return strokes


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    return write_network(tmp_path_factory.mktemp("network"))


@pytest.fixture(scope="module")
def trained(network, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    run("train", *write_training_set(folder), "-o", folder / "model.hmf", "--features", network)
    return folder / "model.hmf"


@pytest.fixture(autouse=True)
def passes(monkeypatch, tmp_path):
    """The shape of each picture that goes through a network. The hub is an empty folder."""
    shapes, tokens = [], backbone.Backbone.tokens

    def counted(self, picture, cell):
        shapes.append(picture.shape[1:])
        return tokens(self, picture, cell)

    monkeypatch.setattr(backbone.Backbone, "tokens", counted)
    monkeypatch.setattr(stage, "CACHE", TokenCache(2**24))
    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", True)
    backbone._load.cache_clear()
    return shapes


@pytest.mark.parametrize("family", FAMILIES)
def test_each_token_describes_its_own_square(family):
    loaded = backbone.load_backbone(Weights.fetch(write_network("network", family=family)))
    picture = np.random.default_rng(1).standard_normal((3, 48, 80), np.float32)
    before = loaded.tokens(picture, 16)
    picture[:, 16:32, 48:64] = np.random.default_rng(0).normal(size=(3, 16, 16))
    change = np.abs(loaded.tokens(picture, 16) - before).sum(axis=2, dtype=float)
    assert before.shape == (3, 5, loaded.width)
    assert np.unravel_index(change.argmax(), change.shape) == (1, 3)


@pytest.mark.parametrize("dense", [True, False])
def test_each_image_passes_once_and_jobs_change_nothing(network, passes, monkeypatch, dense):
    monkeypatch.setattr(stage, "CACHE", TokenCache(0))
    images, masks = zip(*map(scene, range(3)), strict=True)
    labels = [mask if dense else strokes_of(mask) for mask in masks]
    for jobs in 1, 2:
        model = train(list(images), labels, features=network, unlabelled=255, jobs=jobs)
        model.save(f"{jobs}.hmf")
    assert passes == [(64, 96)] * 6
    assert Path("1.hmf").read_bytes() == Path("2.hmf").read_bytes()
    image, mask = scene(9)
    found = model.segment(image)
    assert np.mean(found.labels == mask) > 0.9
    assert np.array_equal(load("2.hmf").segment(image).confidence, found.confidence)


KINDS = {
    "grey": lambda image: image @ np.array([0.9, 0.1, 0.45]) / 400,
    "12 of 16 bits": lambda image: image.astype(np.uint16) * 8 + 1000,
    "two bands": lambda image: image[..., :2],
    "nine bands": lambda image: np.tile(image, 3) * np.arange(1, 10, dtype="f") ** 3,
}


@pytest.mark.parametrize("kind", KINDS)
def test_other_kinds_of_image_are_scaled_as_in_training(network, kind):
    (image, mask), (other, truth) = scene(0, (96, 128)), scene(1)
    model = train(KINDS[kind](image), strokes_of(mask), features=network, unlabelled=255)
    assert np.mean(model.segment(KINDS[kind](other)).labels == truth) > 0.8
    values = np.atleast_3d(KINDS[kind](image))
    shown = model.segmenter.features.tokeniser.display.planes(stage.Pixels(values)).values
    assert abs(shown.mean()) < 0.15
    assert 0.1 < shown.std() < 0.35


def test_gaps_and_tiny_images(trained, passes):
    model, image = load(trained), scene(0, (64, 900))[0] / np.float32(255)
    image[:, 100:] = np.nan
    assert np.isfinite(model.segment(image).confidence[:, :100]).all()
    assert len(passes) == 1  # windows with no data are skipped
    assert model.segment(image[:1, :3]).labels.shape == (1, 3)


def test_tiles_show_no_seams_and_share_their_windows(trained, passes, monkeypatch):
    model, image = load(trained), scene(0, (600, 900))[0]
    whole, count = model.segment(image), len(passes)
    monkeypatch.setattr(stage, "CACHE", TokenCache(2**24))
    tiled = model.segment(image, tile=256, jobs=2)
    assert len(passes) == 2 * count
    assert max(map(max, passes)) <= 32 * 8
    assert np.abs(tiled.probabilities - whole.probabilities).max() < 0.01


def test_threads_dask_and_resuming_give_the_same_files(trained, passes):
    distributed = pytest.importorskip("distributed")
    from tests.batch.test_cluster import ON_LOOPBACK

    write_images("images/a.png", "images/b.tif", shape=(300, 600))
    command = "segment", trained, "images", "--tile", 256, "--confidence", "-o"
    run(*command, "one", "--jobs", 1)
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, **ON_LOOPBACK) as cluster:
        run(*command, "dask", "--scheduler", cluster.scheduler.address)
    assert contents("dask") == contents("one")
    Path("dask/a.png").unlink()
    report = run_json(*command, "dask", "--resume", "--jobs", 2)
    assert [each["skipped"] for each in report["images"]] == [False, True]
    assert contents("dask") == contents("one")


def test_the_painter_runs_each_image_through_the_network_once(network, passes):
    write_stripes("a.png")
    with open_session(features=str(network)) as session:
        for number in 1, 2:
            draw(session, number)
        session.add_class()
        draw(session, 3)
        assert min(share(session, n, n) for n in (1, 2, 3)) > 0.9
        assert session.preview.model.describe()["settings"]["features_trust"] > 0
        session.save().result()
    assert len(passes) == 1
    run("train", "images", "strokes", "-o", "trained.hmf", "--features", network)
    assert Path("model.hmf").read_bytes() == Path("trained.hmf").read_bytes()


def test_missing_or_other_weights_get_the_command_that_fetches_them(network, monkeypatch):
    snapshot = Path("hub/models--some--network/snapshots", COMMIT)
    shutil.copytree(network, snapshot)
    (snapshot.parent.parent / "refs").mkdir()
    (snapshot.parent.parent / "refs/main").write_text(COMMIT)
    image, mask = scene(0)
    train(image, strokes_of(mask), features="some/network", unlabelled=255).save("m.hmf")
    write_images("images/a.png")
    run("segment", "m.hmf", "images", "-o", "first")

    monkeypatch.setattr("hmfseg.stages.features.pretrained.weights._download", pytest.fail)
    fetch = ["hf", "download", "some/network", "--revision", COMMIT]
    harms = {"differ": lambda: write_network(snapshot, 1), "missing": lambda: shutil.rmtree("hub")}
    for fault, harm in harms.items():
        harm()
        backbone._load.cache_clear()
        cause, command = error_of("segment", "m.hmf", "images", "-o", "out").split(": run ")
        assert fault in cause
        assert shlex.split(command)[:5] == fetch
        assert ("--force-download" in command) == (fault == "differ")
    assert not Path("out").exists()


def test_a_folder_is_found_from_anywhere_until_it_changes(monkeypatch):
    weights = Weights.fetch(str(write_network("my network")))
    monkeypatch.chdir("my network")
    assert weights.folder() == Path.cwd()
    write_network(".", seed=1)
    with pytest.raises(WeightsError, match="my network differ"):
        weights.folder()


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


FAULTS = {
    "no .safetensors": lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin"),
    "cannot be loaded": lambda f: (f / "model.safetensors").write_bytes(b"short"),
    "weights lack": lambda f: edit_config(
        f, num_hidden_layers=5, stage_names=None, out_features=None, out_indices=None
    ),
    "no config.json": lambda f: (f / "config.json").unlink(),
    "is a custom": lambda f: edit_config(f, model_type="custom", auto_map={"AutoModel": "own.Own"}),
    "cannot be downloaded": shutil.rmtree,
}


@pytest.mark.parametrize("message", FAULTS)
def test_an_unusable_network_is_one_line(network, message):
    FAULTS[message](shutil.copytree(network, Path("copy")))
    assert message in error_of("train", "images", "masks", "-o", "m.hmf", "--features", "copy")


def test_code_beside_the_weights_is_never_run(network):
    folder = shutil.copytree(network, Path("copy"))
    (folder / "own.py").write_text("raise SystemExit")
    edit_config(folder, auto_map={"AutoModel": "own.Own", "AutoConfig": "own.Config"})
    assert backbone.load_backbone(Weights.fetch(folder)).width == 48
