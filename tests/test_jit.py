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
    for name, source in {"__init__": "", **MODULES}.items():
        Path(f"hmfseg/{name}.py").write_text(source)


def probe(name, before="pass"):
    """The kernel's answer, whether it was compiled, and whether numba was imported."""
    code = f"import sys; from hmfseg import jit, probe; {before}; compiled = []; "
    code += "jit.on_first_compile(lambda: compiled.append(1)); "
    code += f"print(probe.{name}(1), len(compiled), int('numba' in sys.modules))"
    environment = os.environ | {"PYTHONPATH": ".", "NUMBA_CACHE_DIR": "cache"}
    printed = subprocess.check_output([sys.executable, "-B", "-c", code], env=environment)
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
