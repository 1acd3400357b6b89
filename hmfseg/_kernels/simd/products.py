"""A product of matrices with its columns in the lanes, as training needs it."""

from typing import Any

from numba import types
from numba.core.cgutils import alloca_once_value, unpack_tuple

from hmfseg._kernels.simd.emitter import Emitter, emitting, intrinsic, is_packed
from hmfseg._kernels.simd.sizes import LANES, TILE_ROWS


@intrinsic
def add_to_rows(_: Any, out: Any, left: Any, right: Any, top: Any, floor: Any) -> Any:
    """Set `TILE_ROWS` rows from `top` on, or all that remain, to max(out + left @ right, floor).

    `left` may have any strides. The other two are packed, and whole vectors wide.
    """

    def emit(code: Emitter, *values: Any) -> None:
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
        wide = code.has("avx512f")
        rows, done = [builder.add(top, number(i)) for i in range(TILE_ROWS)], number(0)
        for vectors in (3, 2, 1) if wide else (1,):
            rest = builder.sub(width, done)
            span = builder.sub(rest, builder.urem(rest, number(vectors * LANES)))
            with code.loop(span, vectors * LANES) as (offset, _):
                for some in [rows] if wide else [rows[:4], rows[4:]]:
                    with builder.if_then(builder.icmp_signed("<", some[0], height)):
                        tile(some, builder.add(done, offset), vectors)
            done = builder.add(done, span)

    fits = is_packed(out) and is_packed(right) and left.dtype == types.float32
    return (
        (types.void(out, left, right, types.intp, types.float32), emitting(emit)) if fits else None
    )
