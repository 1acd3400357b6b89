"""Bringing the scenes of a mosaic or a series to the same bands, type and units."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hmfseg.errors import InputError
from hmfseg.io.images.band_gaps import BandValues
from hmfseg.io.images.header import Header
from hmfseg.io.images.input_spec import InputSpec, stored_sample
from hmfseg.io.images.number_types import brightness
from hmfseg.io.images.placing import Read
from hmfseg.io.images.planes import Plane
from hmfseg.io.images.stored import Cache, StoredImage
from hmfseg.pixels import full_scale, stored_as
from hmfseg.windows import Window


@dataclass(frozen=True, slots=True)
class SceneBands:
    """The bands that some scenes share, in the numbers of one of them."""

    spec: InputSpec
    count: int
    reference: str  # the name of the scene whose numbers they are
    has_alpha: bool = False  # a last band that may be alpha is alpha

    @classmethod
    def of(cls, scenes: Sequence[StoredImage]) -> "SceneBands":
        """Compare the scenes' headers, and raise an InputError for one with other bands."""
        doubtful = next((scene for scene in scenes if scene.alpha == "maybe"), None)
        has_alpha = bool(doubtful and _plane(doubtful).ends_in_alpha)
        planes = [_plane(_with_alpha(scene, has_alpha)) for scene in scenes]
        first = next(filter(_names, planes), planes[0])
        for plane in planes:
            _check_bands(plane, first)
        has_scales = any(plane.stored.header.scales for plane in planes)
        reference = min(planes, key=_offset_rank if has_scales else _type_rank)
        dtype: np.dtype = reference.dtype
        bright = 0.0
        if not has_scales:
            dtype = np.result_type(*(plane.dtype for plane in planes))
            dtype = np.dtype(np.float32) if dtype.kind == "f" else dtype
        if len({(each.dtype, bool(each.stored.header.scales)) for each in planes}) > 1:
            bright = brightness(stored_sample(reference))
        names, header = _names(first), reference.stored.header
        order = list(range(first.channels))
        if names and (own := [name.casefold() for name in _names(reference)]):
            order = [own.index(name.casefold()) for name in names]
        scales, offsets = (
            tuple(each[band] for band in order) if each and reference.stored.palette is None else ()
            for each in (header.scales, header.offsets)
        )
        spec = InputSpec(dtype.name, bright, names, scales, offsets)
        return cls(spec, first.channels, reference.name, has_alpha)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.spec.storage)

    def described(self, header: Header) -> Header:
        """Return a header with the names, scales and offsets of these bands."""
        spec = self.spec
        return replace(
            header, channel_names=spec.channel_names, scales=spec.scales, offsets=spec.offsets
        )

    def reader(self, scene: StoredImage) -> Read:
        """Return a function that reads a scene in these terms, and has a cache of its own."""
        plane = _plane(_with_alpha(scene, self.has_alpha))
        bands = self.spec.by_band(plane, self.count, self.reference)

        def read(window: Window) -> BandValues:
            values, gaps = bands.read(window)
            if values.dtype != self.dtype:  # the same share of another full scale
                gain = full_scale(self.dtype) / full_scale(values.dtype)
                values = stored_as(values * gain, self.dtype)
            return BandValues(values, gaps)

        return read


def _plane(scene: StoredImage) -> Plane:
    return Plane(scene, 0, Cache())


def _with_alpha(scene: StoredImage, has_alpha: bool) -> StoredImage:
    return replace(scene, alpha="yes" if has_alpha else "no") if scene.alpha == "maybe" else scene


def _names(plane: Plane) -> tuple[str, ...]:
    """Return the names of a scene's bands, if each has one of its own."""
    names = plane.stored.header.channel_names[: plane.channels]
    return names if len({name.casefold() for name in names if name}) == plane.channels else ()


def _check_bands(plane: Plane, first: Plane) -> None:
    if plane.stored.header.planes > 1:
        raise InputError(f"{plane.stored.name}: is a stack of planes, and not one scene")
    own, wanted = ({name.casefold() for name in _names(each)} for each in (plane, first))
    if plane.channels != first.channels or (own and own != wanted):
        raise InputError(
            f"{plane.name}: has {_listed(plane)}, but {first.name} has {_listed(first)}; "
            "all the scenes of a folder need the same bands"
        )


def _listed(plane: Plane) -> str:
    count = "1 band" if plane.channels == 1 else f"{plane.channels} bands"
    return f"{count} ({', '.join(_names(plane))})" if _names(plane) else count


def _type_rank(plane: Plane) -> tuple[float, ...]:
    """Put the type that holds the most numbers first."""
    return plane.dtype.kind != "f", -plane.dtype.itemsize


def _offset_rank(plane: Plane) -> tuple[float, ...]:
    """Put the least offset first, as training does. Floats that state no scale say least."""
    offsets = plane.stored.header.offsets
    is_vague = not offsets and plane.dtype.kind == "f"
    return is_vague, max(map(abs, offsets), default=-1), *_type_rank(plane)
