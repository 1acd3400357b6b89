"""Files of shapes, written as their programs write them, and the masks that they give."""

import json
from pathlib import Path

import numpy as np
import shapely
from pyogrio import raw
from rasterio.warp import transform_geom
from roifile import ROI_TYPE, ImagejRoi, roiwrite

from hmfseg.io.training_data.reading import read_training_set
from hmfseg.settings import TrainSettings
from hmfseg.windows import Window
from tests.cli.scenes import save


def blank(*paths, shape=(40, 60)):
    for path in paths:
        save(path, np.random.default_rng(0).integers(0, 255, shape, np.uint8))


def save_json(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(content))


def on_utm(shape):
    """From the pixels of `tests.io.scenes.save_geo` to its map."""
    return shapely.transform(shape, lambda points: points * (10, -10) + (500_000, 5_000_000))


def save_layer(path, shapes, crs="EPSG:32633", **columns):
    """`shapes` are in pixels."""
    moved = [shapely.geometry.shape(transform_geom("EPSG:32633", crs, on_utm(s))) for s in shapes]
    cells = [np.array(c, object if isinstance(c[0], str) else None) for c in columns.values()]
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    kind = "Unknown" if len({shape.geom_type for shape in moved}) > 1 else moved[0].geom_type
    raw.write(str(path), shapely.to_wkb(moved), cells, list(columns), crs=crs, geometry_type=kind)


def feature(shape, **properties):
    return {"type": "Feature", "geometry": shape.__geo_interface__, "properties": properties}


def save_labelme(path, *shapes, size=(40, 60)):
    listed = [{"label": label, "shape_type": kind, "points": at} for label, kind, at in shapes]
    save_json(path, {"shapes": listed, "imageHeight": size[0], "imageWidth": size[1]})


def coco(*annotations):
    images = [
        {"id": number, "file_name": f"C:\\photos\\{name}.jpg", "height": 40, "width": 60}
        for number, name in enumerate(["a", "empty", "elsewhere"])
    ]
    classes = [{"id": 0, "name": "cat"}, {"id": 5, "name": "dog"}]
    listed = [{"image_id": 0, "category_id": 0} | one for one in annotations]
    blank("images/a.png", "images/empty.png")
    save_json("coco.json", {"images": images, "categories": classes, "annotations": listed})
    return "images", "coco.json"


def rois(path, *listed):
    boxes = [
        {"roitype": ROI_TYPE.RECT, "left": 10 * i, "top": 0, "right": 10 * i + 5, "bottom": 4}
        for i in range(len(listed))
    ]
    Path(path).unlink(missing_ok=True)
    made = [ImagejRoi(**own | more) for own, more in zip(boxes, listed, strict=True)]
    roiwrite(path, made, name=[f"{i}.roi" for i in range(len(made))])
    return path


def training_set(images, masks, **options):
    return read_training_set(images, masks, TrainSettings(jobs=1, **options))


def names(images, masks, **options):
    """For each plane, the class name at each pixel. Windows must agree with the whole."""
    found = training_set(images, masks, **options)
    table, planes = np.array([*found.classes.names, *[""] * 256]), []
    for example in found.examples:
        whole = example.labels().read(Window.whole(example.shape))
        for part in (Window(7, 11, 23, 29), Window(0, 13, 12, 14), Window(17, 0, *example.shape)):
            assert np.array_equal(example.labels().read(part), whole[part.slices])
        planes.append(table[whole])
    return planes


def counts(plane):
    return dict(zip(*(part.tolist() for part in np.unique(plane, return_counts=True)), strict=True))
