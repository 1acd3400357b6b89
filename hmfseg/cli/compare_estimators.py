from functools import partial
from pathlib import Path

import click

from hmfseg.cli import console, options
from hmfseg.cli.command_line import command_line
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
    from hmfseg.batch.provenance import Provenance
    from hmfseg.batch.runner import start_runner
    from hmfseg.batch.staging import publish, refuse_taken, staging_folder
    from hmfseg.batch.study import EstimatorComparison, compare_files
    from hmfseg.io.atomic import writing
    from hmfseg.model.pipeline import load
    from hmfseg.model.study import REFERENCE_TREES
    from hmfseg.reports import study, text

    comparison = EstimatorComparison(load(model_path), trees or REFERENCE_TREES, seed, overrides)
    files, bad_inputs = find_inputs(images, combine)
    for name in study.FILES:
        check_output(output / name, [Path(model_path), *(file.path for file in files)], overwrite)
    with console.progress_bars() as progress, start_runner(jobs, progress, console.error) as runner:
        runner.fail(*bad_inputs)
        if not files:
            return 1
        result = compare_files(comparison, files, runner)
    summary = study.summarise(result) | Provenance.of_models(command_line(), [model_path]).data()
    with staging_folder(output) as staging, writing(output):
        study.write_study(staging, result, summary)
        staged = {name: staging / name for name in study.FILES}
        publish(output, staged, partial(refuse_taken, output, staged, overwrite))
    written = f"Figures and scores: {text.printable(output)}"
    console.report(summary, f"{study.study_text(summary)}\n\n{written}", as_json)
    return 1 if result.failures else 0
