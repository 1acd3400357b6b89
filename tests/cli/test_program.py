import os
import subprocess
import sys

import pytest

import hmfseg
from hmfseg.cli import COMMANDS
from tests.cli.scenes import error_of, messages, run, save, scene, start, write_images

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def modules_loaded_by(*arguments):
    script = "import sys, atexit; atexit.register(lambda: print(*sys.modules)); import hmfseg.cli"
    command = [sys.executable, "-c", script + "; hmfseg.cli.main()", *map(str, arguments)]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return set(output.splitlines()[-1].split())


def test_help_loads_no_heavy_library():
    loaded = modules_loaded_by("--help")
    assert "hmfseg.cli.segment" in loaded
    assert not loaded & {"numpy", "numba", "rich"}


def test_segment_loads_only_what_it_uses(model_file):
    write_images("a.png")
    run("segment", model_file, "a.png", "-o", "compiled")
    loaded = modules_loaded_by("segment", model_file, "a.png", "-o", "out")
    assert "numba" in loaded
    assert not loaded & {
        "scipy.linalg",
        "skimage",
        "matplotlib",
        "rich",
        "distributed",
        "tifffile",
    }


def test_evaluate_loads_no_compiler():
    for path in ("labels/a.png", "masks/a.png"):
        save(path, scene(0)[1])
    assert "numba" not in modules_loaded_by("evaluate", "labels", "masks")


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(command):
    assert f"  hmfseg {command} " in run(command, "--help").stdout
    assert f"\n  {command} " in run("-h").stdout


def test_the_list_of_commands_cuts_no_summary_short():
    assert "..." not in run("--help").stdout.partition("Commands:")[2]


def test_version():
    assert run("--version").stdout == f"hmfseg {hmfseg.__version__}\n"


def test_no_arguments_show_the_help():
    assert "Commands:" in run(exit_code=2).stderr


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("sketch", "No such command"),
        ("train images", "--output"),
        ("train images -o m", "--classes"),
        ("train images masks -o m --classes 3", "--classes"),
        ("train images masks -o m --structure quadtree-up --trees 4", "--trees"),
        ("segment m images -o out --jobs 0", "--jobs"),
        ("segment m images -o out --tile 0", "--tile"),
        ("segment m images -o out --order 2", "--order"),
        ("segment m images -o out --rule viterbi --probabilities", "--probabilities"),
        ("segment m images -o out --rule viterbi --confidence", "--confidence"),
        ("score m images --estimator bethe --method viterbi", "bethe"),
    ],
)
def test_wrong_usage_is_one_line_and_exit_code_2(command, cause):
    assert cause in error_of(*command.split(), exit_code=2)


@pytest.mark.parametrize(
    "arguments", [("segment", "m", "images", "-o", ""), ("segment", "m", "", "-o", "out")]
)
def test_an_unset_shell_variable_is_not_the_current_folder(arguments):
    assert "empty" in error_of(*arguments, exit_code=2)


def test_a_closed_pipe_ends_the_program_quietly(model_file):
    reader, writer = os.pipe()
    os.close(reader)
    process = start("info", model_file, stdout=writer)
    os.close(writer)
    assert messages(process.communicate()[1]) == []
    assert process.returncode == 1


def test_names_survive_a_terminal_that_lacks_their_letters(model_file):
    process = start("info", model_file, env=os.environ | {"PYTHONIOENCODING": "cp1251"})
    assert "for\\xeat" in process.communicate()[0]
    assert process.returncode == 0


def test_a_terminal_shows_progress_and_errors_as_plain_text(model_file):
    pty = pytest.importorskip("pty")
    write_images("a.png")
    screen, terminal = pty.openpty()
    arguments = "segment", model_file, "a.png", "[red]x[/].png", "-o", "out"
    process = start(*arguments, stderr=terminal, env=os.environ | {"TERM": "xterm"})
    report = process.communicate()[0]
    os.set_blocking(screen, False)
    shown = os.read(screen, 2**16).decode(errors="replace")
    os.close(terminal), os.close(screen)
    assert "Checking" in shown or "Segmenting" in shown
    assert "[red]x[/].png" in shown
    assert "\x1b" not in report
