"""Image segmentation with hidden Markov fields on trees."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

# Imported on first use, so that the command line starts without NumPy or numba.
_EXPORTS = {
    "Field": "hmfseg.field",
    "HmfsegError": "hmfseg.errors",
    "Mixture": "hmfseg.field",
    "Model": "hmfseg.model.pipeline",
    "TrainingWarning": "hmfseg.errors",
    "load": "hmfseg.model.pipeline",
    "train": "hmfseg.training.train",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'hmfseg' has no attribute {name!r}")
    return getattr(import_module(_EXPORTS[name]), "Pipeline" if name == "Model" else name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
