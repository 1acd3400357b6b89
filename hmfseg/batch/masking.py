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
from hmfseg.errors import UsageError
from hmfseg.io.images.stored import StoredImage
from hmfseg.model.prediction import Prediction
from hmfseg.windows import Window

if TYPE_CHECKING:
    from hmfseg.io.labels.exclusions import Exclusion, Values


@dataclass(frozen=True, slots=True)
class Masking:
    """The region and the exclusion of one image, either of which it may lack."""

    region: Path | StoredImage | None = None
    exclusion: "Exclusion | None" = None

    @property
    def files(self) -> list[Path]:
        """Those of the masks that are not in memory."""
        sources = self.region, self.exclusion and self.exclusion.source
        return [source for source in sources if isinstance(source, Path)]

    def absolute(self) -> "Masking":
        """Return the same masks, as a process in another folder can find them."""
        region, own = self.region, self.exclusion
        if own and isinstance(own.source, Path):
            own = replace(own, source=own.source.absolute())
        return Masking(region.absolute() if isinstance(region, Path) else region, own)

    def fingerprint(self, image: Path, parts: Sequence[Path] = ()) -> str:
        """Return the fingerprint of an image, which also changes with these masks."""
        if not self.files:
            return fingerprint(image, parts)
        masks = repr((*map(fingerprint, self.files), self.exclusion and self.exclusion.values))
        return f"{hashlib.sha256(os.fsencode(masks)).hexdigest()[:16]}:{fingerprint(image, parts)}"


NO_MASKING = Masking()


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

        self._region = masking.region and Region(image, masking.region)
        self._excluded = masking.exclusion and Excluded(image, masking.exclusion)

    def left_out(self, plane: int, window: Window) -> tuple[Bools, int]:
        """Return the pixels of a window that get no label, and how many are inside the region."""
        outside = (
            self._region.outside(plane, window) if self._region else np.zeros(window.shape, bool)
        )
        inside = window.area - int(np.count_nonzero(outside))
        if self._excluded and inside:
            outside |= self._excluded.covers(plane, window)
        return outside, inside


def leave_out(result: Prediction, pixels: Bools) -> None:
    """Unlabel some pixels in place. Their confidence and probabilities stay as they are."""
    for array, blank in (
        (result.indices, UNLABELLED),
        (result.unfamiliar, False),
        (result.height, 0),
    ):
        if array is not None:
            array[pixels] = blank
