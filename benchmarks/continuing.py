"""What `train --from` gains on a new kind of image, and what it loses on the old kind.

    python -m benchmarks.continuing --data DATA [--models FOLDER] [--effort quick] [CASE ...]

The source model learns from a set's masks. It is continued on changed copies of the training
images, of which one has strokes, and both models are scored on the test split. `--models` keeps the
source models, and may hold others, as SET.hmf.
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

import hmfseg

CASES = [
    f"{name}:{change}"
    for name in ("nasa-super1", "uhcs", "dubai")
    for change in ("dark", "pale", "same")
]
_TESTED = 8  # images


def changed(image: np.ndarray, change: str) -> np.ndarray:
    """Return the image as if it was taken dark and out of focus, or pale; both are noisy."""
    values, random = image / 255, np.random.default_rng(0)
    if change == "dark":
        values = 1.2 * gaussian_filter(values, 1.3, axes=(0, 1)) ** 2.2
    elif change == "pale":
        values = 0.45 + 0.45 * values**0.6
    else:
        return image
    return ((values + random.normal(0, 0.03, values.shape)).clip(0, 1) * 255).astype(np.uint8)


def read(folder: Path, stem: str) -> np.ndarray:
    values = np.array(Image.open(next(folder.glob(f"{stem}.*"))))
    return values[..., 0] if values.ndim == 3 and not np.ptp(values, axis=2).any() else values


def mean_iou(model: hmfseg.Model, split: Path, change: str) -> float:
    stems = sorted(path.stem for path in (split / "masks").glob("*.png"))
    stems = stems[:: -(-len(stems) // _TESTED)]
    found = [model.segment(changed(read(split / "images", s), change), jobs=1) for s in stems]
    masks = [read(split / "masks", stem) for stem in stems]
    return 100 * hmfseg.evaluate(found, masks, unlabelled=255).mean_iou


def run(folder: Path, source: Path, change: str, effort: str) -> str:
    """Continue on the painted image that shows the most classes, and return a row of the table."""
    train = folder / "train"
    if not source.exists():
        hmfseg.train(train / "images", train / "masks", unlabelled=255).save(source)
    painted = [
        (read(train / "scribbles", p.stem), p.stem) for p in sorted(train.glob("scribbles/*.png"))
    ]
    strokes, stem = max(painted, key=lambda pair: len(np.unique(pair[0])))
    image, old = changed(read(train / "images", stem), change), hmfseg.load(source)
    with tempfile.TemporaryDirectory() as scratch:
        for path in train.glob("images/*"):
            values = changed(read(path.parent, path.stem), change)
            Image.fromarray(values).save(f"{scratch}/{path.stem}.png", compress_level=1)
        (labels := Path(scratch, ".strokes")).mkdir()
        Image.fromarray(strokes).save(labels / f"{stem}.png")
        start = time.process_time()
        new = hmfseg.train(scratch, labels, from_model=old, unlabelled=255, effort=effort, jobs=1)
    seconds = time.process_time() - start
    right = np.mean((new.segment(image).labels == strokes)[strokes != 255])
    scores = (
        " → ".join(f"{mean_iou(model, folder / 'test', kind):.1f}" for model in (old, new))
        for kind in (change, "same")
    )
    return f"| {folder.name} | {change} | {' | '.join(scores)} | {right:.0%} | {seconds:.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--models", type=Path)
    parser.add_argument("--effort", default="normal")
    warnings.simplefilter("ignore", hmfseg.UnfamiliarWarning)
    chosen = parser.parse_intermixed_args()
    print("| set | new images | new kind | old kind | strokes right | CPU-seconds |")
    print("|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for name, change in (case.split(":") for case in chosen.cases):
            source = (chosen.models or Path(scratch)) / f"{name}.hmf"
            print(run(chosen.data / name, source, change, chosen.effort), flush=True)


if __name__ == "__main__":
    main()
