"""`--channels`, and a model that picks its own channels by name."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import hmfseg
from hmfseg.errors import InputError, UsageError
from hmfseg.io.opening import open_image
from hmfseg.paint.session import Session
from hmfseg.settings import SegmentSettings
from hmfseg.windows import Window
from tests.cli.scenes import read, run, save
from tests.io import files

pytestmark = pytest.mark.usefixtures("in_tmp_path")

MASK = files.REGIONS
SIGNAL = (MASK * 80 + files.GREY // 8).astype(np.uint8)
NOISE = files.RGB[..., 1]
QUICK = {"states": 3, "block": 4, "jobs": 1}


def save_named(path, **channels):
    metadata = {"axes": "CYX", "Channel": {"Name": list(channels)}}
    array = np.stack(list(channels.values()))
    save(path, array, ome=True, photometric="minisblack", metadata=metadata)
    return path


def chosen(image, channels):
    overrides = SegmentSettings(channels=channels).overrides
    return open_image(image, overrides=overrides).planes[0].read(Window.whole(files.SHAPE))


def test_a_model_of_one_channel_finds_it_by_name_or_takes_the_one_chosen():
    save_named("images/a.tif", GFP=NOISE, DAPI=SIGNAL), save("masks/a.png", MASK)
    run("train", "images", "masks", "-o", "m.hmf", "--channels", "dapi", "--states", 3)
    model = hmfseg.load("m.hmf")
    expected = model.segment(SIGNAL).labels
    assert (expected == MASK).mean() > 0.9
    save_named("new/b.tif", DAPI=SIGNAL, Cy5=NOISE, GFP=NOISE)
    run("segment", "m.hmf", "new", "-o", "out")
    assert_array_equal(read("out/b.tif"), expected)

    other = save_named("c.tif", GFP=NOISE, Hoechst=SIGNAL)
    with pytest.raises(InputError, match=r"no channel named 'DAPI'.*channels= chooses"):
        model.segment(other)
    for channels in "Hoechst", 2, [np.int64(2)]:
        assert_array_equal(model.segment(other, channels=channels).labels, expected)
    assert model.score(other, channels=2) == model.score(SIGNAL)

    run("segment", "m.hmf", "new", "-o", "out", "--channels", "Cy5", "--resume")
    assert (read("out/b.tif") == MASK).mean() < 0.6


def test_arrays_and_volumes_train_on_the_channels_chosen():
    image = np.dstack([NOISE, NOISE, SIGNAL, NOISE, NOISE])
    expected = hmfseg.train(SIGNAL, MASK, **QUICK).segment(SIGNAL).labels
    model = hmfseg.train(image, MASK, channels=3, **QUICK)
    assert_array_equal(model.segment(image, channels="3").labels, expected)
    model.save("m.hmf")
    for same in image, SIGNAL:  # it remembers which of five to take
        assert_array_equal(hmfseg.load("m.hmf").segment(same).labels, expected)
    with pytest.raises(InputError, match="has 6 channels"):
        model.segment(np.dstack([image, NOISE]))
    stack = np.stack([image] * 5), np.stack([MASK] * 5)
    assert files.training_set(*stack, channels="3,1", pixel_size="1,1,1um").channels == 2


def test_a_number_counts_from_one_unless_only_a_name_fits():
    path = save_named("x.tif", **{"488": SIGNAL, "1": NOISE, "T PMT": files.GREY})
    assert_array_equal(chosen(path, "t  pmt, 488").values, np.dstack([files.GREY, SIGNAL]))
    assert_array_equal(chosen(path, "1").values[..., 0], SIGNAL)
    for channels, message in ("0", "counts from 1"), ("4", "3 'T PMT'"), ("1,488", "twice"):
        with pytest.raises(InputError, match=message):
            chosen(path, channels)
    for channels in "", "1,,2", [], 1.5, [None]:
        with pytest.raises(UsageError, match="names or numbers"):
            chosen(path, channels)


def test_the_channels_of_a_picture_are_its_colours_and_its_gaps_stay():
    files.paletted(MASK).save("palette.png")
    assert_array_equal(chosen("palette.png", "3,1").values, files.COLOURS[MASK][..., [2, 0]])
    Image.fromarray(np.dstack([files.RGB, (MASK > 0) * np.uint8(255)])).save("alpha.png")
    for image in "alpha.png", read("alpha.png"):
        pixels = chosen(image, 2)
        assert_array_equal(pixels.values[..., 0], NOISE)
        assert_array_equal(pixels.valid, MASK > 0)
    infrared = np.dstack([files.RGB, SIGNAL])
    assert_array_equal(chosen(infrared, "1,2,3").values, files.RGB)
    assert_array_equal(chosen(infrared, "4").values[..., 0], SIGNAL)


def test_the_painter_shows_and_passes_on_the_channels_chosen():
    save_named("images/a.tif", GFP=NOISE, DAPI=SIGNAL)
    with Session("images", "strokes", "m.hmf", pause=None, channels=["DAPI"]) as session:
        assert session.scribbles.stored(0).header.channel_names == ("DAPI",)
        assert session.segment_command().endswith("--channels=DAPI")
