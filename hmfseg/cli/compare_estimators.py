from pathlib import Path

import click

from hmfseg.cli import console, options
from hmfseg.settings import ScoreSettings


@click.command("compare-estimators")
@options.model
@options.images
@options.output_folder
@options.trees
@options.seed
@options.combine
@options.jobs
@options.overwrite
@options.as_json
def compare_estimators(
    model_path: str,
    images: tuple[Path, ...],
    output: Path,
    trees: int | None,
    seed: int,
    combine: str | None,
    jobs: int | None,
    overwrite: bool,
    as_json: bool,
) -> int:
    """Measure how well each estimator gives P(image).

    Repeats section 3 of Jiten and Merialdo with 50 trees, or --trees, and measures each estimator
    against the exact value on narrow strips. Writes figure3.png, figure4.png, figure5.png,
    scores.csv and summary.json.

    \b
    Examples:
      hmfseg train images masks --preset paper -o paper.hmf
      hmfseg compare-estimators paper.hmf test/images -o study
    """
    overrides = ScoreSettings(trees=trees, seed=seed, combine=combine).overrides

    from hmfseg.batch.inputs import find_inputs
    from hmfseg.batch.outputs import check_output
    from hmfseg.batch.study import Comparer, compare_files
    from hmfseg.batch.workers import start_workers
    from hmfseg.model.pipeline import load
    from hmfseg.model.study import REFERENCE_TREES
    from hmfseg.reports import study, text

    comparer = Comparer(load(model_path), trees or REFERENCE_TREES, seed, overrides)
    found, missing = find_inputs(images, combine)
    paths = [image.path for image in found]
    for name in study.FILES:
        check_output(output / name, [Path(model_path), *paths], overwrite)
    for failure in missing:
        console.error(failure.error)
    if not paths:
        return 1

    with console.progress_bars() as progress, start_workers(jobs) as workers:
        findings = compare_files(comparer, paths, workers, progress, console.error)
    findings.failures.extend(missing)
    summary = study.summarise(findings)
    study.write_study(output, findings, summary)
    written = f"Figures and scores: {text.printable(output)}"
    console.report(summary, f"{study.study_text(summary)}\n\n{written}", as_json)
    return 1 if findings.failures else 0
