"""Maps whose file has its axes in another order than the planes that were segmented."""

from dataclasses import replace
from pathlib import Path

from hmfseg.io.images.blocks import box_of, in_order, mirrored, sizes_of, stack_header
from hmfseg.io.images.header import Header
from hmfseg.io.maps.specs import MapPiece, MapSpec
from hmfseg.io.maps.writer import MapWriter
from hmfseg.io.spool import Spool
from hmfseg.units import PixelSize


class ReorderingWriter(MapWriter):
    """A writer whose pieces wait on disk, and come back along `axes`, slowest first."""

    def __init__(self, spec: MapSpec, path: Path, axes: str) -> None:
        super().__init__(spec, path)
        self.axes, self.spool = axes, Spool(spec.dtype, path.parent)
        self.sizes = sizes_of(spec.header, spec.bands)
        self.shape = [self.sizes[axis] for axis in axes]

    def add(self, piece: MapPiece) -> None:
        flipped = self.spec.header.layout.flipped if self.spec.header.layout else ""
        box = box_of(piece.plane, piece.core, self.sizes, flipped)
        block = in_order(mirrored(self.spec.decode(piece), flipped), "YXC", self.axes)
        self.spool.add(tuple(box[axis].start for axis in self.axes), block)

    def close(self) -> None:
        self.spool.close()


def in_file_order(header: Header) -> Header:
    """Return the header that has a NIfTI's k, j and i as planes, rows and columns."""
    if not (header.layout and header.layout.is_reoriented):
        return header
    axes, sizes, size = header.layout.axes, sizes_of(header), header.pixel_size
    own = {"T": sizes["T"]} | {new: sizes[old] for new, old in zip("ZYX", axes, strict=True)}
    if size:
        sides = {"X": size.across, "Y": size.down, "Z": header.plane_step or size.across}
        size = PixelSize(sides[axes[2]], sides[axes[1]], size.unit, sides[axes[0]])
    stored = replace(stack_header(own), map_format=header.map_format)
    return stored.calibrated(size)
