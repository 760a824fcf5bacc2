"""How lanes become instructions on a GPU, where each lane is a register of one thread."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np
from llvmlite import ir

from numbapool._lanes import Emitter, Lanes, Symbol, inliner, join, llvm_type
from numbapool.cuda.driver import SIMULATED


class Ptx(Emitter):
    """Applies, lane by lane, what NVVM has only for scalars."""

    def _each_lane(self, operation: Any, *operands: Symbol) -> Lanes:
        count = operands[0].count
        if count is None:
            return operation(*operands)
        return join([operation(*(one[lane] for one in operands)) for lane in range(count)])

    def _instruction(self, text: str, constraints: str, dtype: Any, *operands: Symbol) -> Symbol:
        def apply(*scalars: Symbol) -> Symbol:
            values = [scalar.value for scalar in scalars]
            signature = ir.FunctionType(
                llvm_type(np.dtype(dtype)), [value.type for value in values]
            )
            return Symbol(
                self, self.builder.asm(signature, text, constraints, values, False), dtype
            )

        return self._each_lane(apply, *operands)

    def math(self, name: str, *operands: Symbol) -> Symbol:
        function = f"__nv_{name}f" if operands[0].dtype == np.float32 else f"__nv_{name}"
        return self._each_lane(lambda *scalars: self.call(function, *scalars), *operands)

    def extreme(self, largest: bool, a: Symbol, b: Symbol) -> Lanes:
        return np.where((a > b if largest else a < b) | (a != a), a, b)

    def widen_half(self, halves: Symbol) -> Lanes:
        return self._instruction("cvt.f32.f16 $0, $1;", "=f,h", np.float32, halves)

    def narrow_half(self, floats: Symbol) -> Lanes:
        return self._instruction("cvt.rn.f16.f32 $0, $1;", "=h,f", np.float16, floats)


inline = inliner(None if SIMULATED else importlib.import_module("numba.cuda.extending"), Ptx)
