"""Where EM starts: which class owns each state, which Gaussian each block, and the prior."""

from collections.abc import Iterator

import numpy as np

from hmfseg.arrays import Floats, Indices
from hmfseg.field import Mixture
from hmfseg.field.tied import Transitions
from hmfseg.stages.priors.tied import Geometry
from hmfseg.training.gaussian.samples import UNKNOWN

_CLUSTERED = 4000  # points that k-means looks at
_RESTARTS = 4  # of the k-means that finds the classes, where there are no masks
# Ways to look for classes: the blur, in blocks, and the weight of colour against texture.
_CLUSTERINGS = ((1.0, 1.0), (0.5, 4.0), (2.0, 0.5))


def share_states(classes: Indices, states: int) -> Indices:
    """Give each state a class. Every class seen gets one, and commoner classes get more."""
    seen, counts = np.unique(classes[classes != UNKNOWN], return_counts=True)
    shares = np.ones(len(seen), np.intp)
    for _ in range(states - len(seen)):
        shares[np.argmax(np.sqrt(counts) / (shares + 0.5))] += 1
    return np.repeat(seen, shares)


def _clusters(points: Floats, count: int, rng: np.random.Generator, restarts: int = 1) -> Indices:
    """Number the points by k-means. Some clusters stay empty if there are too few points."""
    from scipy.cluster.vq import kmeans, vq

    if count == 1 or len(points) < 2:
        return np.zeros(len(points), np.intp)
    some = points[rng.permutation(len(points))[: max(_CLUSTERED, 20 * count)]]
    starts = (some[rng.permutation(len(some))[:count]] for _ in range(restarts))
    fits = [kmeans(some, centres, thresh=1e-3) for centres in starts]
    return np.asarray(vq(points, min(fits, key=lambda fit: fit[1])[0])[0], np.intp)


def split(points: Floats, groups: Indices, owners: Indices, rng: np.random.Generator) -> Indices:
    """Give each point one of the parts that its group owns."""
    parts = np.full(len(points), UNKNOWN)
    for group in np.unique(owners):
        members, own = groups == group, np.flatnonzero(owners == group)
        parts[members] = own[_clusters(points[members], len(own), rng)]
    return parts


def guess_classes(
    grids: list[Floats], shares: list[Floats], colour: Floats, count: int, rng: np.random.Generator
) -> Iterator[Indices]:
    """Cluster blocks by their neighbourhoods, since a texture varies from block to block.

    `colour` projects a point onto the part of it that comes from the channels' means.
    """
    from scipy.ndimage import gaussian_filter

    seen = np.concatenate([share.ravel() > 0 for share in shares])
    for blur, weight in _CLUSTERINGS:
        points = np.concatenate(
            [
                gaussian_filter(grid * share[..., None], blur, axes=(0, 1))[share > 0]
                / gaussian_filter(share, blur)[share > 0, None]
                for grid, share in zip(grids, shares, strict=True)
            ]
        )
        classes = np.full(len(seen), UNKNOWN)
        classes[seen] = _clusters(points + (weight - 1) * points @ colour, count, rng, _RESTARTS)
        yield classes


def transition_prior(geometry: Geometry, owners: Indices, tables: bool, blocks: int) -> Transitions:
    """Return pseudo-counts under which a state tends to stay, or to stay in its class.

    Any state can follow any other, since scribbles never cross a border, and classes that never
    touch in training may do so later.
    """
    states, (groups, roles) = len(owners), geometry.roles
    alike = owners[:, None] == owners
    matrix = 0.4 * np.eye(states) + 0.4 * alike / alike.sum(axis=1, keepdims=True) + 0.2 / states
    matrices = np.tile(matrix, (groups, roles, 1, 1))
    strength = 2 + 1e-3 * blocks / states  # grows, so that no probability nears 0
    table = None
    if tables:
        table = 2 * np.stack([Mixture(np.full(roles, 1 / roles), matrices[0]).table()] * groups)
    weights = np.full((groups, roles), strength)
    return Transitions(np.full(states, strength), strength * matrices, weights, table)
