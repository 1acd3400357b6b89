"""A VRT or a sidecar is read only where all of it is known to be local."""

import pytest
import rasterio
import rasterio.shutil
from rasterio.control import GroundControlPoint
from rasterio.vrt import WarpedVRT

from hmfseg.errors import InputError
from tests.io.files import RGB, read, save
from tests.io.scenes import save_geo
from tests.io.test_georeferenced import address, vrt  # noqa: F401


def warped(folder, source=None, **options):
    with (
        rasterio.open(source or save_geo(folder / "x.tif", RGB, nodata=0)) as file,
        WarpedVRT(file, crs="EPSG:4326", **options) as virtual,
    ):
        rasterio.shutil.copy(virtual, folder / "w.vrt", driver="VRT")
    return folder / "w.vrt"


def test_what_gdal_writes_is_read(tmp_path):
    assert read(warped(tmp_path, resampling=1)).values.any()
    points = [GroundControlPoint(r, c, c / 1e3, -r / 1e3) for r, c in ((0, 0), (0, 64), (48, 0))]
    placed = save_geo(tmp_path / "12:00 é.tif", RGB, "EPSG:4326", None, gcps=points)
    assert read(warped(tmp_path, placed)).values.any()
    with rasterio.open(placed, "r+") as file:
        file.update_tags(licence="https://example.org")
        file.build_overviews([2])
    rasterio.shutil.copy(placed, tmp_path / "c.vrt", driver="VRT")
    text = (tmp_path / "c.vrt").read_bytes().replace(b"<SimpleS", b"<!-- a note --><SimpleS")
    assert (read(save(tmp_path / "c.vrt", b'<?xml version="1.0"?>\n' + text)).values == RGB).all()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("<SourceSRS>", "<SourceSRS>{}</SourceSRS><SourceSRS>"),
        ("<TargetSRS>", "<targetsrs> {}</targetsrs><TargetSRS>"),
        ("<SourceSRS>", "<SourceSRS><![CDATA[{}]]></SourceSRS><SourceSRS>"),
        ("<SourceSRS>", "<SourceSRS>/vsicurl/{}</SourceSRS><SourceSRS>"),
        ("<SourceSRS>", "<SourceSRS>+proj=longlat +nadgrids={}</SourceSRS><SourceSRS>"),
        ("<ReprojectionTransformer>", '<ReprojectionTransformer SourceSRS="{}">'),
        ("<GDALWarpOptions>", '<GDALWarpOptions SourceDataset="/vsicurl/{}">'),
        ("<GDALWarpOptions>", "<GDALWarpOptions><DestinationDataset>{}</DestinationDataset>"),
        ("<BandList>", '<OpenOptions><OOI key="ROOT_PATH">{}</OOI></OpenOptions><BandList>'),
        ("<GDALWarpOptions>", "<VerticalShiftGrids Grids='{}'/><GDALWarpOptions>"),
    ],
)
def test_an_address_in_any_place_is_refused(tmp_path, address, old, new):  # noqa: F811
    path = warped(tmp_path)
    path.write_text(path.read_text().replace(old, new.format(address)))
    with pytest.raises(InputError, match="local"):
        read(path)


OVERVIEWS = '<Metadata domain="OVERVIEWS"><MDI key="&#79;VERVIEW_FILE">{}</MDI></Metadata>'
SERVICE = "<GDAL_WMTS><GetCapabilitiesUrl>{}</GetCapabilitiesUrl></GDAL_WMTS>"


@pytest.mark.parametrize("opened", ["x.tif", "x.vrt"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("x.tif.ovr", SERVICE),
        ("x.tif.msk", SERVICE),
        ("x.aux", "EHFA_HEADER_TAG" + SERVICE),
        ("x.tif.aux.xml", f"<PAMDataset>{OVERVIEWS}</PAMDataset>"),
        ("x.tif.aux.xml", "<PAMDataset><SRS>{}</SRS></PAMDataset>"),
        ("x.tif.aux.xml", '<PAMDataset><GCPList Projection="{}"/></PAMDataset>'),
    ],
)
def test_an_address_in_a_sidecar_is_refused(tmp_path, address, opened, name, text):  # noqa: F811
    save_geo(tmp_path / "x.tif", RGB)
    vrt(tmp_path / "x.vrt", "x.tif")
    save(tmp_path / name, text.format(address).encode())
    with pytest.raises(InputError, match=name):
        read(tmp_path / opened)
