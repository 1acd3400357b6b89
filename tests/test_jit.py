"""The cache of compiled kernels, on a copy of the package with one tiny kernel added."""

import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import hmfseg
from hmfseg.jit import lean_kernel
from hmfseg.jit.cache import CodeFiles

pytestmark = pytest.mark.usefixtures("in_tmp_path")
MODULES = {
    "far": "STEP = 1",
    "near": "from hmfseg.far import STEP",
    "probe": "from hmfseg.jit import kernel, lean_kernel\nfrom hmfseg.near import STEP\n"
    "def step(number):\n    return number + STEP\n"
    "lean, full = lean_kernel(step), kernel(step)",
}
BOTH = pytest.mark.parametrize("name", ["lean", "full"])


@pytest.fixture(autouse=True)
def package(in_tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(hmfseg.__file__).with_name("jit"), "hmfseg/jit", ignore=ignored)
    shutil.copy(Path(hmfseg.__file__).with_name("errors.py"), "hmfseg")
    for name, source in {"__init__": "", **MODULES}.items():
        Path(f"hmfseg/{name}.py").write_text(source)


def probe(name, before="pass", **variables):
    """The kernel's answer, whether it was compiled, and whether numba was imported."""
    code = f"import sys; from hmfseg import jit, probe; {before}; compiled = []; "
    code += "jit.on_first_compile(lambda: compiled.append(1)); "
    code += f"print(probe.{name}(1), len(compiled), int('numba' in sys.modules))"
    environment = os.environ | {"PYTHONPATH": ".", "NUMBA_CACHE_DIR": "cache"} | variables
    command = [sys.executable, "-B", "-c", code]
    printed = subprocess.check_output(command, env=environment, stderr=subprocess.STDOUT)
    return tuple(map(int, printed.split()))


@BOTH
def test_a_change_to_any_imported_module_compiles_again(name):
    assert [probe(name), probe(name)] == [(2, 1, 1), (2, 0, name == "full")]
    Path("hmfseg/far.py").write_text("STEP = 5")
    assert probe(name) == (6, 1, 1)
    assert len(list(Path("cache").rglob("*.nbc"))) == 1


def test_a_damaged_file_or_a_changed_compiler_costs_one_compile():
    probe("lean")
    (path,) = Path("cache").rglob("*.nbc")
    whole = path.read_bytes()
    for damaged in (b"", whole[:500] + bytes(200) + whole[700:]):
        path.write_bytes(damaged)
        assert probe("lean") == (2, 1, 1)
    with Path("hmfseg/jit/compiler.py").open("a") as file:
        file.write("# other options")
    assert [probe("lean"), probe("lean")] == [(2, 1, 1), (2, 0, 0)]


def test_a_numba_without_a_private_name_still_runs():
    probe("full")
    removal = "import numba; del numba.core.compiler.CompileResult._rebuild"
    assert probe("full", removal) == (2, 1, 1)


def test_a_lean_kernel_that_cannot_stand_alone_runs_through_numba():
    failing = "from hmfseg.jit import standalone; del standalone.machine"
    assert [probe("lean", failing), probe("lean")] == [(2, 1, 1), (2, 0, 1)]


def test_with_compiling_disabled_the_cache_serves_or_the_cause_is_named():
    probe("lean")
    assert probe("lean", NUMBA_DISABLE_JIT="1", NUMBA_NUM_THREADS="1") == (2, 0, 0)
    with pytest.raises(subprocess.CalledProcessError) as failure:
        probe("full", NUMBA_DISABLE_JIT="1")
    assert b"unset NUMBA_DISABLE_JIT" in failure.value.output


@pytest.fixture
def files(monkeypatch):
    """A cache that holds one entry, made by a user whose files are usually open to all."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", "cache")
    made, mask = CodeFiles(probe), os.umask(0)
    made.write("first", b"code")
    os.umask(mask)
    assert made.read("first") == b"code"
    return made


def test_code_under_the_name_of_other_types_or_another_processor_is_not_loaded(files):
    (path,) = Path("cache").rglob("*.nbc")
    path.rename(path.with_stem("second"))
    assert files.read("second") is None


@pytest.mark.skipif(os.name != "posix", reason="needs owners and modes")
@pytest.mark.parametrize("of_folder", [False, True])
@pytest.mark.parametrize("change", ["group", "world", "owner"])
def test_code_that_another_user_could_write_is_not_loaded(files, of_folder, change):
    (path,) = Path("cache").rglob("*.nbc")
    path = path.parent if of_folder else path
    if change != "owner":
        path.chmod(0o775 if change == "group" else 0o757)
    elif os.geteuid() == 0:
        os.chown(path, 54321, -1)
    else:
        pytest.skip("only root can give a file away")
    assert files.read("first") is None
    files.write("first", b"compiled again")
    assert files.read("first") == b"compiled again"


class Scaled(NamedTuple):
    values: np.ndarray
    factor: np.float32


@lean_kernel
def weigh(scaled, corner, negated, out):
    out[0] = scaled.values[corner[0], corner[1]] * scaled.factor * (-1 if negated else 1)
    return scaled.values.shape[1]


def test_a_lean_kernel_reads_each_kind_of_argument_in_its_own_layout():
    whole, out = np.arange(24.0).reshape(4, 6), np.zeros(1)
    for values in whole, whole.T, whole[::-1, ::2], whole.astype(np.uint8):
        assert weigh(Scaled(values, np.float32(0.5)), (1, np.int32(2)), True, out) == len(values.T)
        assert out[0] == -0.5 * values[1, 2]
    assert all(isinstance(entry, ctypes._CFuncPtr) for entry in weigh.entries.values())
