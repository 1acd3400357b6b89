"""`hmfseg.measure`."""

from dataclasses import dataclass, fields
from typing import Any, Literal

from numpy.typing import NDArray

from hmfseg import settings
from hmfseg.api.calls import options_of, public
from hmfseg.api.inputs import LabelMaps, label_maps, listed
from hmfseg.batch.label_maps import find_label_maps
from hmfseg.batch.measure_maps import measure_in_memory
from hmfseg.threads import usable_cores


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Measurements:
    """Two tables, each a dictionary of columns that `pandas.DataFrame` takes.

    Attributes
    ----------
    objects : dict of ndarray
        The columns of `objects.csv`, with a row for each object. A blank number is NaN.
    fractions : dict of ndarray
        The columns of `fractions.csv`, with a row for each class in each subfolder and frame.
    """

    objects: dict[str, NDArray[Any]]
    fractions: dict[str, NDArray[Any]]

    def __repr__(self) -> str:
        objects, fractions = len(self.objects["value"]), len(self.fractions["value"])
        return f"<hmfseg.Measurements: {objects:,} rows of objects, {fractions:,} of fractions>"


@public
def measure(
    labels: LabelMaps,
    *,
    objects: bool = False,
    split: bool = False,
    background: int | str | None = None,
    min_size: int = 1,
    by_plane: bool = False,
    pixel_size: str | None = None,
    unlabelled: settings.Unlabelled | None = None,
    legend: settings.LegendSource | None = None,
    combine: Literal["planes"] | None = None,
    jobs: int | None = None,
) -> Measurements:
    """Count and size the objects in label maps.

    Parameters
    ----------
    labels : Segmentation, array, path or list
        The maps. An array is (rows, columns), a volume of (planes, rows, columns), or
        (time, planes, rows, columns). A path is a file or a folder.
    objects : bool
        Each number in a map is one object, however few there are.
    split : bool
        Part touching objects at their necks.
    background : int or str, optional
        The name or value of the class that is not split, or `"none"`.
    min_size : int
        Objects of fewer pixels are dropped.
    by_plane : bool
        Measure the planes of a volume apart.
    pixel_size : str, optional
        Such as `"0.5um"`, or `"0.5,0.5,2um"` for a volume, in place of what the maps say.
    unlabelled : int or str, optional
        What marks pixels with no class: a value, `"#rrggbb"` or `"none"`.
    legend : path or dict, optional
        The names of the classes, as a file or as in `{0: "matrix", 1: "pore"}`.
    combine : {"planes"}, optional
        Read the maps of each folder as the planes of one volume.
    jobs : int, optional
        The number of cores to use. The default is all that are usable.

    Returns
    -------
    Measurements
        The tables that `hmfseg measure` writes.

    Examples
    --------
    >>> labels = np.zeros((20, 20), int)
    >>> labels[2:6, 2:6] = labels[10:12, 10:15] = 1
    >>> found = hmfseg.measure(labels, pixel_size="0.5um").objects
    >>> found["area"][found["value"] == 1].tolist()
    [4.0, 2.5]
    """
    unset = dict.fromkeys(field.name for field in fields(settings.MeasureSettings))
    chosen = settings.MeasureSettings(**options_of(settings.MeasureSettings, unset | locals()))
    found, own_legend = find_label_maps(
        label_maps(listed(labels, "labels"), "label map", []), chosen
    )
    maps = {file.relative.as_posix(): source for file, source in found.items()}
    threads = settings.checked("jobs", jobs) or usable_cores()
    tables = measure_in_memory(maps, chosen, own_legend, threads)
    return Measurements(tables.objects, tables.fractions)
