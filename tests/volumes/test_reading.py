import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.ndimage import gaussian_filter

from hmfseg.io.arrays import stored_volume
from hmfseg.io.images.input_spec import InputSpec
from hmfseg.io.images.planes import ImageFile
from hmfseg.io.images.volume import DepthSpec, Slab
from hmfseg.io.training_data.reading import read_training_set
from hmfseg.io.training_data.volume_spec import apparent_step
from hmfseg.pixels import Pixels
from hmfseg.settings import TrainSettings
from hmfseg.stages.features.planes import ColourSpace
from hmfseg.threads import no_progress
from hmfseg.training.held_out import hold_out
from hmfseg.training.patches import read_patches
from hmfseg.training.volumes import layered, layered_colours
from hmfseg.units import Overrides
from hmfseg.windows import Window
from tests.volumes.balls import balls, save_set, save_stack


def kind_of(images, masks):
    return read_training_set(images, masks, TrainSettings(jobs=1)).input_spec


def layers_at(array, place, pixel_size=None):
    planes = ImageFile(stored_volume(array, "v", Overrides.parse(pixel_size))).planes
    plane = InputSpec(depth=DepthSpec(2.0, (1, 3))).in_volume(planes[place], 1)
    return Slab(plane.volume, Window(0, 0, 2, 2)).layered(place)


@pytest.mark.parametrize(
    ("place", "pixel_size", "expected"),
    [
        (10, None, [100, 90, 110, 70, 130]),  # the model's step is assumed
        (1, "1,1,2um", [10, 0, 20, 0, 40]),
        (10, "1,1,1um", [100, 80, 120, 40, 160]),
        (10, "1,1,10um", [100, 98, 102, 94, 106]),
    ],
)
def test_neighbours_lie_as_far_away_as_in_training(place, pixel_size, expected):
    ramp = np.broadcast_to(np.arange(0, 200, 10, np.uint8)[:, None, None], (20, 2, 2))
    assert layers_at(ramp, place, pixel_size).values[0, 0].tolist() == expected


def test_a_gap_in_a_neighbour_takes_the_planes_own_value():
    volume = np.arange(9, dtype="f")[:, None, None] * np.ones((9, 2, 2), "f")
    volume[5, 0, 0] = np.nan
    pixels = layers_at(volume, 4)
    assert pixels.valid is None
    assert pixels.values[0, :, 2].tolist() == [4, 5]


@pytest.mark.parametrize("dtype", ["u1", "u2", "i2"])
def test_layers_give_the_planes_of_a_plain_product(dtype):
    random = np.random.default_rng(0)
    layers = (200 * random.random((10, 7, 21))).astype(dtype)
    pixels = Pixels(np.moveaxis(layers, 0, 2))
    plain = ColourSpace.fit(pixels.sample(99)[:, :2])
    colours = layered_colours(plain, DepthSpec(1, (1, 3)))
    expected = (pixels.unit_values() * 255.0 - colours.centre) @ colours.matrix.T
    found = colours.planes(pixels).values
    assert_allclose(np.moveaxis(found[:, :7, :21], 0, 2), expected, atol=1e-4)
    assert_allclose(found[3, :7, :21], plain.matrix[0] @ _slope(pixels).mT, atol=1e-4)
    assert (found[:, -1, -1] == found[:, 6, 20]).all()


def _slope(pixels):
    values = pixels.unit_values() * 255.0
    return (values[..., 4:6] - values[..., 2:4]) / 2


@pytest.mark.parametrize(("step", "neighbours"), [(0.5, (2, 6, 14)), (4, (1, 3)), (40, ())])
def test_the_spacing_decides_which_planes_are_seen(tmp_path, step, neighbours):
    assert kind_of(*save_set(tmp_path, [balls(0)], step=step)).depth == DepthSpec(step, neighbours)


def test_time_points_and_unrelated_pages_are_no_volume(tmp_path):
    assert kind_of(*save_set(tmp_path / "t", [balls(0)], axes="TYX")).depth is None
    pages = [np.stack([balls(seed)[part][0] for seed in range(8)]) for part in (0, 1)]
    assert kind_of(*save_set(tmp_path / "z", [pages], step=None)).depth is None
    assert kind_of(*pages).depth is None


@pytest.mark.parametrize("step", [1, 3, 6])
def test_an_unstated_step_is_measured(step):
    volume = gaussian_filter(np.random.default_rng(0).standard_normal((60, 128, 128)), 4)
    assert apparent_step(stored_volume(volume[::step], "v")) == pytest.approx(step, rel=0.25)


@pytest.mark.parametrize(
    ("scale", "relative"),
    [
        (lambda image, mask, n: image, False),
        (lambda image, mask, n: (image * (1 + n / 20)).astype("f"), False),
        (lambda image, mask, n: image + 100 * n * mask.astype("u2"), False),  # one class varies
        (lambda image, mask, n: (image * (1 + n / 2)).astype("f"), True),
        (lambda image, mask, n: image.astype("f") + 500 * n, True),
        (lambda image, mask, n: image.astype("f") * 7 if n else image, True),
    ],
)
def test_only_unrelated_scales_make_intensity_relative(scale, relative):
    images, masks = zip(*map(balls, range(3)), strict=True)
    images = list(map(scale, images, masks, range(3)))
    assert kind_of(images, list(masks)).relative == relative


@pytest.mark.parametrize(("gain", "relative"), [(1.5, False), (3, True)])
def test_volumes_without_a_mask_can_show_that_scales_differ(tmp_path, gain, relative):
    images, masks = save_set(tmp_path, [(balls(0)[0].astype("f"), balls(0)[1])])
    save_stack(images / "unpainted.tif", balls(1)[0] * np.float32(gain))
    save_stack(images / "other-channels.tif", np.ones((4, 2, 9, 9), "f"), axes="ZCYX")
    assert kind_of(images, masks).relative == relative
    assert kind_of([images / "0.tif", images / "unpainted.tif"], None).relative == relative


def test_volumes_that_show_different_classes_keep_their_units():
    noise = np.random.default_rng(0).normal(0, 3, (8, 32, 32))
    masks = [np.ones((8, 32, 32), np.uint8) for _ in range(3)]
    masks[0][:, 4:], masks[1][:, 16:], masks[2][:, 28:] = 2, 2, 2
    images = [(20 * mask**3 + noise).astype(np.uint8) for mask in masks]
    settings = TrainSettings(pixel_size="1,1,1um")
    assert not read_training_set(images, masks, settings).input_spec.relative


def held_out_parts(tmp_path, volumes, **options):
    found = read_training_set(*save_set(tmp_path, volumes, **options), TrainSettings())
    patches = read_patches(layered(found, found.input_spec.depth), False, 0, no_progress)
    return hold_out(patches, 2, np.random.default_rng(0))


def test_a_lone_volume_is_tested_on_a_distant_slab(tmp_path):
    training, testing = held_out_parts(tmp_path, [balls(0, (40, 32, 32))])
    assert min(abs(a.plane - b.plane) for a in training for b in testing) == 8


def test_whole_time_points_are_held_out(tmp_path):
    movie = [np.stack([balls(seed)[part] for seed in range(3)]) for part in (0, 1)]
    training, testing = held_out_parts(tmp_path, [movie], axes="TZYX")
    assert (len(training), len(testing)) == (48, 24)
    assert len({patch.plane // 24 for patch in testing}) == 1
