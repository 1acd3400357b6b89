"""Which of a TIFF's series are images of their own, which are planes, and which are thumbnails."""

import logging
import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import tifffile

from hmfseg.io.formats.tiff.checks import check_complete
from hmfseg.io.series_paths import chosen_series, split_series

_SIDE_PICTURE = re.compile(r"(thumbnail|label|macro|overview|map)( ?image)?", re.IGNORECASE)
_RESOLUTION_TAGS = 282, 283

# Without a handler, tifffile's remarks on a damaged file would print beside our one line.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def count_series(file: Path) -> int:
    """Count the images of a TIFF.

    OME declares each one. Elsewhere series that are alike were written a plane at a time.
    """
    with tifffile.TiffFile(file, _multifile=False) as tiff:
        if not tiff.pages.is_multipage or tiff.is_imagej:
            return 1
        if tiff.is_ome and len(re.findall(r"<(?:\w+:)?Pixels\s", str(tiff.ome_metadata))) < 2:
            return 1
        check_complete(str(file), tiff)
        series = _without_side_pictures(tiff)
        return len(series) if series[0].kind == "ome" or not _are_alike(tiff, series) else 1


def series_named(tiff: Any, path: Path) -> list[Any]:
    """Return the series that a path names. The file's own path names all, if they are alike."""
    series = _without_side_pictures(tiff)
    if split_series(path)[1] is None and _are_alike(tiff, series):
        return series
    return [chosen_series(path, series)]


def ome_pixels(tiff: Any, series: Any) -> Any:
    """Return the element of an OME-TIFF that describes a series, or None."""
    return _all_pixels(tiff).get(id(series))


def _all_pixels(tiff: Any) -> dict[int, Any]:
    """Return OME's Pixels elements by the identity of their series."""
    images = ElementTree.fromstring(tiff.ome_metadata).findall("{*}Image") if tiff.is_ome else []
    if len(images) != len(tiff.series):  # some lie in other files
        named = {image.get("Name"): image for image in reversed(images)}
        images = [named.get(series.name, images[0]) for series in tiff.series if images]
    pairs = zip(tiff.series, images, strict=False)
    return {id(series): image.find("{*}Pixels") for series, image in pairs}


def _without_side_pictures(tiff: Any) -> list[Any]:
    """List the series, without overviews, thumbnails and a slide's label."""
    first, *others = (level for series in tiff.series for level in series.levels)
    names = {id(level): series.name for series in tiff.series for level in series.levels}
    kept = [first]
    for series in others:
        page = series.keyframe
        # A later image may have a pyramid too, but a small page after it may be anything.
        above = [first, kept[-1]] if page.is_tiled else [first]
        is_side = _SIDE_PICTURE.fullmatch(names[id(series)]) or any(
            _is_side_page(page, one.keyframe, tiff.is_ome) for one in above
        )
        if not is_side or (series.shape, page.hash) == (first.shape, first.keyframe.hash):
            kept.append(series)
    return kept


def _is_side_page(page: Any, first: Any, is_ome: bool) -> bool:
    if page.is_reduced or page.is_mask or page.is_subifd:
        return True
    factor = first.imagewidth / page.imagewidth
    same_form = abs(first.imagelength / factor - page.imagelength) <= 1.5
    return same_form and not is_ome and factor >= (1.5 if page.is_tiled else 3)


def _are_alike(tiff: Any, series: list[Any]) -> bool:
    """Tell whether series agree in size, type and calibration."""
    described = _all_pixels(tiff) if len(series) > 1 else {}

    def form(one: Any) -> tuple[Any, ...]:
        page, pixels = one.keyframe, described.get(id(one))
        if pixels is None:
            return one.shape, page.hash, *map(page.tags.valueof, _RESOLUTION_TAGS)
        sides = (pixels.get(f"PhysicalSize{key}", "")[:6] for key in ("X", "Y", "XUnit", "YUnit"))
        names = (channel.get("Name") for channel in pixels.iterfind("{*}Channel"))
        return one.shape, page.hash, *sides, *names

    return len(set(map(form, series))) == 1
