"""Writing one layer of a GeoPackage, through pyogrio."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from hmfseg.arrays import Array
from hmfseg.io.images.header import Grid

AddFeatures = Callable[[Any, Mapping[str, Array]], None]  # shapes as WKB, and their attributes


@contextmanager
def open_layer(path: Path, layer: str, geometry: str, grid: Grid | None) -> Iterator[AddFeatures]:
    """Open a new file in a map's coordinate system, and give the function that adds features."""
    from pyogrio import errors, raw

    crs = grid.crs if grid and grid.transform else None
    # pyogrio reads a path as a URI, in which a "!" of the user's would name an archive.
    with tempfile.TemporaryDirectory(prefix="hmfseg-") as folder:
        staged = Path(folder, f"{layer}.gpkg").absolute()

        def add(shapes: Any, columns: Mapping[str, Array]) -> None:
            try:
                raw.write(
                    str(staged),
                    np.asarray(shapes, object),
                    list(columns.values()),
                    list(columns),
                    layer=layer,
                    driver="GPKG",
                    geometry_type=geometry,
                    crs=crs or 'LOCAL_CS["Undefined Cartesian SRS"]',
                    append=staged.exists(),
                )
            except (errors.DataSourceError, errors.DataLayerError) as error:
                raise OSError(str(error)) from error

        yield add
        shutil.move(staged, path)
