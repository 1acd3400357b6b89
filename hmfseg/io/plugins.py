"""Finding the user's bioio plugins, beyond the three whose formats have rows in the table."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from hmfseg.errors import InputError

_IN_THE_TABLE = {"bioio-czi", "bioio-lif", "bioio-nd2"}
_FETCHES_JAVA = "bioio-bioformats"  # on its first use, with its libraries
_ALLOW_JAVA = "HMFSEG_BIOFORMATS"
# Notes, tables, shapes and sidecars. Looking for plugins would slow every folder that has one, and
# Bio-Formats claims some of these.
_NEVER = (
    ".csv .tsv .txt .md .log .json .geojson .xml .yaml .yml .toml .ini .html .pdf .xlsx .db .hmf "
    ".py .sh .zip .roi .ilp .gpkg .shp .shx .dbf .prj .cpg .qml .tfw .pgw .jgw .wld .emi .mdoc "
    ".original"
)


def has_plugin(path: Path) -> bool:
    """Tell whether a plugin claims a file by its suffix."""
    return bool(_claiming(path))


def plugin_reader(path: Path) -> Any:
    """Return the reader class of the plugin that bioio prefers for a file's suffix."""
    for plugin in _claiming(path):
        if plugin.entrypoint.name != _FETCHES_JAVA or os.environ.get(_ALLOW_JAVA) == "1":
            return plugin.metadata.get_reader()
    raise InputError(
        f"{path}: only {_FETCHES_JAVA} reads it, which may download Java and Bio-Formats; "
        f"set {_ALLOW_JAVA}=1 to allow that"
    )


def _claiming(path: Path) -> list[Any]:
    name = path.name.lower()
    if not path.suffix or name.endswith(tuple(_NEVER.split())):
        return []
    return [one for suffix, own in _plugins().items() if name.endswith(suffix) for one in own]


@cache
def _plugins() -> dict[str, list[Any]]:
    """Return the plugins for each suffix. bioio is slow to import, so first look for any."""
    from importlib.metadata import entry_points

    if entry_points(group="bioio.readers").names - _IN_THE_TABLE:
        with suppress(Exception):  # a broken plugin must not stop the reading of other files
            from bioio.plugins import get_plugins

            return dict(get_plugins(use_cache=True))
    return {}
