"""The quick reader of PNG photographs, against libpng's writer."""

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from hmfseg.errors import InputError
from hmfseg.io.images.opening import open_image
from hmfseg.io.images.png import decode_png
from hmfseg.windows import Window


def noise(shape, dtype="u1"):
    """Few levels make ties in Paeth's rule, and the extremes make sums wrap."""
    levels = [0, 1, 2, 3, np.iinfo(dtype).max - 1, np.iinfo(dtype).max]
    return np.random.default_rng(0).choice(levels, shape).astype(dtype)


@pytest.mark.parametrize("method", ["NONE", "SUB", "UP", "AVG", "PAETH", "ALL"])
@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_every_filter_in_every_layout(method, dtype):
    for shape in (1, 1, 1), (20, 33, 1), (9, 7, 2), (20, 33, 3), (5, 1, 4):
        pixels = noise(shape, dtype)
        data = imagecodecs.png_encode(pixels, filter=imagecodecs.PNG.FILTER[method])
        assert_array_equal(decode_png(data), pixels, strict=True)


def test_a_damaged_photograph_is_refused_by_name(tmp_path):
    pixels, path = noise((300, 300, 1)), tmp_path / "a.png"
    whole = imagecodecs.png_encode(pixels, level=0)

    def read(data):
        path.write_bytes(data)
        return open_image(path).planes[0].read(Window(0, 0, 300, 300)).values

    assert_array_equal(read(whole), pixels)
    for damaged in whole[:50_000], whole[:500] + b"\x07" + whole[501:]:
        assert decode_png(damaged) is None
        with pytest.raises(InputError, match=r"a\.png"):
            read(damaged)
