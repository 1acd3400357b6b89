import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from skimage.measure import label

from hmfseg.io.spool import DiskArray
from hmfseg.measuring import sieve
from hmfseg.measuring.sieve import Sieve
from hmfseg.windows import Window

GAP = 255


def slow_sieve(volume, least, faces=(1, 1, 1), weights=None):
    """Relabel everything after each merge. Rows are the slowest axis in the order of patches."""
    keys = volume.astype(int).swapaxes(0, 1).copy()
    while True:
        patches = label(keys, background=GAP, connectivity=1)
        sizes = np.bincount(patches.ravel(), weights)
        for patch in sorted(range(1, len(sizes)), key=lambda patch: sizes[patch]):
            borders = np.zeros(keys.max() + GAP)
            own = np.pad(patches == patch, 1)
            for axis, face in zip((1, 0, 2), faces, strict=True):
                for step in -1, 1:
                    beside = (np.roll(own, step, axis) & ~own)[1:-1, 1:-1, 1:-1]
                    np.add.at(borders, keys[beside & (keys != GAP)], face)
            if sizes[patch] < least and borders.any():
                place, prime = int((patches == patch).argmax()), 2**31 - 1
                tied = np.flatnonzero(borders == borders.max()).tolist()
                chosen = max(tied, key=lambda key: pow(place + 1_327_217_885 * key, 2, prime))
                keys[patches == patch] = chosen
                break
        else:
            return keys.swapaxes(0, 1)


def speckle(seed, shape, classes=3):
    random = np.random.default_rng(seed)
    scores = ndimage.gaussian_filter(random.normal(size=(*shape, classes + 1)), (0.6, 0.6, 0.6, 0))
    keys = (scores - np.eye(classes + 1)[-1] * 0.1 * (seed % 3)).argmax(-1).astype(np.uint8)
    return np.where(keys == classes, np.uint8(GAP), keys)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    ("shape", "least"), [((1, 26, 19), 5), ((1, 30, 12), 40), ((4, 11, 7), 12)]
)
def test_any_bands_give_the_result_of_merging_one_patch_at_a_time(monkeypatch, seed, shape, least):
    keys, faces = speckle(seed, shape, 2 + seed % 4), (0.25, 1, 2) if seed % 2 else (1, 1, 1)
    expected = slow_sieve(keys, least, faces)
    assert (expected != keys).any()
    for band in 1, 100, 10**6:
        monkeypatch.setattr(sieve, "BAND_PIXELS", band)
        found = keys.copy()
        Sieve(least, faces).apply(found, range(len(keys)))
        assert_array_equal(found, expected)


def test_no_class_is_favoured():
    keys = np.random.default_rng(0).integers(0, 4, (1, 200, 200), np.uint8)
    Sieve(5).apply(keys, range(1))
    assert_allclose(np.bincount(keys.ravel()) / keys.size, 0.25, atol=0.02)


def test_pixels_may_differ_in_size(monkeypatch):
    monkeypatch.setattr(sieve, "BAND_PIXELS", 50)
    keys = speckle(1, (1, 24, 16))
    expected = slow_sieve(keys, 60, weights=np.arange(1.0, 25).repeat(16))
    Sieve(60, run_sizes=lambda rows, starts, ends: (rows + 1.0) * (ends - starts)).apply(
        keys, range(1)
    )
    assert_array_equal(keys, expected)


def test_only_the_pixels_that_a_window_calls_unsettled_change():
    keys, window = speckle(2, (1, 80, 80)), Window(10, 20, 60, 70)
    unsettled = Sieve(9).may_change(keys[0][window.slices], window)
    found = keys.copy()
    Sieve(9).apply(found, range(1))
    changed = (found != keys)[0][window.slices]
    assert changed.any()
    assert not (changed & ~unsettled).any()
    assert unsettled.mean() < 0.6


def test_wide_keys_on_disk_in_every_other_plane(tmp_path):
    keys = speckle(3, (4, 12, 10)).astype(np.uint32)
    keys[keys == 1] = 70_000
    on_disk = DiskArray(keys.shape, keys.dtype, tmp_path)
    for plane, values in enumerate(keys):
        on_disk[plane, 0:12, 4:10], on_disk[plane, 0:12, 0:4] = values[:, 4:], values[:, :4]
    Sieve(6).apply(on_disk, range(1, 4, 2), tmp_path)
    keys[1::2] = slow_sieve(keys[1::2], 6)
    assert_array_equal([on_disk[plane, 0:12, 0:10] for plane in range(4)], keys)


@pytest.mark.parametrize("keys", [[[GAP]], [[1]], [[0, GAP, 1]], [[2], [2], [2]]])
def test_islands_stay(keys):
    found = np.array([keys], np.uint8)
    Sieve(2).apply(found, range(1))
    assert found[0].tolist() == keys
