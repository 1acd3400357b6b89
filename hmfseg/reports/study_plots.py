"""Figures 3 to 5 of Jiten and Merialdo, as PNG bytes. No text of the user's enters a plot."""

import io
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from hmfseg.batch.study import StudyResult
from hmfseg.classes import distinct_colours
from hmfseg.model.study import CLOSE_PERCENT, PAPER

LABELS = {
    "unique": "unique",
    "dual": "dual",
    "average15": "average of 15",
    "average50": "average of 50",
    "bethe": "Bethe",
    "exact": "exact",
}
_UNITS = {True: "% of the score", False: "nats"}
_COLOURS = np.array(distinct_colours(3)) / 255


def _panels(count: int, title: str) -> tuple[Figure, Any]:
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    figure.suptitle(title)
    return figure, figure.subplots(1, count)


def _png(figure: Figure) -> bytes:
    figure.savefig(file := io.BytesIO(), format="png", dpi=110)
    return file.getvalue()


def states_under_two_trees(result: StudyResult) -> bytes:
    """Draw figure 3: an image, and its likeliest states under two random trees."""
    first, second = result.alignments
    title = (
        f"Figure 3. State alignment with two trees: {np.mean(first != second):.0%} of blocks differ"
    )
    figure, panels = _panels(3, title)
    colours = np.array(distinct_colours(max(first.max(), second.max()) + 1), np.uint8)
    pictures = {"image": result.picture, "tree 1": colours[first], "tree 2": colours[second]}
    rows, columns, _ = result.picture.shape
    for panel, (name, picture) in zip(panels, pictures.items(), strict=True):
        panel.imshow(picture, extent=(0, columns, rows, 0))
        panel.set_title(name)
        panel.set_axis_off()
    return _png(figure)


def convergence(result: StudyResult) -> bytes:
    """Draw figure 4: the error of an average against the number of its trees."""
    study = result.study
    figure, panels = _panels(
        2, f"Figure 4. Error of the average over k trees, against {study.trees}"
    )
    counts = np.arange(1, study.trees + 1)
    for panel, (percent, unit) in zip(panels, _UNITS.items(), strict=True):
        errors = study.convergence(percent)
        curves = {"largest": errors.max(axis=0), "mean": errors.mean(axis=0)}
        for (name, curve), colour in zip(curves.items(), _COLOURS, strict=False):
            panel.plot(counts, curve, color=colour, label=name)
            if percent:
                bound = PAPER["from_10_trees_percent"][name]
                panel.axhline(bound, color=colour, linestyle=":", label=f"paper's {name} from 10")
        panel.set(xlabel="trees, k", ylabel=f"error, {unit}", ylim=(0, None))
        panel.legend(frameon=False)
    return _png(figure)


def distributions(result: StudyResult) -> bytes:
    """Draw figure 5: each estimator's spread around the mean over all trees."""
    figure, panels = _panels(2, "Figure 5. Distribution of scores around the mean over all trees")
    for panel, (percent, unit) in zip(panels, _UNITS.items(), strict=True):
        deviations = result.study.deviations(percent)
        reach = np.percentile(np.abs(deviations["unique"]), 98) or 1
        edges = np.linspace(-reach, reach, 62)
        for (name, values), colour in zip(deviations.items(), _COLOURS, strict=True):
            shares = 100 * np.histogram(values, edges)[0] / len(values)
            panel.stairs(shares, edges, color=colour, linewidth=1.6, label=LABELS[name])
        if percent:
            band = f"within {CLOSE_PERCENT}%"
            panel.axvspan(-CLOSE_PERCENT, CLOSE_PERCENT, color="0.9", zorder=0, label=band)
        panel.set(xlabel=f"difference, {unit}", ylabel="% of estimates")
        panel.legend(frameon=False)
    return _png(figure)


FIGURES = {
    "figure3.png": states_under_two_trees,
    "figure4.png": convergence,
    "figure5.png": distributions,
}
