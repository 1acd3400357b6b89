"""The protocol of Jiten and Merialdo, and every structure and rule of Ronse, as one HTML page."""

import shlex
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from time import process_time
from typing import Any

import click
import numpy as np

from benchmarks.sets import SAMPLES
from hmfseg.arrays import UNLABELLED, Indices
from hmfseg.batch.provenance import Provenance
from hmfseg.batch.runner import start_runner
from hmfseg.batch.study import EstimatorComparison, StudyResult, compare_files
from hmfseg.cli import console
from hmfseg.errors import HmfsegError, UsageError
from hmfseg.io.folders import FoundFile
from hmfseg.io.labels.pairing import find_files, find_masks, pair
from hmfseg.io.maps.rendering import as_rgb, overlay
from hmfseg.io.training_data.reading import read_training_set
from hmfseg.metrics import Scores, confusion
from hmfseg.model.pipeline import Pipeline
from hmfseg.model.study import REFERENCE_TREES
from hmfseg.pixels import Pixels
from hmfseg.reports import study, text
from hmfseg.reports.html import Html, figure, table, tag, write_page
from hmfseg.settings import RULES, SegmentSettings, TrainSettings
from hmfseg.threads import no_progress, one_blas_thread
from hmfseg.training.train import train
from hmfseg.windows import Tile, Window

SCENES = SAMPLES / "scenes"
TRAINING_IMAGES, TEST_IMAGES = 130, 100
VARIANTS: dict[str, dict[str, Any]] = {
    "dependency-tree": {},
    "dependency-tree, Viterbi training": {"training": "viterbi"},
    "quadtree-down": {"structure": "quadtree-down"},
    "quadtree-up, mixture": {"structure": "quadtree-up"},
    "quadtree-up, table": {"structure": "quadtree-up", "transitions": "table"},
    "mesh, mixture": {"structure": "mesh"},
    "mesh, table": {"structure": "mesh", "transitions": "table"},
    "mesh8, mixture": {"structure": "mesh8"},
    "mesh8, table": {"structure": "mesh8", "transitions": "table"},
}

Example = tuple[Pixels, Indices]  # with the truth in the model's class indices


@dataclass(frozen=True)
class Result:
    name: str
    model: Pipeline
    training_seconds: float
    by_rule: dict[str, tuple[Scores, float]]  # with the CPU seconds an image


def choose(split: Path, count: int | None) -> tuple[list[Path], list[Path]]:
    """Up to `count` images, at random, and their masks."""
    pairs = pair(find_files(split / "images"), find_masks(split / "masks"), False, False).pairs
    chosen = sorted(np.random.default_rng(0).permutation(len(pairs))[:count])
    return [pairs[i][0].path for i in chosen], [pairs[i][1].path for i in chosen]


def read_examples(
    files: tuple[list[Path], list[Path]], model: Pipeline, reading: dict[str, Any]
) -> list[Example]:
    found = read_training_set(*files, TrainSettings(**reading))
    assert found.classes
    names, indices = model.classes.names, np.full(UNLABELLED + 1, UNLABELLED, np.uint8)
    for index, name in enumerate(found.classes.names):  # one that training lacked is always missed
        indices[index] = names.index(name) if name in names else len(names)
    examples = []
    for example in found.examples:
        assert example.labels
        whole = Window.whole(example.shape)
        pixels = model.preprocess(example.image()).read(whole)
        truth = indices[example.labels().read(whole)]
        if pixels.valid is not None:
            truth[~pixels.valid] = UNLABELLED
        examples.append((pixels, truth))
    return examples


def label(model: Pipeline, pixels: Pixels, rule: str) -> Indices:
    settings = SegmentSettings(rule=rule)
    model.check(settings)
    return model.scorer.segment(pixels, Tile.whole(pixels.shape), settings)[0].indices


def try_rules(
    model: Pipeline, examples: list[Example]
) -> Iterator[tuple[str, tuple[Scores, float]]]:
    for rule in RULES:
        try:
            label(model, examples[0][0], rule)  # compiles, off the clock
        except UsageError:
            continue
        start = process_time()
        found = [label(model, pixels, rule) for pixels, _ in examples]
        seconds = (process_time() - start) / len(examples)
        counts = [
            confusion(truth, labels, len(model.classes) + 1)
            for (_, truth), labels in zip(examples, found, strict=True)
        ]
        yield rule, (Scores.of(np.sum(counts, axis=0)), seconds)


def tables(results: list[Result]) -> list[study.Section]:
    def cells(result: Result, show: Any) -> list[str]:
        return [show(*result.by_rule[rule]) if rule in result.by_rule else "-" for rule in RULES]

    def accuracy(scores: Scores, _: float) -> str:
        return f"{100 * scores.accuracy:.1f} / {100 * scores.mean_iou:.1f}"

    def time(_: Scores, seconds: float) -> str:
        return f"{1000 * seconds:.0f}"

    return [
        study.Section(
            "Pixel accuracy / mean IoU, in %",
            ["structure", "states", *RULES],
            [
                [r.name, str(len(r.model.scorer.emission.owners)), *cells(r, accuracy)]
                for r in results
            ],
        ),
        study.Section(
            "CPU time: seconds to train, and milliseconds to segment one image",
            ["structure", "training", *RULES],
            [[r.name, f"{r.training_seconds:.1f}", *cells(r, time)] for r in results],
        ),
    ]


