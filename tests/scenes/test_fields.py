"""Flat folders in which each field of a plate has a file for each channel."""

import uuid
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hmfseg
from hmfseg.io.bands import find_scenes
from tests.cli.scenes import error_of, read, run, run_json, save, scene
from tests.scenes.ground import opened, pixels_of, save_at

pytestmark = pytest.mark.usefixtures("in_tmp_path")
BANDS, QUICK = ("--combine", "bands"), ("--states", 3, "--block", 8, "--jobs", 1)
WELLS = "A01", "B02", "C03"


@pytest.mark.parametrize(
    ("pattern", "channels", "name"),
    [
        ("{w}_{c}", ["w1", "w2"], "{w}"),
        ("exp_{w}_s1_{c}{guid}", ["w1", "w2"], "exp_{w}_s1"),
        ("{w}_{c}_s1_t1", ["w1DAPI", "w2GFP"], "{w}_s1_t1"),
        ("{w}f01p01-{c}sk1fk1fl1", ["ch1", "ch2"], "{w}f01p01"),
        ("{w}_{c}", ["ch00", "ch01"], "{w}"),
        ("{w}_T0001F001L01A0{n}Z01{c}", ["C01", "C02"], "{w}_T0001F001L01Z01"),
        ("p_{w}f00{c}", ["d0", "d1"], "p_{w}f00"),
        ("{w}_{c}", ["DAPI", "GFP"], "{w}"),
        ("{w} {c} 20x", ["DAPI", "Ki67", "Lamin"], "{w} 20x"),
        ("{c}_{w}", ["dapi", "gfp"], "{w}"),
        ("{w}_{c}", ["c1", "c2", "c10"], "{w}"),
        ("{w}_s1{c}_ORG", ["c1", "c2"], "{w}_s1_ORG"),
        ("{c}-{w}", ["C1", "C2"], "{w}"),
        ("{w}_{c}", ["0000", "0001"], "{w}"),
        ("{w}_{c}", ["0000"], "{w}"),
    ],
)
def test_the_usual_names_give_an_image_for_each_field(pattern, channels, name):
    random = np.random.default_rng(0)
    for well, letters in enumerate(WELLS):
        for n, channel in enumerate(channels):
            stem = pattern.format(
                w=letters, c=channel, n=n + 1, guid=uuid.UUID(bytes=random.bytes(16))
            )
            save(f"plate/{stem}.tif", np.full((2, 3), 10 * well + n, np.uint8))
    save(f"plate/exp_A01_s1_w1_thumb{uuid.UUID(int=1)}.tif", np.ones((1, 1), np.uint8))
    found = find_scenes(["plate"])
    assert [each.stem for each in found] == [name.format(w=well) for well in WELLS]
    for well, each in enumerate(found):
        assert_array_equal(
            pixels_of(each.path, "bands").values[0, 0], 10 * well + np.arange(len(channels))
        )


@pytest.mark.parametrize(
    "stems",
    [
        ["B02_w1", "B02_w2"],
        ["img_0000", "img_0001", "img_0002"],
        ["cycle1_DAPI", "cycle1_CD3", "cycle2_DAPI", "cycle2_CD8"],
        ["ndvi_2020_01", "ndvi_2020_02", "ndvi_2021_01", "ndvi_2021_02"],
        ["C01", "C02", "C03"],
    ],
)
def test_other_folders_stay_one_image(stems):
    for stem in stems:
        save(f"one/{stem}.png", np.ones((2, 3), np.uint8))
    assert [each.stem for each in find_scenes(["one"])] == ["one"]
    assert opened("one", "bands").stored.bands == len(stems)


def test_landsat_scenes_in_one_folder_each_have_their_own_clouds():
    for day in 1, 2:
        for band in "SR_B4", "SR_B5", "ST_B10":
            save_at(f"all/LC08_0{day}_T1_{band}.TIF", np.full((2, 3), day, np.uint16))
        codes = np.where(np.arange(3) == day, 22280, 21824) * np.ones((2, 1))
        save_at(f"all/LC08_0{day}_T1_QA_PIXEL.TIF", codes.astype(np.uint16))
        for colour in "red", "green":
            save_at(f"series/202{day}_{colour}.tif", np.ones((2, 3), np.uint8))
    for day, found in enumerate(find_scenes(["all"]), 1):
        assert found.stem == f"LC08_0{day}_T1"
        assert opened(found.path, "bands").header.channel_names == ("B4", "B5", "B10")
        assert_array_equal(pixels_of(found.path, "bands").valid[0], np.arange(3) != day)
    assert opened("all", "dates").stored.bands == 6
    assert opened("series", "bands").stored.bands == 4


def save_plate(masks="masks/{}.png"):
    for seed, well in enumerate(WELLS):
        image, mask = scene(seed)
        for channel in range(3):
            save(f"plate/{well}_w{channel + 1}.png", image[..., channel])
        save(masks.format(well), mask)


@pytest.mark.parametrize("masks", ["masks/{}.png", "plate/{}_mask.png"])
def test_masks_and_maps_have_the_fields_name(masks):
    save_plate(masks)
    model = run_json("train", "plate", Path(masks).parent, "-o", "m.hmf", *QUICK, *BANDS)
    assert (model["channel_names"], model["training"]["images"]) == (["w1", "w2", "w3"], 3)
    run("segment", "m.hmf", "plate", "-o", "out", *BANDS)
    run("segment", "m.hmf", *Path("plate").glob("B02_w*"), "-o", "one", *BANDS)
    expected = hmfseg.load("m.hmf").segment(scene(1)[0]).labels
    assert_array_equal(read("out/B02.png"), expected)
    assert_array_equal(read("one/B02.png"), expected)


def test_the_channels_of_nnu_net_are_one_volume():
    nibabel = pytest.importorskip("nibabel")
    Path("imagesTr").mkdir(), Path("labelsTr").mkdir()
    for case in range(2):
        image, mask = (np.stack([each] * 4, axis=2) for each in scene(case))
        volumes = {f"imagesTr/x_00{case}_000{n}": image[..., n] for n in range(2)}
        for name, volume in (volumes | {f"labelsTr/x_00{case}": mask}).items():
            nibabel.Nifti1Image(volume, np.diag([1, 1, 3, 1])).to_filename(f"{name}.nii.gz")
    assert run_json("train", "imagesTr", "labelsTr", "-o", "m.hmf", *QUICK, *BANDS)["channels"] == 2
    run("segment", "m.hmf", "imagesTr", "-o", "out", *BANDS)
    labels = nibabel.load("out/x_001.nii.gz")
    assert_array_equal(labels.affine, np.diag([1, 1, 3, 1]))
    assert np.mean(labels.get_fdata() == mask) > 0.9


def test_a_field_that_lacks_a_channel_is_named_and_the_others_go_on(model_file):
    save_plate()
    Path("plate/B02_w1.png").unlink()
    for command in (
        ("train", "plate", "masks", "-o", "m.hmf"),
        ("segment", model_file, "plate", "-o", "out"),
    ):
        assert "the field B02 has no file for the channel w1" in error_of(*command, *BANDS)
    assert {path.name for path in Path("out").glob("*.png")} == {"A01.png", "C03.png"}
