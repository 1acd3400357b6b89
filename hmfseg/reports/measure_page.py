"""The report of `measure` as one HTML page, and the totals that it shares with the terminal."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hmfseg.batch.measure import FRACTIONS, MeasuredMap
from hmfseg.batch.runner import Failure
from hmfseg.measuring.fractions import ClassSummary
from hmfseg.reports.html import Html, table, tag, write_page
from hmfseg.reports.text import counted, percent, rounded

_MOST_FRAMES = 12  # in the table of totals
_MOST_CLASSES, _MOST_FOLDERS = 12, 48  # in plots; more would be slow to draw, and to read
_EQUALS = {2: "a disc of their area", 3: "a sphere of their volume"}


def headline_counts(maps: Sequence[MeasuredMap]) -> dict[str, tuple[str, str]]:
    """Count the maps, any frames, and the objects outside the background, as number and noun.

    The same objects recur from frame to frame, so there the count is the range over frames.
    """

    def with_noun(count: int, noun: str) -> tuple[str, str]:
        return f"{count:,}", noun + "s" * (count != 1)

    by_frame = Counter[int]()
    for tally in (tally for one in maps for tally in one.tallies):
        by_frame[tally.frame] += tally.foreground_objects
    least, most = min(by_frame.values(), default=0), max(by_frame.values(), default=0)
    counts, (number, noun) = {"maps": with_noun(len(maps), "map")}, with_noun(most, "object")
    if len(by_frame) > 1:
        counts["frames"] = with_noun(len(by_frame), "frame")
        number, noun = f"{least:,} to " * (least < most) + number, f"{noun} per frame"
    return counts | {"objects": (number, noun)}


def summary_table(
    summaries: Sequence[ClassSummary], unit: str
) -> tuple[list[str], list[list[str]], list[str]]:
    """Return the header and rows of the totals, and a note if some frames are left out.

    Folders and frames get a column only if there are several.
    """
    spaces = " or ".join(sorted({f"{unit}{one.dimensions}" for one in summaries}))
    summaries = _told_apart(summaries)
    frames = sorted({one.frame for one in summaries})
    step = max(math.ceil(len(frames) / _MOST_FRAMES), 1)
    shown = {*frames[::step], *frames[-1:]}
    header = ["folder", "frame", "class", "images", "fraction", "95% interval", "objects"]
    header += [f"per {spaces}", f"median diameter, {unit}"]
    rows = [_row(one) for one in summaries if one.frame in shown]
    is_needed = len({one.folder for one in summaries}) > 1, frames not in ([], [1])
    for place in (1, 0):
        for row in () if is_needed[place] else (header, *rows):
            del row[place]
    note = f"The table shows {len(shown)} of {len(frames):,} frames; {FRACTIONS} has them all."
    return header, rows, [note] * (step > 1)


def _row(one: ClassSummary) -> list[str]:
    low, high = one.fraction.low, one.fraction.high
    interval = "-" if math.isnan(low) else f"{percent(low)} to {percent(high)}"
    counts = f"{one.objects:,}", rounded(one.density.value), rounded(one.diameter_at(0.5))
    return [
        *(one.folder, str(one.frame), one.name, f"{len(one.fractions):,}"),
        *(percent(one.fraction.value), interval),
        *(["-"] * len(counts) if one.is_background else counts),
    ]


def _told_apart(summaries: Sequence[ClassSummary]) -> Sequence[ClassSummary]:
    """Add "2D" or "3D" to each folder's name, if there are both flat maps and volumes."""
    if len({one.dimensions for one in summaries}) < 2:
        return summaries
    return [replace(one, folder=f"{one.folder} ({one.dimensions}D)") for one in summaries]


def write_measure_page(
    path: Path,
    subject: str,
    summaries: Sequence[ClassSummary],
    unit: str,
    maps: Sequence[MeasuredMap],
    remarks: Sequence[str],
    failures: Sequence[Failure],
) -> None:
    """Write the totals, the plots and the failures as one self-contained page."""
    headline = (tag("div", tag("b", n), noun) for n, noun in headline_counts(maps).values())
    header, rows, note = summary_table(summaries, unit)
    body = [
        tag("p", subject, class_="quiet"),
        tag("div", *headline, class_="headline"),
        *(tag("p", remark) for remark in (*remarks, *note)),
        table(header, rows),
        *_plots([one for one in _told_apart(summaries) if not one.is_background], unit),
    ]
    if failures:
        listed = (tag("li", failure.error) for failure in failures)
        body += [tag("h2", "Files that failed"), tag("ul", *listed)]
    write_page(path, "Measurements", *body)


