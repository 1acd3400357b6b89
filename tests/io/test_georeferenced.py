import socket
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.transform import from_origin
from rasterio.vrt import WarpedVRT
from scipy import ndimage

from hmfseg.errors import InputError
from hmfseg.io.images import collar
from hmfseg.io.images.ground import class_areas
from hmfseg.io.opening import open_image
from hmfseg.units import Overrides
from hmfseg.windows import Window, cut_tiles
from tests.io.files import GREY, RGB, SHAPE, labels_of, read, save, training_set
from tests.io.scenes import UTM, blobs, painted, save_geo

LIT = RGB | 1
LEFT = np.broadcast_to(np.arange(64) < 32, SHAPE)
TILES = {"tiled": True, "blockxsize": 16, "blockysize": 16}
LEAST = float(np.finfo("f").min)


def with_gap(values, fill):
    return np.where(LEFT[..., None], np.array(fill, values.dtype), values)


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (with_gap(LIT.astype("f"), np.nan), {"compress": "LERC", **TILES}),
        (with_gap(LIT.astype("f"), LEAST), {"nodata": LEAST, "sparse_ok": True, **TILES}),
        (with_gap(LIT.astype("u2"), 65535), {"nodata": 65535, "sparse_ok": True, **TILES}),
        (with_gap(LIT.astype("i2"), -1), {"nodata": -1, "sparse_ok": True, "blockysize": 1}),
        (LIT, {"mask": ~LEFT, "compress": "deflate"}),
        (np.dstack([LIT, LIT[..., 1]]), {"mask": ~LEFT}),
    ],
)
@pytest.mark.parametrize("is_internal", [True, False])
def test_gaps_are_gdals(tmp_path, values, options, is_internal):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=is_internal):
        path = save_geo(tmp_path / "x.tif", values, **options)
    pixels = read(path)
    assert_array_equal(pixels.valid, ~LEFT)
    assert_array_equal(pixels.values[~LEFT], values[~LEFT])


@pytest.mark.parametrize("options", [{}, TILES, {"compress": "lzw", "blockysize": 5}])
def test_any_window_of_a_geotiff(tmp_path, options):
    values = np.random.default_rng(0).integers(1, 9999, (300, 200, 5), np.uint16)
    plane = open_image(save_geo(tmp_path / "x.tif", values, **options)).planes[0]
    for tile in cut_tiles(plane.shape, 90, margin=7):
        assert_array_equal(plane.read(tile.padded).values, values[tile.padded.slices])


@pytest.mark.parametrize(("name", "world"), [("x.png", "x.pgw"), ("x.tif", "x.TFW")])
def test_a_world_file_places_a_picture(tmp_path, name, world):
    save(tmp_path / world, b"2\n0\n0\n-3\n101\n198.5\n")
    header = open_image(save(tmp_path / name, RGB)).header
    assert header.grid.transform == (2, 0, 100, 0, -3, 200)
    assert (header.pixel_area, header.area_unit) == (6, "map units2")


@pytest.mark.parametrize(("name", "driver"), [("x.png", "PNG"), ("x.jp2", "JP2OpenJPEG")])
def test_other_formats_carry_a_coordinate_system(tmp_path, name, driver):
    lossless = {"reversible": True, "quality": 100} if name == "x.jp2" else {}
    path = save_geo(tmp_path / name, with_gap(LIT, 0), driver=driver, **lossless)
    assert open_image(path).header.pixel_area == pytest.approx(100, rel=0.002)
    assert_array_equal(read(path).valid, ~LEFT)
    assert_array_equal(read(path).values[~LEFT], LIT[~LEFT])


