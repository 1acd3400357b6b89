"""All that a fit of the default model needs, besides the labelled images."""

from dataclasses import dataclass, replace
from typing import Any

from hmfseg.nn.trainer import Schedule
from hmfseg.stages.emissions.framing import Framing
from hmfseg.training.crops import Augmentation


@dataclass(frozen=True, slots=True)
class Recipe:
    """For one network of the ensemble."""

    augmentation: Augmentation
    schedule: Schedule
    hidden: tuple[int, ...]
    pixels: int  # to spend on crops
    reach: int = 128  # pixels in a block of the coarsest level that it reads
    noise: float = 0.0  # added to its inputs, in their spreads

    def shortened(self, share: float) -> "Recipe":
        schedule = replace(self.schedule, samples=int(share * self.schedule.samples))
        return replace(self, schedule=schedule, pixels=int(share * self.pixels))


@dataclass(frozen=True, slots=True)
class NetworkPlan:
    recipes: tuple[Recipe, ...]
    pixel_samples: int  # for the pixel classifier; 0 for none
    block: int = 4
    reviewed_crops: int = 0  # of masks, from which the review learns; 0 for none
    class_prior_power: float = (
        0.6  # the power on the classes' shares; under 1 favours the rare ones
    )
    jitter: float = 1.0  # how far exposure varies
    likelihood_weight: float = 0.5  # see `BorderPrior` for these three
    inverse_temperature: float = 1.0
    trees: int | None = None
    framing: Framing | None = None  # with it, the networks are told where each block lies
    care: float = 1.0  # the share of the usual data that the later stages learn from
    pixel_noise: float = (
        0.0  # added to the inputs of the pixel classifier after masks, in their spreads
    )
    redraws: int = 1  # crops that the review and the pixel classifier draw for each usual one

    def notes(self) -> dict[str, Any]:
        """For `hmfseg info`."""
        augmentations = [recipe.augmentation for recipe in self.recipes]
        turns = "mirror" if any(augmentation.mirrored for augmentation in augmentations) else "none"
        return {
            "labels": "masks",
            "turns": "any" if any(augmentation.turned for augmentation in augmentations) else turns,
            "exposure_jitter": self.jitter,
        }
