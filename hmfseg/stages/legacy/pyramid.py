"""The features of the networks of format 1."""

from hmfseg.stages.features.pyramid_features import PyramidFeatures


class AbsolutePyramid(PyramidFeatures):
    """The pyramid alone, with no features relative to a block's surroundings."""

    tag = "pyramid"
