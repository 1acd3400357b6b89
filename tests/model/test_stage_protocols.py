"""New stages plug in through their protocols alone, on single images and on volumes."""

import weakref
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from hmfseg.errors import HmfsegError
from hmfseg.model.pipeline import load
from hmfseg.model.segmenter import Segmenter
from hmfseg.model.tags import STAGES
from hmfseg.pixels import Pixels
from hmfseg.settings import SegmentSettings
from hmfseg.stages.features.moments import Blocks
from hmfseg.stages.protocols import Emission, Evidence, FeatureMaps, Features, Refiner
from hmfseg.stages.refiners.bilinear import Bilinear
from hmfseg.windows import Tile
from tests.volumes.balls import balls

RELEASED = Path(__file__).parents[1] / "formats" / "version2"
IMAGE = np.asarray(Image.open(RELEASED / "image.png"))
VOLUME = balls(9, (20, 24, 32))[0]


@dataclass(frozen=True)
class CornerPixels(Features):
    """A features stage that describes each block by the colour of its first pixel."""

    block: int

    tag = "corner-pixels"
    channels, widths = 3, (3,)
    stride = alignment = property(lambda self: self.block)

    @classmethod
    def read(cls, record):
        return cls(record.integer("block", 1, 64))

    def record(self):
        return {"block": self.block}

    def extract(self, pixels, tile):
        colours = pixels.unit_values()[:: self.block, :: self.block]
        return FeatureMaps(self, [Blocks(colours, np.ones(colours.shape[:2]))], tile, pixels)


def test_a_new_features_stage_is_one_class_and_one_tag(monkeypatch, tmp_path):
    released = replace(load(RELEASED / "single-pixels.hmf"), familiarity=None)
    model = replace(released, segmenter=Segmenter(CornerPixels(2), *released.segmenter.stages[1:]))
    with monkeypatch.context() as patch:
        patch.setitem(STAGES, "features", [*STAGES["features"], CornerPixels])
        model.save(tmp_path / "model.hmf")
        model = load(tmp_path / "model.hmf")
    enlarged = IMAGE.repeat(2, axis=0).repeat(2, axis=1)
    expected = released.segment(IMAGE).labels
    assert len(np.unique(expected)) > 1
    assert_array_equal(model.segment(enlarged).labels, expected.repeat(2, 0).repeat(2, 1))
    with pytest.raises(HmfsegError, match="tag"):
        load(tmp_path / "model.hmf")


@dataclass(frozen=True, eq=False)
class WithActivations(Emission):
    """Its hidden activations are the pixels of the plane, so a test can tell whose they are."""

    inner: Emission
    features_made: list

    classes = property(lambda self: self.inner.classes)

    def evidence(self, maps):
        self.features_made.append(weakref.ref(maps.levels[0].features))
        return Evidence(maps, self.inner.log_likelihoods(maps), maps.pixels.values[..., 0].copy())


@dataclass(frozen=True, eq=False)
class ReadsActivations(Refiner):
    features_made: list
    seen: list

    def keep(self, evidence):
        return Evidence(evidence.maps.only(), (), evidence.hidden)

    def refine(self, evidence, posterior, core, settings):
        assert sum(each() is not None for each in self.features_made) <= 1
        assert_array_equal(evidence.hidden, evidence.maps.pixels.values[..., 0])
        assert evidence.maps.planes.shape == evidence.hidden.shape
        self.seen.append(evidence.hidden)
        return Bilinear().refine(evidence, posterior, core, settings)


@pytest.mark.parametrize("rule", ["global", "closest"])
@pytest.mark.parametrize("image", [VOLUME, VOLUME[7]], ids=["volume", "plane"])
def test_a_refiner_gets_the_activations_of_its_own_plane_and_no_more_is_held(image, rule):
    model = replace(load(RELEASED / "volume-strokes.hmf"), flat=None, familiarity=None)
    plain, made, seen = replace(model.segmenter, refiner=Bilinear()), [], []
    stages = {"emission": WithActivations(plain.emission, made)}
    stages["refiner"] = ReadsActivations(made, seen)
    found = replace(model, segmenter=replace(plain, **stages)).segment(image, rule=rule, jobs=1)
    assert_array_equal(np.squeeze(seen), image)
    expected = replace(model, segmenter=plain).segment(image, rule=rule, jobs=1)
    assert_array_equal(found.probabilities, expected.probabilities)


def test_a_model_of_volumes_with_no_flat_segmenter_takes_an_image_as_one_plane(tmp_path):
    replace(load(RELEASED / "volume-strokes.hmf"), flat=None).save(tmp_path / "model.hmf")
    model, plane = load(tmp_path / "model.hmf"), VOLUME[7]
    # Beyond the ends of a volume its last plane repeats, so equal planes look like a single one.
    alone, stacked = (
        model.segment(each, rule="closest") for each in (plane, np.stack([plane] * 5))
    )
    assert_allclose(alone.probabilities, stacked.probabilities[2], atol=1e-6)
    layered = Pixels(np.dstack([plane] * model.depth.layers))
    expected, _ = model.segmenter.segment(layered, Tile.whole(plane.shape), SegmentSettings())
    assert_array_equal(model.segment(plane).indices, expected.indices)
