"""Finding out whether a window can open."""

import subprocess
import sys

from hmfseg.errors import HmfsegError

_TRIAL = "from qtpy.QtWidgets import QApplication; QApplication([])"


def check_screen() -> None:
    """Raise an HmfsegError unless Qt can open a window.

    Qt aborts the process if it cannot, so another process tries first.
    """
    trial = subprocess.run([sys.executable, "-P", "-c", _TRIAL], capture_output=True, check=False)
    if trial.returncode:
        lines = trial.stderr.decode(errors="replace").strip().splitlines() or ["no reason"]
        reason = lines[-1] if lines[0].startswith("Traceback") else lines[0]
        raise HmfsegError(
            "hmfseg paint needs a screen, and Qt cannot open a window; run it on a desktop, or "
            f"over ssh -X ({reason.strip()})"
        )
