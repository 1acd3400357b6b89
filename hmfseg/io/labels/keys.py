"""What tells the pixels of several masks apart.

A pixel's key is its code, or else the code of its colour if the palettes cannot be trusted.
"""

from collections import Counter
from collections.abc import Collection, Sequence

from hmfseg.arrays import Indices
from hmfseg.classes import Colour
from hmfseg.errors import InputError
from hmfseg.io.images.stored import StoredImage
from hmfseg.io.labels.codes import (
    COLOUR,
    NODATA,
    SMALL,
    code_colour,
    colour_code,
    format_code,
)
from hmfseg.io.labels.legends import Legend, LegendEntry
from hmfseg.io.labels.map_metadata import read_map_metadata
from hmfseg.io.labels.summary import MaskSummary


class MaskKeys:
    """The keys of all files: how many pixels have each, and what it looks like."""

    def __init__(self, summaries: Sequence[MaskSummary]) -> None:
        self.summaries = summaries
        self._pixels = {found.mask: found.counts for found in summaries}
        has_colours = any(code >= COLOUR for found in summaries for code in found.counts)
        self.by_palette = has_colours or _palettes_disagree(summaries)
        self.of_code: dict[StoredImage, dict[int, int]] = {}
        self.shown: dict[int, Colour] = {}
        self.recorded: dict[int, LegendEntry] = {}
        for found in summaries:
            mask, metadata = found.mask, read_map_metadata(found.mask)
            of_code = self.of_code[mask] = {code: code for code in found.counts}
            for code in filter(lambda code: code >= 0, found.counts):
                if metadata and code == metadata.unlabelled:
                    of_code[code] = NODATA
                elif mask.palette is not None:
                    colour = colour_code(mask.palette[code])
                    of_code[code] = colour if self.by_palette else code
                    self.shown.setdefault(of_code[code], code_colour(colour))
            for entry in metadata.entries if metadata else ():
                if entry.value in of_code:
                    self.recorded.setdefault(of_code[entry.value], entry)
        self._count()
        self.by_colour = max(self.counts) >= COLOUR
        if self.by_colour:
            self._refuse_indices()
            self.shown = {key: code_colour(key) for key in self.counts if key >= 0}

    def _count(self) -> None:
        self.counts: Counter[int] = Counter()
        for found in self.summaries:
            for code, count in found.counts.items():
                self.counts[self.of_code[found.mask][code]] += count

    def _refuse_indices(self) -> None:
        coloured = next(mask for mask, keys in self.of_code.items() if max(keys.values()) >= COLOUR)
        for mask, keys in self.of_code.items():
            is_plain = mask.palette is None and max(keys) < COLOUR
            if is_plain and any(0 < key < SMALL for key in keys):
                raise InputError(
                    f"{mask.name} holds class numbers, but {coloured.name} holds colours; "
                    "save all masks in one form"
                )

    def format_code(self, key: int) -> str:
        """Write a key as the user knows it: as a number, or as a colour."""
        return format_code(key, self.by_colour)

    def look_up(self, legend: Legend) -> dict[int, LegendEntry]:
        """Match keys to entries by value or by colour, whichever explains more of them."""
        keys = [key for key in self.counts if key >= 0]
        values = {entry.value: entry for entry in legend.entries}
        colours = {entry.colour: entry for entry in reversed(legend.entries)}
        by_value = {key: values[key] for key in keys if key in values}
        looks = {key: self.shown.get(key, code_colour(key)) for key in keys}
        by_colour = {key: colours[look] for key, look in looks.items() if look in colours}
        if self.by_colour:
            return by_colour
        ways = (by_colour, by_value) if self.shown else (by_value, by_colour)
        return max(ways, key=lambda way: len(set(way.values())))

    def background(self, mask: StoredImage) -> int | None:
        """Return the key of a mask's background, whether or not any pixel has it."""
        code = mask.background
        return None if code is None else self.of_code[mask].get(code, code)

    def read_as_background(self, mask: StoredImage, code: int) -> None:
        """Count the pixels of a mask that have this code as its background."""
        if (background := self.background(mask)) is not None:
            self.of_code[mask][code] = background
            self.counts[background] += self._pixels[mask][code]
            self.counts[code] -= self._pixels[mask][code]
            if not self.counts[code]:
                del self.counts[code]

    def set_nodata_aside(self, keep_all: bool, keep: Collection[int]) -> None:
        """Count each mask's nodata value as a gap, unless it is to be kept as a class."""
        for mask, of_code in self.of_code.items():
            for code, key in of_code.items():
                if code >= 0 and code == mask.nodata and not keep_all and key not in keep:
                    of_code[code] = NODATA
        self._count()


def _palettes_disagree(summaries: Sequence[MaskSummary]) -> bool:
    """Tell whether numbers mean different things in each file, as after optimising palettes."""
    number_of: dict[int, tuple[int, Indices]] = {}
    colour_of: dict[int, int] = {}
    for found in summaries:
        if (palette := found.mask.palette) is None or found.mask.has_display_table:
            continue
        used = [code for code in found.counts if code >= 0]
        lists_only_used = max(used, default=0) < len(used) and not palette[len(used) :, :3].any()
        for number in used:
            colour = colour_code(palette[number])
            other_number, other = number_of.setdefault(colour, (number, palette))
            # One palette may well give two numbers the same colour.
            both = [number, other_number]
            ours, theirs = (p.take(both, axis=0, mode="clip")[:, :3] for p in (palette, other))
            if number != other_number and (ours != theirs).any():
                return True
            if lists_only_used and colour_of.setdefault(number, colour) != colour:
                return True
    return False
