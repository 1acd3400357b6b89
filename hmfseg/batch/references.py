"""The truth for each label map, from masks or from shapes."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from hmfseg.errors import InputError
from hmfseg.io.folders import FoundFile
from hmfseg.io.images.stored import StoredImage
from hmfseg.io.labels.conforming import conform_mask
from hmfseg.io.labels.legends import Legend, find_legend
from hmfseg.io.labels.opening import AS_LABELS, open_mask
from hmfseg.io.labels.orientation import oriented_like
from hmfseg.io.labels.painted_shapes import draw_labels
from hmfseg.io.labels.pairing import find_masks, is_file, is_one_mask, pair
from hmfseg.io.labels.shapes.files import has_shape_suffix
from hmfseg.io.labels.sources import find_shapes
from hmfseg.io.opening import open_stored
from hmfseg.settings import MaskSettings


@dataclass(frozen=True, slots=True, eq=False)
class References:
    maps: list[FoundFile]  # the label maps that have a truth
    open: Callable[
        [FoundFile], tuple[StoredImage, StoredImage]
    ]  # a label map, and its truth on the same pixels
    without_mask: list[FoundFile]
    problems: list[tuple[Path, str]]
    legend: Legend | None
    are_shapes: bool = False
    are_points: bool = False


def find_references(
    labels: Path, masks: Path, settings: MaskSettings, match: bool, combine: str | None = None
) -> References:
    if is_file(labels) and has_shape_suffix(labels):
        raise InputError(f"{labels}: shapes can only be the truth, which comes second")
    maps = find_masks(labels)
    if files := find_shapes([masks], maps):
        drawn = draw_labels(
            [masks],
            files,
            maps,
            lambda found: open_stored(found.path),
            settings,
            is_file(labels),
            is_file(masks),
            are_labels=True,
            by_name=not match,
        )
        rest = drawn.without_mask, drawn.problems, drawn.legend
        return References(list(drawn.pairs), drawn.pairs.__getitem__, *rest, True, drawn.are_points)

    settings.check_pictures()
    truths = find_masks(masks, combine)
    is_one = is_one_mask(masks, truths)
    is_alone = is_file(labels) or (is_one and len(maps) == 1 and not is_file(masks))
    pairing = pair(maps, truths, is_alone, is_one, True)
    mask_of = dict(pairing.pairs)

    def open_both(found: FoundFile) -> tuple[StoredImage, StoredImage]:
        label_map = open_stored(found.path, overrides=AS_LABELS)
        mask = open_mask(mask_of[found].path, label_map)
        return label_map, conform_mask(label_map, oriented_like(label_map, mask))

    folders = [mask.path.parent for mask in mask_of.values()]
    legend = find_legend(settings.legend, [masks, *folders] if masks.is_dir() else folders)
    return References(list(mask_of), open_both, pairing.without_mask, pairing.problems, legend)
