"""The report of `measure`, as one HTML page. Its plots are SVG, in which names stay text."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from hmfseg.arrays import Floats
from hmfseg.batch.inputs import Failure
from hmfseg.batch.measure import Measured
from hmfseg.measuring.fractions import ClassSummary
from hmfseg.reports.html import Html, table, tag, write_page
from hmfseg.reports.text import counted, percent, rounded

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 360, 200, 42, 346, 10, 160  # of a histogram
_ROW, _NAME_LETTERS = 26, 16  # of a folder in a plot of fractions
_MOST_DOTS = 200
_FEWEST_BINS, _MOST_BINS = 8, 28
_EQUALS = {2: "a disc of their area", 3: "a sphere of their volume"}
_INK, _GRID = "#1c2127", "#e1e5ea"


def summary_table(summaries: Sequence[ClassSummary], unit: str) -> tuple[list[str], list[list]]:
    """Folders get a column only if there are several."""
    header = ["folder", "class", "images", "fraction", "95% interval", "objects"]
    spaces = " or ".join(sorted({f"{unit}{one.dimensions}" for one in summaries}))
    header += [f"per {spaces}", f"median diameter, {unit}"]
    summaries = _told_apart(summaries)
    rows = [
        [
            one.folder,
            one.name,
            f"{len(one.fractions):,}",
            percent(one.fraction.value),
            _interval(one),
            f"{one.objects:,}",
            rounded(one.density.value),
            rounded(one.diameter_at(0.5)),
        ]
        for one in summaries
    ]
    first = len({one.folder for one in summaries}) < 2
    return header[first:], [row[first:] for row in rows]


def _told_apart(summaries: Sequence[ClassSummary]) -> Sequence[ClassSummary]:
    """Where there are both flat maps and volumes, each folder's name says which it is of."""
    if len({one.dimensions for one in summaries}) < 2:
        return summaries
    return [replace(one, folder=f"{one.folder} ({one.dimensions}D)") for one in summaries]


def _interval(one: ClassSummary) -> str:
    low, high = one.fraction.low, one.fraction.high
    return "-" if math.isnan(low) else f"{percent(low)} to {percent(high)}"


def write_measure_page(
    path: Path,
    subject: str,
    summaries: Sequence[ClassSummary],
    unit: str,
    maps: Sequence[Measured],
    remarks: Sequence[str],
    failures: Sequence[Failure],
) -> None:
    by_class: dict[tuple[int, str], list[ClassSummary]] = {}
    for one in sorted(_told_apart(summaries), key=lambda one: one.value):
        by_class.setdefault((one.value, one.name), []).append(one)
    folders = len({one.folder for one in summaries})
    counts = {"map": len(maps), "folder": folders, "object": sum(s.objects for s in summaries)}
    headline = (tag("div", tag("b", f"{n:,}"), noun + "s" * (n != 1)) for noun, n in counts.items())
    by_folder = len({(one.folder, one.dimensions) for one in summaries}) > 1
    equals = " or ".join(sorted({_EQUALS[one.dimensions] for one in summaries}))
    histograms = [_histograms(group, unit, by_folder) for group in by_class.values()]
    rows = histograms if by_folder else [[plot for plots in histograms for plot in plots]]
    body = [
        tag("p", subject, class_="quiet"),
        tag("div", *headline, class_="headline"),
        *(tag("p", remark) for remark in remarks),
        table(*summary_table(summaries, unit)),
        tag("h2", "Fractions"),
        tag(
            "p",
            "A bar is the mean over images, and a dot is one image. The 95% interval covers the "
            "spread between images, and not the errors of the maps. It needs two images.",
            class_="quiet",
        ),
        tag("div", *(_fractions(group, by_folder) for group in by_class.values()), class_="plots"),
        tag("h2", "Size distributions"),
        tag(
            "p",
            f"The share of objects by the diameter of {equals}. Objects cut by a border "
            "are left out, and the rest are weighted for their chance of lying clear of the edges. "
            "The dashed line is the median.",
            class_="quiet",
        ),
        *(tag("div", *plots, class_="plots") for plots in rows),
    ]
    if failures:
        listed = (tag("li", failure.error) for failure in failures)
        body += [tag("h2", "Files that failed"), tag("ul", *listed)]
    write_page(path, "Measurements", *body)


def _line(x1: float, y1: float, x2: float, y2: float, stroke: str = _INK, style: str = "") -> Html:
    ends = {"x1": x1, "y1": y1, "x2": x2, "y2": y2}
    return tag("line", **{k: f"{v:.1f}" for k, v in ends.items()}, stroke=stroke, style=style)


def _words(x: float, y: float, *text: object, anchor: str = "middle") -> Html:
    return tag("text", *text, x=f"{x:.1f}", y=f"{y:.1f}", style=f"text-anchor: {anchor}")


def _bar(one: ClassSummary, x: float, y: float, width: float, height: float) -> Html:
    box = {"x": x, "y": y, "width": width, "height": height}
    return tag("rect", **{k: f"{v:.1f}" for k, v in box.items()}, fill=f"rgb{one.colour}")


