"""Save a model of every kind in today's format, with its labels. Run it once for each version."""

import json
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import tifffile
from PIL import Image

from hmfseg.model.archive import FORMAT_VERSION
from hmfseg.model.pipeline import load
from hmfseg.stages.refiners.bilinear import Bilinear
from hmfseg.training.train import train
from tests.model.test_default_model import scene
from tests.pretrained.stand_in import WEIGHTS, use_mean_colours
from tests.volumes.balls import balls, save_set, save_stack

FOLDER = Path(__file__).parent / f"version{FORMAT_VERSION}"
RULES = {rule: {"rule": rule} for rule in ("closest", "sequential", "look-ahead", "viterbi")}
RULES |= {"block": {"rule": "block", "order": 2}, "trees": {"trees": 40}}
GAUSSIAN = {
    "dependency-tree": {"emission": "gaussian", "states": 5, "mixtures": 2},
    "paper": {"preset": "paper", "states": 4, "mixtures": 1},
    "single-pixels": {"emission": "gaussian", "block": 1, "training": "viterbi", "states": 4},
    "mesh": {"structure": "mesh"},
    "mesh-table": {"structure": "mesh", "transitions": "table"},
    "mesh8": {"structure": "mesh8"},
    "quadtree-down": {"structure": "quadtree-down"},
    "quadtree-up": {"structure": "quadtree-up"},
    "quadtree-table": {"structure": "quadtree-up", "transitions": "table"},
}


def keep(name, model, image="image.png", options=None):
    model.save(path := FOLDER / f"{name}.hmf")
    model, source = load(path), FOLDER / image
    for suffix, settings in ({"": {}} | {f".{k}": v for k, v in (options or {}).items()}).items():
        labels = model.segment(source, **settings).labels.astype(np.uint8)
        Image.fromarray(labels.reshape(-1, labels.shape[-1])).save(FOLDER / f"{name}{suffix}.png")
    expected = model.describe() | {
        "image": image,
        "log_likelihood": model.score(source),
        "mean_confidence": float(model.segment(source).confidence.mean()),
        "options": options or {},
    }
    path.with_suffix(".json").write_text(json.dumps(expected, indent=1) + "\n", "utf-8")


def strokes_of(mask):
    strokes = np.full_like(mask, 255)
    strokes[..., 5::16, :] = mask[..., 5::16, :]
    return strokes


def framed(seed):
    """With the same class along the top of each."""
    image, mask = scene(seed, (96, 128))
    image[: 24 + seed], mask[: 24 + seed] = (90, 140, 220), 50
    return image, mask


def bands(seed):
    image, mask = scene(seed, (45, 53))
    random = np.random.default_rng(seed)
    mix = np.cos(np.arange(60).reshape(3, 20))
    return (image @ mix + random.normal(0, 3, (45, 53, 20))).astype(np.float32), mask


def keep_networks(images, masks):
    strokes = list(map(strokes_of, masks))
    keep("masks", model := train(images, masks), options=RULES)
    keep("no-pixel-stage", replace(model, segmenter=replace(model.segmenter, refiner=Bilinear())))
    keep("strokes", train(images, strokes, unlabelled=255), options=RULES)
    for block in 2, 16:
        keep(f"block{block}", train(images, masks, block=block))
    Image.fromarray(framed(9)[0]).save(FOLDER / "framed.png")
    pairs = map(list, zip(*map(framed, range(8)), strict=True))
    keep("position", train(*pairs), "framed.png")
    tifffile.imwrite(FOLDER / "bands.tif", bands(9)[0], photometric="minisblack", planarconfig=1)
    keep("bands", train(*bands(0)), "bands.tif")
    with pytest.MonkeyPatch.context() as patch:
        use_mean_colours(patch)
        keep("pretrained-masks", train(images, masks, features=WEIGHTS.name))
        keep(
            "pretrained-strokes",
            train(images, strokes, unlabelled=255, features=WEIGHTS.name),
        )


def keep_volumes():
    save_stack(FOLDER / "volume.tif", balls(9, (20, 32, 32))[0])
    volumes = [balls(seed) for seed in range(3)]
    unrelated = [(image * np.float32(3**n), mask) for n, (image, mask) in enumerate(volumes)]
    painted = [(image, strokes_of(mask)) for image, mask in volumes]
    for name, pairs in ("volume-relative", unrelated), ("volume-strokes", painted):
        with TemporaryDirectory() as folder:
            model = train(*save_set(Path(folder), pairs), unlabelled=255)
        keep(name, model, "volume.tif", {rule: RULES[rule] for rule in ("closest", "viterbi")})


def main():
    FOLDER.mkdir()  # a released version's files are never made again
    Image.fromarray(scene(9, (96, 128))[0]).save(FOLDER / "image.png")
    images, masks = map(list, zip(*map(scene, range(2)), strict=True))
    keep_networks(images, masks)
    keep_volumes()
    for name, options in GAUSSIAN.items():
        model = train(images, masks, **{"states": 4, "mixtures": 1} | options)
        keep(name, model, options=RULES if name == "dependency-tree" else None)
    keep("no-masks", train(images, classes=3))
    keep("paper-no-masks", train(images, preset="paper", classes=3, mixtures=1))


if __name__ == "__main__":
    main()
