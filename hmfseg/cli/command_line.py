"""The running command, as a line for a report."""

import shlex

import click
from click.core import ParameterSource

# These change no result, so a report is the same whatever they are.
_LEFT_OUT = "jobs", "scheduler", "resume", "overwrite", "as_json"
_OUTPUTS = "output", "html"  # which are shown as DIR or FILE


def command_line() -> str:
    """Return the command with the arguments and options that were typed, quoted for a shell."""
    context = click.get_current_context()
    words = ["hmfseg", str(context.info_name)]
    for parameter in context.command.params:
        name = str(parameter.name)
        if name in _LEFT_OUT or context.get_parameter_source(name) != ParameterSource.COMMANDLINE:
            continue
        given = parameter.metavar if name in _OUTPUTS else context.params[name]
        option = parameter.opts[:1] if isinstance(parameter, click.Option) else []
        for value in given if isinstance(given, tuple) else [given]:
            is_dashed = not option and str(value).startswith("-")
            text = f"./{value}" if is_dashed else str(value)
            words += option if value is True else [*option, text]
    return shlex.join(words)
