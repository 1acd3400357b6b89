"""Small images and masks, and ways to save and read them."""

import numpy as np
import tifffile
from PIL import Image

from hmfseg.io.images.channels import with_channels
from hmfseg.io.opening import open_image
from hmfseg.io.training_data.reading import read_training_set
from hmfseg.settings import TrainSettings
from hmfseg.windows import Window

SHAPE = (48, 64)
RGB = np.random.default_rng(0).integers(0, 256, (*SHAPE, 3), np.uint8)
GREY = RGB[..., 0].copy()
COLOURS = np.array([(0, 0, 0), (200, 30, 30), (30, 30, 200), (30, 200, 30)], np.uint8)
# 10 m pixels in UTM zone 33 north
GEO_TAGS = [
    (33550, "d", 3, (10, 10, 0)),
    (33922, "d", 6, (0, 0, 0, 500_000, 4_000_000, 0)),
    (34735, "H", 16, (1, 1, 0, 3, 1024, 0, 1, 1, 1025, 0, 1, 1, 3072, 0, 1, 32633)),
]


def regions(shape=SHAPE):
    """Indices 0, 1 and 2, which all touch, in a pattern that no flip leaves the same."""
    rows, columns = np.indices(shape) / np.reshape(shape, (2, 1, 1))
    return np.where(columns + rows / 4 < 0.45, 0, np.where(rows < 0.4, 1, 2)).astype(np.uint8)


REGIONS = regions()


def with_values(*values, dtype=np.uint8):
    return np.array(values, dtype)[np.minimum(REGIONS, len(values) - 1)]


def paletted(indices, colours=COLOURS, entries=256):
    palette = np.full((entries, 3), 99, np.uint8)
    palette[: len(colours)] = colours
    picture = Image.fromarray(indices.astype(np.uint8))
    picture.putpalette(palette.tobytes())
    return picture


def nodata(value):
    return (42113, "s", 0, str(value))


def save(path, data, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(data, bytes):
        path.write_bytes(data)
    elif isinstance(data, Image.Image):
        data.save(path, **options)
    elif path.suffix == ".tif":
        tifffile.imwrite(path, data, **options)
    else:
        Image.fromarray(data).save(path, **options)
    return path


def read(image, channels=None, plane=0):
    raster = open_image(image).planes[plane]
    raster = raster if channels is None else with_channels(raster, channels)
    pixels = raster.read(Window.whole(raster.shape))
    assert pixels.values.shape == (*raster.shape, raster.channels)
    assert pixels.values.dtype == raster.dtype
    return pixels


def training_set(images, masks, **options):
    return read_training_set(images, masks, TrainSettings(jobs=1, **options))


def labels_of(example):
    return example.labels().read(Window.whole(example.shape))


def read_mask_files(folder, masks, extension=".png", saving=None, **options):
    """Save masks beside blank images; give their classes and each one's class indices."""
    for number, mask in enumerate(masks):
        shape = np.asarray(mask).shape[:2]
        save(folder / f"images/{number}.png", np.zeros(shape, np.uint8))
        save(folder / f"masks/{number}{extension}", mask, **(saving or {}))
    found = training_set(folder / "images", folder / "masks", **options)
    return found.classes, [labels_of(example) for example in found.examples]
