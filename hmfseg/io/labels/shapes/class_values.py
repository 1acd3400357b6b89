"""Comparing the names of classes, and giving each class its value."""

import itertools
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from hmfseg import limits
from hmfseg.errors import InputError, LimitError
from hmfseg.io.labels.codes import IGNORED
from hmfseg.io.labels.legends import LegendEntry

BACKGROUND, OBJECT = LegendEntry(None, "background"), LegendEntry(None, "object")
# Soft hyphens, zero-width spaces, direction marks and byte order marks come with pasted text.
_INVISIBLE = re.compile(r"[\u00ad\u200b\u200e\u200f\u2060\ufeff]")


def clean_name(name: str) -> str:
    """Remove stray spaces and invisible characters from a name, and compose its accents."""
    return " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFC", name)).split())


def name_key(label: LegendEntry) -> str:
    """Return what is the same for all spellings of a class's name, in any letter case."""
    key = unicodedata.normalize("NFKC", clean_name(label.name)).casefold()
    return BACKGROUND.name if key.strip("_") == BACKGROUND.name else key


def is_background(label: LegendEntry) -> bool:
    """Tell whether a class is named as the background."""
    return name_key(label) == BACKGROUND.name


def numbered(
    labels: Sequence[LegendEntry], known: Sequence[LegendEntry], path: Path
) -> list[LegendEntry]:
    """Give each class the value that its pixels get, which is negative if it is no class.

    A name that is `known` keeps its value there. Others keep their own, or get free ones in the
    order of the alphabet, with 0 for the background.
    """
    by_name = {name_key(entry): entry for entry in reversed(known)}
    # Names that differ only in case are one class, unless they are known as two: Co and CO.
    by_spelling = {clean_name(entry.name): entry for entry in reversed(known)}
    twins = {
        spelling: entry
        for spelling, entry in by_spelling.items()
        if entry.value != by_name[name_key(entry)].value
    }
    by_value = {entry.value: entry for entry in reversed(known)}
    found: dict[str | int | None, LegendEntry] = {}

    def key(label: LegendEntry) -> str | int | None:
        if label.name in twins:
            return f" {label.name}"  # which no other key starts with
        return name_key(label) or label.value

    def settle(label: LegendEntry, value: int | None, listed: LegendEntry | None = None) -> None:
        is_taken = any(value == other.value and other.name for other in found.values())
        if value is not None and key(label) not in found and not (is_taken and label.name):
            colour = (listed and listed.colour) or label.colour
            name = BACKGROUND.name if is_background(label) else label.name
            found[key(label)] = LegendEntry(value, listed.name if listed else name, colour)

    distinct = sorted(dict.fromkeys(labels), key=lambda m: (not is_background(m), _natural(m)))
    for label in distinct:
        listed = by_name.get(name_key(label)) if label.name else by_value.get(label.value)
        listed = twins.get(label.name, listed)
        if not (label.is_class and (listed is None or listed.is_class)):
            found[key(label)] = LegendEntry(IGNORED, "")
        elif listed:
            settle(label, listed.value, listed)
    for label in distinct:
        settle(label, label.value)
    spoken_for = {entry.value for entry in known if not is_numbered(entry)}
    for label in distinct:
        settle(label, 0 if is_background(label) else None)
        if key(label) not in found:
            taken = spoken_for | {other.value for other in found.values()}
            free = next(value for value in itertools.count(1) if value not in taken)
            settle(label, free, by_name.get(name_key(label)))
        if len(found) > limits.MAX_CLASSES + 2:
            raise LimitError(f"{path}: has too many classes (the limit is {limits.MAX_CLASSES})")
    return [found[key(label)] for label in labels]


def is_numbered(entry: LegendEntry) -> bool:
    """Tell whether its name is the one that a class gets for want of any."""
    return entry.name == f"class {entry.value}"


def _natural(label: LegendEntry) -> str:
    """Return a key that sorts "phase 2" before "phase 10"."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name_key(label))


def check_shared_names(
    labels: Sequence[LegendEntry], known: Sequence[LegendEntry], path: Path
) -> None:
    """Raise an InputError if no class is named like one in the label maps."""
    names = {name_key(m): m for m in labels if m.value is None and m.is_class}
    names.pop(BACKGROUND.name, None)
    theirs = {name_key(entry) for entry in known}
    has_names = any(not is_numbered(entry) and entry.value for entry in known)
    if not names.keys() & theirs and len(names) > (0 if has_names else 1):
        some = ", ".join(label.name for label in list(names.values())[:4])
        raise InputError(
            f"{path}: the labels have no class named like its own ({some}); give their values "
            "in a --legend, or pass --match to pair them by overlap"
        )
