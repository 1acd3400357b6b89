"""Masks as napari and other painters save them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

from hmfseg.errors import InputError
from tests.io.files import labels_of, save, training_set
from tests.io.scenes import blobs, painted

TRUTH = blobs(0, (80, 96))


def strokes_on(truth):
    return np.where(np.arange(len(truth))[:, None] % 16 == 5, truth + 1, 0).astype(np.uint8)


STROKES = strokes_on(TRUTH)


def folders(tmp_path, **options):
    return training_set(tmp_path / "images", tmp_path / "masks", **options)


@pytest.mark.filterwarnings("ignore:.*stored as RGB:DeprecationWarning")
@pytest.mark.parametrize("channels", [2, 3, 4, 5])
@pytest.mark.parametrize("depth", [(), (3,)])
@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
def test_a_layer_with_a_plane_for_each_channel_is_one_mask(tmp_path, channels, depth, dtype):
    image = np.broadcast_to(painted(TRUTH), (*depth, channels, *TRUTH.shape))
    save(tmp_path / "images/a.tif", image, imagej=True, metadata={"axes": "ZCYX"[-image.ndim :]})
    layer = np.zeros(image.shape, dtype)
    last = layer[-1] if depth else layer
    last[0, :40], last[-1, 40:] = STROKES[:40], STROKES[40:]
    last[1, 5, :3] = 3 - STROKES[5, :3]
    save(tmp_path / "masks/a - Labels.tif", layer, compression="zlib")
    expected = STROKES - 1
    expected[5, :3] = 255
    *others, example = folders(tmp_path, unlabelled=0).examples
    assert_array_equal(labels_of(example), expected)
    assert all((labels_of(other) == 255).all() for other in others)


def test_a_colour_mask_stored_band_by_band_is_not_merged(tmp_path):
    planar = {"photometric": "rgb", "planarconfig": "separate"}
    save(tmp_path / "images/a.tif", np.stack([painted(TRUTH)] * 3), **planar)
    save(tmp_path / "masks/a.tif", np.stack([TRUTH * 255, (1 - TRUTH) * 200, 0 * TRUTH]), **planar)
    assert set(folders(tmp_path).classes.names) == {"#ff0000", "#00c800"}


def turned(array, orientation):
    picture = Image.fromarray(array)
    picture.getexif()[274] = orientation
    return np.asarray(ImageOps.exif_transpose(picture))


def save_turned(path, array, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    save(path, array, exif=exif)


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("columns", [80, 96])
def test_each_mask_is_read_the_way_that_fits(tmp_path, orientation, columns):
    strokes = STROKES[:, :columns]
    for name, mask in (("as-stored", strokes), ("upright", turned(strokes, orientation))):
        save_turned(tmp_path / f"images/{name}.jpg", painted(TRUTH[:, :columns]), orientation)
        save(tmp_path / f"masks/{name}.tif", mask)
    for example in folders(tmp_path, unlabelled=0).examples:
        assert_array_equal(labels_of(example), turned(strokes - 1, orientation))


def test_a_mask_that_fits_either_way_is_settled_by_the_others_or_refused(tmp_path):
    halves = (np.arange(80) < 40)[:, None].repeat(96, 1).astype(np.uint8)
    save_turned(tmp_path / "images/a.jpg", painted(halves), 3)
    save(tmp_path / "masks/a.png", halves)
    with pytest.raises(InputError, match="EXIF orientation"):
        folders(tmp_path)
    save(tmp_path / "images/b.png", painted(TRUTH)), save(tmp_path / "masks/b.png", TRUTH)
    assert_array_equal(labels_of(folders(tmp_path).examples[0]), 1 - halves)


def test_a_mask_with_an_orientation_of_its_own_is_believed(tmp_path):
    save_turned(tmp_path / "images/a.jpg", painted(TRUTH), 3)
    save_turned(tmp_path / "masks/a.png", TRUTH, 1)
    assert_array_equal(labels_of(folders(tmp_path).examples[0]), TRUTH)


def stack_of(tmp_path, masks, **options):
    for folder, array in (("images", painted(masks)), ("masks", masks)):
        save(tmp_path / folder / "a.tif", array, imagej=True, metadata={"axes": "ZYX"})
    found = folders(tmp_path, **options)
    left_out = [e.plane for e in found.examples if (labels_of(e) == 255).all()]
    return left_out, {row.value: row.share for row in found.classes.reading}


@pytest.mark.parametrize("painted_planes", [[0, 4, 8], [4], [0, 1, 2], [0, 1, 2, 3, 5, 6, 7, 8]])
def test_unpainted_planes_are_left_out(tmp_path, painted_planes):
    masks = np.array([blobs(z, (40, 40), 3) * (z in painted_planes) for z in range(9)])
    left_out, shares = stack_of(tmp_path, masks)
    assert left_out == sorted(set(range(9)) - set(painted_planes))
    assert shares["planes of all 0"] == pytest.approx(len(left_out) / 9)
    assert stack_of(tmp_path, masks, unlabelled="none")[0] == []


def test_the_empty_planes_around_an_object_are_background(tmp_path):
    ball = np.linalg.norm(np.indices((21, 21, 21)) - 10, axis=0) < 6
    left_out, shares = stack_of(tmp_path, ball.astype(np.uint8))
    assert (left_out, set(shares)) == ([], {"0", "1"})
