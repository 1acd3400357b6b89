"""Measuring the label maps in files and folders."""

import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hmfseg.arrays import Array
from hmfseg.batch.folder import drafts_folder
from hmfseg.batch.inputs import Failure
from hmfseg.batch.label_maps import (
    LabelMap,
    open_label_map,
    read_together,
    with_all_instances,
    with_ids,
)
from hmfseg.batch.outputs import check_output, plan_targets
from hmfseg.errors import InputError, OutputError
from hmfseg.extras import require
from hmfseg.io.atomic import locked, replacing, writing
from hmfseg.io.bands import as_scenes
from hmfseg.io.folders import Found, is_foreign
from hmfseg.io.images.header import Header
from hmfseg.io.images.stored import Cache
from hmfseg.io.labels.legends import find_legend
from hmfseg.io.labels.masks import MaskReading, parse_unlabelled
from hmfseg.io.labels.pairing import find_maps
from hmfseg.measuring.finding import Finder
from hmfseg.measuring.fractions import Tally
from hmfseg.measuring.sizes import length_unit
from hmfseg.measuring.sweep import ReadKeys
from hmfseg.measuring.vectors import open_vectors
from hmfseg.settings import MeasureSettings
from hmfseg.threads import Progress, ordered_map

OBJECTS, FRACTIONS, REPORT = TABLES = "objects.csv", "fractions.csv", "report.html"
_BACKGROUNDS = ("background", "matrix")


@dataclass(frozen=True, slots=True, eq=False)
class Measured:
    path: Path
    tally: Tally
    spool: Path  # holds its objects while the run lasts
    frames: list[int]  # of each array in the spool: which of the map's planes or volumes it is of
    header: Header
    vectors: Path | None
    left_whole: str | None  # the class that --split took for the background
    has_ids: bool

    def objects(self) -> Iterator[tuple[int, Array]]:
        """Arrays of sizes, each with its frame, in the order in which objects are numbered."""
        with self.spool.open("rb") as file:
            for frame in self.frames:
                yield frame, np.load(file)


WriteTables = Callable[[Path, Sequence[Measured], Sequence[Failure]], None]  # into a folder


