"""Label a sample of Indian Pines by its survey: `python sample_images/label_points.py FILE.csv`.

It stands in for visiting the points.
"""

import csv
import sys
from pathlib import Path

import numpy as np
import rasterio
from PIL import Image
from rasterio import warp

PINES = Path(__file__).parent / "indian-pines"


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def label(path):
    names = {int(row["index"]): row["name"] for row in read_rows(PINES / "train/masks/classes.csv")}
    halves = [np.array(Image.open(PINES / part / "masks/pines.png")) for part in ("train", "test")]
    truth, rows = np.minimum(*halves), read_rows(path)
    with rasterio.open(PINES / "gis/scene/pines_B1.tif") as scene:
        degrees = ([float(row[key]) for row in rows] for key in ("longitude", "latitude"))
        for row, x, y in zip(rows, *warp.transform("EPSG:4326", scene.crs, *degrees), strict=True):
            row["class"] = names[truth[scene.index(x, y)]]
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


if __name__ == "__main__":
    label(Path(sys.argv[1]))
