"""A new file format is one module and one row. This file is such a module."""

import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from hmfseg.io import format_table
from hmfseg.io.format_table import Format
from hmfseg.io.images.header import Header
from hmfseg.io.images.stored import StoredImage
from hmfseg.io.maps.writer import MapWriter
from hmfseg.io.opening import open_stored
from hmfseg.units import PixelSize
from tests.cli.scenes import error_of, read, run, save, scene

pytestmark = pytest.mark.usefixtures("in_tmp_path")

HEAD = struct.Struct("<4s3I")  # the signature, rows, columns and bands


def read_toy(path, overrides):
    _, rows, columns, bands = HEAD.unpack(path.read_bytes()[: HEAD.size])

    def decode(plane, window, cache):
        return np.memmap(path, np.uint8, "r", HEAD.size, (rows, columns, bands))[window.slices]

    header = Header((rows, columns), pixel_size=PixelSize(2, 2, "um"))
    return StoredImage(str(path), header, bands, np.dtype(np.uint8), decode, windowed=True)


class ToyWriter(MapWriter):
    def __init__(self, spec, path):
        super().__init__(spec, path)
        self.pixels = np.empty((*spec.header.shape, spec.bands), np.uint8)

    def add(self, piece):
        self.pixels[piece.core.slices] = self.spec.decode(piece)

    def save(self):
        self.path.write_bytes(as_toy(self.pixels))


def as_toy(pixels):
    return HEAD.pack(b"TOY!", *np.atleast_3d(pixels).shape) + pixels.tobytes()


def toy_row(**more):
    return Format("Toy", (".toy",), reader=f"{__name__}:read_toy", **more)


@pytest.fixture
def add_row(monkeypatch):
    return lambda row: monkeypatch.setattr(format_table, "FORMATS", (*format_table.FORMATS, row))


@pytest.fixture
def expected(model_file):
    """The labels of a PNG, beside the same pixels in in/a.toy."""
    pixels = scene(3)[0]
    save("a.png", pixels)
    Path("in").mkdir()
    Path("in/a.toy").write_bytes(as_toy(pixels))
    run("segment", model_file, "a.png", "-o", "png")
    return read("png/a.png")


def test_without_its_row_the_file_is_not_found(model_file, expected):
    assert "no images" in error_of("segment", model_file, "in", "-o", "out")


def test_a_reader_alone_gives_calibrated_tiff_maps(model_file, expected, add_row):
    add_row(toy_row())
    run("segment", model_file, "in", "-o", "out")
    assert_array_equal(read("out/a.tif"), expected)
    assert open_stored("out/a.tif").header.pixel_size == PixelSize(2, 2, "um")


def test_with_a_writer_maps_keep_the_format_whatever_the_name(model_file, expected, add_row):
    add_row(toy_row(writer=f"{__name__}:ToyWriter", signature=b"TOY!"))
    Path("in/a.toy").rename("in/a.bin")
    run("segment", model_file, "in", "-o", "out")
    assert Path("out/a.toy").read_bytes() == as_toy(expected)


def test_a_missing_extra_is_named(model_file, expected, add_row):
    add_row(toy_row(extra=("toys", "no_such_library")))
    assert '".[toys]"' in error_of("segment", model_file, "in", "-o", "out")


def test_format_offers_each_row_that_has_a_writer():
    script = (
        "import sys; from hmfseg.io import format_table as table; "
        "table.FORMATS += (table.Format('Toy', ('.toy',), 'a:b', writer='a:c'),); "
        "from hmfseg.cli import main; main(['segment', '--help'], standalone_mode=False); "
        "sys.exit('numpy' in sys.modules)"
    )
    shown = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert b"png|tif|nii|nii.gz|zarr|toy" in shown.stdout
