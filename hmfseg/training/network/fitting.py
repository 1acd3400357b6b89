"""Fitting the block network and the pixel network, each on a stream of random views."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import TypeVar

import numpy as np

from hmfseg.arrays import UNLABELLED, Floats, Indices
from hmfseg.emissions.network import PyramidNetwork, position_features
from hmfseg.emissions.perceptron import Learner
from hmfseg.features.interpolation import pick_features
from hmfseg.features.planes import ColourSpace
from hmfseg.jit import kernel
from hmfseg.model.segmenter import Segmenter
from hmfseg.priors.contrast import ContrastPrior
from hmfseg.refiners.bilinear import Bilinear, interpolate
from hmfseg.refiners.network import PixelNetwork, Surroundings
from hmfseg.settings import SegmentSettings
from hmfseg.stages import Evidence, FeatureMaps
from hmfseg.threads import Progress, ordered_map
from hmfseg.training.network.recipe import Recipe
from hmfseg.training.network.variations import Variations
from hmfseg.training.network.views import Origin, Views
from hmfseg.windows import Window

Drawn = TypeVar("Drawn")
Samples = tuple[Floats, Floats, float]  # inputs, class shares, and their cost in pixels

_VIEW_COST = 30_000  # drawing a view takes as long as this many more pixels
_LONG = 2_000_000  # samples, from which larger batches and a third hidden layer pay
_POOL_VALUES = 50_000_000
_REUSED = 3  # kept views for each fresh one, which is what shows a resumed fit new strokes


@dataclass(frozen=True, slots=True)
class FitJob:
    """How a fit runs, and which part of which stage of the progress bar it is."""

    seed: int
    jobs: int
    progress: Progress
    stage: str = ""
    part: int = 0
    parts: int = 1

    def on(self, stage: str, part: int = 0, parts: int = 1) -> "FitJob":
        return replace(self, stage=stage, part=part, parts=parts)

    def report(self, percent: int) -> None:
        self.progress(self.stage, 100 * self.part + percent, 100 * self.parts)

    def stream(self, draw: Callable[[np.random.Generator], Drawn]) -> Iterator[Drawn]:
        """Endless draws, each from a seed of its own, so that they do not depend on `jobs`."""
        generators = (np.random.default_rng([self.seed, view]) for view in count(1))
        return (
            map(draw, generators)
            if self.jobs == 1
            else ordered_map(draw, generators, min(self.jobs - 1, 3))
        )


@dataclass(frozen=True, slots=True)
class _Course:
    """How one network is trained."""

    sizes: tuple[int, ...]  # of its layers
    samples: int
    pixels_per_sample: float  # spent on fresh views
    rate: float
    decay: float
    variations: Variations | None = None


def _learn(
    draws: Iterator[Samples], course: _Course, job: FitJob, start: Learner | None = None
) -> tuple[Learner, Floats]:
    """Train on a pool that fresh views keep replacing. Also return the classes' shares in it."""
    random = np.random.default_rng(job.seed)
    batch = 512 if course.samples > _LONG else 256
    steps = max(course.samples // batch, 1)
    width, classes = next(draws)[0].shape[1], course.sizes[-1]
    capacity = min(_POOL_VALUES // (width + classes), course.samples // 4 + 1)
    pool, targets = (
        np.empty((capacity, width), np.float32),
        np.empty((capacity, classes), np.float32),
    )
    variations = course.variations or Variations.none(width)
    lead = min(steps // 4, capacity // batch) + 1  # steps' worth of views drawn before the first
    mass, drawn, spent = np.full(classes, 1e-3), 0, 0.0
    for step in range(steps):
        while spent < min(step + lead, steps) * batch * course.pixels_per_sample or not drawn:
            inputs, shares, cost = next(draws)
            places = (drawn + np.arange(len(inputs))) % capacity
            pool[places], targets[places] = inputs, shares
            mass, drawn, spent = (
                mass + shares.sum(axis=0),
                drawn + len(inputs),
                spent + cost + _VIEW_COST,
            )
        filled = min(drawn, capacity)
        if step == 0:
            some = random.integers(filled, size=10_000)
            learner = Learner(variations.apply(pool, some, random), course.sizes, random)
            if start and start.values.shape == learner.values.shape:
                learner.resume(start)
            variations = variations.standardised(learner.centre, learner.scale)
        picks = random.integers(filled, size=batch)
        inputs = variations.apply(pool, picks, random)
        learner.step(
            inputs,
            targets[picks],
            course.rate * min((step + 1) / 20, 1 - step / steps),
            course.decay,
        )
        if (steps - step) % 64 == 1:
            job.report(100 * (step + 1) // steps)
    return learner, mass / mass.sum()


def _class_weights(views: Views) -> Floats:
    """Indexed by label. Rare classes weigh more, though not enough to equal the common ones."""
    weights = np.zeros(UNLABELLED + 1, np.float32)
    weights[: len(views.shares)] = np.maximum(views.shares, 1e-6) ** -0.35
    return weights


def _tilt(views: Views, seen: Floats) -> Floats:
    """(classes,): added to the logits, it undoes the weight given to rare classes."""
    return np.where(views.shares > 0, np.log(np.maximum(views.shares, 1e-9) / seen), 0).astype(
        np.float32
    )


def _side(recipe: Recipe) -> int:
    return max(3 * recipe.coarsest, 128)


@dataclass(frozen=True, slots=True, eq=False)
class BlockFit:
    """A fitted block network. Training often hides its coarse levels, so it serves at any depth."""

    learner: Learner
    tilt: Floats
    colours: ColourSpace
    kept: list[tuple[FeatureMaps, Origin]]  # views, whose features do not depend on any label

    def model(
        self, recipe: Recipe, prior: ContrastPrior, tilt: float, order: Indices | None = None
    ) -> Segmenter:
        perceptron = self.learner.result(tilt * self.tilt, len(recipe.roles(self.colours)))
        emission = PyramidNetwork(
            perceptron if order is None else perceptron.reordered(order), recipe.position
        )
        return Segmenter(recipe.features(self.colours), emission, prior, Bilinear())


def fit_blocks(
    views: Views,
    recipe: Recipe,
    samples: int,
    job: FitJob,
    start: BlockFit | None = None,
    keep: int = 0,
) -> BlockFit:
    weights, classes, features = (
        _class_weights(views),
        len(views.shares),
        recipe.features(views.colours),
    )
    patches = {patch.pixels: patch for patch in views.patches}
    earlier = [view for view in (start.kept if start else []) if view[1].pixels in patches]
    kept = list(earlier)

    def draw(random: np.random.Generator) -> tuple[Samples, tuple[FeatureMaps, Origin] | None]:
        fresh, labels = None, np.array(UNLABELLED)
        if earlier and random.integers(_REUSED + 1):
            maps, origin = earlier[random.integers(len(earlier))]
            labels = origin.labels(patches[origin.pixels])
        if labels.min() == UNLABELLED:
            view, labels, origin = views.draw(replace(recipe, jitter=0.0), _side(recipe), random)
            fresh = (maps := replace(features.of_view(view), planes=None)), origin
        wanted = labels.size // 320 + 16
        picks, shares = _pick_blocks(
            labels, weights, classes, recipe.block, wanted, random.random()
        )
        rows, columns = np.divmod(picks, maps.levels[0].shape[1])
        inputs = pick_features(maps.levels, rows, columns)
        if recipe.position:
            down, across = maps.places
            inputs = np.hstack([position_features(down[rows], across[columns]), inputs])
        cost = labels.size * (features.planes + 5) / 8 * (3 if recipe.block == 2 else 1)
        return (inputs, shares, cost), fresh

    def draws() -> Iterator[Samples]:
        for found, fresh in job.stream(draw):
            if fresh and len(kept) < keep:
                kept.append(fresh)
            yield found

    # Few labels, or few steps for the decay to act in, call for more of it.
    decay = 0.35 * (4e6 / max(samples, 1e6)) ** 0.5 * min(max((1e6 / views.labelled) ** 0.2, 1), 2)
    variations = Variations.of(recipe, views.colours, np.random.default_rng(job.seed))
    hidden = (96, 64, 64) if samples > _LONG else (96, 48)
    course = _Course((*hidden, classes), samples, 90, 0.003, decay, variations)
    learner, seen = _learn(draws(), course, job, start.learner if start else None)
    return BlockFit(learner, _tilt(views, seen), views.colours, kept)


@dataclass(frozen=True, slots=True, eq=False)
class PixelFit:
    learner: Learner
    tilt: Floats

    def stage(self, threshold: float, tilt: float) -> PixelNetwork:
        return PixelNetwork(self.learner.result(tilt * self.tilt), threshold)


def fit_pixels(
    views: Views, recipe: Recipe, model: Segmenter, threshold: float, samples: int, job: FitJob
) -> PixelFit:
    """Train on the labelled pixels that `model` is less sure of than `threshold`."""
    weights, classes = _class_weights(views), len(views.shares)

    def draw(random: np.random.Generator) -> Samples:
        view, labels, _ = views.draw(recipe, _side(recipe), random)
        maps = recipe.features(views.colours).of_view(view)
        evidence = Evidence(maps, model.emission.log_likelihoods(maps))
        posterior = model.prior.posterior(evidence, SegmentSettings())
        _, confidence, _ = interpolate(posterior, recipe.block, Window.whole(labels.shape))
        wanted = labels.size // 32 + 16
        labelled = labels != UNLABELLED
        unsure = labelled & (confidence < threshold)
        # Scribbles lie where the blocks are sure, and are all there is to learn from.
        if np.count_nonzero(labelled) > wanted and unsure.any():
            labels = np.where(unsure, labels, np.uint8(UNLABELLED))
        picks, shares = _pick_blocks(labels, weights, classes, 1, wanted, random.random())
        surroundings = Surroundings.of(evidence, posterior)
        inputs = surroundings.at(*np.divmod(picks, labels.shape[1]))
        return inputs, shares, labels.size * (4 if recipe.block == 2 else 1)

    learner, _ = _learn(job.stream(draw), _Course((32, 16, classes), samples, 8, 0.005, 0.02), job)
    return PixelFit(learner, -np.log(weights[:classes]) * (views.shares > 0))


@dataclass(frozen=True, slots=True)
class NetworkPlan:
    """All that a fit needs, besides the labelled images."""

    recipe: Recipe
    prior: ContrastPrior
    samples: int
    tilt: float = 0.0  # 1 gives the classes their true shares; lower favours the rare ones
    threshold: float = 0.0  # of the pixel network; 0 for none
    pixel_samples: int = 0
    pixel_tilt: float = 0.0
    kept_views: int = 0  # whose features a later fit can reuse, at up to 2 MB each


@dataclass(frozen=True, slots=True, eq=False)
class NetworkFit:
    plan: NetworkPlan
    blocks: BlockFit
    pixels: PixelFit | None

    def segmenter(self, order: Indices) -> Segmenter:
        """Its class k is the fit's class `order[k]`."""
        plan = self.plan
        model = self.blocks.model(plan.recipe, plan.prior, plan.tilt, order)
        if not self.pixels:
            return model
        return replace(
            model, refiner=self.pixels.stage(plan.threshold, plan.pixel_tilt).renumbered(order)
        )


def fit(
    plan: NetworkPlan, views: Views, job: FitJob, start: NetworkFit | None = None
) -> NetworkFit:
    """A `start` of the same recipe and colours gives its weights, and its kept views."""
    same = start and start.plan.recipe == plan.recipe and start.blocks.colours is views.colours
    earlier, part = start.blocks if start and same else None, job.on("Fitting the network")
    blocks = fit_blocks(views, plan.recipe, plan.samples, part, earlier, plan.kept_views)
    if not plan.threshold:
        return NetworkFit(plan, blocks, None)
    model, part = (
        blocks.model(plan.recipe, plan.prior, plan.tilt),
        job.on("Fitting the pixel stage"),
    )
    pixels = fit_pixels(views, plan.recipe, model, plan.threshold, plan.pixel_samples, part)
    return NetworkFit(plan, blocks, pixels)


@kernel
def _pick_blocks(
    labels: Indices, weights: Floats, classes: int, block: int, wanted: int, offset: float
) -> tuple[Indices, Floats]:
    """Sample blocks systematically by the weight of their labels, with their class shares."""
    height, width = labels.shape
    rows, columns = (height + block - 1) // block, (width + block - 1) // block
    mass = np.empty(rows * columns, np.float32)
    whole, labelled = 0.0, 0
    for r in range(rows):
        line = np.zeros(columns * block, np.float32)
        for i in range(r * block, min(r * block + block, height)):
            for j in range(width):
                line[j] += weights[labels[i, j]]
        for c in range(columns):
            value = np.float32(0)
            for j in range(block):
                value += line[c * block + j]
            mass[r * columns + c] = value
            whole, labelled = whole + float(value), labelled + int(value > 0)
    wanted = min(wanted, labelled)
    picks, shares = np.empty(wanted, np.intp), np.zeros((wanted, classes), np.float32)
    n, passed, spacing = 0, 0.0, whole / wanted
    for b in range(len(mass)):
        passed += mass[b]
        while n < wanted and (n + offset) * spacing < passed:
            r, c = divmod(b, columns)
            for i in range(r * block, min(r * block + block, height)):
                for j in range(c * block, min(c * block + block, width)):
                    if labels[i, j] < classes:
                        shares[n, labels[i, j]] += weights[labels[i, j]] / mass[b]
            picks[n] = b
            n += 1
    return picks[:n], shares[:n]
