"""What the names of files say of their bands, and of the fields of a plate."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from hmfseg.errors import InputError
from hmfseg.io.folders import stem_of

Fields = dict[str, dict[str, Path]]  # the file of each channel of each field

_BAND = r"(?<![a-z0-9])(b\d{1,3}a?(?:_vcid_\d)?|band_?\d{1,3})(?![a-z0-9])"
_COLOUR = r"(?<![a-z0-9])(blue|green|red|nir\d*|swir\d*|vv|vh|hh|hv)(?![a-z0-9])"
_GUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_DYES = (
    r"dapi|hoechst\d*|draq5|e?[gyc]fp|[rb]fp|mcherry|tdtomato|fitc|tritc|cy\d|t(?:x|exas)_?red"
    r"|(?:alexa|af)\d{3}|phalloidin|actin|tubulin|dna|nuclei|brightfield|bf|dic|phase"
    r"|red|green|blue|flair"
)
# How instruments name a channel, surest first: wells, too, are called B02 and C03. The channel is
# the last group, and the field is the name without the match, but with any other group.
_MARKERS = (
    rf"(?<![a-z])(w\d)(?:{_GUID}|(?![a-z0-9]))",  # ImageXpress
    r"(?<![a-z0-9])(w\d[a-z][^_]*)",  # MetaMorph
    r"(?<![a-z])(ch(?:annel)?_?\d+)(?:sk1fk1fl1)?",  # Opera, Operetta, Leica, Keyence
    r"(?<=l\d\d)a\d\d(z\d+)(c\d\d)$",  # Yokogawa
    r"(?<=f\d\d)(d\d)$",  # Cellomics, EVOS
    r" wv ([^)]+)",  # IN Cell
    r"^(c\d)(?=-)",  # Fiji's Split Channels
    rf"(?<![a-z0-9])({_DYES})(?![a-z0-9])",
    r"(?<=_)(000\d)$",  # nnU-Net
    r"(?<=.)(?<![a-z])(c\d{1,2})(?!\d)",  # ZEN, NIS-Elements
)
_SCENE_MARKER = rf"(?:S[RT]_|TOA_)?{_BAND}(?:_\d+m$)?"  # Landsat, Sentinel-2
_SEPARATORS = " _.-"
_NO_CHANNEL = re.compile(r"masks?|labels?|seg|gt|painted|overlay|merged?|composite", re.IGNORECASE)
_DATE_CHANNEL = re.compile(r"date(\d+):")


def natural(name: str) -> str:
    """Return a key that sorts B2 before B10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.casefold())


def band_of(file: Path) -> str | None:
    """Return the band that a file's name states, such as B4, or None."""
    found = re.findall(_BAND, file.stem, re.IGNORECASE)
    return found[-1].upper() if found else None


def spectral_band(file: Path) -> str | None:
    """Return the band that a file's name states by its number or in a word, such as nir."""
    found = re.findall(_COLOUR, file.stem, re.IGNORECASE)
    return band_of(file) or (found[-1].casefold() if found else None)


def band_names(files: Sequence[Path]) -> list[str]:
    """Name each file's band, such as B4, or else by the part of its name that is its own."""
    stems = [re.sub(_GUID, "", stem_of(file), flags=re.IGNORECASE) for file in files]
    words = [re.split(r"[\s_.-]+", stem) for stem in stems]
    start = _shared(words)
    end = _shared([own[start:][::-1] for own in words])
    rests = ["_".join(own[start : len(own) - end]) for own in words]
    bands = list(map(band_of, files))
    is_well = len(files) > 1 and len(set(bands)) == 1  # such as B02_w1 and B02_w2
    names = rests if is_well else [band or rest for band, rest in zip(bands, rests, strict=True)]
    for index, name in enumerate(names):
        if name in names[:index]:
            raise InputError(
                f"{files[index].parent}: {files[names.index(name)].name} and {files[index].name} "
                "are the same band; give each scene a folder of its own"
            )
    return names


def _shared(lists: list[list[str]]) -> int:
    """Count the words that all the lists start with."""
    return [*(len(set(words)) == 1 for words in zip(*lists, strict=False)), False].index(False)


def date_channel(date: int, band: str) -> str:
    """Name a band of a series. Dates count from 1, so that a model serves other years too."""
    return f"date{date}:{band}"


def dates_in(names: Iterable[str]) -> int:
    """Count the dates of a series by its channels' names. Any other image has none."""
    return max((int(found[1]) for found in map(_DATE_CHANNEL.match, names) if found), default=0)


def split_fields(files: Sequence[Path], are_scenes: bool) -> Fields:
    """Group files by field, if their names show several fields that share a channel; else none.

    Of georeferenced files, which `are_scenes`, only names such as B4 count as channels.
    """
    files = [file for file in files if not is_by_product(file)]
    markers = (_SCENE_MARKER,) if are_scenes else (*_MARKERS, _SCENE_MARKER)
    of_one_channel: Fields = {}
    for marker in markers:
        fields = _split(files, re.compile(marker, re.IGNORECASE))
        counts = Counter(channel.casefold() for field in fields.values() for channel in field)
        if 2 * counts.total() <= len(files):
            continue
        if len(counts) > 1:
            return fields if max(counts.values()) > 1 else {}
        of_one_channel = of_one_channel or (fields if len(fields) > 1 else {})
    return of_one_channel


def is_by_product(file: Path) -> bool:
    """Tell whether a file among the fields of a plate is a mask or an overlay, by its last word."""
    *start, last = re.split(r"[\s_.-]", stem_of(file))
    return bool(start and _NO_CHANNEL.fullmatch(last))


def _split(files: Sequence[Path], marker: re.Pattern[str]) -> Fields:
    """Group the files that a marker names, and add others that differ from them only there."""
    fields: Fields = defaultdict(dict)
    frames: dict[str, dict[str, str]] = defaultdict(dict)  # fields, by the text before and after
    others = []
    for file in files:
        stem = stem_of(file).removesuffix(".ome")
        if not (matches := list(marker.finditer(stem))):
            others.append((file, stem))
            continue
        *kept, channel = matches[-1].groups()
        before, after = stem[: matches[-1].start()], stem[matches[-1].end() :]
        name = (before.rstrip(_SEPARATORS) + "".join(kept) + after).strip(_SEPARATORS)
        if not name or fields[name].setdefault(channel, file) != file:
            return {}
        frames[before][after] = name
    further = [
        (name, stem[cut : len(stem) - len(after)], file)
        for file, stem in others
        for cut in range(len(stem))
        for after, name in frames.get(stem[:cut], {}).items()
        if stem[cut:].endswith(after)
        and re.fullmatch(r"[^\W_][\w+-]*", stem[cut:].removesuffix(after))
    ]
    counts = Counter(channel for _, channel, _ in further)
    for name, channel, file in further:
        if counts[channel] > 1:  # such as a dye that is not listed, or a DEM
            fields[name][channel] = file
    return {
        name: dict(sorted(field.items(), key=lambda item: natural(item[0])))
        for name, field in fields.items()
    }
