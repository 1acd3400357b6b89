"""Shapes as objects: which make one together, which are regions, and a mask of their numbers."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from hmfseg.arrays import Array, Indices
from hmfseg.errors import InputError
from hmfseg.io.folders import FoundFile
from hmfseg.io.images.header import Header
from hmfseg.io.images.stored import Cache, StoredImage
from hmfseg.io.labels.codes import IGNORED, mask_windows
from hmfseg.io.labels.instances import FEWEST_INSTANCES, strokes_error
from hmfseg.io.labels.legends import LegendEntry
from hmfseg.io.labels.pieces import OpenPlane, join
from hmfseg.io.labels.shapes.annotations import Annotation, Layer
from hmfseg.io.labels.shapes.class_values import BACKGROUND, OBJECT, is_background, name_key
from hmfseg.io.labels.shapes.coordinates import PlacedShapes
from hmfseg.io.labels.shapes.rasterize import rasterize_values
from hmfseg.object_metrics import ObjectOverlaps, add_pairs, count_pairs
from hmfseg.windows import Window

_UNLABELLED = LegendEntry(IGNORED, "")
_NUMBER_SHIFT = 32  # a pixel holds its object's number above its class's code
_SMALL_PART = 0.1  # of the images: many objects that all lie in less were drawn in a part alone
_SERIAL = re.compile(r"[\s_#.-]*\d+$")


def is_object(label: LegendEntry | None) -> bool:
    """Tell whether a shape of this class is an object, and neither background nor a gap."""
    return bool(label and label.is_class and (label.value or 0) >= 0 and not is_background(label))


def object_key(annotation: Annotation) -> Hashable:
    """Return what the parts of one object share."""
    return annotation.group or annotation


def as_objects(layers: Sequence[Layer], keep_names: bool) -> list[Layer]:
    """Give annotations the classes that they have as objects, and put what is no object below.

    A region becomes background, and a crowd or a point becomes unlabelled.
    """
    if painted := next((layer for layer in layers if layer.program.has_strokes), None):
        raise strokes_error(painted.path)
    drawn = [one for layer in layers for one in layer.annotations if is_object(one.label)]
    if drawn and all(one.geometry == "points" for one in drawn):
        raise InputError(f"{layers[0].path}: has only points, but --objects needs outlines")
    plain = {} if keep_names else _without_serial_numbers(layers)

    def label_of(one: Annotation) -> LegendEntry | None:
        if one.role == "region":
            return BACKGROUND
        is_vague = one.role == "crowd" or (one.geometry == "points" and is_object(one.label))
        return _UNLABELLED if is_vague else plain.get(one.label, one.label)

    def height(one: Annotation) -> int:
        return ("region", "crowd", None).index(one.role)

    return [
        replace(
            layer,
            annotations=[
                replace(a, label=label_of(a)) for a in sorted(layer.annotations, key=height)
            ],
        )
        for layer in layers
    ]


def _without_serial_numbers(layers: Sequence[Layer]) -> dict[LegendEntry | None, LegendEntry]:
    """Return the class of each name that only counts objects, as `cell 1` and `cell 2` do.

    Such names differ only in a number, and no image has two objects with the same one.
    """
    families: dict[str, dict[LegendEntry, LegendEntry]] = defaultdict(dict)
    repeated = set()
    for layer in layers:
        labels = {object_key(one): (one.label, one.position) for one in layer.annotations}
        for (label, _), count in Counter(labels.values()).items():
            if label and is_object(label) and not (label.name and label.value is not None):
                bare = LegendEntry(None, _SERIAL.sub("", label.name) or OBJECT.name)
                families[name_key(bare)][label] = bare
                if count > 1 and label.name != bare.name:
                    repeated.add(name_key(bare))
    counting = [own for name, own in families.items() if len(own) > 1 and name not in repeated]
    return {label: bare for own in counting for label, bare in own.items()}


def lie_on_background(
    placed: Mapping[FoundFile, Mapping[Layer, PlacedShapes]],
    images: Mapping[FoundFile, StoredImage],
) -> set[FoundFile]:
    """Return the images in which all that is outside the shapes is background, with no --rest.

    That is so unless regions say where the objects were outlined. If the shapes suggest that
    others were left out, this raises an InputError.
    """
    whole, objects, covered, pixels = set(), 0, 0, 0
    for image, layers in placed.items():
        if all(layer.program.has_background for layer in layers):
            whole.add(image)
            continue
        shapes, path = PlacedShapes.joined(list(layers.values())), next(iter(layers)).path
        boxes = shapes.boxes[[is_object(one.label) for one in shapes.annotations]]
        are_ground = [bool(one.label and is_background(one.label)) for one in shapes.annotations]
        if not any(are_ground):
            whole.add(image)
            objects += len(boxes) - FEWEST_INSTANCES
            covered += np.ptp(boxes.reshape(-1, 2), axis=0).prod() if len(boxes) else 0
            pixels += math.prod(images[image].header.shape)
        elif len(boxes) and not any(one.role == "region" for one in shapes.annotations):
            inside = (
                ((boxes - box) * (1, 1, -1, -1) >= 0).all(axis=1)
                for box in shapes.boxes[are_ground]
            )
            if not any(map(np.any, inside)):
                raise InputError(
                    f"{path}: has shapes of background beside its objects; pass --rest background "
                    "if all objects were outlined, or --rest unlabelled if not"
                )
    if objects > 0 and covered < _SMALL_PART * pixels:
        raise InputError(
            f"{path}: the objects all lie in {covered / pixels:.1%} of the images; pass --rest "
            "background if there are no others, or draw a shape named background around each part "
            "in which all were outlined"
        )
    return whole


def object_numbers(annotations: Sequence[Annotation]) -> Indices:
    """Number the objects from 1 in the order of their first parts. Other shapes get 0."""
    numbers: dict[Hashable, int] = {}
    own = [
        numbers.setdefault(object_key(one), len(numbers) + 1) if is_object(one.label) else 0
        for one in annotations
    ]
    return np.array(own, np.int64)


def rasterize_objects(
    name: str,
    image: StoredImage,
    placed: PlacedShapes,
    codes: Mapping[LegendEntry | None, int],
    rest: int,
) -> StoredImage:
    """Return a mask whose pixels hold an object's number and a class's code, for `unpacked`."""
    classes = np.array([codes[one.label] for one in placed.annotations], np.int64)
    numbers = object_numbers(placed.annotations) * (classes >= 0)
    if image.header.depth_axis(assumed=True) is not None:
        sections = rasterize_values(name, image, placed, numbers, 0)
        class_of = np.zeros(numbers.max(initial=0) + 1, np.int64)
        class_of[numbers] = classes
        links = _links_between_planes(sections, image.header)
        numbers = join(len(class_of), links[:, class_of[links[0]] == class_of[links[1]]])[numbers]
    packed = (numbers.astype(np.int64) << _NUMBER_SHIFT) + classes
    return rasterize_values(name, image, placed, packed, rest)


def _links_between_planes(sections: StoredImage, header: Header) -> Indices:
    """Pair the shapes on adjacent planes that are sections of one object.

    They overlap each other more than any other shape, and by over half of the smaller.
    """
    links = [np.zeros((2, 0), np.int64)]
    for volume in header.volumes(assumed=True):
        for planes in pairwise(volume):
            overlaps = ObjectOverlaps.of(
                add_pairs(
                    count_pairs(*(sections.read(plane, window, Cache()) for plane in planes))
                    for window in mask_windows(sections)
                )
            )
            (lower, upper), order = overlaps.pairs, np.argsort(-overlaps.shared, kind="stable")
            best = [order[np.unique(side[order], return_index=True)[1]] for side in (lower, upper)]
            smaller = np.minimum(overlaps.true_areas[lower], overlaps.found_areas[upper])
            chosen = np.intersect1d(best[0], best[1])
            chosen = chosen[2 * overlaps.shared[chosen] > smaller[chosen]]
            links.append(np.array([overlaps.true[lower[chosen]], overlaps.found[upper[chosen]]]))
    return np.concatenate(links, axis=1)


def unpacked(mask: StoredImage) -> tuple[StoredImage, OpenPlane]:
    """Split what `rasterize_objects` made into a mask of classes and the objects' numbers."""

    def packed(plane: int, window: Window, cache: Cache) -> Array:
        """Keep the last window, since its classes and its numbers are read one after the other."""
        key = plane, window
        return next(cache.fetch([key], lambda _: mask.decode(plane, window, Cache()), 1))[1]

    def decode(plane: int, window: Window, cache: Cache) -> Array:
        return packed(plane, window, cache).astype(np.int32)

    def numbers(plane: int, window: Window, cache: Cache) -> Array:
        return mask.upright(packed, plane, window, cache)[..., 0] >> _NUMBER_SHIFT

    classes = replace(mask, dtype=np.dtype(np.int32), decode=decode)
    return classes, lambda plane, cache: lambda window: numbers(plane, window, cache)
