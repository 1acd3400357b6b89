"""Finding labelled sets: train/ and test/, each with images/ and masks/ of index PNGs."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageSequence

from hmfseg.io.folders import find_images
from hmfseg.io.opening import open_image
from hmfseg.windows import Window

SAMPLES = Path(__file__).parent.parent / "sample_images"

Pair = tuple[Path, Path]  # an image and its mask


@dataclass(frozen=True)
class Problem:
    """One model's training and test files."""

    train: list[Pair]
    test: list[Pair]
    unlabelled: tuple[Path, ...] = ()  # the other images of the training folder


def pairs(images: Path, masks: Path) -> list[Pair]:
    by_stem = {path.stem: path for path in masks.glob("*") if path.suffix in (".png", ".tif")}
    return [(path, by_stem[path.stem]) for path, _ in find_images([images]) if path.stem in by_stem]


def find_sets(folder: Path) -> dict[str, list[Problem]]:
    """A set whose two splits hold the same scenes is one problem for each scene."""
    sets = {}
    for root in [folder] if (folder / "train").is_dir() else sorted(folder.iterdir()):
        if not (root / "test" / "masks").is_dir():
            continue
        test = pairs(root / "test/images", root / "test/masks")
        for kind in sorted(
            path.name for path in (root / "train").iterdir() if path.name != "images"
        ):
            name = root.name if kind == "masks" else f"{root.name}, {kind}"
            if train := pairs(root / "train/images", root / "train" / kind):
                same = len(train) == len(test) and all(
                    first.read_bytes() == second.read_bytes()
                    for (first, _), (second, _) in zip(train, test, strict=True)
                )
                each = zip(train, test, strict=False)
                found = (path for path, _ in find_images([root / "train/images"]))
                rest = tuple(path for path in found if path not in dict(train))
                sets[name] = (
                    [Problem([a], [b]) for a, b in each] if same else [Problem(train, test, rest)]
                )
    return sets


def read_mask(path: Path) -> np.ndarray:
    """(planes, rows, columns), with 255 for unlabelled."""
    with Image.open(path) as file:
        return np.array([np.array(page) for page in ImageSequence.Iterator(file)])


def read_planes(path: Path) -> list[Path | np.ndarray]:
    """What `Model.segment` takes: the file itself, or each plane of a stack."""
    with open_image(path) as file:
        if len(file.planes) == 1:
            return [path]
        return [plane.read(Window.whole(plane.shape)).values for plane in file.planes]


def read_pairs(pair: Pair) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each plane: unit values with 0 for nodata, and the mask, which is 255 there too."""
    found = []
    with open_image(pair[0]) as file:
        for plane, mask in zip(file.planes, read_mask(pair[1]), strict=True):
            pixels = plane.read(Window.whole(plane.shape))
            if pixels.valid is not None:
                mask[~pixels.valid] = 255
            found.append((pixels.unit_values(), mask))
    return found
