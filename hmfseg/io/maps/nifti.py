"""A NIfTI map, with the affine, the units and the order of axes of its image."""

import gzip
import json
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from hmfseg.io.formats.nifti import COMMENT, UNITS, header_class
from hmfseg.io.images.blocks import sizes_of
from hmfseg.io.images.header import Header
from hmfseg.io.images.stored import METADATA_KEY
from hmfseg.io.maps.reordering import Reordering
from hmfseg.io.maps.specs import MapSpec
from hmfseg.units import METRES

# All that places a volume. Descriptions and extensions may name a patient, and are not passed on.
_GEOMETRY = (
    "pixdim xyzt_units toffset dim_info qform_code quatern_b quatern_c quatern_d qoffset_x "
    "qoffset_y qoffset_z sform_code srow_x srow_y srow_z"
)
_LONGEST_FIRST_VERSION = 2**15 - 1
_RGB = np.dtype([(colour, "u1") for colour in "RGB"])


class NiftiWriter(Reordering):
    def __init__(self, spec: MapSpec, folder: Path) -> None:
        layout = spec.header.layout
        space = layout.axes if layout else "ZYX"
        super().__init__(spec, f"T{space}C" if spec.is_rgb else f"CT{space}", folder)

    def save(self, path: Path) -> None:
        with path.open("wb") as plain:
            is_packed = self.spec.suffix == ".nii.gz"
            # With no name or time in it, the same map is the same file.
            with gzip.GzipFile("", "wb", 1, plain, mtime=0) if is_packed else plain as file:
                stated = self._header()
                stated.write_to(file)
                file.write(bytes(int(stated["vox_offset"]) - file.tell()))
                for slab in self.spool.in_order(self.shape):
                    file.write(slab.data.cast("B"))

    def _header(self) -> Any:
        spec, layout = self.spec, self.spec.header.layout
        sizes = sizes_of(spec.header, 1 if spec.is_rgb else spec.bands)
        shape = [sizes[axis] for axis in (layout.axes if layout else "ZYX")[::-1]]
        if sizes["T"] > 1:
            shape.append(sizes["T"])
        if sizes["C"] > 1:
            shape.append(sizes["C"])
        if layout:
            source = header_class(layout.record)(layout.record, check=False)
            if source["dim"][0] == 2 and len(shape) == 3:
                shape.pop()
        else:
            is_long = max(shape) > _LONGEST_FIRST_VERSION
            source = _placed(
                (nibabel.Nifti2Header if is_long else nibabel.Nifti1Header)(), spec.header
            )
        stated = type(source)()
        stated.set_data_shape(shape)
        stated.set_data_dtype(_RGB if spec.is_rgb else spec.dtype)
        for key in _GEOMETRY.split():
            stated[key] = source[key]
        if sizes["T"] == 1:
            stated["xyzt_units"] &= 7
            stated["pixdim"][4:] = 1
        stated.set_slope_inter(1, 0)
        if spec.metadata["map"] == "labels":
            stated.set_intent("label")
        metadata = json.dumps({METADATA_KEY: spec.metadata}).encode()
        stated.extensions.append(nibabel.nifti1.Nifti1Extension(COMMENT, metadata))
        return stated


def _placed(stated: Any, header: Header) -> Any:
    """Give an affine to the map of an image in another format. An OME-Zarr's origin is kept."""
    size, affine = header.pixel_size, np.eye(4)
    if size and size.unit in METRES:
        unit = (
            size.unit if size.unit in UNITS.values() else "um" if METRES[size.unit] < 1e-6 else "mm"
        )
        own = size.across, size.down, header.plane_step or size.across
        affine[range(3), range(3)] = np.array(own) * (METRES[size.unit] / METRES[unit])
        stated["xyzt_units"] = next(code for code, name in UNITS.items() if name == unit)
        if (source := header.source_geometry) and source["millimetres"]:
            origin = np.array(source["affines"]["affine"])[:3, 3] * source["millimetres"]
            affine[:3, 3] = origin * (METRES["mm"] / METRES[unit])
    stated.set_qform(affine, "aligned")
    stated.set_sform(affine, "aligned")
    return stated
