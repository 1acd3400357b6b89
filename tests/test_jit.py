"""The cache of compiled kernels, on a copy of the package with one tiny kernel added."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import hmfseg

pytestmark = pytest.mark.usefixtures("in_tmp_path")
MODULES = {
    "far": "STEP = 1",
    "near": "from hmfseg.far import STEP",
    "probe": "from hmfseg.jit import lean_kernel\nfrom hmfseg.near import STEP\n"
    "@lean_kernel\ndef step(number):\n    return number + STEP",
}


@pytest.fixture(autouse=True)
def package(in_tmp_path):
    Path("hmfseg").mkdir()
    shutil.copy(Path(hmfseg.__file__).with_name("jit.py"), "hmfseg")
    for name, source in {"__init__": "", **MODULES}.items():
        Path(f"hmfseg/{name}.py").write_text(source)


def probe(before="pass"):
    """The kernel's answer, and whether it came from the cache."""
    code = f"import numba; {before}; from hmfseg.probe import step; "
    code += "print(step(1), sum(step._cache_hits.values()))"
    environment = os.environ | {"PYTHONPATH": ".", "NUMBA_CACHE_DIR": "cache"}
    printed = subprocess.check_output([sys.executable, "-B", "-c", code], env=environment)
    return tuple(map(int, printed.split()))


def test_a_change_to_any_imported_module_compiles_again():
    assert [probe(), probe()] == [(2, 0), (2, 1)]
    Path("hmfseg/far.py").write_text("STEP = 5")
    assert probe() == (6, 0)
    with Path("hmfseg/jit.py").open("a") as file:
        file.write("# other options")
    assert probe() == (6, 0)
    assert len(list(Path("cache").rglob("*.nbc"))) == 1


def test_a_damaged_file_costs_one_compile():
    probe()
    (path,) = Path("cache").rglob("*.nbc")
    whole = path.read_bytes()
    for damaged in (b"", whole[:500], whole[:500] + bytes(200) + whole[700:]):
        path.write_bytes(damaged)
        assert probe() == (2, 0)
    assert probe() == (2, 1)


@pytest.mark.parametrize(
    "name", ["caching.FunctionCache", "compiler.CompileResult._rebuild", "runtime.rtsys"]
)
def test_a_numba_without_a_private_name_still_runs(name):
    probe()
    loaded = "numba.njit(lambda: 0)()"  # numba's own modules import the name first
    assert probe(f"{loaded}; del numba.core.{name}") == (2, 0)
