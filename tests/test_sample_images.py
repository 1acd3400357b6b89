from pathlib import Path

import numpy as np

from tests.cli.scenes import read

SAMPLES = Path(__file__).parent.parent / "sample_images"


def test_the_samples_are_small():
    assert sum(path.stat().st_size for path in SAMPLES.rglob("*")) < 4_500_000


def test_indian_pines_has_every_class_in_both_splits_and_no_pixel_in_both():
    train, test = (
        read(SAMPLES / f"indian-pines/{split}/masks/pines.png") for split in ("train", "test")
    )
    for value in range(1, 17):
        assert (train == value).any()
        assert (test == value).any()
    assert not np.any((train != 255) & (test != 255))


def test_scribbles_are_sparse_and_agree_with_the_masks():
    paths = sorted(SAMPLES.glob("scenes/train/scribbles/*.png"))
    assert len(paths) == 3
    for path in paths:
        strokes, mask = read(path), read(SAMPLES / "scenes/train/masks" / path.name)
        assert 0 < (strokes != 255).mean() < 0.03
        assert (strokes == mask)[strokes != 255].all()
