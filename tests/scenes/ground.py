"""Georeferenced scenes, cut from one another and warped."""

from pathlib import Path

import numpy as np
import rasterio
from rasterio import Affine
from rasterio.warp import Resampling, calculate_default_transform, reproject

from hmfseg.io.opening import open_image
from hmfseg.units import Overrides
from hmfseg.windows import Window
from tests.io.scenes import UTM, save_geo


def save_at(path, pixels, top=0, left=0, **options):
    return save_geo(Path(path), pixels, transform=UTM * Affine.translation(left, top), **options)


def save_warped(path, pixels, crs, top=0, left=0, **options):
    """Save bands that lie at `top` and `left` of the UTM grid, in another system."""
    bands, grid = np.atleast_3d(pixels).transpose(2, 0, 1), UTM * Affine.translation(left, top)
    bounds = rasterio.transform.array_bounds(*bands.shape[1:], grid)
    transform, *size = calculate_default_transform("EPSG:32633", crs, *bands.shape[:0:-1], *bounds)
    warped = np.zeros((len(bands), *size[::-1]), bands.dtype)
    systems = {"src_crs": "EPSG:32633", "dst_crs": crs, "dst_nodata": options.get("nodata")}
    reproject(
        bands, warped, grid, dst_transform=transform, resampling=Resampling.nearest, **systems
    )
    return save_geo(Path(path), warped.transpose(1, 2, 0), crs, transform, **options)


def opened(path, combine, **overrides):
    return open_image(path, overrides=Overrides(combine=combine, **overrides))


def pixels_of(path, combine, **overrides):
    image = opened(path, combine, **overrides)
    return image.planes[0].read(Window.whole(image.header.shape))
