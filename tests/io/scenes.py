"""Georeferenced files and microscopes' files, written as their programs write them."""

import numpy as np
import rasterio
from rasterio.transform import from_origin

from tests.io.files import save

UTM = from_origin(500_000, 5_000_000, 10, 10)


def save_geo(path, array, crs="EPSG:32633", transform=UTM, driver="GTiff", then=None, **options):
    """`then` holds attributes to set, such as scales."""
    path.parent.mkdir(parents=True, exist_ok=True)
    bands, mask = np.atleast_3d(array).transpose(2, 0, 1), options.pop("mask", None)
    count, height, width = bands.shape
    with rasterio.open(
        path, "w", driver, width, height, count, crs, transform, bands.dtype, **options
    ) as out:
        out.write(bands)
        if mask is not None:
            out.write_mask(mask)
        for name, value in (then or {}).items():
            setattr(out, name, value)
    return path


def save_fei(path, picture, metres, scanned_rows, bar):
    text = (
        f"[Scan]\r\nPixelWidth={metres}\r\nPixelHeight={metres}\r\n[Image]\r\n"
        f"ResolutionX={picture.shape[1]}\r\nResolutionY={scanned_rows}\r\n"
        f"[PrivateFei]\r\nDatabarHeight={bar}\r\n"
    )
    options = {"resolution": (64, 64), "resolutionunit": "inch", "metadata": None}
    return save(path, picture, extratags=[(34682, "s", 0, text)], **options)


def save_ome(path, picture, names):
    metadata = {"axes": "CYX", "Channel": {"Name": list(names)}}
    bands = np.moveaxis(picture, 2, 0)
    return save(path, bands, ome=True, photometric="minisblack", metadata=metadata)


def save_calibrated(path, picture, microns):
    return save(path, picture, imagej=True, resolution=(1 / microns,) * 2, metadata={"unit": "um"})


def smooth(random, sigma, shape):
    from scipy.ndimage import gaussian_filter

    field = gaussian_filter(random.normal(size=shape), sigma, mode="wrap")
    return (field - field.mean()) / field.std()


def blobs(seed, shape=(96, 96), sigma=6):
    return (smooth(np.random.default_rng(seed), sigma, shape) > 0.4).astype(np.uint8)


def painted(mask, levels=(80, 170), noise=8, dtype=np.uint8):
    clean = np.array(levels, float)[mask]
    return (clean + np.random.default_rng(0).normal(0, noise, clean.shape)).round().astype(dtype)
