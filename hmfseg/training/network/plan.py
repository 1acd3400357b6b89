"""All that a fit of the default model needs, besides the labelled images."""

from dataclasses import dataclass, replace
from typing import Any

from hmfseg.nn.trainer import Course
from hmfseg.stages.emissions.framing import Framing
from hmfseg.training.network.views import Style

STROKE_SHARPNESS = 0.2, 0.42  # if no held-out stroke is right, and if all are


@dataclass(frozen=True, slots=True)
class Recipe:
    """For one network of the committee."""

    style: Style
    course: Course
    hidden: tuple[int, ...]
    pixels: int  # to spend on views
    reach: int = 128  # pixels in a block of the coarsest level that it reads
    noise: float = 0.0  # added to its inputs, in their spreads
    doubt: float = 0.0  # unlabelled blocks for each labelled one; they teach it to have no opinion
    widening: float | None = None  # the room that a class needs, to have its strokes widened

    def shortened(self, share: float) -> "Recipe":
        course = replace(self.course, samples=int(share * self.course.samples))
        return replace(self, course=course, pixels=int(share * self.pixels))


@dataclass(frozen=True, slots=True)
class NetworkPlan:
    dense: bool  # whether the labels show the borders and the shares of the classes
    recipes: tuple[Recipe, ...]
    pixel_samples: int  # for the pixel expert; 0 for none
    block: int = 4
    reviewed_views: int = 0  # of masks, from which the review learns; 0 for none
    tilt: float = 0.6  # the power on the classes' shares; under 1 favours the rare ones
    jitter: float = 1.0  # how far exposure varies
    pixel_trust: float = 1.0  # after strokes, a factor on the pixel expert's opinion
    temper: float = 0.5  # see `BorderPrior` for these three
    sharpness: float = 1.0
    trees: int | None = None
    framing: Framing | None = None  # with it, the networks are told where each block lies
    care: float = 1.0  # the share of the usual data that the later stages learn from
    pixel_noise: float = (
        0.0  # added to the inputs of the pixel expert after masks, in their spreads
    )
    redraws: int = 1  # views that the review and the pixel expert draw for each usual one

    def notes(self) -> dict[str, Any]:
        """For `hmfseg info`."""
        styles = [recipe.style for recipe in self.recipes]
        turns = "mirror" if any(style.mirrored for style in styles) else "none"
        return {
            "labels": "masks" if self.dense else "strokes",
            "turns": "any" if any(style.turned for style in styles) else turns,
            "exposure_jitter": self.jitter,
        }
