"""What training learns from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from hmfseg.classes import Classes
from hmfseg.io.images.input_spec import InputSpec
from hmfseg.io.images.raster import LabelRaster, Raster
from hmfseg.windows import Shape


@dataclass(frozen=True, slots=True)
class Example:
    """One training plane. It holds no pixels and no open file until it is asked for them."""

    name: str
    shape: Shape
    image: Callable[[], Raster]  # has the training set's channels, units and pixel size
    labels: Callable[[], LabelRaster] | None  # None without masks
    file: int = 0  # the number of its file or array, which the planes of a stack share
    plane: int = 0  # its place in that stack
    place: int = 0  # and in its volume, whose planes are examples in a row, in Z order
    reach: int = 0  # planes on each side that its image also shows


@dataclass(frozen=True, slots=True)
class TrainingSet:
    examples: Sequence[Example]
    channels: int
    classes: Classes | None  # None without masks
    images_without_mask: tuple[str, ...] = ()
    input_spec: InputSpec = field(default_factory=InputSpec)
