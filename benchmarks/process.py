"""Running a command as a whole process, and what it cost."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass

import click

PROGRAM = [sys.executable, "-m", "hmfseg"]


@dataclass(frozen=True)
class Cost:
    cpu: float
    wall: float
    peak_bytes: int


def measure(*command: object, **environment: str) -> Cost:
    words = [str(word) for word in command]
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as messages:
        pipes = {"stdout": subprocess.DEVNULL, "stderr": messages}
        process = subprocess.Popen(words, env=os.environ | environment, **pipes)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            messages.seek(0)
            raise click.ClickException(f"this failed: {' '.join(words)}\n{messages.read()}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(usage.ru_utime + usage.ru_stime, time.perf_counter() - start, peak)
