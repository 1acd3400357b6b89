"""The painted parts of the images, read as `train` reads them, and kept from stroke to stroke."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hmfseg.arrays import UNLABELLED, Indices
from hmfseg.io.images.input_spec import InputSpec
from hmfseg.io.images.raster import LabelRaster
from hmfseg.io.images.rescaled import Resizing
from hmfseg.io.images.stored import StoredImage
from hmfseg.io.training_data.common_spec import common_spec
from hmfseg.io.training_data.examples import Example, labels_at_size, make_examples
from hmfseg.io.training_data.missing_bands import with_imputer
from hmfseg.io.training_data.volume_spec import with_volumes
from hmfseg.paint.painting import Painting
from hmfseg.paint.strokes import ACCEPTED, Strokes
from hmfseg.training.patches import BUDGET, Patch, accepted_in
from hmfseg.units import Overrides
from hmfseg.windows import Tile, Window, cut_tiles

_SIDE, _MARGIN = 1024, 128  # of the patches of a large image

Patches = dict[tuple[int, int, Tile], Patch]  # by image, plane and tile


@dataclass(frozen=True, slots=True)
class _StrokeRaster:
    """One plane of strokes, as a `LabelRaster` of class indices."""

    strokes: Strokes
    plane: int
    indices: Indices  # by brush number, also with `ACCEPTED` added

    def read(self, window: Window) -> Indices:
        return self.indices.take(self.strokes.read(self.plane, window))


class PaintedParts:
    """Reads the patches for a quick fit.

    Each plane is taken alone, since so brief a fit gains nothing from its neighbours.
    """

    def __init__(self, stored: Callable[[int], StoredImage], overrides: Overrides) -> None:
        self._stored, self._overrides = stored, overrides
        self.input_spec, self.channels = InputSpec(), 0
        self.images: list[int] = []
        self._described: object = None

    def describe(self, painting: Painting) -> bool:
        """Inspect the painted images, and say if their channels, units or scale changed."""
        images = sorted(image for image, strokes in painting.strokes.items() if strokes)
        # Whether volumes have units shows in the brightness of the classes that they share.
        state = [(image, (painting.on(image).counts > 0).tobytes()) for image in images]
        if state == self._described:
            return False
        stored = list(map(self._stored, images))
        input_spec, channels = common_spec(stored, self._overrides)

        def examples_of(input_spec: InputSpec) -> list[Example]:
            return [
                each for n in images for each in self._examples(painting, n, input_spec, channels)
            ]

        input_spec = replace(with_volumes(input_spec, stored, examples_of), depth=None)
        alike = replace(input_spec, bright=self.input_spec.bright, imputer=self.input_spec.imputer)
        differ = (alike, channels) != (self.input_spec, self.channels)
        if differ or (images != self.images and not alike.imputer):
            input_spec = with_imputer(input_spec, stored, channels)
            differ = differ or bool(input_spec.imputer)
        else:
            input_spec = replace(input_spec, imputer=alike.imputer)
        self.images, self.input_spec, self.channels, self._described = (
            images,
            input_spec,
            channels,
            state,
        )
        return differ

    def read(self, painting: Painting, latest: int, earlier: Patches) -> Patches:
        """Read the painted patches that fit in memory, those of image `latest` first."""
        patches: Patches = {}
        bytes_left = BUDGET
        for image in sorted(self.images, key=lambda image: image != latest):
            for example, tile in self._painted_tiles(painting, image):
                if bytes_left <= 0:
                    return patches
                assert example.labels
                known = earlier.get(key := (image, example.plane, tile))
                pixels = known.pixels if known else example.image().read(tile.padded).copy()
                labels = np.full(tile.padded.shape, UNLABELLED, np.uint8)
                labels[tile.core.within(tile.padded).slices] = example.labels().read(tile.core)
                if pixels.valid is not None:
                    labels[~pixels.valid] = UNLABELLED
                if labels.min() != UNLABELLED:
                    bytes_left -= pixels.values.nbytes + labels.nbytes
                    patches[key] = Patch(
                        pixels,
                        labels,
                        tile,
                        image,
                        example.plane,
                        accepted=accepted_in(example, tile),
                    )
        return patches

    def _painted_tiles(self, painting: Painting, image: int) -> Iterator[tuple[Example, Tile]]:
        strokes, own_shape = painting.on(image), self._stored(image).header.shape
        examples = self._examples(painting, image, self.input_spec, self.channels)
        for example in (each for each in examples if each.plane in strokes.planes):
            resizing = Resizing(own_shape, example.shape)
            for tile in cut_tiles(example.shape, _SIDE, _MARGIN):
                if strokes.touches(example.plane, resizing.needed(tile.core, 0)):
                    yield example, tile

    def _examples(
        self, painting: Painting, image: int, input_spec: InputSpec, channels: int
    ) -> list[Example]:
        stored, numbers = self._stored(image), [brush.number for brush in painting.used()]
        strokes, indices = painting.on(image), np.full((2, ACCEPTED), UNLABELLED, np.uint8)
        indices[:, numbers] = range(len(numbers))
        only_accepted = np.where([[False], [True]], indices, np.uint8(UNLABELLED))

        def labels(example: Example, table: Indices) -> LabelRaster:
            own = _StrokeRaster(strokes, example.plane, table.ravel())
            return labels_at_size(own, stored.header.shape, example.shape)

        return [
            replace(
                each,
                labels=partial(labels, each, indices),
                accepted=labels(each, only_accepted) if strokes.has_accepted else None,
            )
            for each in make_examples([stored], input_spec, channels)
        ]