class MeasureJob:
    """Making one checks all that can be checked before any work, and writes nothing."""

    def __init__(
        self, labels: Path, output: Path, settings: MeasureSettings, overwrite: bool
    ) -> None:
        self.output, self.settings, self.overwrite = output, settings, overwrite
        self.unlabelled = parse_unlabelled(settings.unlabelled)
        if settings.vectors == "gpkg":
            require("formats", "--vectors gpkg", "pyogrio", "shapely")
        if os.path.lexists(output) and not output.is_dir():
            raise OutputError(f"{output}: is not a folder")
        self.maps = find_maps(labels)
        folders = [found.path.parent for found in self.maps]
        if settings.combine:
            self.maps = as_scenes(labels, self.maps, settings.combine)
        self.legend = find_legend(
            settings.legend, [labels, *folders] if labels.is_dir() else folders
        )
        self.vector_names: dict[Found, str] = {}
        if settings.vectors:
            readable = [found for found in self.maps if not is_foreign(found.path)]
            targets = plan_targets(readable, lambda header: {"": f".{settings.vectors}"}, {})
            self.vector_names = {target.image: target.names[0] for target in targets}
        inputs = [Path(settings.legend)] if settings.legend else []
        for name in (*TABLES, *self.vector_names.values()):
            check_output(output / name, inputs if labels.is_dir() else [labels, *inputs], overwrite)

    def run(
        self, jobs: int, write: WriteTables, progress: Progress, on_failure: Callable[[str], None]
    ) -> tuple[list[Measured], list[Failure]]:
        """Nothing enters the folder until all is done, so its files always belong together."""
        failures: list[Failure] = []

        def each(stage: str, work: Callable[[Found], Any], maps: list[Found]) -> dict[Found, Any]:
            def attempt(found: Found) -> Any:
                try:
                    return work(found)
                except InputError as error:
                    return Failure(found.path, str(error))

            results = {}
            for number, result in enumerate(ordered_map(attempt, maps, jobs)):
                progress(stage, number + 1, len(maps))
                if isinstance(result, Failure):
                    failures.append(result)
                    on_failure(result.error)
                else:
                    results[maps[number]] = result
            return results

        def open_map(found: Found) -> LabelMap:
            settings = self.settings
            return open_label_map(found.path, settings.overrides, self.legend, settings.objects)

        maps = each("Reading", open_map, self.maps)
        if not maps:
            return [], failures
        maps = dict(zip(maps, with_all_instances(list(maps.values()), self.legend), strict=True))
        readings = read_together(list(maps.values()), self.unlabelled, self.legend)
        with drafts_folder(self.output) as drafts, writing(self.output):
            stems = {found: drafts / str(number) for number, found in enumerate(maps)}

            def measure(found: Found) -> Measured:
                return self._measure(found, maps[found], readings[maps[found]], stems[found])

            measured = each("Measuring", measure, list(maps))
            if measured:
                write(drafts, list(measured.values()), failures)
                files = {
                    name: stems[found].with_suffix(f".{self.settings.vectors}")
                    for found, name in self.vector_names.items()
                    if found in measured
                }
                self._publish(files | {name: drafts / name for name in TABLES})
        return list(measured.values()), failures

    def _measure(self, found: Found, one: LabelMap, reading: MaskReading, stem: Path) -> Measured:
        labels = one.survey.mask
        settings, header, classes = self.settings, labels.header, reading.classes
        each_plane = [range(plane, plane + 1) for plane in range(header.planes)]
        groups = each_plane if settings.by_plane else header.volumes()
        dimensions = 3 if len(groups[0]) > 1 else 2
        tally = Tally(found.relative, classes, length_unit(header, dimensions), dimensions)
        background = _background(reading) if settings.split and not one.ids else None
        frames, cache, add = [], Cache(), None
        with ExitStack() as files:
            spool = files.enter_context(stem.open("wb"))
            if settings.vectors:
                draft = stem.with_suffix(f".{settings.vectors}")
                add = files.enter_context(open_vectors(draft, labels.name, header, classes))
            finder = Finder(header, tally, settings.min_size, add)
            for frame, planes in enumerate(groups):
                reads = [_keys(one, reading, plane, cache) for plane in planes]
                if settings.split and not one.ids:
                    reads = finder.split(reads, background)
                for sizes in finder.find(planes, reads):
                    np.save(spool, sizes)
                    frames.append(frame)
        vectors = self.output / self.vector_names[found] if settings.vectors else None
        left_whole = None if background is None else classes.names[background]
        return Measured(found.path, tally, stem, frames, header, vectors, left_whole, bool(one.ids))

    def _publish(self, drafts: Mapping[str, Path]) -> None:
        with locked(self.output):
            for name in () if self.overwrite else drafts:
                if os.path.lexists(self.output / name):
                    raise OutputError(
                        f"{self.output / name}: has just been written by another run; "
                        "give each run its own folder"
                    )
            for name, draft in drafts.items():
                for ending in ("-wal", "-shm") if draft.suffix == ".gpkg" else ():
                    (self.output / (name + ending)).unlink(missing_ok=True)  # edits of the old one
                with replacing(self.output / name) as temporary:
                    shutil.move(draft, temporary)


def _keys(one: LabelMap, reading: MaskReading, plane: int, cache: Cache) -> ReadKeys:
    read = reading.raster(one.survey.mask, plane, cache).read
    return with_ids(read, one.ids, plane, cache) if one.ids else read


def _background(reading: MaskReading) -> int | None:
    """The class that is named so, or else class 0 if it is the commonest."""
    classes = reading.classes
    for index, name in enumerate(classes.names):
        if name.strip("_").casefold() in _BACKGROUNDS:
            return index
    index = int(np.argmax([row.share for row in classes.reading if row.is_class]))
    return index if len(classes) > 1 and classes.values[index] == 0 else None
