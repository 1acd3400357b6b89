"""What `--region` and `--exclude` leave of one image."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hmfseg.arrays import UNLABELLED, Bools
from hmfseg.batch.fingerprints import fingerprint
from hmfseg.errors import InputError, UsageError
from hmfseg.io.images.stored import StoredImage, reading
from hmfseg.io.opening import open_stored
from hmfseg.model.prediction import Prediction
from hmfseg.units import Overrides
from hmfseg.windows import Window

if TYPE_CHECKING:
    from hmfseg.io.labels.exclusions import Exclusion, Values


@dataclass(frozen=True, slots=True)
class Masking:
    """The region and the exclusion of one image, either of which it may lack."""

    region: Path | StoredImage | None = None
    exclusion: "Exclusion | None" = None
    # In its place, those of a mosaic's scenes or a series' dates, by the name of each.
    parts: "tuple[tuple[str, Exclusion | None], ...]" = ()

    @property
    def _exclusions(self) -> list["Exclusion"]:
        return [one for one in (self.exclusion, *dict(self.parts).values()) if one]

    @property
    def files(self) -> list[Path]:
        """Those of the masks that are not in memory."""
        sources = self.region, *(one.source for one in self._exclusions)
        return [source for source in sources if isinstance(source, Path)]

    def absolute(self) -> "Masking":
        """Return the same masks, as a process in another folder can find them."""

        def found(own: "Exclusion | None") -> "Exclusion | None":
            return own and replace(own, source=_absolute(own.source))

        parts = tuple((name, found(own)) for name, own in self.parts)
        return Masking(_absolute(self.region), found(self.exclusion), parts)

    def open_image(self, path: Path, overrides: Overrides) -> StoredImage:
        """Open the image, with gaps in each scene or date where its own mask says."""
        if not self.parts:
            return open_stored(path, overrides=overrides)
        from hmfseg.io.combining import open_combined  # late, for a quick start
        from hmfseg.io.labels.exclusions import without_excluded

        exclusions = dict(self.parts)

        def masked(place: Path, part: StoredImage) -> StoredImage:
            if place.name not in exclusions:
                raise InputError(
                    f"{path}: {place.name} has no mask for --exclude, though other parts have one; "
                    "give a clear one a mask of zeros"
                )
            return without_excluded(part, own) if (own := exclusions[place.name]) else part

        with reading(str(path)):
            whole = open_combined(path, overrides, open_stored, masked)
        return open_stored(whole, overrides=overrides)

    def fingerprint(self, image: Path, parts: Sequence[Path] = ()) -> str:
        """Return the fingerprint of an image, which also changes with these masks."""
        if not self.files:
            return fingerprint(image, parts)
        masks = repr((*map(fingerprint, self.files), *(one.values for one in self._exclusions)))
        return f"{hashlib.sha256(os.fsencode(masks)).hexdigest()[:16]}:{fingerprint(image, parts)}"


NO_MASKING = Masking()


def _absolute(source: Any) -> Any:
    return source.absolute() if isinstance(source, Path) else source


def excluded_values(exclude: object, values: Any) -> "Values | None":
    """Check and parse `--exclude-values`, if it is given."""
    if values is None:
        return None
    if exclude is None:
        raise UsageError("--exclude-values needs --exclude")
    from hmfseg.io.labels.exclusions import parse_values  # late, for a quick start

    return parse_values(values)


class OpenMasking:
    """The masks of one image, on its grid."""

    def __init__(self, image: StoredImage, masking: Masking) -> None:
        from hmfseg.io.labels.exclusions import Excluded  # late, for a quick start
        from hmfseg.io.labels.regions import Region

        self._extents = image.extents
        self._region = masking.region and Region(image, masking.region)
        self._excluded = masking.exclusion and Excluded(image, masking.exclusion)

    def left_out(self, plane: int, window: Window) -> tuple[Bools, int]:
        """Return the pixels of a window that get no label, and how many are inside the region.

        The ground between the scenes of a mosaic is outside it.
        """
        outside = (
            self._region.outside(plane, window) if self._region else np.zeros(window.shape, bool)
        )
        if self._extents:
            outside |= ~_covered(window, self._extents)
        inside = window.area - int(np.count_nonzero(outside))
        if self._excluded and inside:
            outside |= self._excluded.covers(plane, window)
        return outside, inside


def _covered(window: Window, extents: Sequence[Window]) -> Bools:
    covered = np.zeros(window.shape, bool)
    for extent in extents:
        rows, columns = extent.within(window).slices
        covered[
            max(rows.start, 0) : max(rows.stop, 0), max(columns.start, 0) : max(columns.stop, 0)
        ] = True
    return covered


def leave_out(result: Prediction, pixels: Bools) -> None:
    """Unlabel some pixels in place. Their confidence and probabilities stay as they are."""
    for array, blank in (
        (result.indices, UNLABELLED),
        (result.unfamiliar, False),
        (result.height, 0),
    ):
        if array is not None:
            array[pixels] = blank
