"""Finding masks whose classes may be numbered differently from those of the other masks.

The check compares the mean features of each class in each file. It does not ask a network, which
could learn the odd file by heart.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

import numpy as np

from hmfseg.arrays import Bools, Floats, Indices
from hmfseg.classes import Classes
from hmfseg.stages.features.interpolation import pick_features
from hmfseg.stages.features.planes import ColourSpace
from hmfseg.stages.features.pyramid import BLOCK
from hmfseg.stages.features.relative import RelativeFeatures
from hmfseg.training.patches import Patch, class_counts, labels_of
from hmfseg.training.picking import class_weights, pick_labelled
from hmfseg.training.variations import exposure_variants

_SAMPLED, _FEWEST = 1000, 10  # blocks of a patch; and of a class in a file, to take their mean
# A class has been given another's number if it lies at least this far along the way to that
# class, and this many standard deviations from where the other files have it.
_ALONG, _DEVIATIONS = 0.6, 5


def numbering_warnings(
    patches: Sequence[Patch], classes: Classes, colours: ColourSpace, names: Mapping[int, str]
) -> tuple[str, ...]:
    """Describe each file whose classes look like other classes in the other files.

    That is only a suspicion, since a correct mask on an image of other contrast looks the same.
    `names` has those of the files. It takes three files to tell which is the odd one.
    """
    files = sorted({patch.file for patch in patches})
    if len(files) < 3:
        return ()
    means, plain = _class_means(patches, files, len(classes), colours)
    shown, centres = ~np.isnan(means[..., 0]), _centres(means)
    odd, enough = {}, max(3, len(files) // 2)  # files that show a class, to tell where it lies
    for number, file in enumerate(files):
        own = np.flatnonzero(shown[number])
        for meant in _readings(means[number], centres, own, shown.sum(axis=0) < enough):
            moves = [(a, b) for a, b in zip(own.tolist(), meant.tolist(), strict=True) if a != b]
            moves = [move for move in moves if np.count_nonzero(shown[:, move[0]]) >= enough]
            if (
                moves
                and _has_moved(means, centres, number, moves)
                and _differs(plain, number, moves)
            ):
                odd[names[file]] = moves[0]
    return tuple(
        f"{name}: what its mask calls {classes.names[has]} looks like {classes.names[meant]} in "
        "the other images; either the image differs from them, or the mask is numbered differently"
        for name, (has, meant) in odd.items()
    )


def _class_means(
    patches: Sequence[Patch], files: list[int], classes: int, colours: ColourSpace
) -> tuple[Floats, Floats]:
    """Return two sets of whitened (files, classes, features) means, with NaN where rare.

    The first are in any light. The second are in the file's own, and ignore the surroundings.
    """
    counts = np.zeros((len(files), classes, 1))
    features, random = RelativeFeatures.of(colours, BLOCK), np.random.default_rng(0)
    roles = list(chain(*features.roles()[:2]))
    # Samples are seen in all kinds of light, so that a file's exposure counts for little.
    exposures = exposure_variants(roles, colours, random)
    absolute = np.array([role.kind != "ratio" for role in roles])
    width = len(roles) + np.count_nonzero(absolute)
    totals, squares = np.zeros((len(files), classes, width)), np.zeros((width, width))
    for patch, pixels in zip(patches, class_counts(patches, classes), strict=True):
        levels, weights = (
            features.levels(colours.planes(patch.pixels))[:2],
            class_weights(pixels, 1),
        )
        picks, shares = pick_labelled(labels_of(patch), weights, classes, BLOCK, _SAMPLED, 0.5)
        found = pick_features(levels, *np.divmod(picks, levels[0].shape[1]))
        found = np.hstack([exposures.apply(found, random), found[:, absolute]], dtype=float)
        number = files.index(patch.file)
        totals[number] += shares.T @ found
        counts[number, :, 0] += shares.sum(axis=0)
        squares += found.T @ found
    means = totals / np.maximum(counts, 1e-9)
    within = (squares - np.einsum("fci,fcj->ij", totals, means, optimize=True)) / counts.sum()

    def whitened(part: slice) -> Floats:
        own = within[part, part]
        variances, axes = np.linalg.eigh(own + 0.1 * np.diag(np.diag(own)))
        scaled = means[..., part] @ axes / np.maximum(variances, 1e-6) ** 0.5
        return np.where(counts >= _FEWEST, scaled, np.nan)

    return whitened(slice(len(roles))), whitened(slice(len(roles), None))


def _centres(means: Floats) -> Floats:
    """Return each class's median over the files, as (classes, features)."""
    shown, centres = ~np.isnan(means[..., 0]), np.zeros(means.shape[1:])
    for label in np.flatnonzero(shown.any(axis=0)):
        centres[label] = np.median(means[shown[:, label], label], axis=0)
    return centres


def _readings(means: Floats, centres: Floats, own: Indices, rare: Bools) -> Iterator[Indices]:
    """Yield what a file's classes may stand for: each other, or all shifted by one number."""
    if len(own) < 2:
        return
    likeness = means[own] @ centres[own].T - np.square(centres[own]).sum(axis=1) / 2
    if len(set(nearest := likeness.argmax(axis=1).tolist())) == len(own):
        yield own[nearest]
    else:  # only the classes that have changed places with each other
        yield own[[to if nearest[to] == at else at for at, to in enumerate(nearest)]]
    if rare[own].any():  # it uses a number that most files do not
        shifts = (own + step for step in (-1, 1))
        yield from (each for each in shifts if each[0] >= 0 and each[-1] < len(centres))


def _has_moved(means: Floats, centres: Floats, file: int, moves: list[tuple[int, int]]) -> bool:
    """Say whether a file's classes lie where others should. A common shift cancels in a swap."""
    own, meant = np.transpose(moves)
    ways = centres[meant] - centres[own]
    along = np.einsum("fmi,mi->f", means[:, own] - centres[own], ways) / max(np.sum(ways**2), 1e-9)
    others = along[along < _ALONG]
    most = len(others) > max(int(np.count_nonzero(along >= _ALONG)), 1)
    # The spread of a few files is no guide, so with few the class has to be further along.
    least = _ALONG + (1 - _ALONG) / max(len(others), 1)
    return bool(most and along[file] > max(least, _DEVIATIONS * others.std()))


def _differs(plain: Floats, file: int, moves: list[tuple[int, int]]) -> bool:
    """Say whether a file's classes look unusual in themselves, whatever their surroundings."""
    (own, meant), centres = np.transpose(moves), _centres(plain)
    away, ways = plain[file, own] - centres[own], centres[meant] - centres[own]
    return bool(np.linalg.norm(away) > (1 - _ALONG) * np.linalg.norm(ways) + 1e-3)
