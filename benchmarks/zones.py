"""Zones against masking with rasterio, and a huge map: `python -m benchmarks.zones`."""

import json
import tempfile
import time
from pathlib import Path

import click
import numpy as np
import rasterio
import rasterio.mask
from rasterio.transform import from_origin

from benchmarks.measure import made
from benchmarks.process import PROGRAM, measure
from hmfseg.batch.label_maps import MapInput, open_label_map
from hmfseg.batch.measure_maps import as_classified_maps
from hmfseg.batch.zones import Zones
from hmfseg.reports.text import table
from hmfseg.settings import MeasureSettings

CRS, PLACE = "EPSG:32633", from_origin(400_000, 5_000_000, 10, 10)
CASES = (3, 4000), (10, 1000), (40, 16)  # zones along a side of the map, and vertices of each


def write_map(path: Path, side: int) -> Path:
    with rasterio.open(made(path, (side, side), 20), "r+") as file:
        file.crs, file.transform = CRS, PLACE
    return path


def write_zones(path: Path, side: int, count: int, vertices: int) -> Path:
    """Wavy discs on a lattice, which overlap a little and together cover most of the map."""
    random, angles = np.random.default_rng(0), np.linspace(0, 2 * np.pi, vertices, endpoint=False)
    features = []
    for number, cell in enumerate(np.ndindex(count, count)):
        radii = 0.55 + 0.05 * np.sin(5 * angles + random.uniform(0, 6))
        pixels = (
            (np.add(cell, 0.5)[:, None] + radii * [np.cos(angles), np.sin(angles)]) * side / count
        )
        ring = np.transpose(PLACE * pixels).tolist()
        geometry = {"type": "Polygon", "coordinates": [[*ring, ring[0]]]}
        features.append({"type": "Feature", "properties": {"name": number}, "geometry": geometry})
    path.write_text(json.dumps({"crs": {"properties": {"name": CRS}}, "features": features}))
    return path


def by_rasterio(labels: Path, zones: Path) -> list[int]:
    counts: list[int] = []
    with rasterio.open(labels) as file:
        for feature in json.loads(zones.read_text())["features"]:
            masked, _ = rasterio.mask.mask(file, [feature["geometry"]], crop=True, filled=False)
            counts += np.bincount(masked.compressed(), minlength=3).tolist()
    return counts


def compare(labels: Path, zones: Path) -> list[str]:
    """Time what --zones adds to `measure`, and rasterio. Both read the map and the shapes."""
    settings = MeasureSettings()
    opened = open_label_map(MapInput(labels), settings, None)
    sources = as_classified_maps({labels: opened}, settings, None)
    start = time.process_time()
    ours = Zones(zones, None, sources).measure(False, 1).table["pixels"]
    middle = time.process_time()
    theirs = by_rasterio(labels, zones)
    seconds, their_seconds = middle - start, time.process_time() - middle
    different = np.abs(ours - theirs).sum()
    return [f"{seconds:.2f}", f"{their_seconds / seconds:.1f}", f"{different:,}"]


@click.command()
@click.option("--side", default=8192, show_default=True, help="Of the map for the comparison.")
@click.option("--huge-side", default=20_000, show_default=True)
def main(side: int, huge_side: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        huge = write_map(folder / "huge.tif", huge_side)
        zones, rows = write_zones(folder / "zones.geojson", huge_side, *CASES[1]), []
        for title, words in {
            "measure": ("measure", huge, "-o", folder / "plain"),
            "measure --zones": ("measure", huge, "-o", folder / "zones", "--zones", zones),
            "sample": ("sample", huge, "-o", folder / "points.gpkg"),
        }.items():
            cost = measure(*PROGRAM, *words, "--jobs", 1)
            rows.append([title, f"{cost.cpu:.1f}", f"{cost.peak_bytes / 1e6:.0f}"])
        print(
            table([f"{huge_side**2 / 1e6:.0f} megapixels", "CPU seconds", "MB at the peak"], rows)
        )

        labels = write_map(folder / "map.tif", side)
        rows = [
            [
                f"{count**2:,} of {vertices:,}",
                *compare(labels, write_zones(zones, side, count, vertices)),
            ]
            for count, vertices in CASES
        ]
        header = [
            "zones and vertices",
            "CPU seconds",
            "rasterio, times as long",
            "pixels that differ",
        ]
        print(f"\n{table(header, rows)}")


if __name__ == "__main__":
    main()
