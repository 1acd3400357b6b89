"""The map of objects that `segment` writes beside a map of classes."""

import json
from pathlib import Path

from hmfseg.errors import InputError
from hmfseg.io.folders import stem_of
from hmfseg.io.images.stored import StoredImage
from hmfseg.io.labels.conforming import conform_mask
from hmfseg.io.labels.map_metadata import read_map_metadata
from hmfseg.io.labels.opening import AS_LABELS
from hmfseg.io.opening import open_stored


def objects_beside(path: Path, labels: StoredImage) -> StoredImage | None:
    """Open `DIR/objects/day1/a.tif` if `segment` wrote it with the class map `DIR/day1/a.png`."""
    metadata = read_map_metadata(labels)
    if not metadata or metadata.kind != "labels":
        return None
    own = path.absolute().with_name(stem_of(path) + ".tif")
    for folder in own.parents:
        if (file := folder / "objects" / own.relative_to(folder)).is_file():
            objects = open_stored(file, overrides=AS_LABELS)
            if (theirs := read_map_metadata(objects)) and theirs.kind == "objects":
                return conform_mask(labels, objects)
    return None


def changed_error(objects: StoredImage, labels: StoredImage) -> InputError:
    """Return the error for a map of objects that no longer goes with its map of classes."""
    return InputError(
        f"{objects.name}: has objects where {labels.name} has none, so one has changed; "
        "segment the image again, or give the folder of objects alone"
    )


def found_in_volumes(objects: StoredImage) -> bool | None:
    """Tell whether a model numbered a map's objects in 3D. Return None if none of ours did."""
    in_volumes: bool | None = json.loads(objects.metadata or "{}").get("volumes")
    return in_volumes
