from pathlib import Path
from typing import Any

import click

from hmfseg import settings
from hmfseg.cli import console, options
from hmfseg.errors import InputError
from hmfseg.extras import require


@click.command()
@click.argument("images", type=options.PATH)
@click.argument("scribbles", type=options.PATH)
@click.option(
    "-o", "--output", metavar="MODEL", required=True, type=options.PATH, help="The file to save."
)
@click.option(
    "--open",
    "first",
    metavar="IMAGE",
    multiple=True,
    type=options.PATH,
    help="Show this one of the IMAGES first. It may be repeated.",
)
@options.unlabelled
@options.legend
@options.class_field
@options.rest
@click.option(
    "--from",
    "from_model",
    metavar="MODEL",
    type=options.PATH,
    help="Start with this model's classes and labels, and continue from it.",
)
@options.effort
@options.features
@options.distil
@options.combine
@options.channels
@options.pixel_size
@options.nodata
@options.jobs
@click.option("--overwrite", is_flag=True, help="Let saving replace a file that is no model.")
def paint(
    images: Path,
    scribbles: Path,
    output: Path,
    first: tuple[Path, ...],
    overwrite: bool,
    **chosen: Any,
) -> None:
    """Draw strokes in napari, and see the labels follow.

    IMAGES is a file or a folder. The strokes are kept as masks in the folder SCRIBBLES, so the same
    command resumes. Saving trains the model that `hmfseg train IMAGES SCRIBBLES` gives with the
    same options.

    \b
    Examples:
      hmfseg paint images scribbles -o model.hmf
      hmfseg paint images corrections -o better.hmf --from model.hmf
    """
    settings.TrainSettings(**chosen)
    require("paint", "hmfseg paint", "napari", "qtpy")

    from hmfseg.paint.screen import check_screen

    check_screen()
    options.fetch_features(chosen["features"])

    from hmfseg.paint.session import Session
    from hmfseg.paint.window import run_window

    with Session(images, scribbles, output, overwrite=overwrite, first=first, **chosen) as session:
        if session.refusal:
            raise InputError(session.refusal)
        run_window(session)
        if session.is_worth_saving:
            console.message(f"Saving {output}")
            with console.progress_bars() as session.on_progress:
                saved = session.save().result()  # after any save in progress, whose model it takes
            if not saved:
                raise click.ClickException(" ".join(session.messages()))
    if session.saved is session.painting:
        click.echo(f"Saved {output}. To label the images:\n  {session.segment_command()}")
    else:
        click.echo(f"The strokes are in {scribbles}. No model of them was saved.")
