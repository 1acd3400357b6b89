"""What training volumes have in common: the step between planes, and whether they have units."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from hmfseg.arrays import UNLABELLED, Floats
from hmfseg.errors import ScaleError
from hmfseg.io.images import intensity
from hmfseg.io.images.input_spec import InputSpec
from hmfseg.io.images.planes import Plane
from hmfseg.io.images.stored import Cache, StoredImage
from hmfseg.io.images.volume import FARTHEST, DepthSpec, step_in_pixels
from hmfseg.io.training_data.examples import Example
from hmfseg.windows import Window, cut_tiles

_NEIGHBOURS = 1, 3, 7  # in planes, or in pixels if those are larger; more would cost time
_REACH = 16  # pixels: a plane that is further away shows other things
_LAGS = 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64  # pixels, at which a plane is compared with itself
_UNRELATED = 0.9  # of the way from the likeness of adjacent pixels to that of distant ones
_PAIRS, _SIDE = 6, 512  # of adjacent planes that are compared; and of a window that is read
_VOLUMES, _WINDOWS = 64, 6  # whose classes are compared; and labelled windows of each
_NOISE_VOLUMES = 7  # whose noise is measured
# Factors between the brightest volume and the dimmest, past which they have no common units.
# Without labels, what a volume shows cannot be told from its scale, so it takes more.
_LABELLED_RATIO, _UNLABELLED_RATIO = 1.25, 2.0
_QUANTILES = 0.1, 0.5, 0.9  # of what is not the lowest value; without labels they stand for classes
_BETTER = 0.6  # relative intensity must leave no more of that factor's logarithm
_BLACK = 0.01  # of the brightest class: a class that is darker has no scale to tell


ExamplesOf = Callable[[InputSpec], Sequence[Example]]


def with_volumes(
    spec: InputSpec, images: Sequence[StoredImage], examples_of: ExamplesOf
) -> InputSpec:
    """Add the step, the neighbours and the kind of intensity, if any image is a volume.

    A stack of unrelated pictures is none.
    """
    stacks = [image for image in images if len(image.header.volume_of(0)) > 1]
    shapes = [spec.working_shape(image.header, image.name) for image in stacks]
    stated = [step_in_pixels(a.header, shape) for a, shape in zip(stacks, shapes, strict=True)]
    steps = list(filter(None, stated)) or list(filter(None, map(apparent_step, stacks[:4])))
    if not steps:
        return spec
    step, planes = float(np.median(steps)), max(len(a.header.volume_of(0)) for a in stacks)
    away = [round(distance * max(1, 1 / step)) for distance in _NEIGHBOURS]
    near = [n for n in away if n * step <= _REACH and n < planes and n <= FARTHEST]
    return with_intensity(replace(spec, depth=DepthSpec(step, tuple(near))), examples_of)


def apparent_step(image: StoredImage) -> float | None:
    """Estimate the step between planes, as the distance in a plane at which pixels differ as much.

    None if adjacent planes are no more alike than distant places.
    """
    volume, cache, (rows, columns) = image.header.volume_of(0), Cache(), image.header.shape
    middle = Window(rows // 2, columns // 2, rows // 2 + 1, columns // 2 + 1)
    window = middle.grown(_SIDE // 2, (rows, columns))
    lags = [lag for lag in _LAGS if lag == 1 or 2 * lag <= max(window.shape)]
    between, within = 0.0, np.zeros(len(lags))
    for place in {(2 * n + 1) * (len(volume) - 1) // (2 * _PAIRS) for n in range(_PAIRS)}:
        pair = (Plane(image, plane, cache).read(window) for plane in volume[place : place + 2])
        first, second = (pixels.unit_values()[..., :3].astype(np.float64) for pixels in pair)
        # The planes may differ in exposure.
        between += float(np.var(first - second, axis=(0, 1)).mean())
        for values in first, second:
            within += [_unlikeness(values, lag) / 2 for lag in lags]
    within = np.maximum.accumulate(within)
    if between >= within[0] + _UNRELATED * (within[-1] - within[0]):
        return None
    return float(np.interp(between, within, lags))


def _unlikeness(values: Floats, lag: int) -> float:
    steps = values[lag:] - values[:-lag], values[:, lag:] - values[:, :-lag]
    return float(sum(np.square(each).sum() for each in steps) / max(sum(map(np.size, steps)), 1))


def with_intensity(spec: InputSpec, examples_of: ExamplesOf) -> InputSpec:
    """Switch to relative intensity if the volumes differ in scale, and that makes them agree."""
    relative = replace(
        spec, relative=True, storage=intensity.STORAGE.name, scales=(), offsets=(), bright=0.0
    )
    examples = examples_of(spec)
    starts = [number for number, example in enumerate(examples) if not example.place]
    if len(starts) < 2:
        return spec
    volumes = list(map(range, starts, [*starts[1:], len(examples)]))
    found = [list(islice(_labelled(examples, each), _WINDOWS)) for each in volumes[:_VOLUMES]]
    ratio = _LABELLED_RATIO if examples[0].labels else _UNLABELLED_RATIO
    try:
        spread = _spread_of_scales(examples, found)
    except ScaleError:
        return _with_noise(relative, examples_of, volumes)
    if spread > math.log(ratio) and (
        _spread_of_scales(examples_of(relative), found) < _BETTER * spread
    ):
        return _with_noise(relative, examples_of, volumes)
    return spec


def _with_noise(relative: InputSpec, examples_of: ExamplesOf, volumes: list[range]) -> InputSpec:
    """Add the usual noise of the volumes, by which an empty one is scaled."""
    planes = examples_of(replace(relative, depth=None))
    noise = [
        intensity.IntensityLevels.of(
            planes[number].image() for number in intensity.sampled_planes(volume)
        ).relative_noise
        for volume in volumes[:_NOISE_VOLUMES]
    ]
    return replace(relative, noise=tuple(np.median(noise, axis=0).tolist()))


def _labelled(examples: Sequence[Example], volume: Sequence[int]) -> Iterator[tuple[int, Window]]:
    """Yield windows with labels from all over a volume, each with the number of its example."""
    tiles = cut_tiles(examples[volume[0]].shape, _SIDE)
    count = len(volume) * len(tiles)
    for pick in np.argsort((np.arange(count) * 0.618034 + 0.5) % 1, kind="stable").tolist():
        number, window = volume[pick // len(tiles)], tiles[pick % len(tiles)].core
        labels = examples[number].labels
        if labels is None or labels().read(window).min() != UNLABELLED:
            yield number, window


def _spread_of_scales(examples: Sequence[Example], found: list[list[tuple[int, Window]]]) -> float:
    """Return the log of the factor between the brightest volume and the dimmest, in any channel.

    A volume's scale is that of its least unusual class: one bright class is no change of units.
    """
    levels_of = _class_levels if examples[0].labels else _quantiles
    levels = np.ma.abs(np.ma.masked_invalid([levels_of(examples, each) for each in found if each]))
    levels = np.ma.masked_where(levels <= _BLACK * levels.max(axis=1, keepdims=True), levels)
    logs = np.ma.log(levels[:, (levels.count(axis=0) > 1).any(axis=1)])
    if not logs.count():
        return 0.0
    logs = np.ma.masked_where(np.broadcast_to(logs.count(axis=0) < 2, logs.shape), logs)
    gains = logs - np.ma.median(logs, axis=0)
    least = np.ma.maximum(gains.min(axis=1), 0) + np.ma.minimum(gains.max(axis=1), 0)
    return float(least.ptp(axis=0).max())


def _quantiles(examples: Sequence[Example], windows: list[tuple[int, Window]]) -> Floats:
    """Return (quantiles, channels) of the unit values. The zeros around a head do not count."""
    parts = [
        examples[number].image().read(window).sample(_SIDE**2 // 8) for number, window in windows
    ]
    lit = (each[each > each.min(initial=np.inf)] for each in np.concatenate(parts).T)
    return np.transpose([np.quantile(each if each.size else 0, _QUANTILES) for each in lit])


def _class_levels(examples: Sequence[Example], windows: list[tuple[int, Window]]) -> Floats:
    """Return each class's mean unit value or NaN, as (every possible class, channels)."""
    sums, counts = [], np.zeros(UNLABELLED + 1)
    for number, window in windows:
        example = examples[number]
        assert example.labels
        pixels, labels = example.image().read(window), example.labels().read(window)
        if pixels.valid is not None:
            labels = np.where(pixels.valid, labels, UNLABELLED)
        counts += np.bincount(labels.ravel(), minlength=len(counts))
        channels = pixels.unit_values().reshape(labels.size, -1).T
        sums.append([np.bincount(labels.ravel(), each, len(counts)) for each in channels])
    return (np.sum(sums, axis=0) / np.where(counts, counts, np.nan)).T[:UNLABELLED]
