from pathlib import Path

import click

from hmfseg.cli import console, options
from hmfseg.cli.command_line import command_line
from hmfseg.settings import SampleSettings


@click.command()
@click.argument("labels", type=options.PATH)
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    required=True,
    type=options.PATH,
    help="The points: a .gpkg, .geojson or .csv file.",
)
@click.option(
    "--per-class",
    metavar="N",
    type=int,
    default=50,
    show_default=True,
    help="How many points to draw in each class of the map.",
)
@options.seed
@options.jobs
@options.overwrite
@options.as_json
def sample(
    labels: Path,
    output: Path,
    per_class: int,
    seed: int,
    jobs: int | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Draw random points in each class of a label map.

    LABELS is a map, or a folder of maps that are sampled together. Each point has an empty
    attribute, class. Fill it in with the truth, and give the file to evaluate, which then
    corrects each class's area for the map's errors.

    \b
    Examples:
      hmfseg sample labels/scene.tif -o points.gpkg --per-class 50
      hmfseg sample labels -o points.csv --per-class 100 --seed 1
      hmfseg evaluate labels points.csv
    """
    settings = SampleSettings(per_class, seed)

    from hmfseg.batch.outputs import check_output
    from hmfseg.batch.provenance import Provenance
    from hmfseg.batch.sample import draw_points
    from hmfseg.reports.sample import check_format, class_rows, sample_report, write_points
    from hmfseg.threads import usable_cores

    check_format(output)
    check_output(output, [] if labels.is_dir() else [labels], overwrite)
    with console.progress_bars(may_compile=False) as progress:
        drawn = draw_points([labels], settings, jobs or usable_cores(), progress)
    write_points(output, drawn)
    data = {"output": output, "points": len(drawn.pixels), "classes": class_rows(drawn)}
    maps = (Path(source.mask.name) for source in drawn.sources)
    data |= Provenance.of_maps(command_line(), maps).data()
    console.report(data, sample_report(drawn, output, per_class), as_json)
