"""The classes and the strokes on every image, as one value that undo can keep."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from hmfseg.arrays import Indices
from hmfseg.paint.brushes import Brushes
from hmfseg.paint.strokes import Strokes


@dataclass(frozen=True, slots=True, eq=False)
class Painting:
    """All that the user has made, at one moment."""

    brushes: Brushes
    strokes: Mapping[int, Strokes] = field(default_factory=dict)  # by the number of the image

    def on(self, image: int) -> Strokes:
        """Return the strokes on one image."""
        return self.strokes.get(image) or Strokes()

    def with_strokes(self, image: int, strokes: Strokes) -> "Painting":
        """Return a painting with other strokes on one image."""
        return replace(self, strokes={**self.strokes, image: strokes})

    def counts(self) -> Indices:
        """Count the painted pixels, by brush number."""
        return sum((each.counts for each in self.strokes.values()), np.zeros(256, np.int64))

    def used(self) -> Brushes:
        """Return the classes that a model would have: those with strokes, and any inherited."""
        counts, brushes = self.counts(), self.brushes
        idle = (b for b in brushes if not (counts[b.number] or b.value in brushes.inherited))
        return brushes.without(*(brush.number for brush in idle))
