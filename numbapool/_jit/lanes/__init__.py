"""Explicit SIMD for Numba kernels, written as NumPy expressions.

A kernel's loops are ordinary Numba code. The branch-free steps inside them are
plain functions of *lanes*: short one-dimensional arrays that live in
registers. To compile a kernel, each step runs once on `Symbol` objects, which
write LLVM vector instructions where NumPy would compute. Where Numba does not
compile (the CUDA simulator, ``NUMBA_DISABLE_JIT``), the same step runs on real
NumPy arrays.
"""

from numbapool._jit.lanes.branches import either
from numbapool._jit.lanes.bridge import Inliner, Step, constant, inliner
from numbapool._jit.lanes.emitter import Emitter, llvm_type
from numbapool._jit.lanes.symbol import Lanes, Symbol, quick_divide, rough_ratio, saturated

__all__ = [
    "Emitter",
    "Inliner",
    "Lanes",
    "Step",
    "Symbol",
    "constant",
    "either",
    "inliner",
    "llvm_type",
    "quick_divide",
    "rough_ratio",
    "saturated",
]
