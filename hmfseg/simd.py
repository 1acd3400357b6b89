"""Vector instructions for kernels: on 16 float32 lanes, and on whole rows of float32 or float64.

LLVM seldom vectorises the short loops over states, trees or units, so kernels spell them out with
these. LLVM splits a vector to suit the processor. Arrays are C-contiguous, and no bound is checked.

An offset counts elements from the start of an array, whatever its shape. A row is `(array, index)`,
in an array whose width is whole vectors; its padding is 0 among probabilities and -inf among logs.
"""

import operator
from collections.abc import Callable, Iterable
from math import inf, log, prod
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core.cgutils import alloca_once_value, for_range_slice, unpack_tuple
from numba.extending import models, overload, register_model
from numpy.typing import DTypeLike

from hmfseg.arrays import Floats

Row = tuple[Floats, int]

LANES = 16
DEPTH = 4  # a matrix has a multiple of this many rows, so that as many sums run side by side
# Smaller products become 0, well before they turn subnormal and slow. The keys are bit widths.
_NEGLIGIBLE = {32: 1e-30, 64: 1e-280}

_ORDER = ir.VectorType(ir.IntType(32), LANES)

intrinsic: Any = extending.intrinsic  # callers leave out the first argument, which mypy cannot tell


def padded(count: int) -> int:
    """Round up to whole vectors."""
    return -(-count // LANES) * LANES


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> Floats:
    """An empty array that starts on a cache line, so that no vector straddles two."""
    spare = np.empty(prod(shape) + LANES, dtype)
    start = -spare.__array_interface__["data"][0] % 64 // spare.itemsize
    return spare[start : start + prod(shape)].reshape(shape)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"float32x{LANES}")


_vector = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, ir.VectorType(ir.FloatType(), LANES))


class _Emitter:
    """Writes the LLVM instructions of one intrinsic."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder = context, builder
        self.kinds, self.values = signature.args, values
        on_rows = isinstance(self.kinds[0], types.BaseTuple)
        self.number: Any = self.kinds[0][0].dtype if on_rows else types.float32
        self.vector = ir.VectorType(context.get_value_type(self.number), LANES)

    def start(self) -> Any:
        """The address of an array that is the first argument."""
        array = self.context.make_array(self.kinds[0])
        return array(self.context, self.builder, self.values[0]).data

    def row(self, argument: int) -> tuple[Any, Any]:
        """The address and the width of a row argument."""
        value, index = unpack_tuple(self.builder, self.values[argument])
        array = self.context.make_array(self.kinds[argument][0])(self.context, self.builder, value)
        width = self.builder.extract_value(array.shape, 1)
        return self.builder.gep(array.data, [self.builder.mul(index, width)]), width

    def operand(self, argument: int) -> Callable[[Any], Any]:
        """What a row, or a number, holds at an offset."""
        kind, value = self.kinds[argument], self.values[argument]
        if isinstance(kind, types.Number):
            vector = self.splat(self.context.cast(self.builder, value, kind, self.number))
            return lambda _: vector
        address = self.row(argument)[0]
        return lambda offset: self.load(address, offset)

    def loop(self, stop: Any, step: int) -> Any:
        return for_range_slice(self.builder, stop.type(0), stop, stop.type(step))

    def _at(self, address: Any, offset: Any) -> Any:
        return self.builder.bitcast(self.builder.gep(address, [offset]), self.vector.as_pointer())

    def load(self, address: Any, offset: Any) -> Any:
        return self.builder.load(self._at(address, offset), align=4, typ=self.vector)

    def store(self, address: Any, offset: Any, vector: Any) -> None:
        self.builder.store(vector, self._at(address, offset), align=4)

    def constant(self, number: float) -> Any:
        return ir.Constant(self.vector, [number] * LANES)

    def splat(self, number: Any) -> Any:
        first = self.builder.insert_element(self.constant(0), number, ir.IntType(32)(0))
        return self.shuffle(first, first, [0] * LANES)

    def shuffle(self, first: Any, second: Any, order: Iterable[int]) -> Any:
        return self.builder.shuffle_vector(first, second, ir.Constant(_ORDER, list(order)))

    def across(self, reduce: "_Operation", lanes: Any) -> Any:
        """Reduce the lanes to one number."""
        for step in (8, 4, 2, 1):
            lanes = reduce(
                self, lanes, self.shuffle(lanes, lanes, (n ^ step for n in range(LANES)))
            )
        return self.builder.extract_element(lanes, ir.IntType(32)(0))

    def root(self, vector: Any) -> Any:
        kind, name = ir.FunctionType(self.vector, [self.vector]), f"llvm.sqrt.v{LANES}f32"
        return self.builder.call(self.builder.module.declare_intrinsic(name, fnty=kind), [vector])

    def where_less(self, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
        return self.builder.select(self.builder.fcmp_ordered("<", left, right), then, otherwise)

    def add(self, left: Any, right: Any) -> Any:
        return self.builder.fadd(left, right, flags=["contract"])

    def times(self, left: Any, right: Any) -> Any:
        return self.builder.fmul(left, right, flags=["contract"])

    def larger(self, left: Any, right: Any) -> Any:
        return self.where_less(right, left, left, right)

    def where_above(self, vector: Any, bound: float, then: Any, otherwise: float) -> Any:
        return self.where_less(self.constant(bound), vector, then, self.constant(otherwise))

    def product(self, left: Any, right: Any) -> Any:
        result = self.times(left, right)
        return self.where_above(result, _NEGLIGIBLE[self.number.bitwidth], result, 0)

    def quotient(self, left: Any, right: Any) -> Any:
        return self.where_above(right, 0, self.builder.fdiv(left, right), 0)

    def difference(self, left: Any, right: Any) -> Any:
        return self.where_above(right, -inf, self.builder.fsub(left, right), -inf)

    def gap(self, left: Any, right: Any) -> Any:
        result = self.builder.fsub(left, right)
        return self.where_above(result, log(_NEGLIGIBLE[self.number.bitwidth]), result, -inf)


_Operation = Callable[[_Emitter, Any, Any], Any]


def _code(emit: Callable[..., Any]) -> Callable[..., Any]:
    """numba's generator of code, from a function of an emitter and the arguments."""
    return lambda *call: emit(_Emitter(*call), *call[-1])


