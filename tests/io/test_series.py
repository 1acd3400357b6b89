"""Each series of a file is an image, in every command. TIFFs show it without any extra."""

import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

import hmfseg
from hmfseg.errors import InputError
from hmfseg.io.folders import find_images
from hmfseg.io.opening import open_stored
from hmfseg.paint.session import Session
from tests.cli.scenes import read, run, save, scene, summary
from tests.io import files
from tests.paint.drawing import as_train_reads, draw, open_session, stripes

pytestmark = pytest.mark.usefixtures("in_tmp_path")

SHAPES = (64, 96), (48, 48), (64, 96)


def write_series(path, arrays, sides=None, **options):
    Path(path).parent.mkdir(exist_ok=True)
    with tifffile.TiffWriter(path) as tiff:
        for array, side in zip(arrays, sides or [None] * len(arrays), strict=True):
            stated = {"PhysicalSizeX": side, "PhysicalSizeY": side} if side else {}
            tiff.write(array, metadata=stated, **options)


def names(place):
    return [(found.relative.name, found.stem) for found in find_images(place)]


def test_each_series_has_its_own_maps_rows_and_pixel_size(model_file):
    images, masks = zip(*map(scene, range(3), SHAPES), strict=True)
    write_series("images/x.ome.tif", images, [0.5, 2, 0.5])
    run("segment", model_file, "images", "-o", "out")
    model = hmfseg.load(model_file)
    for number, (image, mask) in enumerate(zip(images, masks, strict=True), 1):
        assert_array_equal(read(f"out/x_s{number}.ome.tif"), model.segment(image).labels)
        save(f"masks/x_s{number}_mask.png", mask)
    assert_array_equal(model.segment("images/x.ome.tif#2").labels, read("out/x_s2.ome.tif"))
    areas = {row["image"]: float(row["area"]) / int(row["pixels"]) for row in summary()}
    assert areas == {"x.ome.tif#1": 0.25, "x.ome.tif#2": 4, "x.ome.tif#3": 0.25}

    run("evaluate", "out", "masks", "--images", "images", "--html", "page.html")
    assert Path("page.html").read_text("utf-8").count("data:image") >= 12
    run("measure", "out", "-o", "sizes", "--images", "images")
    assert all(f"x_s{n}" in Path("sizes/objects.csv").read_text("utf-8") for n in (1, 2, 3))
    assert run("score", model_file, "images").output.count("x.ome.tif#") == 3


def test_resume_skips_finished_series_until_their_file_changes(model_file):
    def redone():
        before = {path: path.stat().st_mtime_ns for path in Path("out").glob("*.tif")}
        run("segment", model_file, "x.tif", "-o", "out", "--resume")
        return sorted(
            p.name for p in Path("out").glob("*.tif") if p.stat().st_mtime_ns != before.get(p)
        )

    write_series("x.tif", [scene(0)[0], scene(1, (48, 48))[0]])
    assert redone() == ["x_s1.tif", "x_s2.tif"]
    Path("out/x_s2.tif").unlink()
    assert redone() == ["x_s2.tif"]
    write_series("x.tif", [scene(2)[0], scene(3, (48, 48))[0]])
    assert redone() == ["x_s1.tif", "x_s2.tif"]


def test_masks_pair_with_series_by_name_or_as_series():
    images, masks = zip(*map(scene, range(3), SHAPES), strict=True)
    write_series("images/x.ome.tif", images)
    save("some/x_s2.png", masks[1]), save("some/x_s3.png", masks[2])
    write_series("all/x.ome.tif", masks)
    save("some/y.png", masks[0])  # of an image that is not asked for
    for given, expected in (("images/x.ome.tif", "some"), masks[1:]), (("images", "all"), masks):
        examples = files.training_set(*given).examples
        for example, mask in zip(examples, expected, strict=True):
            assert_array_equal(np.array([3, 7, 200])[files.labels_of(example)], mask)


def test_strokes_are_named_after_their_series():
    write_series("images/x.ome.tif", [stripes(0, (40, 40))[0], stripes(1)[0]])
    with open_session() as session:
        session.open(1)
        draw(session, 1), draw(session, 2)
        painted = session.strokes()
    assert [path.name for path in Path("strokes").glob("*.tif")] == ["x_s2.ome.tif"]
    with open_session() as session:
        assert session.painted_images() == {1}
    assert_array_equal(as_train_reads()[1][0] >= 0, painted > 0)


def test_one_stack_of_labels_may_cover_series_that_are_alike():
    images, masks = zip(*map(scene, range(2)), strict=True)
    write_series("images/x.ome.tif", images)
    save("strokes/x.tif", np.stack(masks), photometric="minisblack")
    examples = files.training_set("images", "strokes").examples
    assert_array_equal(np.array([3, 7, 200])[files.labels_of(examples[1])], masks[1])
    with Session("images", "strokes", "m.hmf", pause=None) as session:
        assert [found.relative.name for found in session.scribbles.images] == ["x.ome.tif"]
        assert session.painting.on(0).counts.sum() >= np.size(masks)