def _plot(one: ClassSummary, title: str, height: int, parts: list[Html], caption: str) -> Html:
    swatch = tag("span", class_="swatch", style=f"background: rgb{one.colour}")
    drawing = tag("svg", *parts, viewBox=f"0 0 {_WIDTH} {height}", role="img") if parts else ""
    return tag("figure", tag("h3", swatch, title), drawing, tag("figcaption", caption))


def _ticks(most: float) -> Floats:
    """Up to six round numbers, from 0 to at least `most`."""
    power = 10 ** math.floor(math.log10(most / 5))
    step = next(power * size for size in (1, 2, 5, 10) if power * size * 5 >= most * (1 - 1e-9))
    return np.arange(math.ceil(most / step - 1e-9) + 1) * step


def _fractions(group: list[ClassSummary], by_folder: bool) -> Html:
    ticks = _ticks(np.nanmax([[1e-4, one.fractions.max(), one.fraction.high] for one in group]))
    left, bottom = 110 if by_folder else 14, _ROW * len(group)
    scale = (_RIGHT - 4 - left) / ticks[-1]
    parts = []
    for tick in ticks:
        x = left + tick * scale
        parts += [_line(x, 0, x, bottom, _GRID), _words(x, bottom + 14, f"{tick * 100:.4g}%")]
    for row, one in enumerate(group):
        y = (row + 0.5) * _ROW
        if by_folder:
            name = one.folder
            name = name if len(name) <= _NAME_LETTERS else "…" + name[1 - _NAME_LETTERS :]
            parts.append(_words(left - 6, y + 4, tag("title", one.folder), name, anchor="end"))
        parts.append(_bar(one, left, y - 9, one.fraction.value * scale, 18))
        dots = np.sort(one.fractions)[:: -(-len(one.fractions) // _MOST_DOTS)]
        parts += [tag("circle", cx=f"{left + dot * scale:.1f}", cy=y + 5, r=2) for dot in dots]
        if not math.isnan(one.fraction.low):
            low, high = left + one.fraction.low * scale, left + one.fraction.high * scale
            ends = [(low, y - 3, high, y - 3), (low, y - 7, low, y + 1), (high, y - 7, high, y + 1)]
            parts += [_line(*end, stroke="#fff", style="stroke-width: 3") for end in ends]
            parts += [_line(*end, style="stroke-width: 1.4") for end in ends]
    return _plot(group[0], group[0].name, bottom + 20, parts, "")


def _histograms(group: list[ClassSummary], unit: str, by_folder: bool) -> list[Html]:
    """One for each folder, on the same axes."""
    logs = [np.log10(one.diameters) for one in group]
    every = np.concatenate(logs)
    low, high = (every.min() - 0.1, every.max() + 0.1) if len(every) else (0, 1)
    bins = int(np.clip(math.sqrt(max(one.whole for one in group)), _FEWEST_BINS, _MOST_BINS))
    shares = [
        np.histogram(own, bins, (low, high), weights=one.weights)[0]
        for own, one in zip(logs, group, strict=True)
    ]
    ticks, width = _ticks(np.max(shares) or 1), (_RIGHT - _LEFT) / bins

    def across(diameter: float) -> float:
        return _LEFT + (math.log10(diameter) - low) / (high - low) * (_RIGHT - _LEFT)

    def up(share: float) -> float:
        return _BOTTOM - share / ticks[-1] * (_BOTTOM - _TOP)

    axes = [_words((_LEFT + _RIGHT) / 2, _HEIGHT - 6, f"diameter, {unit}")]
    for tick in ticks:
        axes.append(_line(_LEFT, up(tick), _RIGHT, up(tick), _GRID))
        axes.append(_words(_LEFT - 6, up(tick) + 4, f"{tick * 100:.4g}%", anchor="end"))
    for tick in _log_ticks(low, high):
        axes.append(_line(across(tick), _BOTTOM, across(tick), _BOTTOM + 4))
        axes.append(_words(across(tick), _BOTTOM + 16, rounded(tick)))

    plots = []
    for one, own in zip(group, shares, strict=True):
        title = f"{one.name}, in {one.folder}" if by_folder else one.name
        if not len(one.diameters):
            plots.append(_plot(one, title, 0, [], "No whole object has a size to show."))
            continue
        bars = [
            _bar(one, _LEFT + place * width, up(share), width, _BOTTOM - up(share))
            for place, share in enumerate(own)
            if share
        ]
        d10, d50, d90 = map(one.diameter_at, (0.1, 0.5, 0.9))
        median = _line(across(d50), _TOP, across(d50), _BOTTOM, style="stroke-dasharray: 4 3")
        caption = (
            f"{counted(one.whole, 'whole object')}; D10 {rounded(d10)}, D50 {rounded(d50)}, "
            f"D90 {rounded(d90)}"
        )
        plots.append(_plot(one, title, _HEIGHT, [*axes, *bars, median], caption))
    return plots


def _log_ticks(low: float, high: float) -> Iterator[float]:
    """Round numbers between two powers of ten, as many as can be read."""
    span = high - low
    digits = (1,) if span > 2.4 else (1, 2, 5) if span > 1 else (1, 1.5, 2, 3, 4, 5, 7)
    for power in range(math.floor(low), math.ceil(high)):
        for digit in digits:
            if low <= power + math.log10(digit) <= high:
                yield digit * 10.0**power
