"""The parts of `Pipeline.describe`, as JSON values."""

from typing import Any

from hmfseg.classes import Classes
from hmfseg.model.training_record import TrainingRecord

_WEAK_IOU = 0.2  # under it, the user is asked for more labels of a class
_SETTINGS_ORDER = (
    "emission preset structure transitions training block levels pyramid_levels states mixtures "
    "em_steps position turns exposure_jitter"
)


def in_shown_order(settings: dict[str, Any]) -> dict[str, Any]:
    """Sort a model's settings into the order in which `hmfseg info` shows them."""
    return {key: settings[key] for key in _SETTINGS_ORDER.split() if key in settings} | settings


def describe_classes(classes: Classes) -> dict[str, Any]:
    """Describe the classes, and how the masks were read."""
    rows = zip(classes.values, classes.names, classes.colours, strict=True)
    return {
        "classes": [
            {"value": value, "name": name, "colour": list(colour)} for value, name, colour in rows
        ],
        "unlabelled": classes.unlabelled,
        "mask_reading": [row.record() for row in classes.reading],
    }


def describe_training(record: TrainingRecord, classes: Classes, of_objects: bool) -> dict[str, Any]:
    """Describe the training images and the held-out scores, and name the weak classes."""
    held_out, weak = None, []
    if record.held_out:
        iou = dict(zip(classes.names, record.held_out.iou, strict=True))
        held_out = record.held_out.record() | {"iou": iou}
        weak = [name for name, value in iou.items() if value is None or value < _WEAK_IOU]
        if of_objects and classes.reading and not classes.reading[0].share:  # as between grains
            weak = [name for name in weak if name != classes.names[0]]
    return {
        "images": record.images,
        "images_without_mask": record.images_without_mask,
        "held_out": held_out,
        "weak_classes": weak,
        **({"classes_on_nodata": list(record.on_nodata)} if record.on_nodata else {}),
        **({"warnings": list(record.warnings)} if record.warnings else {}),
        **record.provenance(),
    }
