"""Draw the README's picture from the output of `make demo`: `python docs/make_example.py`."""

import csv
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from scipy.ndimage import minimum_filter

ROOT = Path(__file__).parent.parent
ALLOY, DEMO = ROOT / "sample_images/superalloy", ROOT / "out/demo"
PAINTED, UNSEEN = "spot5_0d_0.png", "spot2_0d_0.png"
COLOURS = np.array([(240, 228, 66), (213, 94, 0), (0, 114, 178)]) / 255


def read(path: Path) -> np.ndarray:
    return np.asarray(Image.open(path))


def tinted(image: Path, labels: np.ndarray, opacities: tuple[float, ...]) -> np.ndarray:
    grey = read(image)
    low, high = np.percentile(grey, [0.1, 99.9])
    picture = np.clip((grey - low) / (high - low), 0, 1)[..., None].repeat(3, axis=2)
    for value, opacity in enumerate(opacities):
        picture[labels == value] += opacity * (COLOURS[value] - picture[labels == value])
    return picture


strokes = minimum_filter(read(ALLOY / "train/scribbles" / PAINTED), 4)  # wide enough to be seen
unseen, shading = ALLOY / "test/images" / UNSEEN, (0, 0.9, 0.55)
panels = {
    "strokes, on 1 of 3 images": tinted(ALLOY / "train/images" / PAINTED, strokes, (1, 1, 1)),
    "hmfseg, on another": tinted(unseen, read(DEMO / "labels" / UNSEEN), shading),
    "its published mask": tinted(unseen, read(ALLOY / "test/masks" / UNSEEN), shading),
}
figure = Figure(figsize=(11, 3), layout="constrained")
*frames, plot = figure.subplots(1, 4)
for axes, (title, picture) in zip(frames, panels.items(), strict=True):
    axes.imshow(picture)
    axes.set_title(title)
    axes.set_axis_off()

with (DEMO / "sizes/objects.csv").open(encoding="utf-8-sig", newline="") as file:
    whole = [row for row in csv.DictReader(file) if row["touches_border"] == "false"]
for name, colour in zip(("tertiary", "secondary"), COLOURS[1:], strict=True):
    diameters = [float(row["diameter"]) for row in whole if row["class"] == name]
    plot.hist(diameters, np.geomspace(3.5, 200, 22), color=colour, alpha=0.85, label=name)
plot.set(xscale="log", xlabel="diameter, pixels", title="precipitates in 4 images")
plot.set_xticks([5, 10, 20, 50, 100], ["5", "10", "20", "50", "100"])
plot.spines[["top", "right"]].set_visible(False)
plot.legend(frameon=False)
figure.savefig(ROOT / "docs/example.png", dpi=100)
