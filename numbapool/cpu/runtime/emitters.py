"""Operations on lanes that an x86 CPU has no instruction for, or that its compiler trips on."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from llvmlite import ir

from numbapool._jit.lanes import Emitter, Lanes, Symbol, llvm_type

_BYTE, _SINGLE = np.dtype(np.uint8), np.dtype(np.float32)


class X86(Emitter):
    """Its max and min give the second operand if either is NaN."""

    clamps_first = True

    def float_extreme(self, largest: bool, a: Lanes, b: Lanes) -> Lanes:
        # With AVX-512 this is a test and a masked instruction. LLVM's own form takes a third.
        return np.where(a == a, np.where(a > b if largest else a < b, a, b), a)

    def permute(self, symbol: Symbol, lanes: Lanes) -> Lanes:
        size, (first, *others) = symbol.dtype.itemsize, symbol.registers
        if others:
            name = f"llvm.x86.avx512.vpermi2var.p{'s' if size == 4 else 'd'}.512"
            mixed = self.intrinsic(name, first.type, first, lanes.astype(f"u{size}").value, *others)
            return self.lanes([mixed], symbol.dtype)
        if size * self.width != 32:
            return super().permute(symbol, lanes)
        if size == 8:  # AVX2 shuffles only halves of these.
            lanes = lanes.astype(np.uint64) * (2 << 32 | 2) + (1 << 32)
        floats, words = (
            self.builder.bitcast(register, llvm_type(np.dtype(kind), 8))
            for register, kind in ((first, "f4"), (lanes.value, "u4"))
        )
        mixed = self.intrinsic("llvm.x86.avx2.permps", floats.type, floats, words)
        return self.lanes([self.builder.bitcast(mixed, first.type)], symbol.dtype)

    def _mix(self, a: ir.Value, b: ir.Value, lanes: Sequence[int]) -> ir.Value:
        # For AVX-512, LLVM 22 never finishes a shuffle that repeats two or four bytes of a sum or
        # a max, as of one pixel. A fence hides where they came from, and costs no instruction.
        taken = {lane for lane in lanes if lane >= 0}
        in_one_word = len(taken) > 1 and len({lane // 4 for lane in taken}) == 1
        if in_one_word and a.type == llvm_type(_BYTE, 64):
            a, b = (self._fenced(one) for one in (a, b))
        return super()._mix(a, b, lanes)

    def _fenced(self, register: ir.Value) -> ir.Value:
        floats = self.builder.bitcast(register, llvm_type(_SINGLE, 16))
        fenced = self.call("llvm.arithmetic.fence.v16f32", Symbol(self, [floats], _SINGLE))
        return self.builder.bitcast(fenced.value, register.type)


class SoftwareHalves(X86):
    """Converts float16 with integer arithmetic."""

    _REBIAS = (127 - 15) << 23
    _SMALLEST_NORMAL = np.float32(2.0**-14)

    def widen_half(self, halves: Symbol) -> Lanes:
        bits: Lanes = halves.view(np.uint16).astype(np.uint32)
        magnitude = bits & 0x7FFF
        subnormal = (magnitude.view(np.int32).astype(np.float32) * 2.0**-24).view(np.uint32)
        normal = (magnitude << 13) + self._REBIAS
        finite: Lanes = np.where(magnitude < 0x0400, subnormal, normal)
        unsigned: Lanes = np.where(magnitude < 0x7C00, finite, normal | 0x7F800000)
        return (unsigned | (bits & 0x8000) << 16).view(np.float32)

    def narrow_half(self, floats: Symbol) -> Lanes:
        magnitude: Lanes = abs(floats)
        bits = magnitude.view(np.uint32)
        # Adding a half leaves the subnormal's digits, already rounded, in the low bits.
        subnormal = (magnitude + 0.5).view(np.uint32) & 0x07FF
        normal = np.minimum((bits - self._REBIAS + 0x0FFF + (bits >> 13 & 1)) >> 13, 0x7C00)
        number = np.where(magnitude < self._SMALLEST_NORMAL, subnormal, normal)
        unsigned: Lanes = np.where(floats != floats, 0x7E00, number)
        return (unsigned | floats.view(np.uint32) >> 16 & 0x8000).astype(np.uint16).view(np.float16)