def pictures(model: Pipeline, example: Example) -> Html:
    pixels, truth = example
    rgb = as_rgb(pixels, model.value_range.low, model.value_range.high)
    maps = {"truth": truth} | {rule: label(model, pixels, rule) for rule in ("closest", "global")}
    shown = {"image": rgb} | {
        n: overlay(rgb, each, model.classes.colours) for n, each in maps.items()
    }
    step = -(-max(pixels.shape) // 600)
    figures = (figure(each[::step, ::step], name, "jpeg") for name, each in shown.items())
    return tag("div", *figures, class_="row")


def write_report(
    folder: Path, method: str, findings: StudyResult, results: list[Result], examples: list[Example]
) -> None:
    def as_html(sections: Any) -> Iterator[Html]:
        for title, header, rows in sections:
            yield from (tag("h3", title), table(header, rows))

    summary = study.summarise(findings)
    folder.mkdir(parents=True, exist_ok=True)
    study.write_study(folder, findings, summary)
    figures = [figure((folder / name).read_bytes(), "") for name in study.FILES if ".png" in name]
    write_page(
        folder / "report.html",
        "Dependency-tree HMMs and causal Markov fields",
        Provenance(shlex.join(["python", "-m", "benchmarks.paper", *sys.argv[1:]]), []),
        tag("p", method),
        tag("h2", "Estimating P(O): Jiten and Merialdo, section 3"),
        *as_html(study.sections(summary)),
        tag("p", study.shortfall(summary)),
        *figures,
        tag("h2", "Structures and decision rules: Ronse, chapter III"),
        tag("p", "A dash is Viterbi on a mesh, or on a mixture too large to write as a table."),
        *as_html(tables(results)),
        tag("h3", "Dependency trees on the first test images"),
        *(pictures(results[0].model, example) for example in examples[:3]),
    )
    click.echo(study.study_text(summary))
    for title, header, rows in tables(results):
        click.echo(f"\n{title}\n{text.table(header, rows)}")
    click.echo(f"\nThe report is {folder / 'report.html'}")


def run(data: Path, output: Path, block: int | None, all_images: bool) -> None:
    training = choose(data / "train", None if all_images else TRAINING_IMAGES)
    test = choose(data / "test", None if all_images else TEST_IMAGES)
    legend = data / "classes.csv"
    reading = {"unlabelled": UNLABELLED, "legend": legend if legend.is_file() else None, "jobs": 1}
    grid = {"block": block, "emission": "gaussian"} if block else {"preset": "paper"}
    results: list[Result] = []
    examples: list[Example] = []
    for name, options in VARIANTS.items():
        console.message(f"Training and testing {name}")
        try:
            train(np.eye(32), np.eye(32, dtype=int), **options, **grid)  # compiles
            start = process_time()
            model = train(*training, **options, **grid, **reading)
        except UsageError as error:
            console.message(f"Skipped: {error}")
            continue
        seconds = process_time() - start
        examples = examples or read_examples(test, model, reading)
        with one_blas_thread():
            results.append(Result(name, model, seconds, dict(try_rules(model, examples))))

    console.message("Comparing estimators")
    comparer = EstimatorComparison(results[0].model, REFERENCE_TREES, seed=0)
    with start_runner(1, no_progress, console.error) as runner:
        files = [FoundFile(path, Path(path.name)) for path in test[0][:TEST_IMAGES]]
        findings = compare_files(comparer, files, runner)
    blocks = f"blocks of {block} pixels" if block else "each image resampled to 22 x 16 blocks"
    method = (
        f"{data.resolve().name}: {text.counted(len(training[0]), 'training image')} and "
        f"{text.counted(len(test[0]), 'test image')} of {len(comparer.model.classes)} classes, "
        f"with {blocks}. The paper used 130 and 100 images of its Beach set, which is not public."
    )
    write_report(output, method, findings, results, examples)


@click.command()
@click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=SCENES,
    help="A set with train/ and test/, each with images/ and masks/, where 255 is unlabelled.",
)
@click.option("-o", "--output", type=click.Path(file_okay=False, path_type=Path), required=True)
@click.option("--block", type=click.IntRange(1, 256), help="Blocks of this size, not resampled.")
@click.option("--all-images", is_flag=True, help="Not only 130 to train on and 100 to test.")
def main(data: Path, output: Path, block: int | None, all_images: bool) -> None:
    """Reproduce both papers, and write report.html with its figures and scores into a folder."""
    try:
        run(data, output, block, all_images)
    except HmfsegError as error:
        raise click.ClickException(str(error)) from error


if __name__ == "__main__":
    main()
