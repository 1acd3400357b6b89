"""Draw two cloudy dates of Indian Pines: `python sample_images/make_dates.py FOLDER`.

The folder gets site/, with a subfolder of bands and a cloud mask for each date; and
districts.geojson.
"""

import json
import sys
from pathlib import Path

import numpy as np
import rasterio
from rasterio import warp
from scipy.ndimage import gaussian_filter

SCENE = Path(__file__).parent / "indian-pines/gis/scene"
GAINS = {"2024-06-12": 1.0, "2024-07-17": 1.1}
CLOUD_COVER = 0.2
CLEAR, CLOUD = 4, 9  # as in Sentinel-2's scene classification
DISTRICTS = {  # corners as shares of the scene's width and height
    "Northwest": [(0, 0), (0.55, 0), (0.45, 0.5), (0, 0.4)],
    "Northeast": [(0.55, 0), (1, 0), (1, 0.6), (0.45, 0.5)],
    "South": [(0, 0.4), (0.45, 0.5), (1, 0.6), (1, 1.2), (0, 1.2)],
}


def save(path, pixels, profile):
    path.parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(path, "w", **profile | {"dtype": pixels.dtype}) as file:
        file.write(pixels, 1)


def make(folder):
    random, bands = np.random.default_rng(0), {}
    for path in sorted(SCENE.iterdir()):
        with rasterio.open(path) as file:
            bands[path.name], profile = file.read(1), file.profile
    shape = profile["height"], profile["width"]
    for date, gain in GAINS.items():
        haze = gaussian_filter(random.normal(size=shape), 7)
        cloudy = haze > np.quantile(haze, 1 - CLOUD_COVER)
        for name, band in bands.items():
            seen = np.where(cloudy, 1.5 * band.max(), gain * band) * random.normal(1, 0.002, shape)
            save(folder / "site" / date / name, seen.astype(band.dtype), profile)
        mask = np.where(cloudy, CLOUD, CLEAR).astype(np.uint8)
        save(folder / "site" / date / "pines_SCL.tif", mask, profile)

    features = []
    for name, corners in DISTRICTS.items():
        ring = [profile["transform"] * (x * shape[1], y * shape[0]) for x, y in corners]
        outline = {"type": "Polygon", "coordinates": [[*ring, ring[0]]]}
        outline = warp.transform_geom(profile["crs"], "EPSG:4326", outline, precision=7)
        features.append({"type": "Feature", "properties": {"name": name}, "geometry": outline})
    districts = json.dumps({"type": "FeatureCollection", "features": features})
    (folder / "districts.geojson").write_text(districts, "utf-8")


if __name__ == "__main__":
    make(Path(sys.argv[1]))
