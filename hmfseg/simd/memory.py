"""Moving vectors and numbers between arrays and registers.

An offset counts elements from the start of an array, whatever its shape.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import alloca_once_value, raw_memcpy

from hmfseg.simd.emitter import INTEGERS, VECTOR, Emitter, emitting, intrinsic, is_packed
from hmfseg.simd.sizes import LANES

_BYTES = ir.VectorType(ir.IntType(8), LANES)


def _is_flat(array: Any, *kinds: Any) -> bool:
    return array.layout == "C" and (array.dtype in kinds or not kinds)


def _address(code: Emitter, offset: Any, kind: Any) -> Any:
    return code.builder.bitcast(code.builder.gep(code.start(), [offset]), kind.as_pointer())


def _number(code: Emitter, _: Any, offset: Any) -> Any:
    return code.builder.load(code.builder.gep(code.start(), [offset]))


@intrinsic
def item(_: Any, array: Any, offset: Any) -> Any:
    """One element, without the test for a negative index."""
    return (array.dtype(array, types.intp), emitting(_number)) if _is_flat(array) else None


@intrinsic
def splat_at(_: Any, array: Any, offset: Any) -> Any:
    """One element, in every lane."""
    emit = emitting(lambda code, *where: code.splat(_number(code, *where)))
    return (VECTOR(array, types.intp), emit) if is_packed(array) else None


@intrinsic
def add_at(_: Any, array: Any, offset: Any, number: Any) -> Any:
    """Add to one element."""

    def emit(code: Emitter, array: Any, offset: Any, number: Any) -> None:
        total = code.add(_number(code, array, offset), number)
        code.builder.store(total, code.builder.gep(code.start(), [offset]))

    signature = types.void(array, types.intp, types.float32)
    return (signature, emitting(emit)) if is_packed(array) else None


def _load(code: Emitter, _: Any, offset: Any) -> Any:
    if is_packed(code.kinds[0]):
        return code.load(code.start(), offset)
    return code.builder.uitofp(
        code.builder.load(_address(code, offset, _BYTES), align=1), code.vector
    )


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """The 16 elements from `offset` on, of float32 or uint8."""
    fits = _is_flat(array, types.float32, types.uint8)
    return (VECTOR(array, types.intp), emitting(_load)) if fits else None


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Overwrite the 16 elements from `offset` on."""
    emit = emitting(lambda code, _, offset, vector: code.store(code.start(), offset, vector))
    return (types.void(array, types.intp, VECTOR), emit) if is_packed(array) else None


def _is_whole(code: Emitter, count: Any) -> Any:
    return code.builder.icmp_signed(">=", count, count.type(LANES))


def _copy(code: Emitter, source: Any, target: Any, count: Any, size: int) -> None:
    """Only the last vector of a row is partial, so this may be slow."""
    raw_memcpy(code.builder, target, source, count, size)


@intrinsic
def load_some(_: Any, array: Any, offset: Any, count: Any) -> Any:
    """Like `load`, but only `count` elements are read, if that is fewer. The other lanes are 0."""

    def emit(code: Emitter, _: Any, offset: Any, count: Any) -> Any:
        builder, size = code.builder, code.kinds[0].dtype.bitwidth // 8
        kind = _BYTES if size == 1 else code.vector
        source = _address(code, offset, kind)
        result = alloca_once_value(builder, ir.Constant(kind, None))
        with builder.if_else(_is_whole(code, count), likely=True) as (whole, part):
            with whole:
                builder.store(builder.load(source, align=size), result)
            with part:
                _copy(code, source, spare := alloca_once_value(builder, kind(None)), count, size)
                builder.store(builder.load(spare), result)
        vector = builder.load(result)
        return builder.uitofp(vector, code.vector) if size == 1 else vector

    fits = _is_flat(array, types.float32, types.uint8)
    return (VECTOR(array, types.intp, types.intp), emitting(emit)) if fits else None


@intrinsic
def store_some(_: Any, array: Any, offset: Any, vector: Any, count: Any) -> Any:
    """Like `store`, but of at most `count` elements, at least 1. The array may be of uint8."""

    def emit(code: Emitter, _: Any, offset: Any, vector: Any, count: Any) -> None:
        builder, size = code.builder, code.kinds[0].dtype.bitwidth // 8
        if size == 1:
            vector = builder.trunc(builder.fptosi(vector, INTEGERS), _BYTES)
        target = _address(code, offset, vector.type)
        with builder.if_else(_is_whole(code, count), likely=True) as (whole, part):
            with whole:
                builder.store(vector, target, align=size)
            with part:
                _copy(code, alloca_once_value(builder, vector), target, count, size)

    signature = types.void(array, types.intp, VECTOR, types.intp)
    return (signature, emitting(emit)) if _is_flat(array, types.float32, types.uint8) else None


@intrinsic
def load_triples(_: Any, array: Any, offset: Any) -> Any:
    """48 elements of float32 or uint8, as the first of each three, the second and the third."""

    def emit(code: Emitter, _: Any, offset: Any) -> Any:
        builder, element = code.builder, code.context.get_data_type(code.kinds[0].dtype)
        whole = builder.load(_address(code, offset, ir.VectorType(element, 3 * LANES)), align=1)
        parts = [code.shuffle(whole, whole, range(n, 3 * LANES, 3)) for n in range(3)]
        if not is_packed(code.kinds[0]):
            parts = [builder.uitofp(part, code.vector) for part in parts]
        return code.context.make_tuple(builder, triple, parts)

    triple, fits = types.UniTuple(VECTOR, 3), _is_flat(array, types.float32, types.uint8)
    return (triple(array, types.intp), emitting(emit)) if fits else None
