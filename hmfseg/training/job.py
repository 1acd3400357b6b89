"""The seed, the threads and the progress bar of a fit."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, wait
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from hmfseg.threads import Progress, check_cancelled, no_progress, thread_pool
from hmfseg.training.suspects import OnSuspects, no_suspects

Result = TypeVar("Result")

_STEPS = 100  # of a progress bar
_REPORT_SECONDS = 0.1  # between reports, while other threads work


@dataclass(frozen=True, slots=True)
class FitJob:
    seed: int = 0
    jobs: int = 1
    progress: Progress = no_progress
    title: str = "Fitting the network"
    branch: tuple[int, ...] = ()  # parts of a fit draw from separate streams
    on_suspects: OnSuspects = no_suspects

    def part(self, number: int) -> "FitJob":
        return replace(self, branch=(*self.branch, number))

    def random(self) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=self.branch))

    def report(self, done: float) -> None:
        """Report the share of the work that is done. This may raise, to cancel the fit."""
        self.progress(self.title, round(_STEPS * done), _STEPS)

    def run_all(self, tasks: Sequence[Callable[["FitJob"], Result]]) -> list[Result]:
        """Run tasks in parallel. Each gets a job with one thread and a stream of its own.

        Only the calling thread reports their progress.
        """
        shares = [0.0] * len(tasks)

        def note(number: int, _stage: str, done: int, total: int) -> None:
            check_cancelled()
            shares[number] = max(shares[number], done / total)
            if self.jobs == 1:
                self.report(sum(shares) / len(tasks))

        def run(number: int) -> Result:
            job = replace(self.part(number), jobs=1, progress=partial(note, number))
            result = tasks[number](job)
            job.report(1)
            return result

        if self.jobs == 1:
            return [run(number) for number in range(len(tasks))]
        with thread_pool(self.jobs) as pool:
            futures = running = [pool.submit(run, number) for number in range(len(tasks))]
            while running:
                ended, rest = wait(running, _REPORT_SECONDS, FIRST_EXCEPTION)
                for future in ended:
                    future.result()  # a task that failed ends the others
                self.report(sum(shares) / len(tasks))
                running = list(rest)
            return [future.result() for future in futures]
