"""Images of several files in a batch: resuming, clusters, painting and measuring."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hmfseg
from tests.cli.scenes import contents, error_of, run, run_json, save, scene
from tests.paint.drawing import draw, open_session, share, stripes
from tests.scenes.ground import save_at
from tests.scenes.test_missing_bands import seasons
from tests.scenes.test_mosaic import MOSAIC, QUICK, cut

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.mark.parametrize("output", ["out", "in/maps", "in"])
@pytest.mark.parametrize(
    ("combine", "pattern"),
    [("mosaic", "{s}/x_B{c}"), ("dates", "{s}/x_B{c}"), ("bands", "A0{s}_B{c}")],
)
def test_resume_notices_a_changed_file_but_not_its_own_maps(combine, pattern, output):
    def write(part, band, seed):
        save_at(f"in/{pattern.format(s=part, c=band)}.tif", scene(seed)[0][..., band])

    for part, band in np.ndindex(2, 3):
        write(part, band, part)
    run("train", "in", "--classes", 2, "--block", 8, "-o", "m.hmf", "--combine", combine)

    def skipped():
        command = "segment", "m.hmf", "in", "-o", output, "--resume", "--combine", combine
        return run_json(*command)["images"][-1]["skipped"]

    assert [skipped(), skipped()] == [False, True]
    write(1, 2, 5)
    assert [skipped(), skipped()] == [False, True]


def test_a_map_never_replaces_one_of_its_scenes(model_file):
    cut(scene(0)[0]), save_at("site/site.tif", scene(0)[0])
    line = error_of("segment", model_file, "site", "-o", "site", "--overwrite", *MOSAIC)
    assert "site.tif: is an input" in line


def test_a_cluster_and_other_tiles_give_the_same_map_of_a_cloudy_mosaic():
    distributed = pytest.importorskip("distributed")
    from tests.batch.test_cluster import ON_LOOPBACK

    series, mask, clouds = seasons(0)
    cloudy = np.where(clouds, np.nan, series).astype("f4")
    for number in range(6):
        save_at(f"site/{number}.tif", cloudy, 10 * number, 90 * number)
    save_at("mask.tif", mask)
    run("train", "site", "mask.tif", "-o", "m.hmf", *QUICK, *MOSAIC)
    command = "segment", "m.hmf", "site", "--tile", 256, *MOSAIC, "-o"
    run(*command, "here")
    with distributed.LocalCluster(n_workers=1, processes=False, **ON_LOOPBACK) as cluster:
        run(*command, "there", "--scheduler", cluster.scheduler.address)
    assert contents("here") == contents("there")


def test_measure_reads_the_images_of_mosaics_and_fields():
    image, mask = scene(0)
    cut(image), save_at("maps/site.tif", mask)
    for well, channel in np.ndindex(2, 3):
        save(f"plate/A0{well}_w{channel}.tif", image[..., channel])
    save("wells/A01.png", mask)
    expected = hmfseg.measure(mask, images=image).objects["mean_2"]
    found = hmfseg.measure("maps", images="site", combine="mosaic").objects
    assert_allclose(found["mean_2"], expected)
    assert_allclose(
        hmfseg.measure("wells", images="plate", combine="bands").objects["mean_w1"], expected
    )


@pytest.mark.parametrize(
    ("combine", "strokes"),
    [("mosaic", "images.tif"), ("dates", "images.tif"), ("bands", "A01.tif")],
)
def test_the_painter_learns_under_clouds_and_train_reads_its_strokes(combine, strokes):
    image = stripes()[0].astype("f4")
    image[:40, :, 0] = np.nan
    if combine == "mosaic":
        cut(image, "images")
    for part, band in np.ndindex(2, 3) if combine != "mosaic" else ():
        name = f"{part}/x_B{band}" if combine == "dates" else f"A0{part + 1}_B{band}"
        save_at(f"images/{name}.tif", image[..., band])
    with open_session(combine=combine) as session:
        draw(session, 1)
        draw(session, 2)
        assert min(share(session, 1, 1), share(session, 2, 2)) > 0.9
    assert Path("strokes", strokes).exists()
    run("train", "images", "strokes", "-o", "m.hmf", *QUICK, "--combine", combine)
