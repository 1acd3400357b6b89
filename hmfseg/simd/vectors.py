"""Intrinsics on one vector of 16 float32 lanes.

An offset counts elements from the start of an array, whatever its shape.
"""

import operator
from collections.abc import Callable
from typing import Any

from numba import types
from numba.extending import overload

from hmfseg.simd.emitter import VECTOR, Emitter, Operation, emitting, intrinsic, is_packed
from hmfseg.simd.sizes import LANES


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """The 16 elements from `offset` on."""
    emit = emitting(lambda code, _, offset: code.load(code.start(), offset))
    return (VECTOR(array, types.intp), emit) if is_packed(array) else None


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Overwrite the 16 elements from `offset` on."""
    emit = emitting(lambda code, _, offset, vector: code.store(code.start(), offset, vector))
    return (types.void(array, types.intp, VECTOR), emit) if is_packed(array) else None


@intrinsic
def where_less(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """In each lane, `then` if left < right, else `otherwise`."""
    return VECTOR(VECTOR, VECTOR, VECTOR, VECTOR), emitting(Emitter.where_less)


def _unary(signature: Any, emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, value: (signature, emitting(emit)))


def _binary(emit: Operation) -> Any:
    return intrinsic(lambda _, left, right: (VECTOR(VECTOR, VECTOR), emitting(emit)))


splat = _unary(VECTOR(types.float32), Emitter.splat)  # one number in every lane
total = _unary(types.float32(VECTOR), lambda code, lanes: code.across(Emitter.add, lanes))
root, maximum = _unary(VECTOR(VECTOR), Emitter.root), _binary(Emitter.larger)
# The even, or odd, elements of 32 in a row.
evens = _binary(lambda code, a, b: code.shuffle(a, b, range(0, 2 * LANES, 2)))
odds = _binary(lambda code, a, b: code.shuffle(a, b, range(1, 2 * LANES, 2)))


def _define(symbols: list[Callable[..., Any]], instruction: str) -> None:
    apply = _binary(lambda code, a, b: getattr(code.builder, instruction)(a, b, flags=["contract"]))

    def choose(left, right):  # type: ignore[no-untyped-def]  # numba matches the lambda's signature
        if left == VECTOR and right == VECTOR:
            return lambda left, right: apply(left, right)
        return None

    for symbol in symbols:
        overload(symbol)(choose)


_define([operator.add, operator.iadd], "fadd")
_define([operator.sub, operator.isub], "fsub")
_define([operator.mul, operator.imul], "fmul")
_define([operator.truediv], "fdiv")
