"""Takes scalars out of lanes, and bits out of scalars."""

from __future__ import annotations

import numpy as np
from llvmlite import ir

from numbapool._jit.internals import cgutils
from numbapool._jit.lanes import Lanes, Symbol
from numbapool._kernels.neighbourhoods import ranks
from numbapool.cpu.runtime.instructions import DEPOSITS_BITS

_WORD = ir.IntType(64)


def first_lane(values: Lanes) -> Lanes:
    """Return it as a scalar."""
    if not isinstance(values, Symbol):
        return values[0]
    lane = values.emitter.builder.extract_element(values.registers[0], cgutils.int32_t(0))
    return values.emitter.scalar(lane, values.dtype)


def bits_of(flags: Lanes) -> Lanes:
    """Return up to 64 flags as the bits of a word, from the lowest."""
    if not isinstance(flags, Symbol):
        return np.uint64(int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little"))
    emitter, builder = flags.emitter, flags.emitter.builder
    parts = (builder.bitcast(one, ir.IntType(emitter.width)) for one in flags.registers)
    words = (emitter.scalar(builder.zext(part, _WORD), np.uint64) for part in parts)
    return sum(word << at * emitter.width for at, word in enumerate(words))


def nth_bit(word: Lanes, rank: Lanes) -> Lanes:
    """Return the place of the set bit of a uint64 that has so many below it."""
    if not (isinstance(word, Symbol) and DEPOSITS_BITS):
        return ranks.nth_bit(word, rank, 64)
    builder, signature = word.emitter.builder, ir.FunctionType(_WORD, [_WORD] * 2)
    deposit = cgutils.get_or_insert_function(builder.module, signature, "llvm.x86.bmi.pdep.64")
    bit = builder.call(deposit, [(1 << rank.astype(np.uint64)).value, word.value])
    return word.emitter.scalar(builder.cttz(bit, cgutils.false_bit), np.uint64)
