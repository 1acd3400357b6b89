"""The plots of `measure`. Each shows one class, as an SVG element in which names stay text."""

import io
import math
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import astuple
from functools import wraps
from typing import ParamSpec

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from hmfseg.arrays import Floats
from hmfseg.classes import distinct_colours
from hmfseg.measuring.fractions import UNKNOWN, ClassSummary, Estimate
from hmfseg.reports.html import Html
from hmfseg.reports.text import printable, rounded

Arguments = ParamSpec("Arguments")

_WIDTH, _HEIGHT, _ROW = 4.2, 2.6, 0.3  # inches: of a plot, and of a folder's row in one
_NAME_LETTERS = 18
_MOST_DOTS = 200
_MOST_OVERLAID = 4  # histograms; more folders get a row each
_FEWEST_BINS, _MOST_BINS = 8, 28
_INK = "#1c2127"
_PERCENT = FuncFormatter(lambda share, _: f"{100 * share:.4g}%")
_STYLE = {
    "svg.fonttype": "none",  # the browser sets the text, with fonts for every script
    "svg.hashsalt": "hmfseg",  # so that the same numbers give the same file
    "text.parse_math": False,  # a $ in a name is a dollar sign
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.xmargin": 0.04,
    "legend.frameon": False,
    "legend.fontsize": 8,
}


def _as_svg(draw: Callable[Arguments, Axes]) -> Callable[Arguments, Html]:
    """Make a function that draws a plot return its SVG element, whatever the user's own style."""

    @wraps(draw)
    def render(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Html:
        file = io.StringIO()
        with style.context(_STYLE, after_reset=True), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
            figure = draw(*arguments, **keywords).figure
            assert isinstance(figure, Figure)
            no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
            figure.savefig(file, format="svg", metadata=no_metadata)
        # Within HTML, the XML prologue is an error and the namespaces are implied.
        root = r'(?s).*?<svg [^>]*?(viewBox="[^"]*")[^>]*>'
        return Html(re.sub(root, r'<svg \1 role="img">', file.getvalue(), count=1))

    return render


def _axes(height: float = _HEIGHT, left: float = 0.65) -> Axes:
    """Make a plot with fixed margins, in inches, since fitting them would double the time."""
    margins = {"left": left / _WIDTH, "right": 0.96, "bottom": 0.45 / height}
    figure = Figure(figsize=(_WIDTH, height))
    return figure.subplots(gridspec_kw=margins | {"top": 1 - 0.1 / height})


def _rows(group: Sequence[ClassSummary]) -> Axes:
    """Make a plot with a row for each folder."""
    is_named = [one.folder for one in group] != ["."]
    axes = _axes(0.6 + _ROW * len(group), left=1.5 if is_named else 0.2)
    names = [_short(one.folder) for one in group] * is_named
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(group) - 0.5, -0.5)
    return axes


def _short(name: str) -> str:
    name = printable(name)
    return name if len(name) <= _NAME_LETTERS else "…" + name[1 - _NAME_LETTERS :]


def _colours(one: ClassSummary, count: int = 1) -> list[str]:
    """Return the class's colour for a single series, unless it is too pale to see."""
    colours = [one.colour] if count == 1 and min(one.colour) < 200 else distinct_colours(count)
    return ["#" + bytes(colour).hex() for colour in colours]


@_as_svg
def fraction_bars(group: Sequence[ClassSummary]) -> Axes:
    """Plot each folder's mean fraction with its interval, and a dot for each image."""
    axes = _bars(group, [one.fraction for one in group], [one.fractions for one in group])
    axes.set(xlim=(0, None), xlabel="fraction")
    axes.xaxis.set(major_locator=MaxNLocator(5, steps=[1, 2, 5, 10]), major_formatter=_PERCENT)
    return axes


@_as_svg
def mean_bars(group: Sequence[ClassSummary], name: str, label: str) -> Axes:
    """Plot one of each folder's `means` with its interval, and a dot for each image."""
    samples = [one.samples.get(name, np.zeros(0)) for one in group]
    axes = _bars(group, [one.means.get(name, UNKNOWN) for one in group], samples)
    axes.set_xlabel(printable(label))
    axes.xaxis.set_major_locator(MaxNLocator(4))
    return axes


def _bars(group: Sequence[ClassSummary], estimates: list[Estimate], samples: list[Floats]) -> Axes:
    axes, rows = _rows(group), np.arange(len(group))
    means, lows, highs = np.transpose([*map(astuple, estimates)])
    axes.barh(rows, means, 0.7, color=_colours(group[0]), alpha=0.65)
    axes.errorbar(means, rows - 0.12, xerr=[means - lows, highs - means], fmt="none", ecolor=_INK)
    dots = [np.sort(own)[:: math.ceil(len(own) / _MOST_DOTS) or 1] for own in samples]
    heights = np.repeat(rows + 0.18, [*map(len, dots)])
    axes.plot(np.concatenate(dots), heights, "o", color=_INK, markersize=2.5, alpha=0.6)
    return axes


