"""How lanes become instructions on a GPU, where each lane is a register of one thread."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np
from llvmlite import ir

from numbapool._arrays.gpu import SIMULATED
from numbapool._base.dtypes import BFLOAT16, FLOAT16, DType
from numbapool._jit.lanes import Emitter, Lanes, Step, Symbol, inliner, llvm_type
from numbapool._jit.pipeline import Part
from numbapool.cuda.runtime.driver import Capability

_NAN = np.uint32(0x7FFFFFFF).view(np.float32)


class _Ptx(Emitter):
    def __init__(self, capability: Capability, builder: ir.IRBuilder) -> None:
        super().__init__(builder)
        self.capability = capability

    def instruction(self, text: str, constraints: str, dtype: Any, *operands: Symbol) -> Lanes:
        result = np.dtype(dtype)
        signature = ir.FunctionType(llvm_type(result), [llvm_type(one.dtype) for one in operands])
        return self.each(
            lambda *values: self.builder.asm(signature, text, constraints, values, False),
            result,
            *operands,
        )

    def math(self, name: str, *operands: Symbol) -> Lanes:
        return self.call(
            f"__nv_{name}f" if operands[0].dtype == np.float32 else f"__nv_{name}", *operands
        )

    def float_extreme(self, largest: bool, a: Lanes, b: Lanes) -> Lanes:
        if a.dtype != np.float32:
            return np.where((a > b if largest else a < b) | (a != a), a, b)
        if self.capability < (8, 0):  # The same bits as below, whichever operand comes first.
            return np.where((a != a) | (b != b), _NAN, self.number_extreme(largest, a, b))
        text = "max.NaN.f32 $0, $1, $2;" if largest else "min.NaN.f32 $0, $1, $2;"
        return self.instruction(text, "=f,f,f", np.float32, a, b)

    def number_extreme(self, largest: bool, a: Lanes, b: Lanes) -> Lanes:
        return self.math("fmax" if largest else "fmin", a, b)

    def quick_divide(self, a: Symbol, b: Symbol) -> Lanes:
        if a.dtype != np.float32:
            return a / b
        # The exact division branches, and takes a slow path on zeros.
        inverse = self.instruction("rcp.approx.ftz.f32 $0, $1;", "=f,f", np.float32, b)
        estimate = a * inverse
        # One step of Newton's method, so that a mean of equal numbers is that number.
        refined = self.math("fma", self.math("fma", -estimate, b, a), inverse, estimate)
        return np.where(abs(estimate) < np.inf, refined, estimate)

    def rough_ratio(self, a: Symbol, b: Symbol, root: bool) -> Lanes:
        # The estimates have 20 bits, which one step of Newton's method doubles.
        if not root:
            inverse = self.instruction("rcp.approx.ftz.f64 $0, $1;", "=d,d", np.float64, b)
            return a * inverse * (2 - b * inverse)
        product = a * b + 2.0**-1000  # Then the root of 0 is 0.
        inverse = self.instruction("rsqrt.approx.ftz.f64 $0, $1;", "=d,d", np.float64, product)
        return a * inverse * (1.5 - 0.5 * (product * inverse) * inverse)

    def widen_half(self, halves: Symbol) -> Lanes:
        return self.instruction("cvt.f32.f16 $0, $1;", "=f,h", np.float32, halves)

    def narrow_half(self, floats: Symbol) -> Lanes:
        return self.instruction("cvt.rn.f16.f32 $0, $1;", "=h,f", np.float16, floats)


_PAIRS = {FLOAT16: "f16x2", BFLOAT16: "bf16x2"}


def extreme_of_pairs(
    largest: bool, nan_wins: bool, dtype: DType, a: Lanes, b: Lanes
) -> Lanes | None:
    """Take the extremes of stored halves two lanes at a time, or return None if the GPU cannot."""
    emitter = getattr(a, "emitter", None)
    if not isinstance(emitter, _Ptx) or emitter.capability < (8, 0):
        return None
    even = np.arange(0, len(a), 2)
    wide = [halves.view(np.uint16).astype(np.uint32) for halves in (a, b)]
    words = [bits[even] | bits[even + 1] << 16 for bits in wide]
    name = ".".join(["max" if largest else "min", *["NaN"] * nan_wins, _PAIRS[dtype]])
    best = emitter.instruction(f"{name} $0, $1, $2;", "=r,r,r", np.uint32, *words)
    word, half = np.divmod(np.arange(len(a)), 2)
    return (best[word] >> (16 * half).astype(np.uint32)).astype(np.uint16).view(a.dtype)


def extreme_of_shorts(largest: bool, signed: bool, a: Lanes, b: Lanes) -> Lanes:
    """Take the extremes of both halves of each uint32."""
    name, sign = "max" if largest else "min", "s" if signed else "u"
    if isinstance(emitter := getattr(a, "emitter", getattr(b, "emitter", None)), _Ptx):
        text = f"{name}.{sign}16x2 $0, $1, $2;"
        if emitter.capability < (9, 0):
            text = f"v{name}2.{sign}32.{sign}32.{sign}32 $0, $1, $2, $1;"
        return emitter.instruction(text, "=r,r,r", np.uint32, *emitter.align([a, b]))
    halves = (one.view(np.int16 if signed else np.uint16) for one in (a, b))
    return (np.maximum if largest else np.minimum)(*halves).view(np.uint32)


def funnel_shift(low: Lanes, high: Lanes, shift: Lanes) -> Lanes:
    """Return 32 bits of two words, from a bit of the low one on. The shift counts modulo 32."""
    if isinstance(emitter := getattr(low, "emitter", None), _Ptx):
        text = "shf.r.wrap.b32 $0, $1, $2, $3;"
        return emitter.instruction(text, "=r,r,r,r", np.uint32, *emitter.align([low, high, shift]))
    both = high.astype(np.uint64) << 32 | low
    return (both >> (shift & 31).astype(np.uint64)).astype(np.uint32)


def highest_bit(words: Lanes) -> Lanes:
    """Return the place of the highest bit that is set in a uint32, or -1."""
    if isinstance(emitter := getattr(words, "emitter", None), _Ptx):
        return emitter.instruction("bfind.u32 $0, $1;", "=r,r", np.int32, words)
    return np.frexp(words.astype(np.float64))[1] - 1


def afresh(number: Lanes) -> Lanes:
    """Return an integer as one that the compiler cannot know to be the same on each turn of a loop.

    Otherwise all that follows from it is computed ahead of the loop, and may not fit in registers.
    """
    if not isinstance(number, Symbol):
        return number
    emitter, kind, bits = number.emitter, llvm_type(number.dtype), 8 * number.dtype.itemsize
    copy = ir.FunctionType(kind, [kind]), f"mov.b{bits} $0, $1;", "=r,r" if bits == 32 else "=l,l"
    return emitter.each(lambda one: emitter.builder.asm(*copy, [one], True), number.dtype, number)


def part_of_kernel(function: Step) -> Step:
    """Mark a piece of a kernel that has loops or branches, and so cannot be a step."""
    return function if SIMULATED else cast(Step, Part(function))


def inliner_for(capability: Capability) -> Callable[[Step], Step]:
    """Return the decorator for the steps of a kernel that runs on this kind of GPU."""
    extending = None if SIMULATED else importlib.import_module("numba.cuda.extending")
    return inliner(extending, partial(_Ptx, capability))
