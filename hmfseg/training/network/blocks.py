"""Fitting one network to the blocks of a stream of random crops."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from itertools import accumulate, chain

import numpy as np

from hmfseg.arrays import Floats
from hmfseg.nn.perceptron import Perceptron
from hmfseg.nn.trainer import Samples, Trainer
from hmfseg.stages.emissions.framing import NOWHERE
from hmfseg.stages.emissions.position import POSITIONS, position_features
from hmfseg.stages.features.interpolation import pick_features
from hmfseg.stages.features.pyramid import Role
from hmfseg.stages.features.relative import RelativeFeatures
from hmfseg.training.crops import CropSampler
from hmfseg.training.job import FitJob
from hmfseg.training.network.plan import NetworkPlan, Recipe
from hmfseg.training.picking import (
    class_weights,
    pick_labelled,
    without_prior,
)
from hmfseg.training.variations import exposure_variants, for_learner

_BALANCE = 0.4  # rare classes are sampled more often, though not as often as the common ones
_PIXELS_A_SAMPLE = 160  # nearer samples would be much alike
_CROP_COST = 20_000  # drawing a crop takes as long as this many more pixels
_POOL_VALUES = 64_000_000  # a network learns the few crops of a smaller pool by heart
_SHUFFLED = 64  # columns of the pool at a time
_UNPLACED = 0.25  # of the samples have no position, so that the network can do without it
_STEPS = 8  # between additions to the pool


@dataclass(frozen=True, slots=True, eq=False)
class BlockFit:
    trainer: Trainer
    drawn: Floats  # (classes,): the samples of each

    def likelihoods(self, weight: float = 1, bias: Floats | float = 0) -> Perceptron:
        """A network that gives log likelihoods, times `weight`, plus `bias`."""
        return self.trainer.result().scaled(weight, bias + weight * without_prior(self.drawn))


class _BlockSampler:
    """The stream of samples for one network."""

    def __init__(self, sampler: CropSampler, plan: NetworkPlan, recipe: Recipe) -> None:
        self.sampler, self.plan, self.recipe = sampler, plan, recipe
        self.features = RelativeFeatures.of(sampler.colours, plan.block)
        self.depth = max((recipe.reach // plan.block).bit_length(), 2)
        self.patches = {patch.pixels: patch for patch in sampler.patches}
        self.mass = np.full(sampler.classes, 1e-3, np.float32)

    def stream(self, job: FitJob) -> Iterator[tuple[Samples, float]]:
        for samples, cost in job.stream(self._draw):
            self.mass += samples.shares.sum(axis=0)
            yield samples, cost

    def _draw(self, random: np.random.Generator) -> tuple[Samples, float]:
        block, counts = self.plan.block, self.sampler.counts
        planes, labels, origin = self.sampler.draw(self.recipe.augmentation, random)
        levels = self.features.levels(planes)[: self.depth]
        weights, wanted = class_weights(counts, _BALANCE), labels.size // _PIXELS_A_SAMPLE + 16
        picks, shares = pick_labelled(labels, weights, len(counts), block, wanted, random.random())
        rows, columns = np.divmod(picks, levels[0].shape[1])
        inputs = pick_features(levels, rows, columns)
        if self.plan.framing:
            places = origin.places(self.patches[origin.pixels], rows * block, columns * block)
            inputs = np.hstack([position_features(*places), inputs])
        cost = labels.size * (self.features.planes + 5) / 8 * (3 if block == 2 else 1) + _CROP_COST
        return Samples(inputs, shares), cost


def fit_blocks(
    sampler: CropSampler,
    plan: NetworkPlan,
    recipe: Recipe,
    job: FitJob,
    start: BlockFit | None,
    report: Callable[[float], None],
) -> BlockFit:
    """Train on a pool of samples that fresh crops keep replacing."""
    blocks, random = _BlockSampler(sampler, plan, recipe), job.random()
    stream, schedule = blocks.stream(job), recipe.schedule
    pool, spent = _first_pool(stream, recipe.pixels, random, report)

    place = [Role("ratio", 0, 0)] * (POSITIONS if plan.framing else 0)
    levels = blocks.features.roles()[: blocks.depth]
    variants = exposure_variants(list(chain(place, *levels)), sampler.colours, random, plan.jitter)
    if place:
        unplaced = random.random(len(variants.terms)) < _UNPLACED
        variants.factors[unplaced, :POSITIONS] = 0
        variants.terms[unplaced, :POSITIONS] = position_features(*map(np.array, NOWHERE))
    sizes = (*recipe.hidden, sampler.classes)
    trainer = Trainer(variants.apply(pool.inputs[:4000], random), sizes, random)
    if start and np.array_equal(start.trainer.sizes, trainer.sizes):
        trainer = deepcopy(start.trainer)
    widths = list(accumulate(map(len, levels), initial=len(place)))
    variants = for_learner(variants, trainer, recipe.noise, widths[2:-1], random)

    left, spent = recipe.pixels - spent, 0.0
    for step in range(0, schedule.steps, _STEPS):
        while spent < left * step / schedule.steps:
            (inputs, shares), cost = next(stream)
            places, spent = random.integers(len(pool.inputs), size=len(inputs)), spent + cost
            pool.inputs[places], pool.shares[places] = inputs, shares
        trainer.train(
            pool, variants, schedule, random, range(step, min(step + _STEPS, schedule.steps))
        )
        if step % (16 * _STEPS) == 0:
            report(step / schedule.steps)
    return BlockFit(trainer, blocks.mass)


def _first_pool(
    stream: Iterator[tuple[Samples, float]],
    pixels: int,
    random: np.random.Generator,
    report: Callable[[float], None],
) -> tuple[Samples, float]:
    """As many samples as the `pixels` give or the pool holds, and what they cost."""
    (samples, spent), count = next(stream), 0
    rows = max(_POOL_VALUES // sum(each.shape[1] for each in samples), len(samples.inputs))
    # Memory that is never written costs nothing, and shuffling in place needs no second pool.
    workspace = [np.empty((rows, each.shape[1]), np.float32) for each in samples]
    while True:
        report(0)  # which may raise, to cancel the fit
        for whole, part in zip(workspace, samples, strict=True):
            whole[count : count + len(part)] = part[: rows - count]
        count = min(count + len(samples.inputs), rows)
        if count == rows or (count and spent >= pixels):
            break
        samples, cost = next(stream)
        spent += cost
    pool, order = Samples(*(whole[:count] for whole in workspace)), random.permutation(count)
    for whole in pool:
        for columns in np.array_split(whole, -(-whole.shape[1] // _SHUFFLED), axis=1):
            columns[:] = columns[order]
    return pool, spent
