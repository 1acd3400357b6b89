"""Segmenting files into a folder."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from hmfseg.batch.drafts import Draft, Order, draft_alone, draft_maps, is_disk_full
from hmfseg.batch.folder import (
    NameTakenError,
    OutputFolder,
    WriteSummary,
    drafts_folder,
    writing_drafts,
)
from hmfseg.batch.gaps import gap_share
from hmfseg.batch.inputs import Failure, find_inputs
from hmfseg.batch.journal import stamp
from hmfseg.batch.maps import MapMaker
from hmfseg.batch.outputs import Target, plan_targets
from hmfseg.batch.runner import run_images
from hmfseg.batch.workers import Workers
from hmfseg.errors import InputError, OutputError
from hmfseg.io.folders import FoundFile
from hmfseg.model.familiarity import NAMED_SHARE
from hmfseg.threads import Progress, submit_in_order, thread_pool

# On small images, threads spend much of their time waiting for Python's global lock.
_SMALL_BYTES = 2**20
_FILES_A_PROCESS = 64  # which take about as long as it does to start
_MOST_PROCESSES = 12  # this one could not publish the maps of more
_BATCH = 8  # files that a worker takes at once


@dataclass(frozen=True, slots=True)
class Done:
    path: Path
    labels: Path
    skipped: bool  # an earlier run finished it
    unfamiliar_share: float  # of the pixels with data, in all planes
    gap_share: float = 0.0  # of all pixels, or of those inside the region

    @property
    def unfamiliar(self) -> bool:
        return self.unfamiliar_share > NAMED_SHARE


Outcome = Done | Failure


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
        regions: dict[FoundFile, Path] = {}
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
            found = ending.enter_context(closing(self._outcomes(workers, drafts, progress)))
            for target, outcome in found:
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
    ) -> Generator[tuple[Target, Outcome]]:
        remaining: list[Order] = []
        for number, target in enumerate(self.targets, 1):
            source = stamp(target.image.path, target.region)
            try:
                if report := self.folder.finished_report(target, source):
                    yield target, self._done(target, report, skipped=True)
                else:
                    remaining.append(Order(target, source, drafts / str(number)))
            except OutputError as error:
                yield target, Failure(target.image.path, str(error))
            progress("Checking", number, len(self.targets))

        total, finished = len(remaining), set()
        with closing(self._small_images(remaining, workers)) as small:
            for order, outcome in small:
                finished.add(order.target)
                yield order.target, outcome
                progress(self.maker.title, len(finished), total)
        remaining = [order for order in remaining if order.target not in finished]

        def drafted() -> Iterator[tuple[Order, Draft | Failure]]:
            targets = [order.target for order in remaining]
            paths = [target.image.path for target in targets]
            regions = {each.image.path: each.region for each in targets if each.region}
            images = run_images(self.maker, paths, workers, progress, regions)
            for order, (image, tiles) in zip(remaining, images, strict=True):
                try:
                    yield order, draft_maps(self.maker, order, image, tiles)
                except InputError as error:
                    yield order, Failure(image.path, str(error))

        # Closing a PNG compresses it, which this one thread could not do for many others.
        closed = submit_in_order(
            workers.local, lambda pair: self._finish(*pair), drafted(), workers.in_flight
        )
        yield from zip((order.target for order in remaining), closed, strict=True)

    def _small_images(
        self, orders: list[Order], workers: Workers
    ) -> Generator[tuple[Order, Outcome]]:
        """Share out whole files, if there are many small ones. Any may be left undone."""
        small = [order for order in orders if _is_small(order.target.image.path)]
        if len(small) < _FILES_A_PROCESS or not workers.share_memory:
            return
        from hmfseg.batch.crew import Crew

        def finish(some: list[Order]) -> list[tuple[Order, Outcome]]:
            pairs = zip(some, crew.run(some), strict=True)
            return [(order, self._finish(order, draft)) for order, draft in pairs if draft]

        jobs = workers.threads()
        is_light = self.maker.saved.model.segmenter.features.tag != "pretrained"
        processes = min(jobs - 1, len(small) // _FILES_A_PROCESS, _MOST_PROCESSES) * is_light
        # While a thread publishes what a process has made, another keeps that process busy.
        with (
            Crew(partial(draft_alone, self.maker), jobs - processes) as crew,
            thread_pool(jobs + processes) as pool,
        ):
            crew.hire(processes)
            yield from finish(small[:1])  # first alone, so that no two compile the same kernels
            batches = (small[start : start + _BATCH] for start in range(1, len(small), _BATCH))
            for results in submit_in_order(pool, finish, batches, workers.in_flight + processes):
                yield from results

    def _finish(self, order: Order, draft: Draft | Failure) -> Outcome:
        if isinstance(draft, Failure):
            return draft
        try:
            with writing_drafts(self.folder.path / order.target.names[0]):
                draft.closed()
            self.folder.publish(draft.files, order.source, draft.report)
        except OutputError as error:
            if is_disk_full(error):
                raise
            if isinstance(error, NameTakenError):
                self._taken.add(order.target)
            return Failure(order.target.image.path, str(error))
        return self._done(order.target, draft.report, skipped=False)

    def _done(self, target: Target, report: dict[str, Any], skipped: bool) -> Done:
        share = sum(report.get("unfamiliar") or []) / max(sum(map(sum, report["pixels"])), 1)
        labels = self.folder.path / target.names[0]
        return Done(target.image.path, labels, skipped, share, gap_share(report))


def _is_small(path: Path) -> bool:
    return os.path.isfile(path) and path.stat().st_size < _SMALL_BYTES  # noqa: PTH113  # never raises
