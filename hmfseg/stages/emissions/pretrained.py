"""An emission that mixes the logits of the ensemble and of a linear probe on pretrained tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from hmfseg.arrays import Floats, Indices
from hmfseg.records import Record
from hmfseg.stages.emissions.ensemble import PerceptronEnsemble
from hmfseg.stages.emissions.unet import UNetEmission
from hmfseg.stages.features.pretrained.stage import PretrainedFeatures, TokenMaps
from hmfseg.stages.features.pretrained.tokens import TokenWindow, blended
from hmfseg.stages.protocols import Emission, Evidence, FeatureMaps, Features
from hmfseg.windows import Shape, Window


class Probe(NamedTuple):
    """A linear classifier."""

    weights: Floats  # (width, classes) float32
    biases: Floats

    def logits(self, tokens: Floats) -> Floats:
        """Return the (..., classes) logits of (..., width) tokens."""
        flat = tokens.reshape(-1, len(self.weights)).astype(np.float32)
        return (flat @ self.weights + self.biases).reshape(*tokens.shape[:-1], -1)

    def across(self, windows: Sequence[TokenWindow]) -> tuple[Window, Floats]:
        """Return the windows' extent in tokens, and their blended (classes, ...) logits."""
        cells, tokens = zip(*windows, strict=True)
        return blended(cells, [self.logits(each) for each in tokens])


@dataclass(frozen=True, eq=False)
class EnsembleWithProbe(Emission):
    """An emission that adds the logits of an ensemble and of a linear probe on tokens."""

    ensemble: PerceptronEnsemble | UNetEmission
    probe: Probe  # already weighted
    trust: float  # in the tokens; the ensemble's logits are multiplied by 1 - trust

    tag = "committee-and-tokens"
    _inner: ClassVar[tuple[str, Any]] = "committee", PerceptronEnsemble  # its key and its class

    @classmethod
    def read(cls, record: Record, features: Features) -> Self:
        record.require(isinstance(features, PretrainedFeatures), "tag", "does not fit the features")
        assert isinstance(features, PretrainedFeatures)
        ensemble = cls._inner[1].read(record.part(cls._inner[0]), features)
        probe = Probe(
            record.array("weights", np.float32, (features.tokeniser.width, ensemble.classes)),
            record.array("biases", np.float32, (ensemble.classes,)),
        )
        return cls(ensemble, probe, record.number("trust", 0, 1))

    def record(self) -> dict[str, Any]:
        return {self._inner[0]: self.ensemble.record(), "trust": self.trust} | self.probe._asdict()

    def describe(self) -> dict[str, Any]:
        return self.ensemble.describe() | {"features_trust": self.trust}

    def needs_whole(self, shape: Shape) -> bool:
        return self.ensemble.needs_whole(shape)

    def renumbered(self, order: Indices) -> Self:
        """Return a copy whose class k is this one's class `order[k]`."""
        probe = Probe(*(each.take(order, axis=-1) for each in self.probe))
        return type(self)(self.ensemble.renumbered(order), probe, self.trust)

    @property
    def classes(self) -> int:
        return self.ensemble.classes

    @property
    def hidden_channels(self) -> int:
        return self.ensemble.hidden_channels

    def bytes_per_pixel(self, stride: int, states: int) -> float:
        return self.ensemble.bytes_per_pixel(stride, states)

    def log_likelihoods(self, maps: FeatureMaps) -> Sequence[Floats]:
        return self.evidence(maps).logs

    def evidence(self, maps: FeatureMaps) -> Evidence:
        assert isinstance(maps, TokenMaps)
        assert isinstance(maps.features, PretrainedFeatures)
        _, (logits,), hidden = self.ensemble.evidence(maps)
        whole, coarse = self.probe.across(maps.windows)
        scale = maps.features.stride / maps.features.tokeniser.cell
        for axis, (block, token) in enumerate(
            zip(maps.corner, (whole.top, whole.left), strict=True), 1
        ):
            centres = (block + np.arange(logits.shape[axis]) + 0.5) * scale - 0.5
            coarse = _between(coarse, centres - token, axis)
        return Evidence(maps, [logits * np.float32(1 - self.trust) + coarse], hidden)


class UNetWithProbe(EnsembleWithProbe):
    """The same, with a U-Net in place of the ensemble."""

    tag = "unet-and-tokens"
    _inner = "unet", UNetEmission


def _between(values: Floats, places: Floats, axis: int) -> Floats:
    """Interpolate linearly along the rows (axis 1) or the columns (axis 2)."""
    shares, before = np.modf(places.clip(0, values.shape[axis] - 1))
    first, second = (values.take(before.astype(int) + n, axis, mode="clip") for n in (0, 1))
    return first + (second - first) * shares.astype("f").reshape(-1, *[1] * (2 - axis))
