import click

from hmfseg.cli import console, options


@click.command()
@options.model
@options.as_json
def info(model_path: str, as_json: bool) -> None:
    """Show a model's classes, settings and held-out scores.

    \b
    Examples:
      hmfseg info model.hmf
      hmfseg info model.hmf --json | jq .training.held_out
    """
    from hmfseg.model.pipeline import load
    from hmfseg.reports.model import model_report

    description = {"model": model_path, **load(model_path).describe()}
    console.report(description, model_report(description), as_json)
