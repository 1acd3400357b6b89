"""The options of training, segmenting and scoring, checked once for the library and the commands.

None means that the user left the choice to hmfseg.
"""

from dataclasses import dataclass, fields
from numbers import Integral
from os import PathLike
from typing import Any

from hmfseg import limits
from hmfseg.errors import UsageError
from hmfseg.units import Overrides

PRESETS = ("paper",)
EMISSIONS = ("network", "gaussian")
STRUCTURES = ("dependency-tree", "quadtree-up", "quadtree-down", "mesh", "mesh8")
TRANSITIONS = ("mixture", "table")
TRAININGS = ("baum-welch", "viterbi")
RULES = ("closest", "block", "sequential", "look-ahead", "global", "viterbi")
ESTIMATORS = ("unique", "dual", "average", "bethe")
METHODS = ("forward", "viterbi")
COMBINATIONS = ("bands", "planes")
RESTS = ("background", "unlabelled")
VECTORS = ("gpkg", "geojson")
NETWORK_BLOCKS = (2, 4, 8, 16)

_CHOICES = {
    "preset": PRESETS,
    "emission": EMISSIONS,
    "structure": STRUCTURES,
    "transitions": TRANSITIONS,
    "training": TRAININGS,
    "rule": RULES,
    "estimator": ESTIMATORS,
    "method": METHODS,
    "vectors": VECTORS,
    "combine": COMBINATIONS,
    "rest": RESTS,
}
_RANGES = {
    "classes": (1, limits.MAX_CLASSES),
    "states": (1, limits.MAX_STATES),
    "mixtures": (1, limits.MAX_MIXTURES),
    "block": (1, limits.MAX_BLOCK),
    "trees": (1, limits.MAX_TREES),
    "order": (0, 1000),
    "seed": (0, 2**32 - 1),
    "tile": (1, 2**31),
    "jobs": (1, 1024),
    "min_size": (0, limits.MAX_PIXELS),
}


def checked(name: str, value: Any) -> Any:
    """The value of an option, with a NumPy integer as a plain one, which cannot overflow."""
    if value is None:
        return None
    if name in _CHOICES and value not in _CHOICES[name]:
        raise UsageError(f"--{name} must be one of {', '.join(_CHOICES[name])}, not {value!r}")
    if name not in _RANGES:
        return value
    low, high = _RANGES[name]
    if not (isinstance(value, Integral) and low <= int(value) <= high):
        option = name.replace("_", "-")
        raise UsageError(f"--{option} must be a whole number from {low} to {high}, not {value!r}")
    return int(value)


def _check_each(settings: Any) -> None:
    Overrides.parse(settings.pixel_size, settings.nodata)
    for field in fields(settings):
        value = checked(field.name, getattr(settings, field.name))
        object.__setattr__(settings, field.name, field.default if value is None else value)


def _refuse(condition: object, message: str) -> None:
    if condition:
        raise UsageError(message)


@dataclass(frozen=True, slots=True, kw_only=True)
class ImageSettings:
    """The options that overrule what an image's file says."""

    pixel_size: str | None = None  # such as "0.5um", or "none"
    nodata: float | str | None = None  # a number, or "none"
    combine: str | None = None

    @property
    def overrides(self) -> Overrides:
        return Overrides.parse(self.pixel_size, self.nodata, self.combine)


@dataclass(frozen=True, slots=True)
class MaskSettings:
    """The options that say how masks and shapes are read."""

    unlabelled: int | str | None = None
    legend: str | PathLike[str] | None = None
    class_field: str | None = None
    rest: str | None = None  # None follows the program that saved the shapes

    def check_pictures(self) -> None:
        """Refuse the options that are for shapes."""
        _refuse(bool(self.class_field), "--class-field is for shapes as MASKS")


