"""Every stage that a model file can name."""

from typing import Any

from hmfseg.emissions.committee import Committee
from hmfseg.emissions.gaussian import GaussianEmission
from hmfseg.emissions.network import PyramidNetwork
from hmfseg.emissions.pretrained import TwoOpinions
from hmfseg.features.moments import MomentFeatures
from hmfseg.features.pretrained.stage import PretrainedFeatures
from hmfseg.features.pyramid_features import PyramidFeatures
from hmfseg.features.relative import RelativeFeatures
from hmfseg.priors.borders import BorderPrior
from hmfseg.priors.contrast import ContrastPrior
from hmfseg.priors.tied import TiedPrior
from hmfseg.priors.volume import VolumePrior
from hmfseg.refiners.bilinear import Bilinear
from hmfseg.refiners.expert import PixelExpert
from hmfseg.refiners.network import PixelNetwork
from hmfseg.refiners.whole_blocks import WholeBlocks

STAGES: dict[str, list[Any]] = {
    "features": [MomentFeatures, PyramidFeatures, RelativeFeatures, PretrainedFeatures],
    "emission": [GaussianEmission, PyramidNetwork, Committee, TwoOpinions],
    "prior": [TiedPrior, ContrastPrior, BorderPrior, VolumePrior],
    "refiner": [WholeBlocks, Bilinear, PixelNetwork, PixelExpert],
}
