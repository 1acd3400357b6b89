from dataclasses import replace

import numpy as np
import pytest

from hmfseg.model.pipeline import load
from hmfseg.stages.refiners.whole_blocks import WholeBlocks
from hmfseg.training.train import train


def discs(seed):
    rows, columns = np.indices((160, 192)) + 7 * seed
    inside = np.hypot(rows % 80 - 40, columns % 96 - 48) < 31
    noise = np.random.default_rng(seed).normal(0, 12, inside.shape)
    return (100 + 50 * inside + noise).astype(np.uint8), inside


def error(model, image, truth):
    wrong = np.mean(model.segment(image).labels != truth)
    return min(wrong, 1 - wrong)


@pytest.mark.parametrize("options", [{}, {"structure": "quadtree-down", "block": 7}], ids=str)
def test_without_masks_outlines_follow_the_pixels(options, tmp_path):
    train(discs(0)[0], classes=2, jobs=1, **options).save(tmp_path / "model.hmf")
    model = load(tmp_path / "model.hmf")
    blocks = replace(model, segmenter=replace(model.segmenter, refiner=WholeBlocks()))
    assert error(model, *discs(1)) < 0.4 * error(blocks, *discs(1))


def test_the_paper_preset_keeps_whole_blocks():
    model = train(discs(0)[0], classes=2, preset="paper", jobs=1)
    labels = model.segment(discs(1)[0][:, :176]).labels.reshape(16, 10, 22, 8)
    assert labels.any()
    assert (labels == labels[:, :1, :, :1]).all()
