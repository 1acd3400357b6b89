"""Grey images with known labels, and a way to compare the library's tables with a CSV file."""

import numpy as np
import pandas as pd


def blobs(seed, shape=(48, 64)):
    """Return a noisy image or stack of bright boxes, and its mask."""
    random = np.random.default_rng(seed)
    mask = random.random([-(-side // 8) for side in shape]) < 0.3
    for axis in range(len(shape)):
        mask = mask.repeat(8, axis)
    mask = mask[tuple(map(slice, shape))].astype(np.uint8)
    return (60 + 120 * mask + random.integers(0, 30, shape)).astype(np.uint8), mask


def assert_same_table(columns, other, without=("image",)):
    """`other` is a CSV file, which rounds its numbers, or other columns."""
    ours = pd.DataFrame(columns)
    theirs = pd.DataFrame(other) if isinstance(other, dict) else pd.read_csv(other)
    assert list(ours) == list(theirs)
    assert len(ours) == len(theirs) > 0
    for name in set(ours) - set(without):
        if ours[name].dtype.kind in "iufb":
            expected = theirs[name].to_numpy(float)
            np.testing.assert_allclose(ours[name], expected, 1e-4, 1e-4, err_msg=name)
        else:
            assert ours[name].tolist() == theirs[name].astype(object).fillna("").tolist(), name
