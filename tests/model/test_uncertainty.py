"""The share of an image's pixels that are unfamiliar, or change class with its scale."""

import numpy as np
import pytest

from hmfseg.io.images.stored import StoredImage
from hmfseg.io.opening import open_image
from hmfseg.model.pipeline import load
from hmfseg.model.uncertainty import sample_tiles, uncertain_share, uncertainty
from tests.cli.scenes import COLOURS, scene


@pytest.fixture(scope="module")
def model(model_file):
    return load(model_file)


def noisy(colours):
    noise = np.random.default_rng(0).integers(-40, 40, colours.shape)
    return (colours + noise).astype(np.uint8)


def test_images_rank_by_how_much_of_them_is_wrong(model):
    errors, shares = [], []
    for side in 96, 32, 12, 5:  # of the squares, which blocks of 8 pixels follow ever less well
        classes = (np.indices((96, 96)) // side).sum(axis=0) % 3
        image = noisy(COLOURS[classes])
        errors.append(np.mean(model.segment(image).indices != classes))
        shares.append(uncertainty(model, open_image(image)))
    assert shares[0] == 0
    assert np.argsort(shares).tolist() == np.argsort(errors, kind="stable").tolist() == [0, 1, 2, 3]


def test_an_unfamiliar_image_is_uncertain_though_its_labels_are_steady(model):
    image = np.full((64, 64, 3), (255, 0, 255), np.uint8)
    assert len(np.unique(model.segment(image).labels)) == 1
    assert uncertainty(model, open_image(image)) == 1


def test_pixels_that_are_left_out_or_have_no_data_do_not_count(model):
    image = noisy(COLOURS[np.zeros((64, 256), int)])
    image[:, 128:] = scene(0, (64, 128))[0]
    right = np.indices((64, 256))[1] >= 96
    assert uncertainty(model, open_image(image)) > 0.05
    sample = sample_tiles(model, open_image(image), lambda plane, window: right[window.slices])
    assert (sample[0].pixels, uncertain_share(sample)) == (64 * 96, 0)
    assert np.isnan(uncertainty(model, open_image(np.full((9, 9, 3), np.nan))))


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (3, 2)])
def test_tiny_images(model, shape):
    assert 0 <= uncertainty(model, open_image(scene(0, shape)[0])) <= 1


def test_a_huge_image_is_sampled(model, monkeypatch):
    monkeypatch.setattr("hmfseg.model.uncertainty._TILE_SIDE", 256)
    header, read = open_image(np.broadcast_to(np.uint8(0), (20_000, 20_000))).header, []

    def decode(plane, window, cache):
        read.append(window.area)
        return scene(0, window.shape)[0]

    image = open_image(StoredImage("huge", header, 3, np.dtype(np.uint8), decode, windowed=True))
    assert len(sample_tiles(model, image)) == 8
    assert sum(read) < 12e6