def test_planes_of_a_plain_tiff_stay_a_stack_unless_they_differ():
    write_series("planes.tif", [files.GREY, files.GREY])
    write_series("sizes.tif", [files.GREY, files.GREY[:30], files.GREY])
    with tifffile.TiffWriter("scales.tif") as tiff:
        for dots in 2000, 4000:
            tiff.write(files.GREY, resolution=(dots, dots), resolutionunit="inch")
    assert names("planes.tif") == [("planes.tif", "planes")]
    assert names("sizes.tif") == [(f"sizes.tif#{n}", f"sizes_s{n}") for n in (1, 2, 3)]
    assert open_stored("scales.tif#2").header.pixel_size.across == 6.35


def test_the_pyramids_of_series_are_no_series():
    with tifffile.TiffWriter("x.ome.tif") as tiff:
        for image in files.GREY, files.RGB:
            tiff.write(image, subifds=1, tile=(16, 16))
            tiff.write(image[::2, ::2], subfiletype=1, tile=(16, 16))
    assert names("x.ome.tif") == [("x.ome.tif#1", "x_s1.ome"), ("x.ome.tif#2", "x_s2.ome")]
    assert_array_equal(files.read("x.ome.tif#2").values, files.RGB)


def test_a_number_after_a_name_is_a_series_only_if_no_file_has_that_name():
    save("x.png", files.GREY), write_series("x.tif", [files.GREY, files.RGB])
    Path("x.tif#1").write_bytes(Path("x.png").read_bytes())
    assert open_stored("x.tif#1").header.map_format.name == "PNG"
    for path in "x.tif#3", "x.png#1":
        with pytest.raises(InputError, match="no such series"):
            open_stored(path)


def test_dicom_and_a_missing_extra_get_a_line_each_and_the_batch_goes_on(model_file, monkeypatch):
    monkeypatch.setitem(sys.modules, "bioio_czi", None)
    monkeypatch.setitem(sys.modules, "rsciio", None)
    save("images/x.tif", scene(0)[0])
    Path("images/x.czi").write_bytes(b"ZISRAWFILE".ljust(400, b"\0"))
    Path("images/y.map").write_bytes(bytes(208) + b"MAP ")
    Path("images/script.map").write_text("{}".ljust(208) + "MAP ")
    for name, preamble in ("a.dcm", b"II*\0"), ("IM0001", b""):
        Path("images", name).write_bytes(preamble.ljust(128, b"\0") + b"DICM" + bytes(200))
    lines = run("segment", model_file, "images", "-o", "out", exit_code=1).stderr.splitlines()
    assert sum('pip install ".[microscopy]"' in line for line in lines) == 2
    assert sum("is DICOM" in line for line in lines) == 2
    assert {row["image"] for row in summary()} == {"x.tif"}


PHILIPS = """<?xml version="1.0"?><DataObject ObjectType="DPUfsImport"><Attribute><Array>
<DataObject ObjectType="DPScannedImage">
<Attribute Name="PIM_DP_IMAGE_TYPE">MACROIMAGE</Attribute>
<Attribute Name="DICOM_PIXEL_SPACING">"0.03" "0.03"</Attribute></DataObject>
<DataObject ObjectType="DPScannedImage"><Attribute Name="PIM_DP_IMAGE_TYPE">WSI</Attribute>
<Attribute Name="DICOM_PIXEL_SPACING">"0.00025" "0.00025"</Attribute><Attribute><Array>
<DataObject ObjectType="PixelDataRepresentation">
<Attribute Name="DICOM_PIXEL_SPACING">"0.001" "0.0005"</Attribute></DataObject>
</Array></Attribute></DataObject></Array></Attribute></DataObject>"""


def test_philips_and_ventana_slides_have_a_pixel_size():
    form = {"tile": (16, 16), "metadata": None}
    save("philips.tif", files.RGB, software="Philips DP v1.0", description=PHILIPS, **form)
    assert str(open_stored("philips.tif").header.pixel_size) == "0.5 x 1 um"
    scan = b'<Metadata><iScan Magnification="40" ScanRes="0.2325"/></Metadata>'
    with tifffile.TiffWriter("ventana.bif") as tiff:
        xmp = [(700, 1, len(scan), scan)]
        tiff.write(files.RGB[:20], description="Label Image", extratags=xmp, metadata=None)
        tiff.write(files.RGB, description="level=0 mag=40 quality=90", **form)
        tiff.write(files.RGB[::2, ::2], description="level=1 mag=20 quality=90", **form)
    assert names("ventana.bif") == [("ventana.bif", "ventana")]
    assert str(open_stored("ventana.bif").header.pixel_size) == "0.2325 um"
