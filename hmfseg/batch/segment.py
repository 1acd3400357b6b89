"""Segmenting files into a folder."""

import errno
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from hmfseg.batch.folder import (
    NameTakenError,
    OutputFolder,
    WriteSummary,
    drafts_folder,
    writing_drafts,
)
from hmfseg.batch.inputs import Failure, find_inputs
from hmfseg.batch.journal import stamp
from hmfseg.batch.maps import MapMaker, TileMaps
from hmfseg.batch.outputs import Target, plan_targets
from hmfseg.batch.runner import run_images
from hmfseg.batch.sources import Source
from hmfseg.batch.workers import Workers
from hmfseg.errors import InputError, OutputError
from hmfseg.io.folders import Found
from hmfseg.io.maps.writing import open_map
from hmfseg.model.familiarity import NAMED_SHARE
from hmfseg.threads import Progress, submit_in_order

_DISK_IS_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@dataclass(frozen=True, slots=True)
class Done:
    path: Path
    labels: Path
    skipped: bool  # an earlier run finished it
    unfamiliar_share: float  # of the pixels with data, in all planes

    @property
    def unfamiliar(self) -> bool:
        return self.unfamiliar_share > NAMED_SHARE


Outcome = Done | Failure


@dataclass(frozen=True, slots=True)
class _Draft:
    """The maps of one image, which have all their pieces but are still open."""

    target: Target
    source: str
    files: dict[str, Path]
    writers: ExitStack
    report: dict[str, Any]


class SegmentJob:
    """Making one checks all that can be checked before any work, and writes nothing."""

    def __init__(
        self,
        maker: MapMaker,
        images: Iterable[Path],
        output: Path,
        overwrite: bool,
        resume: bool,
        region: Path | None = None,
    ) -> None:
        self.maker = maker
        found, self.bad_paths = find_inputs(images, maker.settings.combine)
        regions: dict[Found, Path] = {}
        if region:
            from hmfseg.batch.regions import pair_regions  # late, for a quick start

            regions, unpaired = pair_regions(found, region, maker.settings.overrides)
            found, self.bad_paths = list(regions), [*self.bad_paths, *unpaired]
        self.targets = plan_targets(found, maker.suffixes, regions)
        self._taken: set[Target] = set()  # whose names hold the maps of another run
        self.folder = OutputFolder(output, maker.recipe(), overwrite, resume)
        self.folder.check(self.targets, [maker.saved.path, *regions.values()])

    def run(
        self,
        workers: Workers,
        write_summary: WriteSummary,
        progress: Progress,
        on_failure: Callable[[str], None],
    ) -> list[Outcome]:
        """Say what became of each input, in order. A full disk stops the run."""
        for failure in self.bad_paths:
            on_failure(failure.error)
        if not self.targets:
            return [*self.bad_paths]
        outcomes: dict[Target, Outcome] = {}
        with drafts_folder(self.folder.path) as drafts, ExitStack() as ending:
            # No thread may still be writing when the drafts are removed.
            ending.callback(workers.local.shutdown, cancel_futures=True)
            for target, outcome in self._outcomes(workers, drafts, progress):
                outcomes[target] = outcome
                if isinstance(outcome, Failure):
                    on_failure(outcome.error)
            failed = {
                target.image.relative.as_posix()
                for target, outcome in outcomes.items()
                if isinstance(outcome, Failure) and target not in self._taken
            }
            # A run with the wrong model leaves things as they were.
            if any(isinstance(outcome, Done) for outcome in outcomes.values()):
                self.folder.summarise(write_summary, drafts / "summary", failed)
        return [*self.bad_paths, *(outcomes[target] for target in self.targets)]

    def _outcomes(
        self, workers: Workers, drafts: Path, progress: Progress
    ) -> Iterator[tuple[Target, Outcome]]:
        remaining = []
        for number, target in enumerate(self.targets, 1):
            source = stamp(target.image.path, target.region)
            try:
                if report := self.folder.finished_report(target, source):
                    yield target, self._done(target, report, skipped=True)
                else:
                    remaining.append((target, source))
            except OutputError as error:
                yield target, Failure(target.image.path, str(error))
            progress("Checking", number, len(self.targets))

        def drafted() -> Iterator[_Draft | Failure]:
            paths = [target.image.path for target, _ in remaining]
            regions = {t.image.path: t.region for t, _ in remaining if t.region}
            overrides = self.maker.settings.overrides
            for number, (image, tiles) in enumerate(
                run_images(self.maker, paths, workers, progress, overrides, regions)
            ):
                try:
                    yield self._draft(*remaining[number], image, tiles, drafts / str(number))
                except InputError as error:
                    yield Failure(image.path, str(error))

        # Closing a PNG compresses it, which this one thread could not do for many others.
        finished = submit_in_order(workers.local, self._finish, drafted(), workers.in_flight)
        yield from zip((target for target, _ in remaining), finished, strict=True)

    def _draft(
        self, target: Target, source: str, image: Source, tiles: Iterator[TileMaps], stem: Path
    ) -> _Draft:
        first = next(tiles)  # raises if the image cannot be opened
        header = image.open().header
        files = {name: Path(f"{stem}-{kind}") for kind, name in enumerate(target.names)}
        totals = np.zeros((header.planes, *first.totals.shape))
        areas = np.zeros((header.planes, len(first.areas)))
        unfamiliar = [0] * header.planes
        with ExitStack() as writers:
            forms = zip(files.values(), self.maker.forms(header).values(), strict=True)
            adders = [writers.enter_context(open_map(file, form)) for file, form in forms]
            for tile in chain([first], tiles):
                totals[tile.plane] += tile.totals
                areas[tile.plane] += tile.areas
                unfamiliar[tile.plane] += tile.unfamiliar
                for add, piece in zip(adders, tile.pieces, strict=True):
                    add(piece)
            report = {
                "image": target.image.relative.as_posix(),
                "areas": areas.tolist() if header.pixel_size else None,
                "area_unit": header.area_unit,
                "pixels": totals[:, 0].astype(np.int64).tolist(),
                "confidence": totals[:, 1].round(6).tolist() if self.maker.has_confidence else None,
                "unfamiliar": unfamiliar if self.maker.saved.model.familiarity else None,
            }
            return _Draft(target, source, files, writers.pop_all(), report)

    def _finish(self, draft: _Draft | Failure) -> Outcome:
        if isinstance(draft, Failure):
            return draft
        try:
            with writing_drafts(self.folder.path / draft.target.names[0]):
                draft.writers.close()
            self.folder.publish(draft.files, draft.source, draft.report)
        except OutputError as error:
            if getattr(error.__cause__, "errno", None) in _DISK_IS_FULL:
                raise
            if isinstance(error, NameTakenError):
                self._taken.add(draft.target)
            return Failure(draft.target.image.path, str(error))
        return self._done(draft.target, draft.report, skipped=False)

    def _done(self, target: Target, report: dict[str, Any], skipped: bool) -> Done:
        share = sum(report.get("unfamiliar") or []) / max(sum(map(sum, report["pixels"])), 1)
        return Done(target.image.path, self.folder.path / target.names[0], skipped, share)
