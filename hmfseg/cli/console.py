"""Reports go to stdout; messages and progress bars go to stderr."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

import click

from hmfseg.reports.text import printable, to_json


def report(data: Mapping[str, Any], text: str, as_json: bool) -> None:
    """Print a command's result: `data` under --json, or else `text`."""
    click.echo(to_json(data) if as_json else text)


def message(text: str) -> None:
    """Print a line to stderr."""
    # Through sys.stderr, which a progress bar redirects so as to stay below the messages.
    print(printable(text), file=sys.stderr, flush=True)


def error(text: str) -> None:
    """Print a line to stderr, marked as an error."""
    message(f"Error: {text}")


@cache
def _announce_compiling() -> None:
    from hmfseg._kernels import on_first_compile

    on_first_compile(lambda: message("Compiling for this processor; later runs start sooner."))


@contextmanager
def progress_bars(may_compile: bool = True) -> Iterator[Callable[[str, int, int], None]]:
    """Wrap a computation: say if it has to compile, and give it a `Progress` callback."""
    if may_compile:  # listening imports NumPy
        _announce_compiling()
    if not sys.stderr.isatty():
        yield lambda stage, done, total: None
        return

    from rich import progress as bars
    from rich.console import Console

    display = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    )
    task = display.add_task("Starting", total=None)

    def advance(stage: str, done: int, total: int) -> None:
        if printable(stage) != display.tasks[0].description:
            display.reset(task, description=printable(stage), total=total)
        display.update(task, completed=done, total=total)

    with display:
        yield advance
