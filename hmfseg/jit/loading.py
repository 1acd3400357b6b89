"""Running a lean kernel's machine code, with LLVM's linker and without numba."""

import ctypes
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import llvmlite
from llvmlite import binding as llvm

LOCK = threading.RLock()  # held while a kernel is found, compiled or linked

_ENTRY = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)


@cache
def target() -> tuple[str, ...]:
    """What the code is valid for. Each release of numba comes with its own llvmlite."""
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot tell on some systems
        features = ""
    return llvmlite.__version__, llvm.get_process_triple(), llvm.get_host_cpu_name(), features


def machine(cpu: str = "", features: str = "") -> Any:
    """Set up as numba's own is."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    kind = llvm.Target.from_triple(llvm.get_process_triple())
    relocation = {"x86": "static", "ppc": "pic"}.get(kind.name[:3], "default")
    return kind.create_target_machine(cpu, features, opt=3, reloc=relocation, jit=True)


@cache
def _linker() -> Any:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine())


def load(code: bytes, name: str) -> Callable[[tuple[Any, ...]], Any]:
    """The function of this name in an object file. It takes a tuple of the kernel's arguments."""
    linker = _linker()
    linker.add_object_file(llvm.ObjectFileRef.from_data(code))
    linker.finalize_object()
    return _ENTRY(linker.get_function_address(name))
