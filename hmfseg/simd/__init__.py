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

_MEMORY, _VECTORS, _ROWS = "hmfseg.simd.memory", "hmfseg.simd.vectors", "hmfseg.simd.rows"

load, store, load_some, store_some = deferred(_MEMORY, "load store load_some store_some")
item, splat_at, add_at, load_triples = deferred(_MEMORY, "item splat_at add_at load_triples")
(prefetch,) = deferred(_MEMORY, "prefetch")
splat, total, evens, odds, doubled = deferred(_VECTORS, "splat total evens odds doubled")
where_less, maximum, minimum = deferred(_VECTORS, "where_less maximum minimum")
magnitude, root, exp, log = deferred(_VECTORS, "magnitude root exp log")
lanes_up_to, gathered, scattered = deferred(_VECTORS, "lanes_up_to gathered scattered")
multiply, divide, add, subtract, lower = deferred(_ROWS, "multiply divide add subtract lower")
sum_product, max_sum = deferred(_ROWS, "sum_product max_sum")
(add_to_rows,) = deferred("hmfseg.simd.products", "add_to_rows")
(apply_layer,) = deferred("hmfseg.simd.layers", "apply_layer")
