"""The report of `evaluate`, as one HTML page."""

from pathlib import Path
from typing import Any

from hmfseg.batch.evaluate import Comparison, ScoredClass
from hmfseg.batch.worst import Thumbnails
from hmfseg.reports.areas import area_remarks, area_table
from hmfseg.reports.evaluation import class_table, confusion_shares, kappa_text, remarks
from hmfseg.reports.html import Html, figure, table, tag, write_page
from hmfseg.reports.text import percent


def write_evaluation_page(
    path: Path, subject: str, evaluation: Comparison, data: dict[str, Any], worst: list[Thumbnails]
) -> None:
    """Write the scores, the confusion and the least accurate images as one self-contained page."""
    figures = {
        "accuracy": percent(data["accuracy"]),
        "mean IoU": percent(data["mean_iou"]),
        "mean F1": percent(data["mean_f1"]),
        "kappa": kappa_text(data),
        "image" if len(evaluation.files) == 1 else "images": f"{len(evaluation.files):,}",
        "labelled pixels": f"{data['pixels']:,}",
    }
    headline = (tag("div", tag("b", value), name) for name, value in figures.items())
    header, rows = class_table(data)
    keyed = ([_key(c), *row[1:]] for c, row in zip(evaluation.classes, rows, strict=True))
    body = [
        tag("p", subject, class_="quiet"),
        tag("div", *headline, class_="headline"),
        *(tag("p", remark) for remark in remarks(evaluation)),
        tag("h2", "Classes"),
        table(header, keyed),
        tag("h2", "Confusion"),
        tag("p", "Each row is a class of the masks, split by how it was labelled.", class_="quiet"),
        _confusion(evaluation),
    ]
    if areas := data["area_estimates"]:
        paragraphs = (tag("p", remark) for remark in area_remarks(areas))
        body += [tag("h2", "Corrected areas"), table(*area_table(areas)), *paragraphs]
    if worst:
        body += [
            tag("h2", "The least accurate images"),
            tag("p", *map(_key, evaluation.classes), class_="key"),
            *map(_thumbnails, worst),
        ]
    if evaluation.failures:
        failures = (tag("li", failure.error) for failure in evaluation.failures)
        body += [tag("h2", "Files that failed"), tag("ul", *failures)]
    write_page(path, "Evaluation", *body)


def _key(scored: ScoredClass) -> Html:
    swatch = tag("span", class_="swatch", style=f"background: rgb{scored.colour}")
    return tag("span", swatch, scored.name)


def _confusion(evaluation: Comparison) -> Html:
    def cell(share: float) -> Html:
        ink = "#fff" if share > 0.5 else "inherit" if share else "#aab"
        style = f"background: rgba(0, 84, 140, {share**0.7:.2f}); color: {ink}"
        return tag("td", percent(share), style=style)

    columns, shares = confusion_shares(evaluation)
    return table(["", *columns], ([name, *map(cell, row)] for name, row in shares.items()))


def _thumbnails(thumbnails: Thumbnails) -> Html:
    file = thumbnails.file
    name = str(file.source.relative)
    if file.mask.header.planes > 1:
        name += f", plane {file.worst_plane + 1}"
    scores = f" accuracy {percent(file.accuracy)}, mean IoU {percent(file.mean_iou)}"
    pictures = [
        figure(thumbnails.truth, "truth"),
        figure(thumbnails.labels, "labels"),
        figure(thumbnails.errors, "errors, in orange"),
    ]
    if thumbnails.image is not None:
        pictures.insert(0, figure(thumbnails.image, "image", "jpeg"))
    heading = tag("h3", name, tag("span", scores, class_="quiet", style="font-weight: normal"))
    return tag("section", heading, tag("div", *pictures, class_="row"))
