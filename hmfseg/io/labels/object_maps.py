"""Finding the map of objects that `segment` writes beside a map of classes."""

import json
from pathlib import Path

from hmfseg.io.folders import FoundFile
from hmfseg.io.images.stored import StoredImage
from hmfseg.io.labels.pairing import map_metadata_of


def object_map_of(label_map: Path) -> Path | None:
    """Return DIR/objects/day1/a.tif for DIR/day1/a.png, if hmfseg wrote such a map."""
    path = label_map.absolute()
    stem = FoundFile(path, Path(path.name)).stem
    for folder in path.parents:
        for suffix in ".tif", ".ome.tif":
            twin = folder / "objects" / path.relative_to(folder).with_name(stem + suffix)
            if twin.is_file() and (metadata := map_metadata_of(twin)):
                return twin if metadata.kind == "objects" else None
    return None


def is_by_plane(objects: StoredImage) -> bool:
    """Tell whether a map says that its objects were found in each plane alone."""
    return json.loads(objects.metadata or "{}").get("volumes") is False
