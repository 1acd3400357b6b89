"""The one path from pixels to labels: features, emission, prior, refiner."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hmfseg.arrays import Floats, Indices
from hmfseg.model.tags import STAGES
from hmfseg.pixels import Pixels
from hmfseg.records import Record
from hmfseg.settings import SegmentSettings
from hmfseg.stages.protocols import Emission, Evidence, Features, PixelLabels, Prior, Refiner, Stage
from hmfseg.stages.refiners.whole_blocks import at_pixels
from hmfseg.windows import TILE_STEP, Shape, Tile, cut_tiles

_LARGEST_TILE = 2048
_TILE_BYTES = 300 * 2**20


@dataclass(frozen=True, eq=False)
class Segmenter:
    features: Features
    emission: Emission
    prior: Prior
    refiner: Refiner

    @classmethod
    def read(cls, record: Record) -> Self:
        stages: list[Any] = []
        for name, kinds in STAGES.items():
            part, by_tag = record.part(name), {kind.tag: kind for kind in kinds}
            stages.append(by_tag[part.text("tag", by_tag)].read(part, *stages[:2]))
        return cls(*stages)

    def record(self) -> dict[str, Any]:
        named = zip(STAGES, self.stages, strict=True)
        return {name: {"tag": stage.tag} | stage.record() for name, stage in named}

    @property
    def stages(self) -> tuple[Stage, ...]:
        return self.features, self.emission, self.prior, self.refiner

    def describe(self) -> dict[str, Any]:
        return {key: value for stage in self.stages for key, value in stage.describe().items()}

    def needs_whole(self, shape: Shape) -> bool:
        return any(stage.needs_whole(shape) for stage in self.stages)

    def tiles(self, shape: Shape, size: int | None = None) -> list[Tile]:
        """The units of work for one plane, in row order."""
        if self.needs_whole(shape):
            return [Tile.whole(shape)]
        return cut_tiles(shape, *self.tiling(size))

    def tiling(self, size: int | None) -> tuple[int, int]:
        """The side of a tile, which is `size` rounded up to line them up, and its margin."""
        stride, alignment = self.features.stride, self.features.alignment
        if size is None:
            # Room for probabilities is always left, so that asking for them changes no label.
            needs = (
                each.bytes_per_pixel(stride, len(self.emission.owners)) for each in self.stages
            )
            affordable = math.isqrt(int(_TILE_BYTES / (sum(needs) + 10 * self.emission.classes)))
            size = max(min(affordable, _LARGEST_TILE) // TILE_STEP, 1) * TILE_STEP
        # Where the alignment does not divide the tiles' step, `segment` trims some margin away.
        common = math.gcd(alignment, TILE_STEP)
        margin = max(stage.margin(stride) for stage in self.stages)
        margin += -margin % common + alignment - common
        return size + -size % TILE_STEP, margin

    def evidence(self, pixels: Pixels, tile: Tile) -> Evidence:
        maps = self.features.extract(pixels, tile)
        return Evidence(maps, self.emission.log_likelihoods(maps))

    def segment(
        self, pixels: Pixels, tile: Tile, settings: SegmentSettings
    ) -> tuple[PixelLabels, Indices | None]:
        """Label the core of a tile, from its padded window. Also give its states, if asked."""
        evidence = self.observe_aligned(pixels, tile)
        return self.labels(evidence, self.prior.posterior(evidence, settings), settings)

    def observe_aligned(self, pixels: Pixels, tile: Tile) -> Evidence:
        """Of as much of the padded window as starts where the features allow."""
        padded, step = tile.padded, self.features.alignment
        window = replace(
            padded, top=-(-padded.top // step) * step, left=-(-padded.left // step) * step
        )
        pixels = pixels.crop(window.within(padded).slices)
        return self.evidence(pixels, replace(tile, padded=window))

    def labels(
        self, evidence: Evidence, by_state: Floats, settings: SegmentSettings
    ) -> tuple[PixelLabels, Indices | None]:
        """What `segment` gives, from the blocks' posterior."""
        tile = evidence.maps.tile
        core = tile.core.within(tile.padded)
        by_class = self._by_class(by_state)
        labels = self.refiner.refine(evidence, by_class, core, settings)
        if not settings.state_map:
            return labels, None
        owners = self.emission.owners[:, None, None]
        best = np.where(owners == by_class.argmax(axis=0), by_state, -1).argmax(axis=0)
        return labels, at_pixels(best.astype(np.min_scalar_type(len(owners))), evidence.maps, core)

    def _by_class(self, by_state: Floats) -> Floats:
        owners, classes = self.emission.owners, self.emission.classes
        if owners.tolist() == list(range(classes)):
            return np.ascontiguousarray(by_state)
        members = owners == np.arange(classes)[:, None]
        return np.minimum(np.tensordot(members.astype(np.float32), by_state, 1), 1)
