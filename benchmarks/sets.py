"""Finding labelled sets: train/ and test/, each with images/ and masks/ of index PNGs."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from hmfseg.io.folders import find_images
from hmfseg.io.images.opening import open_image
from hmfseg.windows import Window

SAMPLES = Path(__file__).parent.parent / "sample_images"

Pair = tuple[Path, Path]  # an image and its mask


@dataclass(frozen=True)
class Problem:
    """One model's training and test files."""

    train: list[Pair]
    test: list[Pair]


def pairs(images: Path, masks: Path) -> list[Pair]:
    found = [(path, masks / f"{path.stem}.png") for path, _ in find_images([images])]
    return [pair for pair in found if pair[1].exists()]


def find_sets(folder: Path) -> dict[str, list[Problem]]:
    """A set whose two splits hold the same scenes is one problem for each scene."""
    sets = {}
    for root in [folder] if (folder / "train").is_dir() else sorted(folder.iterdir()):
        if not (root / "test" / "masks").is_dir():
            continue
        test = pairs(root / "test/images", root / "test/masks")
        for kind, name in ("masks", root.name), ("scribbles", f"{root.name}, scribbles"):
            if train := pairs(root / "train/images", root / "train" / kind):
                same = len(train) == len(test) and all(
                    first.read_bytes() == second.read_bytes()
                    for (first, _), (second, _) in zip(train, test, strict=True)
                )
                each = zip(train, test, strict=False)
                sets[name] = (
                    [Problem([a], [b]) for a, b in each] if same else [Problem(train, test)]
                )
    return sets


def read_pair(pair: Pair) -> tuple[np.ndarray, np.ndarray]:
    """Unit values with 0 for nodata, and the mask's numbers with 255 for unlabelled."""
    with open_image(pair[0]) as file:
        pixels = file.planes[0].read(Window.whole(file.planes[0].shape))
    mask = np.array(Image.open(pair[1]))
    if pixels.valid is not None:
        mask[~pixels.valid] = 255
    return pixels.unit_values(), mask
