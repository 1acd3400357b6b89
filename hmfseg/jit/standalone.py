"""Compiling a lean kernel to an object file that needs nothing of numba's.

numba's own wrapper calls into its runtime. This one reads NumPy's arrays and Python's numbers
directly. It checks no types, since it is only ever given those that it was made for.
"""

import os
import re
from contextlib import suppress
from typing import Any

import numba
from llvmlite import binding as llvm
from llvmlite import ir
from numba import types
from numba.core import cgutils

from hmfseg.jit.loading import machine

# What any Python process has: its own interface and the C library. LLVM expands its intrinsics.
_MATHS = "exp|expm1|log|log1p|log2|sqrt|pow|floor|ceil|sin|cos|tanh|atan2|asinh|hypot"
_AT_HAND = re.compile(rf"llvm\..*|_?Py.*|mem(cpy|set|move)|({_MATHS})f?")
# Helpers may count references to the arrays, which have no counters here.
_COUNTING = "NRT_incref", "NRT_decref"


def machine_code(dispatcher: Any, arguments: tuple[Any, ...], name: str) -> bytes:
    """With one function, of this name. Empty if the kernel has to run through numba after all."""
    if os.name == "posix":  # on Windows, numba supplies symbols that compiled code relies on
        # A fault in the kernel itself comes up again, when it is compiled for numba.
        with suppress(Exception):
            return _object_file(dispatcher, tuple(map(numba.typeof, arguments)), name)
    return b""


def _object_file(dispatcher: Any, kinds: tuple[Any, ...], name: str) -> bytes:
    dispatcher.compile(kinds)
    result = dispatcher.overloads[kinds]
    if result.library.has_dynamic_globals:  # addresses that hold in this process only
        return b""
    # LLVM's global context is numba's, and not safe for threads. A module must not outlive its own.
    with (
        llvm.create_context() as context,
        llvm.parse_assembly(result.library.get_llvm_str(), context) as module,
    ):
        module.link_in(llvm.parse_assembly(str(_entry(result, name)), context))
        return _emit(module, name, machine(*result.target_context.codegen().magic_tuple()[1:]))


def _emit(module: Any, name: str, target: Any) -> bytes:
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != name:
            symbol.linkage = "internal"
    needed = [each for each in (*module.functions, *module.global_variables) if each.is_declaration]
    if not all(_AT_HAND.fullmatch(symbol.name) for symbol in needed):
        return b""
    module.verify()
    return target.emit_object(module)


def _entry(result: Any, name: str) -> ir.Module:
    """A function from a tuple of arguments to the result, which lets go of the GIL meanwhile."""
    context, described = result.target_context, result.fndesc
    module, pointer = context.create_module(name), context.get_value_type(types.pyobject)
    for each in _COUNTING:
        nothing = ir.Function(module, ir.FunctionType(ir.VoidType(), [pointer]), each)
        ir.IRBuilder(nothing.append_basic_block()).ret_void()
    entry = ir.Function(module, ir.FunctionType(pointer, [pointer]), name)
    builder = ir.IRBuilder(entry.append_basic_block())
    python = context.get_python_api(builder)

    def items(kinds: Any, source: Any) -> list[Any]:
        return [native(kind, python.tuple_getitem(source, n)) for n, kind in enumerate(kinds)]

    def native(kind: Any, source: Any) -> Any:
        if isinstance(kind, types.BaseTuple):
            return context.make_tuple(builder, kind, items(kind, source))
        if isinstance(kind, types.Array):
            return _array(context, builder, kind, source)
        return python.to_native_value(kind, source).value

    values, kernel = items(described.argtypes, entry.args[0]), context.declare_function
    thread = python.save_thread()
    status, value = context.call_conv.call_function(
        builder, kernel(module, described), described.restype, described.argtypes, values
    )
    python.restore_thread(thread)
    with builder.if_then(status.is_error):
        python.err_set_string("PyExc_RuntimeError", f"the kernel {described.qualname} failed")
        builder.ret(python.get_null_object())
    builder.ret(python.from_native_value(described.restype, value))
    return module


def _array(context: Any, builder: Any, kind: Any, source: Any) -> Any:
    """After its header, NumPy's PyArrayObject has data, nd, dimensions and strides, a word each."""
    word = context.get_value_type(types.intp)

    def read(address: Any, index: int, what: Any) -> Any:
        at = builder.gep(builder.bitcast(address, word.as_pointer()), [word(index)])
        return builder.load(builder.bitcast(at, what.as_pointer()))

    fields, element = builder.gep(source, [word(object.__basicsize__)]), kind.dtype
    shape, strides = (read(fields, index, word.as_pointer()) for index in (2, 3))
    array = context.make_array(kind)(context, builder)
    context.populate_array(
        array,
        data=read(fields, 0, context.get_data_type(element).as_pointer()),
        shape=cgutils.pack_array(builder, [read(shape, n, word) for n in range(kind.ndim)], word),
        strides=cgutils.pack_array(
            builder, [read(strides, n, word) for n in range(kind.ndim)], word
        ),
        itemsize=context.get_abi_sizeof(context.get_data_type(element)),
        meminfo=None,
    )
    return array._getvalue()
