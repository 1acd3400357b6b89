"""The settings of a network that are fixed before it is fitted."""

from dataclasses import dataclass

from hmfseg.emissions.network import POSITIONS
from hmfseg.features.planes import ColourSpace
from hmfseg.features.pyramid import Role, feature_roles
from hmfseg.features.pyramid_features import PyramidFeatures


@dataclass(frozen=True, slots=True)
class Recipe:
    block: int  # pixels in a block of the field, and of the first level
    coarsest: int  # pixels in a block of the last level
    position: bool  # whether the network is told where a block lies
    turns: str  # how training turns its views: "any" way, "mirror" left to right, or "none"
    jitter: float  # how far training varies exposure and contrast, from 0 to 1

    def features(self, colours: ColourSpace) -> PyramidFeatures:
        return PyramidFeatures(colours, self.block, self.coarsest)

    def roles(self, colours: ColourSpace, depth: int | None = None) -> list[Role]:
        """Of the network's inputs, or of those that it would have at a lesser depth."""
        features, place = self.features(colours), [Role("position", 0, 0)] * POSITIONS
        levels = (feature_roles(features.planes, level) for level in features.scales[:depth])
        return place * self.position + [role for level in levels for role in level]