def _is_packed(array: Any) -> bool:
    return isinstance(array, types.Array) and array.dtype == types.float32 and array.layout == "C"


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """The 16 elements from `offset` on."""
    emit = _code(lambda code, _, offset: code.load(code.start(), offset))
    return (_vector(array, types.intp), emit) if _is_packed(array) else None


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Overwrite the 16 elements from `offset` on."""
    emit = _code(lambda code, _, offset, vector: code.store(code.start(), offset, vector))
    return (types.void(array, types.intp, _vector), emit) if _is_packed(array) else None


@intrinsic
def where_less(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """In each lane, `then` if left < right, else `otherwise`."""
    return _vector(_vector, _vector, _vector, _vector), _code(_Emitter.where_less)


def _unary(signature: Any, emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, value: (signature, _code(emit)))


def _binary(emit: _Operation) -> Any:
    return intrinsic(lambda _, left, right: (_vector(_vector, _vector), _code(emit)))


splat = _unary(_vector(types.float32), _Emitter.splat)  # one number in every lane
total = _unary(types.float32(_vector), lambda code, lanes: code.across(_Emitter.add, lanes))
root, maximum = _unary(_vector(_vector), _Emitter.root), _binary(_Emitter.larger)
# The even, or odd, elements of 32 in a row.
evens = _binary(lambda code, a, b: code.shuffle(a, b, range(0, 2 * LANES, 2)))
odds = _binary(lambda code, a, b: code.shuffle(a, b, range(1, 2 * LANES, 2)))


def _define(symbols: list[Callable[..., Any]], instruction: str) -> None:
    apply = _binary(lambda code, a, b: getattr(code.builder, instruction)(a, b, flags=["contract"]))

    def choose(left, right):  # type: ignore[no-untyped-def]  # numba matches the lambda's signature
        if left == _vector and right == _vector:
            return lambda left, right: apply(left, right)
        return None

    for symbol in symbols:
        overload(symbol)(choose)


_define([operator.add, operator.iadd], "fadd")
_define([operator.sub, operator.isub], "fsub")
_define([operator.mul, operator.imul], "fmul")
_define([operator.truediv], "fdiv")


def _elementwise(combine: _Operation, reduce: _Operation, neutral: float) -> Any:
    @intrinsic
    def apply(_: Any, out: Any, left: Any, right: Any) -> Any:
        def emit(code: _Emitter, *_: Any) -> Any:
            builder = code.builder
            (address, width), first, second = code.row(0), code.operand(1), code.operand(2)
            running = alloca_once_value(builder, code.constant(neutral))
            with code.loop(width, LANES) as (offset, _):
                result = combine(code, first(offset), second(offset))
                code.store(address, offset, result)
                builder.store(reduce(code, builder.load(running), result), running)
            return code.across(reduce, builder.load(running))

        return out[0].dtype(out, left, right), _code(emit)

    return apply


def _through_matrix(combine: _Operation, reduce: _Operation, neutral: float) -> Any:
    @intrinsic
    def apply(_: Any, out: Any, weights: Any, matrix: Any, height: Any, width: Any) -> Any:
        def emit(code: _Emitter, *values: Any) -> None:
            target, factors, entries = (code.row(argument)[0] for argument in range(3))
            builder, (height, width) = code.builder, values[3:]

            def columns(offset: Any, vectors: int) -> None:
                places = [builder.add(offset, width.type(LANES * j)) for j in range(vectors)]
                start = code.constant(neutral)
                sums = [[alloca_once_value(builder, start) for _ in range(DEPTH)] for _ in places]
                with code.loop(height, DEPTH) as (first, _):
                    for step in range(DEPTH):
                        index = builder.add(first, first.type(step))
                        weight = code.splat(builder.load(builder.gep(factors, [index])))
                        row = builder.gep(entries, [builder.mul(index, width)])
                        for place, running in zip(places, sums, strict=True):
                            term = combine(code, weight, code.load(row, place))
                            total = reduce(code, builder.load(running[step]), term)
                            builder.store(total, running[step])
                for place, running in zip(places, sums, strict=True):
                    a, b, c, d = map(builder.load, running)
                    code.store(target, place, reduce(code, reduce(code, a, b), reduce(code, c, d)))

            # Three vectors at a time share each weight, and then the rest go singly.
            rest = builder.urem(width, width.type(3 * LANES))
            most = builder.sub(width, rest)
            with code.loop(most, 3 * LANES) as (offset, _):
                columns(offset, 3)
            with code.loop(rest, LANES) as (offset, _):
                columns(builder.add(most, offset), 1)

        return types.void(out, weights, matrix, types.intp, types.intp), _code(emit)

    return apply


# Each takes (out, left, right); `left` and `right` are rows or numbers.
# These return the sum of `out`. Dividing by 0 gives 0: what is impossible stays so.
multiply = _elementwise(_Emitter.product, _Emitter.add, 0)
divide = _elementwise(_Emitter.quotient, _Emitter.add, 0)
# These return the largest of `out`. `lower` subtracts, and drops what is negligible after exp.
add = _elementwise(_Emitter.add, _Emitter.larger, -inf)
subtract = _elementwise(_Emitter.difference, _Emitter.larger, -inf)
lower = _elementwise(_Emitter.gap, _Emitter.larger, -inf)

# Each takes (out, weights, matrix, height, width), where the matrix starts at the row given.
sum_product = _through_matrix(_Emitter.times, _Emitter.add, 0)
max_sum = _through_matrix(_Emitter.add, _Emitter.larger, -inf)


TILE_ROWS = 8  # of `add_to_rows`


@intrinsic
def add_to_rows(_: Any, out: Any, left: Any, right: Any, top: Any, floor: Any) -> Any:
    """Set `TILE_ROWS` rows from `top` on, or all that remain, to max(out + left @ right, floor).

    `left` may have any strides. The other two are packed, and whole vectors wide.
    """

    def emit(code: _Emitter, *values: Any) -> None:
        builder, (top, floor) = code.builder, values[3:]
        out, left, right = (
            code.context.make_array(kind)(code.context, builder, value)
            for kind, value in zip(code.kinds[:3], values, strict=False)
        )
        (height, width), number = unpack_tuple(builder, out.shape), top.type
        depth, last = builder.extract_value(right.shape, 0), builder.sub(height, number(1))
        down, across = (builder.sdiv(n, number(4)) for n in unpack_tuple(builder, left.strides))

        def tile(rows: list[Any], offset: Any, vectors: int) -> None:
            places = [builder.add(offset, number(LANES * j)) for j in range(vectors)]
            safe = [builder.select(builder.icmp_signed("<", r, last), r, last) for r in rows]
            targets = [builder.gep(out.data, [builder.mul(r, width)]) for r in safe]
            factors = [builder.gep(left.data, [builder.mul(r, down)]) for r in safe]
            sums = [[alloca_once_value(builder, code.load(t, p)) for p in places] for t in targets]
            with code.loop(depth, 1) as (step, _):
                line = builder.gep(right.data, [builder.mul(step, width)])
                entries = [code.load(line, place) for place in places]
                for factor, running in zip(factors, sums, strict=True):
                    weight = builder.load(builder.gep(factor, [builder.mul(step, across)]))
                    for entry, cell in zip(entries, running, strict=True):
                        term = code.times(code.splat(weight), entry)
                        builder.store(code.add(builder.load(cell), term), cell)
            for target, running in zip(targets, sums, strict=True):
                for place, cell in zip(places, running, strict=True):
                    code.store(target, place, code.larger(builder.load(cell), code.splat(floor)))

        # A tile's sums have to fit in the registers: 32 whole vectors with AVX-512, else 8.
        wide = "+avx512f" in code.context.codegen().magic_tuple()[2]
        rows, done = [builder.add(top, number(i)) for i in range(TILE_ROWS)], number(0)
        for vectors in (3, 2, 1) if wide else (1,):
            rest = builder.sub(width, done)
            span = builder.sub(rest, builder.urem(rest, number(vectors * LANES)))
            with code.loop(span, vectors * LANES) as (offset, _):
                for some in [rows] if wide else [rows[:4], rows[4:]]:
                    with builder.if_then(builder.icmp_signed("<", some[0], height)):
                        tile(some, builder.add(done, offset), vectors)
            done = builder.add(done, span)

    fits = _is_packed(out) and _is_packed(right) and left.dtype == types.float32
    return (types.void(out, left, right, types.intp, types.float32), _code(emit)) if fits else None
