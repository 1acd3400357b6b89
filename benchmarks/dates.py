"""Accuracy on a drawn series of dates with clouds, against the same series without them.

    python -m benchmarks.dates

Each of six classes greens up at its own time, which varies from place to place.
"""

import numpy as np
from scipy.ndimage import gaussian_filter

import hmfseg
from hmfseg.arrays import UNLABELLED, Array

_CLASSES, _CLOUDY = 6, 0.67  # a quarter of a normal distribution lies above this
# Dates, bands of each, and the side in pixels. The last is large enough for the U-Net.
_SERIES = (40, 1, 128), (12, 1, 128), (2, 3, 128), (6, 1, 768)


def draw(seed: int, dates: int, bands: int, side: int) -> tuple[Array, Array, Array]:
    """Return a clear series, the same with NaN under each date's clouds, and the classes."""
    random = np.random.default_rng(seed)

    def smooth(sigma: float, count: int) -> Array:
        field = gaussian_filter(random.normal(size=(side, side, count)), (sigma, sigma, 0))
        return field / field.std()

    mask = smooth(5, _CLASSES).argmax(axis=2).astype(np.uint8)
    peaks = np.linspace(0.2, 0.8, _CLASSES)[mask, None] + 0.025 * smooth(8, 1)
    delays = (np.arange(dates) + 0.5) / dates - peaks
    green = (1 + 0.15 * smooth(6, 1)) * np.exp(-np.square(delays / 0.13) / 2)
    series = 1500 + green[..., None] * np.array([2500, -700, 900])[:bands]
    clear = (series + random.normal(0, 450, series.shape)).astype(np.float32)
    cloudy = np.where(smooth(7, dates)[..., None] > _CLOUDY, np.nan, clear)
    return clear.reshape(side, side, -1), cloudy.reshape(side, side, -1), mask


def main() -> None:
    print("| series | pixels with every date | labelled | accuracy | with no clouds |")
    for dates, bands, side in _SERIES:
        (*trained, mask), (*tested, truth) = (draw(seed, dates, bands, side) for seed in (0, 1))
        clear, cloudy = (
            hmfseg.train(known, mask, effort="quick").segment(new).labels
            for known, new in zip(trained, tested, strict=True)
        )
        labelled, whole = cloudy != UNLABELLED, ~np.isnan(tested[1]).any(axis=2)
        shares = whole, labelled, (cloudy == truth)[labelled], (clear == truth)[labelled]
        cells = " | ".join(f"{share.mean():.1%}" for share in shares)
        print(f"| {dates} dates x {bands} bands, {side} px | {cells} |", flush=True)


if __name__ == "__main__":
    main()
