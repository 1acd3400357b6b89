"""Maps whose file has its axes in another order than the planes that were segmented."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from hmfseg.io.images.blocks import box_of, in_order, mirrored, sizes_of, stack_header
from hmfseg.io.images.header import Header
from hmfseg.io.maps.specs import MapPiece, MapSpec
from hmfseg.io.spool import Spool
from hmfseg.units import PixelSize
from hmfseg.windows import Window


class Reordering:
    """Pieces wait on disk, and come back along `axes`, slowest first."""

    def __init__(self, spec: MapSpec, axes: str, folder: Path) -> None:
        self.spec, self.axes, self.spool = spec, axes, Spool(spec.dtype, folder)
        self.sizes = sizes_of(spec.header, spec.bands)
        self.shape = [self.sizes[axis] for axis in axes]

    def add(self, piece: MapPiece) -> None:
        flipped = self.spec.header.layout.flipped if self.spec.header.layout else ""
        box = box_of(piece.plane, piece.core, self.sizes, flipped)
        block = in_order(mirrored(self.spec.decode(piece), flipped), "YXC", self.axes)
        self.spool.add(tuple(box[axis].start for axis in self.axes), block)


def as_stored(header: Header) -> Header:
    """Return the header that has a NIfTI's k, j and i as planes, rows and columns."""
    if not (header.layout and header.layout.is_turned):
        return header
    axes, sizes, size = header.layout.axes, sizes_of(header), header.pixel_size
    own = {"T": sizes["T"]} | {new: sizes[old] for new, old in zip("ZYX", axes, strict=True)}
    if size:
        sides = {"X": size.across, "Y": size.down, "Z": header.plane_step or size.across}
        size = PixelSize(sides[axes[2]], sides[axes[1]], size.unit, sides[axes[0]])
    stored = replace(stack_header(own), is_tiff=header.is_tiff, container=header.container)
    return stored.calibrated(size)


class TurningBack(Reordering):
    """Gives the pieces of the same map `as_stored`."""

    def __init__(self, spec: MapSpec, folder: Path) -> None:
        assert spec.header.layout
        super().__init__(spec, f"T{spec.header.layout.axes}C", folder)
        metadata = {key: value for key, value in spec.metadata.items() if key != "pixel_size"}
        self.stored_spec = replace(spec, header=as_stored(spec.header), metadata=metadata)

    def pieces(self) -> Iterator[MapPiece]:
        whole = Window.whole(self.stored_spec.header.shape)
        slabs = self.spool.in_order(self.shape, whole_axes=3)
        planes = (plane for slab in slabs for volume in slab for plane in volume)
        for index, plane in enumerate(planes):
            yield self.stored_spec.encode(index, whole, plane)
