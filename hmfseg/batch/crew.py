"""Running one function in this process or in a helper process, whichever is free.

Helpers only save time. This process works while they start, and does again whatever one fails at,
so errors are all raised here. A helper hears no Ctrl-C, and ends when its pipe closes.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from queue import SimpleQueue
from typing import IO, Any, Self

from hmfseg.batch.workers import reuse_freed_memory
from hmfseg.threads import one_blas_thread

_BROKEN = OSError, EOFError, pickle.UnpicklingError
_OWN_GROUP = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)  # on Windows


class Crew:
    """`function` takes a list, perhaps empty. It and its results can be pickled."""

    def __init__(self, function: Callable[[list[Any]], Any], threads: int) -> None:
        self._function, self._ending = function, ExitStack()
        self._free: SimpleQueue[subprocess.Popen[bytes] | None] = SimpleQueue()
        for _ in range(threads):  # so many may run it in this process at once
            self._free.put(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._ending.close()

    def hire(self, count: int) -> None:
        """Start helpers, with the same modules as here, and none from the working folder."""
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        for _ in range(count):
            with suppress(OSError):  # as at a limit on processes
                helper = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    env=environment,
                    start_new_session=True,
                    creationflags=_OWN_GROUP,
                )
                greeter = threading.Thread(target=self._greet, args=[helper])
                greeter.start()
                self._ending.callback(_dismiss, helper, greeter)

    def _greet(self, helper: "subprocess.Popen[bytes]") -> None:
        with suppress(*_BROKEN):
            _ask(helper, self._function)
            self._free.put(helper)

    def run(self, items: list[Any]) -> Any:
        """Wait for a free worker, and have it do these. Any thread may call."""
        worker = self._free.get()
        try:
            if worker:
                with suppress(*_BROKEN):
                    return _ask(worker, items)
                worker = None  # a thread takes its place
            return self._function(items)
        finally:
            self._free.put(worker)


def _send(message: Any, pipe: IO[bytes]) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _ask(helper: "subprocess.Popen[bytes]", message: Any) -> Any:
    assert helper.stdin
    assert helper.stdout
    _send(message, helper.stdin)
    return pickle.load(helper.stdout)


def _dismiss(helper: "subprocess.Popen[bytes]", greeter: threading.Thread) -> None:
    with suppress(OSError), helper:  # which closes its pipes, and waits for it
        helper.kill()
        greeter.join()
    helper.wait()


def _serve() -> None:
    with os.fdopen(os.dup(1), "wb") as answers:
        os.dup2(2, 1)  # whatever a library prints must stay out of the answers
        function = pickle.load(sys.stdin.buffer)
        reuse_freed_memory()
        with one_blas_thread():
            items: list[Any] = []
            while True:
                _send(function(items), answers)
                items = pickle.load(sys.stdin.buffer)


if __name__ == "__main__":
    _serve()
