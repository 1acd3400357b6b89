"""The base class of the writers of maps."""

from abc import ABC, abstractmethod
from pathlib import Path

from hmfseg.arrays import Array
from hmfseg.io.maps.specs import MapPiece, MapSpec
from hmfseg.windows import Window


class MapWriter(ABC):
    """Writes one map to `path`, from pieces that arrive in any order.

    The path is a temporary one, which gets the map's name only after `save` has succeeded.
    """

    def __init__(self, spec: MapSpec, path: Path) -> None:
        self.spec, self.path = spec, path

    @staticmethod
    def encode(
        spec: MapSpec, plane: int, core: Window, values: Array, valid: Array | None
    ) -> MapPiece:
        """Prepare (rows, columns, bands) for `add`, in any thread or process.

        By default the piece is one compressed block, whose pixels `spec.decode` gives back.
        """
        return spec.encode_block(plane, core, values, valid)

    @abstractmethod
    def add(self, piece: MapPiece) -> None:
        """Take one piece of the map."""

    @abstractmethod
    def save(self) -> None:
        """Finish the file, once every piece has been added."""

    def close(self) -> None:  # noqa: B027
        """Free any temporary files, whether or not the map was saved."""