def _by_frame(group: Sequence[ClassSummary], estimate: Callable[[ClassSummary], Estimate]) -> Axes:
    """Plot a value against the frame, with a line and an interval for each folder."""
    axes, folders, lines = _axes(), list(dict.fromkeys(one.folder for one in group)), []
    for folder, colour in zip(folders, _colours(group[0], len(folders)), strict=True):
        own = [one for one in group if one.folder == folder]
        frames = [one.frame for one in own]
        values, lows, highs = np.transpose([astuple(estimate(one)) for one in own])
        lines += axes.plot(frames, values, ".-" if len(own) < 100 else "-", color=colour)
        axes.fill_between(frames, lows, highs, color=colour, alpha=0.2, linewidth=0)
    if len(folders) > 1:
        axes.legend(lines, [*map(_short, folders)], ncols=math.ceil(len(folders) / 12))
    axes.set(xlabel="frame", ylim=(min(axes.dataLim.ymin, 0), max(axes.get_ylim()[1] * 1.05, 0)))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    return axes


@_as_svg
def counts_by_frame(group: Sequence[ClassSummary]) -> Axes:
    """Plot the number of objects in each frame."""
    axes = _by_frame(group, lambda one: Estimate(one.objects, math.nan, math.nan))
    axes.set_ylabel("objects")
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    return axes


@_as_svg
def fractions_by_frame(group: Sequence[ClassSummary]) -> Axes:
    """Plot the mean fraction in each frame."""
    axes = _by_frame(group, lambda one: one.fraction)
    axes.yaxis.set(major_locator=MaxNLocator(5, steps=[1, 2, 5, 10]), major_formatter=_PERCENT)
    return axes


@_as_svg
def means_by_frame(group: Sequence[ClassSummary], name: str, label: str) -> Axes:
    """Plot one of `means` in each frame."""
    axes = _by_frame(group, lambda one: one.means.get(name, UNKNOWN))
    axes.set_ylabel(printable(label))
    return axes


@_as_svg
def size_distributions(group: Sequence[ClassSummary], unit: str) -> Axes:
    """Plot the diameters of a few folders as histograms, and those of many as ranges."""
    every = np.concatenate([one.diameters for one in group])
    low, high = every.min() / 1.25, every.max() * 1.25
    axes = _histograms(group, low, high) if len(group) <= _MOST_OVERLAID else _ranges(group)
    name = "diameter" if len(group) <= _MOST_OVERLAID else "D10, D50 and D90"
    axes.set(xscale="log", xlim=(low, high), xlabel=f"{name}, {printable(unit)}")
    digits = (1,) if high > 250 * low else (1, 2, 5) if high > 10 * low else (1, 1.5, 2, 3, 5, 7)
    axes.xaxis.set(major_locator=LogLocator(subs=digits), minor_locator=NullLocator())
    axes.xaxis.set_major_formatter(lambda diameter, _: rounded(diameter))
    return axes


def _histograms(group: Sequence[ClassSummary], low: float, high: float) -> Axes:
    bins = int(np.clip(math.sqrt(max(one.whole for one in group)), _FEWEST_BINS, _MOST_BINS))
    axes, edges, outlines = _axes(), np.geomspace(low, high, bins + 1), []
    for one, colour in zip(group, _colours(group[0], len(group)), strict=True):
        shares = np.histogram(one.diameters, edges, weights=one.weights)[0]
        fill = colour, 0.6 / len(group)
        outlines.append(axes.stairs(shares, edges, fill=True, fc=fill, ec=colour, linewidth=1))
        median = one.diameter_at(0.5)
        axes.axvline(median, color=colour if len(group) > 1 else _INK, linestyle="--", linewidth=1)
    if len(group) > 1:
        axes.legend(outlines, [_short(one.folder) for one in group])
    axes.yaxis.set(major_locator=MaxNLocator(5, steps=[1, 2, 5, 10]), major_formatter=_PERCENT)
    return axes


def _ranges(group: Sequence[ClassSummary]) -> Axes:
    axes, (colour,) = _rows(group), _colours(group[0])
    d10, d50, d90 = np.array([[one.diameter_at(s) for one in group] for s in (0.1, 0.5, 0.9)])
    axes.errorbar(d50, range(len(group)), xerr=[d50 - d10, d90 - d50], fmt="o", color=colour)
    return axes