def _plots(summaries: Sequence[ClassSummary], unit: str) -> list[Html]:
    """Return the sections of plots, each of which has a figure for each class."""
    if not summaries:
        return []
    from hmfseg.reports import measure_plots as plots  # late, since matplotlib loads slowly

    groups, body = _plotted(summaries)

    def section(title: str, about: str, figures: list[Html]) -> None:
        body.extend([tag("h2", title), tag("p", about, class_="quiet")])
        body.append(tag("div", *figures, class_="plots"))

    spread = "The 95% interval needs two images. It covers their spread, not the maps' errors."
    if len({one.frame for one in summaries}) > 1:
        figures = [_figure(group, plots.counts_by_frame(group)) for group in groups]
        section("Counts", "The objects in each frame, in all the images of a folder.", figures)
        figures = [_figure(group, plots.fractions_by_frame(group)) for group in groups]
        section("Fractions", f"A line is the mean over images. {spread}", figures)
        groups = [_first_and_last(group) for group in groups]
    else:
        figures = [_figure(group, plots.fraction_bars(group)) for group in groups]
        section("Fractions", f"A bar is the mean, and a dot is one image. {spread}", figures)

    figures = []
    for group in groups:
        sized = [one for one in group if len(one.diameters)]
        drawing = plots.size_distributions(sized, unit) if sized else Html()
        captions = [*map(_percentiles, sized)] or ["No whole object has a size to show."]
        figures.append(_figure(group, drawing, captions))
    equals = " or ".join(sorted({_EQUALS[one.dimensions] for one in summaries}))
    about = (
        f"The share of objects by the diameter of {equals}. Objects cut by a border are left out, "
        "and the rest are weighted for their chance of lying clear of the edges. A dashed line is "
        "a median."
    )
    section("Size distributions", about, figures)
    return body


def _plotted(summaries: Sequence[ClassSummary]) -> tuple[list[list[ClassSummary]], list[Html]]:
    """Group by class what is to be plotted. Return the groups, and a note of what is not."""
    folders = {*list(dict.fromkeys(one.folder for one in summaries))[:_MOST_FOLDERS]}
    by_class = defaultdict(list)
    for one in summaries:
        if one.folder in folders:
            by_class[one.value, one.name].append(one)
    most_objects = sorted(by_class, key=lambda key: -sum(one.objects for one in by_class[key]))
    groups = [by_class[key] for key in sorted(most_objects[:_MOST_CLASSES])]
    note = (
        f"The plots show at most {_MOST_FOLDERS} folders, and the {_MOST_CLASSES} classes with "
        f"the most objects; {FRACTIONS} has them all."
    )
    return groups, [tag("p", note)] * (sum(map(len, groups)) < len(summaries))


def _first_and_last(group: Sequence[ClassSummary]) -> list[ClassSummary]:
    """Keep each folder's first and last frame that has sizes, with the frame in its name."""
    kept = []
    for folder in dict.fromkeys(one.folder for one in group):
        own = [one for one in group if one.folder == folder]
        own = [one for one in own if len(one.diameters)] or own
        for one in dict.fromkeys((own[0], own[-1])):
            start = "" if folder == "." else f"{folder}, "
            kept.append(replace(one, folder=f"{start}frame {one.frame}"))
    return kept


def _percentiles(one: ClassSummary) -> str:
    d10, d50, d90 = (rounded(one.diameter_at(share)) for share in (0.1, 0.5, 0.9))
    start = "" if one.folder == "." else f"{one.folder}: "
    return f"{start}{counted(one.whole, 'whole object')}; D10 {d10}, D50 {d50}, D90 {d90}"


def _figure(group: Sequence[ClassSummary], drawing: Html, captions: Sequence[str] = ()) -> Html:
    swatch = tag("span", class_="swatch", style=f"background: rgb{group[0].colour}")
    caption = tag("figcaption", *(tag("div", line) for line in captions))
    return tag("figure", tag("h3", swatch, group[0].name), drawing, caption)
