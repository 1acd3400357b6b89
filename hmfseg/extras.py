"""The libraries that a plain install leaves out."""

from importlib import import_module

from hmfseg.errors import MissingExtraError


def require(extra: str, subject: str, *modules: str) -> None:
    """Import the modules that `subject` needs, or say how to install them."""
    for module in modules:
        try:
            import_module(module)
        except ImportError as error:
            raise MissingExtraError(
                f'{subject} needs {module}: in hmfseg\'s folder, run pip install ".[{extra}]"'
            ) from error