def test_plain_files_do_not_load_rasterio(tmp_path):
    paths = [str(save(tmp_path / f"x.{suffix}", RGB)) for suffix in ("png", "jpg", "tif")]
    code = (
        "import sys; from hmfseg.io.opening import open_image; "
        f"[open_image(path) for path in {paths}]; sys.exit('rasterio' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def zone(south, north, degrees):
    """Square metres between two parallels on WGS 84, by the closed formula."""
    a, e = 6378137, 0.0818191908426
    sines = np.sin(np.radians([south, north]))
    q = sines / (1 - (e * sines) ** 2) + np.arctanh(e * sines) / e
    return a**2 * (1 - e**2) / 2 * np.radians(degrees) * (q[1] - q[0])


def areas_of(path, indices, tile=1024):
    header, total = open_image(path).header, 0
    for core in (tile.core for tile in cut_tiles(indices.shape, tile)):
        part = indices[core.slices]
        total += class_areas(header, core, part, np.bincount(part.ravel(), minlength=2))
    assert header.area_unit == "m2"
    return total


@pytest.mark.parametrize("tile", [50, 1024])
@pytest.mark.parametrize("west", [-180, 0])
def test_areas_in_degrees_shrink_towards_the_pole(tmp_path, tile, west):
    indices = (np.arange(180) < 30)[:, None].repeat(360, 1).astype(np.uint8)
    path = save_geo(tmp_path / "x.tif", indices, "EPSG:4326", from_origin(west, 90, 1, 1))
    assert_allclose(areas_of(path, indices, tile), [zone(-90, 60, 360), zone(60, 90, 360)], 0.001)


def test_areas_across_a_large_scene_in_web_mercator(tmp_path):
    indices = (np.arange(200) < 100)[:, None].repeat(50, 1).astype(np.uint8)
    path = save_geo(tmp_path / "x.tif", indices, "EPSG:3857", from_origin(0, 1e7, 2e4, 2e4))
    south, middle, north = np.degrees(np.arctan(np.sinh(np.array([6e6, 8e6, 1e7]) / 6378137)))
    width = np.degrees(1e6 / 6378137)
    truth = [zone(south, middle, width), zone(middle, north, width)]
    assert_allclose(areas_of(path, indices), truth, 0.001)


@pytest.mark.parametrize(
    ("crs", "transform", "area"),
    [
        ("EPSG:2264", from_origin(2e6, 7e5, 10, 10), 9.29),  # US feet
        ("EPSG:32633", UTM * UTM.rotation(30), 100),
        ("ESRI:54009", from_origin(-1.8e7, 9e6, 3.6e7 / 64, 1.8e7 / 48), 2.109e11),
        ("+proj=eqc +R=3396190", from_origin(0, 3396190 * np.pi / 3, 10, 10), 50),  # on Mars
        ('LOCAL_CS["site",UNIT["foot",0.3048]]', UTM, 9.29),
    ],
)
def test_the_ground_under_a_pixel(tmp_path, crs, transform, area):
    path = save_geo(tmp_path / "x.tif", GREY, crs, transform)
    indices = np.zeros(SHAPE, np.uint8)
    indices[20:28, 20:40] = 1
    assert areas_of(path, indices)[1] / 160 == pytest.approx(area, rel=0.01)


@pytest.mark.parametrize("seed", range(4))
def test_a_collar_is_the_zeros_joined_to_the_edge(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(collar, "_CHUNK", 32)
    zero = ~blobs(seed, (150, 170), sigma=4).astype(bool)
    zero[0], zero[-1], zero[:, 0], zero[:, -1] = True, False, False, False
    zero[60:66, 60:66], zero[61:65, 61:65] = False, True  # a black lake
    values = np.dstack([~zero, ~zero & (np.arange(170) % 2 == 0)])[..., ::-1].astype(np.uint16)
    top_edge = np.zeros_like(zero)
    top_edge[0] = zero[0]
    expected = ndimage.binary_propagation(top_edge, mask=zero)
    plane = open_image(save_geo(tmp_path / "x.tif", values)).planes[0]
    assert_array_equal(~plane.read(Window.whole(plane.shape)).valid, expected)
    assert_array_equal(~plane.read(Window(0, 9, 70, 99)).valid, expected[:70, 9:99])


def test_black_is_data_in_a_micrograph_and_beside_another_nodata_value(tmp_path):
    assert read(save(tmp_path / "x.tif", with_gap(LIT, 0))).valid is None
    assert (
        read(save_geo(tmp_path / "y.tif", with_gap(LIT, 0).astype("i2"), nodata=-1)).valid is None
    )


def test_the_nodata_option_overrules_the_tag_and_the_guess(tmp_path):
    def valid(path, nodata):
        plane = open_image(path, overrides=Overrides.parse(nodata=nodata)).planes[0]
        return plane.read(Window.whole(SHAPE)).valid

    assert valid(save_geo(tmp_path / "collar.tif", with_gap(LIT, 0)), "none") is None
    tagged = save_geo(tmp_path / "tagged.tif", with_gap(LIT, 2), nodata=2)
    assert valid(tagged, "none") is None
    assert valid(tagged, 4) is None
    assert_array_equal(valid(save(tmp_path / "x.png", with_gap(LIT, 4)), "4"), ~LEFT)


@pytest.mark.parametrize("is_a_class", [True, False])
def test_a_class_painted_on_the_zeros_makes_them_data(tmp_path, is_a_class):
    mask = np.where(LEFT, 0, 1 + blobs(0, SHAPE) if is_a_class else blobs(0, SHAPE))
    image = save_geo(tmp_path / "x.tif", with_gap(LIT, 0))
    found = training_set(image, save(tmp_path / "m.png", mask.astype(np.uint8)))
    assert (found.examples[0].image().read(Window.whole(SHAPE)).valid is None) == is_a_class


def vrt(path, source, relative=1, element="SourceFilename"):
    band = f'<{element} relativeToVRT="{relative}">{source}</{element}><SourceBand>2</SourceBand>'
    text = (
        '<VRTDataset rasterXSize="64" rasterYSize="48">'
        + "".join(
            f'<VRTRasterBand dataType="Byte" band="{number}"><SimpleSource>{band}</SimpleSource>'
            "</VRTRasterBand>"
            for number in (1, 2)
        )
        + "</VRTDataset>"
    )
    return save(path, text.encode())


def test_a_vrt_of_local_files_is_an_image(tmp_path):
    scene = save_geo(tmp_path / "tiles/x.tif", with_gap(LIT, 2), nodata=2)
    rasterio.shutil.copy(scene, tmp_path / "copy.vrt", driver="VRT")
    with rasterio.open(scene) as source, WarpedVRT(source) as warped:
        rasterio.shutil.copy(warped, tmp_path / "warped.vrt", driver="VRT")
    for name in ("copy.vrt", "warped.vrt"):
        assert open_image(tmp_path / name).header.grid.transform == tuple(UTM)[:6]
        assert_array_equal(read(tmp_path / name).valid, ~LEFT)
    nested = vrt(tmp_path / "nested.vrt", "copy.vrt")
    assert_array_equal(read(nested).values[~LEFT][:, 0], LIT[~LEFT][:, 1])


def test_a_vrt_with_a_bad_source_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"gone\.tif is missing"):
        open_image(vrt(tmp_path / "a.vrt", "gone.tif"))
    with pytest.raises(InputError, match="circle"):
        open_image(vrt(tmp_path / "b.vrt", "b.vrt"))
    save(tmp_path / "x.tif", save(tmp_path / "x.tif", RGB).read_bytes()[:5000])
    with pytest.raises(InputError, match=r"x\.tif: is truncated"):
        open_image(vrt(tmp_path / "c.vrt", "x.tif"))


@pytest.fixture
def address(monkeypatch):
    """Of a server on this machine, which nothing may connect to."""
    monkeypatch.setenv("GDAL_HTTP_TIMEOUT", "1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"http://127.0.0.1:{server.getsockname()[1]}/x.tif"
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize("form", ["{}", "/vsicurl/{}", "/vsizip//vsicurl/{}/a.tif", "WMS:{}"])
@pytest.mark.parametrize("element", ["SourceFilename", "sourcefilename"])
def test_a_vrt_never_reaches_the_network(tmp_path, address, form, element):
    inner = vrt(tmp_path / "inner.tif", form.format(address), 0, element)
    for path in (inner, vrt(tmp_path / "outer.vrt", "inner.tif")):
        with pytest.raises(InputError, match="only local files"):
            read(path)


def test_a_service_or_a_mask_file_never_reaches_the_network(tmp_path, address):
    service = f"<GDAL_WMTS><GetCapabilitiesUrl>{address}</GetCapabilitiesUrl></GDAL_WMTS>"
    save(tmp_path / "service.xml", service.encode())
    with pytest.raises(InputError, match="is not a TIFF"):
        read(vrt(tmp_path / "x.vrt", "service.xml"))
    vrt(tmp_path / "y.tif.msk", f"/vsicurl/{address}", 0)
    with pytest.raises(InputError, match="is not a TIFF"):
        read(save(tmp_path / "y.tif", RGB))


@pytest.mark.parametrize("prefix", ["", "/vsicurl/"])
def test_an_address_in_metadata_never_reaches_the_network(tmp_path, address, prefix):
    save(tmp_path / "x.tif", np.tile(RGB, (4, 4, 1)))
    overviews = f'<Metadata domain="OVERVIEWS"><MDI key="OVERVIEW_FILE">{prefix}{address}</MDI>'
    metadata = f"<SRS>{address}</SRS>{overviews}</Metadata>"
    save(tmp_path / "x.tif.aux.xml", f"<PAMDataset>{metadata}</PAMDataset>".encode())
    shrinking = (
        '<SrcRect xOff="0" yOff="0" xSize="256" ySize="192"/>'
        '<DstRect xOff="0" yOff="0" xSize="64" ySize="48"/></SimpleSource>'
    )
    text = vrt(tmp_path / "x.vrt", "x.tif").read_text().replace("</SimpleSource>", shrinking)
    save(
        tmp_path / "x.vrt",
        text.replace("</VRTDataset>", f"<SRS>{address}</SRS></VRTDataset>").encode(),
    )
    for name in ("x.tif", "x.vrt"):
        with suppress(InputError):
            read(tmp_path / name)


LAND = blobs(1, (120, 150))


@pytest.mark.parametrize("crs", ["EPSG:32633", "EPSG:32632", "EPSG:4326"])
@pytest.mark.parametrize("finer", [1, 3])
def test_a_mask_is_aligned_by_its_coordinates(tmp_path, crs, finer):
    image = save_geo(tmp_path / "x.tif", painted(LAND[:, :120]))
    fine = np.kron(LAND[:, 30:], np.ones((finer, finer), np.uint8))
    place = UTM * UTM.translation(30, 0) * UTM.scale(1 / finer)
    mask = save_geo(tmp_path / "m.tif", fine, transform=place, nodata=255)
    if crs != "EPSG:32633":
        with rasterio.open(mask) as source, WarpedVRT(source, crs=crs) as warped:
            mask = tmp_path / "warped.tif"
            rasterio.shutil.copy(warped, mask)
    labels = labels_of(training_set(image, mask).examples[0])
    assert (labels[:, :29] == 255).all()
    right = np.mean(labels[:, 30:] == LAND[:, 30:120])
    assert right >= (1 if crs == "EPSG:32633" else 0.96)


def test_a_mask_from_elsewhere_is_refused(tmp_path):
    mask = save_geo(tmp_path / "m.tif", LAND, transform=UTM * UTM.translation(500, 0))
    with pytest.raises(InputError, match="lies outside"):
        training_set(save_geo(tmp_path / "x.tif", painted(LAND)), mask)
