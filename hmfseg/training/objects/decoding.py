"""Choosing the decoder's settings, by coordinate ascent of the F1 of held-out objects."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from hmfseg.object_metrics import NO_OBJECTS, ObjectScores, score_objects
from hmfseg.objects.decoder import Decoder
from hmfseg.threads import ordered_map
from hmfseg.training.job import FitJob
from hmfseg.training.objects.validation import HeldOutBox

Choice = dict[str, float]

# The values that are tried, in this order. The blur and the size are shares of a small object's.
_VALUES = {
    "least_peak": (0.35, 0.45, 0.55, 0.65, 0.75, 0.85),
    "prominence": (0.02, 0.04, 0.08, 0.12, 0.18, 0.26, 0.36),
    "least_size": (0.06, 0.12, 0.25, 0.5, 1.0),
    "blur": (0.04, 0.07, 0.1, 0.15, 0.22),
    "blur_ratio": (1.0, 2.0),
}
_IN_PLANES = dict(zip(_VALUES, (0.65, 0.12, 0.25, 0.1, 1.0), strict=True))
# Along Z the network's heights are noisier, and its valleys shallower, than in a plane.
_IN_VOLUMES = _IN_PLANES | {"prominence": 0.04, "blur_ratio": 2.0}
_STEP_COST = 0.5  # objects that each step from the usual value must gain, so few cannot mislead


@dataclass(frozen=True, slots=True)
class DecoderFit:
    """Makes decoders for a set whose small objects have this diameter and size."""

    diameter: float
    size: float
    step: float | None  # pixels between planes, if it has volumes

    @property
    def usual(self) -> Decoder:
        """The decoder for when nothing is held out."""
        return self._decoder(self._start)

    @property
    def _start(self) -> Choice:
        return _IN_VOLUMES if self.step else _IN_PLANES

    def _decoder(self, choice: Choice) -> Decoder:
        blur, size = choice["blur"] * self.diameter, choice["least_size"] * self.size
        return Decoder(blur, choice["prominence"], choice["least_peak"], size, choice["blur_ratio"])

    def best(self, boxes: Sequence[HeldOutBox], job: FitJob) -> tuple[Decoder, float]:
        """Return the best decoder for some held-out boxes, and its F1."""

        @cache
        def scores(decoder: Decoder) -> ObjectScores:
            def run(box: HeldOutBox) -> ObjectScores:
                own = decoder
                if self.step:
                    own = own.on_grid(self.step) if len(box.heights) > 1 else own.for_sections()
                return score_objects(box.truth, own.decode_array(box.heights))

            return sum(ordered_map(run, boxes, job.jobs), NO_OBJECTS)

        def merit(choice: Choice) -> float:
            found, start = scores(self._decoder(choice)), self._start
            steps = (own.index(choice[key]) - own.index(start[key]) for key, own in _VALUES.items())
            return found.f1 * found.true - _STEP_COST * sum(map(abs, steps))

        best, keys = self._start, [*_VALUES, *_VALUES]
        for number, key in enumerate(keys, 1):
            at = _VALUES[key].index(best[key])
            near = _VALUES[key][max(at - 2, 0) : at + 3]
            best = max((best | {key: value} for value in near), key=merit)
            job.progress("Fitting the decoder", number, len(keys))
        return self._decoder(best), scores(self._decoder(best)).f1
