"""Which way up a mask was painted, where its image has an orientation and it has none.

Most editors show such an image upright. napari shows it as it is stored.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from hmfseg.arrays import Floats, Indices
from hmfseg.errors import InputError
from hmfseg.io.images.planes import Plane
from hmfseg.io.images.rescaled import at_size
from hmfseg.io.images.stored import Cache, StoredImage, is_transposed
from hmfseg.io.labels.codes import mask_windows, read_runs
from hmfseg.io.labels.map_metadata import read_map_metadata
from hmfseg.windows import Window

Sample = tuple[Floats, Indices]  # (pixels, features), and the code of each in the mask

_LONGEST_SIDE, _SAMPLED = 512, 2000
# A reading fits clearly if its share of errors is below the other's by this much and by this
# factor. One mask can fit the wrong way by chance, so it must do better alone than many together.
_CLEAR_ALONE, _CLEAR_TOGETHER = (0.2, 3.0), (0.08, 1.3)
_MOST_TOGETHER = 16


def oriented(images: Sequence[StoredImage], masks: Sequence[StoredImage]) -> list[StoredImage]:
    """Turn each mask that was painted on its image as stored, so that both are upright.

    The size decides where it can, and else how well the labels separate the image's pixels.
    """
    masks, doubtful, habits = list(masks), {}, set()
    for index, (image, mask) in enumerate(zip(images, masks, strict=True)):
        if image.orientation < 2 or mask.orientation or mask.metadata:  # our own maps are upright
            continue
        ways = mask, _turned(mask, image.orientation)
        fits = [way.header.shape == image.header.shape for way in ways]
        if all(fits):
            doubtful[index] = ways
        elif any(fits):
            masks[index] = ways[fits[1]]
            habits.add(int(fits[1]))
    if not doubtful:
        return masks

    samples = {index: _samples(images[index], ways) for index, ways in doubtful.items()}
    for index, (upright, stored) in list(samples.items()):
        is_symmetric = all(map(np.array_equal, upright, stored))
        way = 0 if is_symmetric else _clear([upright], [stored], *_CLEAR_ALONE)
        if way is not None:
            masks[index] = doubtful[index][way]
            habits.update([] if is_symmetric else [way])
            del samples[index]
    if not samples:
        return masks

    known = []  # what the classes look like in the other images
    for index in [index for index in range(len(masks)) if index not in samples][:_MOST_TOGETHER]:
        if masks[index].header.shape == images[index].header.shape:
            known += _samples(images[index], [masks[index]])
    upright_all, stored_all = zip(*samples.values(), strict=True)
    way = _clear(upright_all, stored_all, *_CLEAR_TOGETHER, known)
    if way is None and len(habits) != 1:
        image, mask = images[min(samples)], masks[min(samples)]
        raise InputError(
            f"{image.name}: is turned or mirrored by its EXIF orientation, but {mask.name} has "
            "none, and fits about as well either way; tag the mask with exiftool -n -Orientation=1 "
            f"if it was painted upright, or ={image.orientation} if as stored, as napari shows it"
        )
    for index in samples:
        masks[index] = doubtful[index][min(habits) if way is None else way]
    return masks


def oriented_like(label_map: StoredImage, mask: StoredImage) -> StoredImage:
    """Turn a truth mask upright, if it clearly fits the label map's image as that was stored."""
    metadata = read_map_metadata(label_map)
    if not (metadata and metadata.turned_by) or mask.orientation:
        return mask
    turned = _turned(mask, metadata.turned_by)
    if turned.header.shape != label_map.header.shape:
        return mask
    if mask.header.shape != label_map.header.shape:
        return turned
    return turned if fits_clearly_better(label_map, turned, mask) else mask


def fits_clearly_better(image: StoredImage, other: StoredImage, usual: StoredImage) -> bool:
    """Tell whether another reading of a mask fits the image clearly better than the usual one."""
    first, second = _samples(image, (usual, other))
    return _clear([first], [second], *_CLEAR_ALONE) == 1


def _turned(mask: StoredImage, orientation: int) -> StoredImage:
    rows, columns = mask.header.shape[:: -1 if is_transposed(orientation) else 1]
    return replace(
        mask, header=replace(mask.header, shape=(rows, columns)), orientation=orientation
    )


