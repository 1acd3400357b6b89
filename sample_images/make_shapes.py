"""Make the samples whose labels are shapes. It needs the extra `formats`, and make.py's output."""

import csv
import json
import zipfile
from pathlib import Path

import numpy as np
import rasterio
import tifffile
from PIL import Image
from rasterio import features, warp
from roifile import ROI_TYPE, ImagejRoi
from scipy.ndimage import gaussian_filter

HERE = Path(__file__).parent
CRS, GRID = "EPSG:32616", rasterio.Affine(20, 0, 499_000, 0, -20, 4_482_000)
POINTS = 600
SIDE, MICRONS = 256, 0.05
MEDIAN_DIAMETERS = {"as-cast": 0.6, "aged": 1.0}  # um
SPREAD = 0.2  # of their logarithms
COVER = 0.16


def new(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def save_geojson(path, shapes):
    lines = [
        json.dumps(
            {
                "type": "Feature",
                "properties": properties,
                "geometry": warp.transform_geom(CRS, "EPSG:4326", geometry, precision=6),
            },
            separators=(",", ":"),
        )
        for geometry, properties in shapes
    ]
    path.write_text('{"type":"FeatureCollection","features":[\n' + ",\n".join(lines) + "\n]}\n")


def make_gis(pines):
    folder = pines / "gis"
    for number, band in enumerate(tifffile.imread(pines / "train/images/pines.tif"), 1):
        path, size = new(folder / "scene" / f"pines_B{number}.tif"), band.shape[::-1]
        options = {"compress": "deflate", "predictor": 2}
        with rasterio.open(path, "w", "GTiff", *size, 1, CRS, GRID, band.dtype, **options) as file:
            file.write(band, 1)
    with (pines / "train/masks/classes.csv").open(encoding="utf-8-sig") as file:
        names = {int(row["index"]): row["name"] for row in csv.DictReader(file)}
    train, test = (
        np.array(Image.open(pines / part / "masks/pines.png")) for part in ("train", "test")
    )
    fields = enumerate(features.shapes(train, train != 255, transform=GRID), 1)
    save_geojson(
        folder / "fields.geojson",
        [(shape, {"id": number, "crop": names[value]}) for number, (shape, value) in fields],
    )
    truth = np.minimum(train, test)
    known = truth != 255
    outlines = features.shapes(known.astype(np.uint8), known, transform=GRID)
    save_geojson(folder / "surveyed.geojson", [(shape, {}) for shape, _ in outlines])
    points = [
        ({"type": "Point", "coordinates": GRID * (c + 0.5, r + 0.5)}, {"crop": names[truth[r, c]]})
        for r, c in np.random.default_rng(0).choice(np.argwhere(known), POINTS, replace=False)
    ]
    save_geojson(folder / "points.geojson", points)


def scatter(random, median):
    """Discs as row, column and radius, some of which touch. They reach past the edges."""
    discs, reach = np.zeros((0, 3)), SIDE + 40
    while np.pi * (discs[:, 2] ** 2).sum() < COVER * reach**2:
        radius = median / MICRONS / 2 * random.lognormal(0, SPREAD)
        while True:
            centre = random.uniform(0, reach, 2) - 20
            if (np.linalg.norm(discs[:, :2] - centre, axis=1) > 0.9 * (discs[:, 2] + radius)).all():
                break
        discs = np.vstack([discs, [*centre, radius]])
    return discs


def save_micrograph(path, random, discs):
    rows, columns = np.ogrid[0.5:SIDE, 0.5:SIDE]
    inside = np.any([np.hypot(rows - r, columns - c) < radius for r, c, radius in discs], axis=0)
    grain = 70 * gaussian_filter(random.normal(size=inside.shape), 3)
    picture = gaussian_filter(95 + 65.0 * inside, 0.8) + grain + random.normal(0, 10, inside.shape)
    tifffile.imwrite(
        new(path),
        picture.clip(0, 255).astype(np.uint8),
        imagej=True,
        resolution=(1 / MICRONS,) * 2,
        metadata={"unit": "um"},
        compression="zlib",
    )


def save_rois(path, discs):
    turn = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    with zipfile.ZipFile(new(path), "w") as archive:
        for number, (row, column, radius) in enumerate(discs):
            if max(abs(row - SIDE / 2), abs(column - SIDE / 2)) < SIDE / 2 + radius:
                points = np.column_stack(
                    [column + radius * np.cos(turn), row + radius * np.sin(turn)]
                )
                roi = ImagejRoi.frompoints(points, name=f"particle-{number}")
                roi.roitype = ROI_TYPE.POLYGON
                archive.writestr(
                    zipfile.ZipInfo(f"{roi.name}.roi"), roi.tobytes(), zipfile.ZIP_DEFLATED
                )


def make_micrographs(folder):
    random = np.random.default_rng(0)
    for name, median in MEDIAN_DIAMETERS.items():
        discs = scatter(random, median)
        save_micrograph(folder / "train" / f"{name}.tif", random, discs)
        save_rois(folder / "train" / f"{name}_RoiSet.zip", discs)
        for number in (1, 2, 3):
            path = folder / "samples" / name / f"field-{number}.tif"
            save_micrograph(path, random, scatter(random, median))


if __name__ == "__main__":
    make_gis(HERE / "indian-pines")
    make_micrographs(HERE / "micrographs")
