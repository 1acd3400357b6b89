import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

from hmfseg.io.formats.tiff import pages
from hmfseg.io.opening import open_image
from hmfseg.windows import Window, cut_tiles
from tests.io.files import nodata, read, save

SCENE = np.random.default_rng(0).integers(0, 2**16, (150, 203, 3), np.uint16)
LAYOUTS = {
    "one strip": {},
    "strips": {"rowsperstrip": 7},
    "big-endian strips": {"rowsperstrip": 7, "byteorder": ">"},
    "compressed strips": {"rowsperstrip": 7, "compression": "lzw"},
    "tiles": {"tile": (32, 48)},
    "compressed BigTIFF": {"tile": (32, 48), "compression": "deflate", "bigtiff": True},
}


@pytest.mark.parametrize("is_turned", [False, True])
@pytest.mark.parametrize("is_planar", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_threads_read_any_window(tmp_path, layout, is_planar, is_turned):
    stored = np.rot90(SCENE) if is_turned else SCENE
    path = save(
        tmp_path / "x.tif",
        np.moveaxis(stored, 2, 0) if is_planar else stored,
        photometric="rgb",
        planarconfig="separate" if is_planar else "contig",
        extratags=[(274, "H", 1, 6 if is_turned else 1)],
        **LAYOUTS[layout],
    )
    windows = [tile.padded for tile in cut_tiles(SCENE.shape[:2], 50, 9)]
    windows += [Window(149, 202, 150, 203), Window(5, 0, 99, 203)]
    with open_image(path) as image, ThreadPoolExecutor(4) as pool:
        assert image.windowed
        for window, pixels in zip(windows, pool.map(image.planes[0].read, windows), strict=True):
            assert_array_equal(pixels.values, SCENE[window.slices])


def test_each_strip_is_decoded_once(tmp_path, monkeypatch):
    decoded = []
    make_decoder = tifffile.TiffPage.decode.func

    def counting(page):
        decode = make_decoder(page)
        return lambda data, index, **options: (
            decoded.append(index) or decode(data, index, **options)
        )

    path = save(tmp_path / "x.tif", SCENE, rowsperstrip=2, compression="deflate")
    monkeypatch.setattr(tifffile.TiffPage, "decode", property(counting))
    monkeypatch.setattr(pages, "_LEAST_CACHE_BYTES", 0)
    plane = open_image(path).planes[0]
    for tile in cut_tiles(plane.shape, 32, 8):
        plane.read(tile.padded)
    assert sorted(decoded) == list(range(75))


@pytest.mark.parametrize("layout", ["one strip", "compressed strips", "compressed BigTIFF"])
def test_a_window_needs_little_memory(tmp_path, layout):
    path = save(tmp_path / "x.tif", np.zeros((4000, 2000), np.uint8), **LAYOUTS[layout])
    tracemalloc.start()
    try:
        open_image(path).planes[0].read(Window(1000, 1000, 1100, 1100))
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


def test_tiles_left_out_of_a_sparse_file_are_nodata(tmp_path):
    tiles = iter([np.full((16, 16), 7, np.int16), None])
    options = {"shape": (16, 32), "dtype": np.int16, "tile": (16, 16), "compression": "deflate"}
    pixels = read(save(tmp_path / "x.tif", tiles, extratags=[nodata(-5)], **options))
    assert_array_equal(pixels.valid, np.indices((16, 32))[1] < 16)