@dataclass(frozen=True, slots=True)
class TrainSettings(ImageSettings):
    classes: int | None = None
    preset: str | None = None
    emission: str | None = None
    structure: str | None = None
    transitions: str | None = None
    training: str | None = None
    states: int | None = None  # in all, shared among the classes
    mixtures: int | None = None
    block: int | None = None
    trees: int | None = None
    seed: int = 0
    unlabelled: int | str | None = None  # a mask value, a colour, or "none"
    legend: str | PathLike[str] | None = None
    jobs: int | None = None
    class_field: str | None = None
    rest: str | None = None
    features: str | PathLike[str] | None = None  # a Hugging Face name, or a folder

    @property
    def masks(self) -> MaskSettings:
        return MaskSettings(self.unlabelled, self.legend, self.class_field, self.rest)

    def __post_init__(self) -> None:
        _check_each(self)
        for name in self._gaussian_options():
            _refuse(self.emission == "network", f"--{name} does not go with --emission network")
        _refuse(
            self.features is not None and self.is_gaussian,
            "--features is for the default model: it needs MASKS, and takes no Gaussian option",
        )
        on_trees = self.structure in (None, "dependency-tree")
        _refuse(self.trees and not on_trees, f"--trees has no meaning on a {self.structure}")
        _refuse(
            self.transitions and (on_trees or self.structure == "quadtree-down"),
            "--transitions is for nodes with several predecessors: quadtree-up, mesh or mesh8",
        )
        _refuse(
            self.training == "viterbi" and self.structure in ("mesh", "mesh8"),
            f"--training viterbi has no meaning on a {self.structure}, which has loops",
        )
        _refuse(
            self.classes and self.states not in (None, self.classes),
            "without masks a class is one state: drop --states, and use --mixtures for capacity",
        )
        self.check_states(self.states or self.classes or 1)

    def check_states(self, states: int) -> None:
        """Refuse a Gaussian model that is too large to compute."""
        _refuse(
            states * (self.mixtures or 1) > limits.MAX_GAUSSIANS,
            f"--states times --mixtures must be at most {limits.MAX_GAUSSIANS}",
        )
        axes = {"quadtree-up": 5, "mesh": 3, "mesh8": 4}.get(self.structure or "", 1)
        most = limits.most_table_states(axes - 1)
        for option, way_out, chosen in (
            ("--transitions table", "--transitions mixture", self.transitions == "table"),
            ("--training viterbi", "--training baum-welch", self.training == "viterbi"),
        ):
            _refuse(
                chosen and states > most,
                f"{option} on a {self.structure} needs a table of {states}^{axes} entries, "
                f"which is too large: use {way_out}, or at most {most} --states",
            )

    def _gaussian_options(self) -> list[str]:
        names = ("classes", "preset", "structure", "transitions", "training", "states", "mixtures")
        return [name for name in names if getattr(self, name) is not None]

    @property
    def is_gaussian(self) -> bool:
        return self.emission == "gaussian" or bool(self._gaussian_options())

    def check_masks(self, has_masks: bool) -> None:
        """Refuse the options that need masks, or their absence."""
        _refuse(has_masks and self.classes, "--classes is for training without MASKS")
        if not has_masks:
            _refuse(
                not (self.classes or self.preset), "give MASKS, or --classes K to find K classes"
            )
            _refuse(
                self.unlabelled is not None or self.legend, "--unlabelled and --legend need MASKS"
            )
            self.masks.check_pictures()
        _refuse(
            not self.is_gaussian and self.block not in (None, *NETWORK_BLOCKS),
            f"a network's --block is one of {', '.join(map(str, NETWORK_BLOCKS))}",
        )


@dataclass(frozen=True, slots=True)
class SegmentSettings(ImageSettings):
    rule: str = "global"
    order: int | None = None
    trees: int | None = None
    seed: int = 0
    tile: int | None = None
    probabilities: bool = False  # keep each class's probability at each pixel
    state_map: bool = False  # keep each pixel's hidden state

    def __post_init__(self) -> None:
        _check_each(self)
        _refuse(self.order is not None and self.rule != "block", "--order is for --rule block")
        _refuse(
            self.rule == "viterbi" and self.probabilities,
            "--rule viterbi picks one labelling and has no --probabilities",
        )


@dataclass(frozen=True, slots=True)
class ScoreSettings(ImageSettings):
    estimator: str | None = None
    method: str = "forward"
    trees: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        _check_each(self)
        _refuse(
            self.estimator == "bethe" and self.method == "viterbi",
            "--estimator bethe sums over states, so it has no --method viterbi",
        )
        _refuse(
            self.trees and self.estimator not in (None, "average"),
            f"--trees is for --estimator average, not {self.estimator}",
        )


@dataclass(frozen=True, slots=True)
class MeasureSettings(ImageSettings):
    objects: bool = False  # the numbers in the maps are objects, however few
    background: int | str | None = None  # the name or value of a class, or "none"
    split: bool = False
    min_size: int = 1  # pixels
    by_plane: bool = False
    vectors: str | None = None
    unlabelled: int | str | None = None
    legend: str | PathLike[str] | None = None

    def __post_init__(self) -> None:
        _check_each(self)
