"""Choosing the decoder's settings, by coordinate ascent of the F1 of held-out objects."""

from collections.abc import Sequence
from functools import cache

from hmfseg.object_metrics import NO_OBJECTS, ObjectScores, score_objects
from hmfseg.objects.decoder import Decoder
from hmfseg.threads import ordered_map
from hmfseg.training.job import FitJob
from hmfseg.training.objects.validation import HeldOutBox

# The values that are tried, in this order. The blur and the size are shares of a small object's.
_CHOICES = {
    "least_peak": (0.35, 0.45, 0.55, 0.65, 0.75, 0.85),
    "prominence": (0.02, 0.04, 0.08, 0.12, 0.18, 0.26, 0.36),
    "least_size": (0.06, 0.12, 0.25, 0.5, 1.0),
    "blur": (0.04, 0.07, 0.1, 0.15, 0.22),
    "blur_ratio": (1.0, 2.0),
}
_USUAL = {
    "least_peak": 0.65,
    "prominence": 0.12,
    "least_size": 0.25,
    "blur": 0.1,
    "blur_ratio": 1.0,
}
_STEP_COST = 0.5  # objects that each step from the usual value must gain, so few cannot mislead


def usual_decoder(diameter: float, size: float) -> Decoder:
    """Return the decoder for objects whose small ones have this diameter and size."""
    return _decoder(_USUAL, diameter, size)


def _decoder(shares: dict[str, float], diameter: float, size: float) -> Decoder:
    blur, least_size = shares["blur"] * diameter, shares["least_size"] * size
    return Decoder(
        blur, shares["prominence"], shares["least_peak"], least_size, shares["blur_ratio"]
    )


def fit_decoder(
    boxes: Sequence[HeldOutBox], diameter: float, size: float, step: float, job: FitJob
) -> tuple[Decoder, float]:
    """Return the best decoder for some held-out boxes, and its F1."""

    @cache
    def scores(decoder: Decoder) -> ObjectScores:
        def run(box: HeldOutBox) -> ObjectScores:
            own = decoder.on_grid(step if len(box.heights) > 1 else 1)
            return score_objects(box.truth, own.decode_array(box.heights))

        return sum(ordered_map(run, boxes, job.jobs), NO_OBJECTS)

    def merit(shares: dict[str, float]) -> float:
        found = scores(_decoder(shares, diameter, size))
        steps = (abs(own.index(shares[k]) - own.index(_USUAL[k])) for k, own in _CHOICES.items())
        return found.f1 * found.true - _STEP_COST * sum(steps)

    best, keys = _USUAL, [*_CHOICES, *_CHOICES]
    for number, key in enumerate(keys):
        job.progress("Fitting the decoder", number, len(keys))
        at = _CHOICES[key].index(best[key])
        near = _CHOICES[key][max(at - 2, 0) : at + 3]
        best = max((best | {key: value} for value in near), key=merit)
    job.progress("Fitting the decoder", len(keys), len(keys))
    decoder = _decoder(best, diameter, size)
    return decoder, scores(decoder).f1
