"""Every stage that a model file can name."""

from typing import Any

from hmfseg.emissions.gaussian import GaussianEmission
from hmfseg.emissions.network import PyramidNetwork
from hmfseg.features.moments import MomentFeatures
from hmfseg.features.pyramid_features import PyramidFeatures
from hmfseg.priors.contrast import ContrastPrior
from hmfseg.priors.tied import TiedPrior
from hmfseg.refiners.bilinear import Bilinear
from hmfseg.refiners.network import PixelNetwork
from hmfseg.refiners.whole_blocks import WholeBlocks

STAGES: dict[str, list[Any]] = {
    "features": [MomentFeatures, PyramidFeatures],
    "emission": [GaussianEmission, PyramidNetwork],
    "prior": [TiedPrior, ContrastPrior],
    "refiner": [WholeBlocks, Bilinear, PixelNetwork],
}