def _clear(
    upright: Sequence[Sample],
    stored: Sequence[Sample],
    margin: float,
    factor: float,
    known: Sequence[Sample] = (),
) -> int | None:
    """Return 0 if the upright reading clearly fits, 1 if the stored one does, and else None."""
    errors = [_errors(reading, known) for reading in (upright, stored)]
    low, high = sorted(errors)
    return errors.index(low) if high > max(low + margin, low * factor) else None


def _errors(judged: Sequence[Sample], known: Sequence[Sample]) -> float:
    """Return the share of pixels that a linear discriminant gets wrong, averaged over classes."""
    own = sum(len(codes) for _, codes in judged)
    every = [sample for sample in (*judged, *known) if len(sample[1])]
    if not own or len({features.shape[1] for features, _ in every}) > 1:
        return 0.0
    features, codes = (np.concatenate(parts) for parts in zip(*every, strict=True))
    classes = np.unique(codes, return_inverse=True)[1]
    features = (features - features.mean(axis=0)) / (features.std(axis=0) + 1e-9)
    means = np.array([features[classes == k].mean(axis=0) for k in range(classes.max() + 1)])
    within = features - means[classes]
    spread = within.T @ within / len(within) + 0.05 * np.eye(features.shape[1])
    slopes = np.linalg.solve(spread, means.T)
    scores = features[:own] @ slopes - (means * slopes.T).sum(axis=1) / 2
    wrong, counts = scores.argmax(axis=1) != classes[:own], np.bincount(classes[:own])
    return float((np.bincount(classes[:own], wrong)[counts > 0] / counts[counts > 0]).mean())


def _samples(image: StoredImage, masks: Sequence[StoredImage]) -> list[Sample]:
    """Sample colour and local contrast at labelled pixels of the first plane, for each mask."""
    from scipy.ndimage import uniform_filter

    rows, columns = image.header.shape
    step = -(-max(rows, columns) // _LONGEST_SIDE)
    small = at_size(Plane(image, 0, Cache()), (-(-rows // step), -(-columns // step)))
    colours = small.read(Window.whole(small.shape)).unit_values()[..., :3]
    colours = (
        np.broadcast_to(colours[..., :1], (*small.shape, 3)) if small.channels < 3 else colours
    )
    detail = np.abs(colours - uniform_filter(colours, (3, 3, 1))).mean(axis=2, keepdims=True)
    features = uniform_filter(np.dstack([colours, np.sqrt(detail)]), (3, 3, 1))
    samples = []
    for mask in masks:
        down, across, codes = _labelled(mask)
        samples.append(
            (features[down * small.shape[0] // rows, across * small.shape[1] // columns], codes)
        )
    return samples


def _labelled(mask: StoredImage) -> Indices:
    """Sample about as many pixels of each code, and return their rows, columns and codes."""
    cache, random, parts = Cache(), np.random.default_rng(0), [np.zeros((3, 0), np.int64)]
    counts: dict[int, int] = {}
    windows = mask_windows(mask)
    for window in windows:
        with suppress(InputError):  # counting its codes reports what is wrong with it
            runs = read_runs(mask, 0, window, cache)
            ends = np.cumsum(runs.lengths)
            for which, (code, count) in enumerate(
                zip(runs.codes[:256], runs.counts(), strict=False)
            ):
                counts[code] = counts.get(code, 0) + count
                own = np.flatnonzero(runs.which == which)
                within = np.cumsum(runs.lengths[own])
                picks = random.integers(count, size=_SAMPLED // len(runs.codes) // len(windows) + 4)
                run = np.searchsorted(within, picks, side="right")
                down, across = np.divmod(ends[own[run]] - within[run] + picks, window.shape[1])
                parts.append(np.array([down + window.top, across + window.left, 0 * down + code]))
    found = np.concatenate(parts, axis=1)
    total = sum(counts.values())
    # Whatever fills the space around strokes, or only a few pixels, says nothing of the image.
    kept = [code for code, count in counts.items() if code >= 0 and count >= 16]
    if len(kept) > 2:
        kept = [code for code in kept if counts[code] < 0.8 * total]
    return found[:, np.isin(found[2], kept)]
