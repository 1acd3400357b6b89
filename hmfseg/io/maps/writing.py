"""Putting the pieces of a map into its file.

spec = label_spec(classes, image.header)                 # small, and picklable
piece = spec.encode(plane, tile.core, labels)            # in any thread or process
with open_map(folder / (stem + spec.suffix), spec) as add:
    add(piece)                                           # in one thread; any order works
"""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from hmfseg.io.atomic import replacing, writing
from hmfseg.io.images.geometry import GEOMETRY
from hmfseg.io.maps.reordering import ReorderingWriter, in_file_order
from hmfseg.io.maps.sidecars import aux_xml
from hmfseg.io.maps.specs import MapPiece, MapSpec
from hmfseg.windows import Window


@contextmanager
def open_map(path: Path, spec: MapSpec) -> Iterator[Callable[[MapPiece], None]]:
    """Yield the function that adds a piece. The file appears only if the block succeeds.

    A georeferenced map may come with an `aux_xml`.
    """
    if spec.header.source_geometry:
        spec = replace(spec, metadata=spec.metadata | {GEOMETRY: spec.header.source_geometry})
    writer_class = _FileOrderWriter if spec.needs_file_order else spec.format.load_writer()
    with replacing(path) as temporary, closing(writer_class(spec, temporary)) as writer:
        missing = spec.header.planes * Window.whole(spec.header.shape).area

        def add(piece: MapPiece) -> None:
            nonlocal missing
            with writing(path):  # several maps are open at once: blame the right one
                writer.add(piece)
            missing -= piece.core.area

        yield add
        if missing:
            raise ValueError(f"the pieces of {path} do not add up to its image")
        writer.save()
        if spec.header.grid:
            with suppress(FileNotFoundError):
                aux_xml(temporary).replace(aux_xml(path))


class _FileOrderWriter(ReorderingWriter):
    """Writes the map of a reoriented volume with the axes of that volume's file."""

    def __init__(self, spec: MapSpec, path: Path) -> None:
        assert spec.header.layout
        super().__init__(spec, path, f"T{spec.header.layout.axes}C")

    def save(self) -> None:
        metadata = {key: value for key, value in self.spec.metadata.items() if key != "pixel_size"}
        spec = replace(self.spec, header=in_file_order(self.spec.header), metadata=metadata)
        whole = Window.whole(spec.header.shape)
        slabs = self.spool.in_order(self.shape, whole_axes=3)
        planes = (plane for slab in slabs for volume in slab for plane in volume)
        with open_map(self.path, spec) as add:
            for index, plane in enumerate(planes):
                add(spec.encode(index, whole, plane))
