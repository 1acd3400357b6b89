"""Vector instructions for kernels.

LLVM seldom vectorises the short loops over states, trees or units, so kernels spell them out with
these. LLVM splits a vector to suit the processor. Arrays are C-contiguous, and no bound is checked.
The modules that define them import numba, so they are read only when a kernel is compiled.
"""

from hmfseg.arrays import Floats
from hmfseg.jit.deferred import deferred
from hmfseg.simd.sizes import DEPTH, LANES, TILE_ROWS, aligned, padded

__all__ = ["DEPTH", "LANES", "TILE_ROWS", "aligned", "padded"]

Row = tuple[Floats, int]

_VECTORS, _ROWS = "hmfseg.simd.vectors", "hmfseg.simd.rows"

load, store, splat, total = deferred(_VECTORS, "load store splat total")
where_less, maximum, root, evens, odds = deferred(_VECTORS, "where_less maximum root evens odds")
multiply, divide, add, subtract, lower = deferred(_ROWS, "multiply divide add subtract lower")
sum_product, max_sum = deferred(_ROWS, "sum_product max_sum")
(add_to_rows,) = deferred("hmfseg.simd.products", "add_to_rows")
