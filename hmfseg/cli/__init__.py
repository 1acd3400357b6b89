"""The command line: one module a command. Nothing here may import NumPy before a command runs."""

import gc
import io
import os
import signal
import sys
from importlib import import_module
from typing import Any, NoReturn

import click

from hmfseg import __version__
from hmfseg.cli import console
from hmfseg.errors import HmfsegError, UsageError

# Each is the function of that name in the module of that name.
COMMANDS = (
    "train",
    "paint",
    "segment",
    "sample",
    "evaluate",
    "measure",
    "score",
    "compare-estimators",
    "info",
)
_INTERRUPTED = 128 + signal.SIGINT


def _fail(message: str, exit_code: int) -> NoReturn:
    console.error(message)
    sys.exit(exit_code)


class _Program(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        name = cmd_name.replace("-", "_")
        return getattr(import_module(f"{__name__}.{name}"), name)

    def main(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Run a command, and turn whatever a user can cause into one line and an exit code."""
        kwargs["standalone_mode"] = False
        try:
            sys.exit(super().main(*args, **kwargs) or 0)
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            sys.exit(2)
        except click.ClickException as error:
            _fail(error.format_message(), error.exit_code)
        except HmfsegError as error:
            _fail(str(error), 2 if isinstance(error, UsageError) else 1)
        except OSError as error:
            _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)
        except MemoryError:
            _fail("out of memory; fewer --jobs need less", 1)
        except click.Abort:
            _fail("interrupted", _INTERRUPTED)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run as a process of its own, which is free to change what is global."""
        # Work is shared out by --jobs. BLAS would start a spinning thread for each core on import.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        os.environ.pop("NUMBA_DISABLE_JIT", None)  # vector instructions have no form in Python
        # Unwind, so that temporary files are removed.
        signal.signal(signal.SIGTERM, lambda number, _: _fail("terminated", 128 + number))
        # Importing numba makes some 100,000 lasting objects, which are not worth searching.
        gc.set_threshold(200_000)
        if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit the terminal's encoding
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().__call__(*args, **kwargs)
        except SystemExit as ending:
            if ending.code == _INTERRUPTED and os.name == "posix":
                # A shell leaves its loop only if the signal itself ends the process.
                signal.signal(signal.SIGINT, signal.SIG_DFL)
                signal.raise_signal(signal.SIGINT)
            raise
        finally:
            gc.freeze()


@click.group(cls=_Program, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="hmfseg %(version)s")
def main() -> None:
    """Learn to segment images from masks, scribbles or no labels.

    \b
    Examples:
      hmfseg train train/images train/masks -o model.hmf
      hmfseg segment model.hmf test/images -o labels --overlay
      hmfseg evaluate labels test/masks
      hmfseg measure labels -o sizes

    Exit codes: 0 all done, 1 some input failed, 2 wrong usage.
    """
