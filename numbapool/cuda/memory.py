"""Guarded loads and stores of a strip: a few channels at each of a few positions.

An array is its address in a compiled kernel, and a flat ndarray in the
simulator. The channels of one position are adjacent in memory and aligned to
their total size, up to `WIDEST_ACCESS`.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir

from numbapool._lanes import Lanes, Symbol, llvm_type

#: The bytes that one instruction can move.
WIDEST_ACCESS = 16
_GLOBAL_MEMORY = 1
_LANE = ir.IntType(32)


def _pointer(
    address: Symbol, start: Lanes, dtype: np.dtype[Any], channels: int
) -> tuple[ir.Value, int]:
    """Return a pointer to some channels, typed as whole words, and its alignment."""
    builder, size = address.emitter.builder, dtype.itemsize * channels
    # NVVM would move a vector of small elements one element at a time.
    word = dtype if channels == 1 or dtype.itemsize >= 4 else np.dtype(f"u{min(size, 4)}")
    base = builder.inttoptr(address.value, llvm_type(dtype).as_pointer(_GLOBAL_MEMORY))
    element = builder.gep(base, [start.astype(np.int64).value])
    words = llvm_type(word, size // word.itemsize).as_pointer(_GLOBAL_MEMORY)
    return builder.bitcast(element, words), min(size, WIDEST_ACCESS)


def _vector(builder: ir.IRBuilder, scalars: list[ir.Value]) -> ir.Value:
    if len(scalars) == 1:
        return scalars[0]
    vector = ir.VectorType(scalars[0].type, len(scalars))(ir.Undefined)
    for at, scalar in enumerate(scalars):
        vector = builder.insert_element(vector, scalar, _LANE(at))
    return vector


def _simulated_slice(array: Any, start: Lanes, channels: int) -> Any:
    if not 0 <= start <= len(array) - channels:
        raise IndexError(
            f"a kernel reached for elements {start} to {start + channels} of {len(array)}"
        )
    return array[start : start + channels]


def load(
    array: Lanes, starts: list[Lanes], inside: list[Lanes], channels: int, fill: Lanes
) -> Lanes:
    """Load the channels at each start, or `fill` where the position is not `inside`."""
    missing = np.full(channels, fill)
    if not isinstance(array, Symbol):
        pairs = zip(starts, inside, strict=True)
        return np.concatenate(
            [_simulated_slice(array, at, channels) if ok else missing for at, ok in pairs]
        )
    emitter, builder = array.emitter, array.emitter.builder
    kind, lanes = llvm_type(fill.dtype, channels), []
    absent = _vector(builder, emitter.constant(missing).registers)
    for start, wanted in zip(starts, inside, strict=True):
        pointer, alignment = _pointer(array, start, fill.dtype, channels)
        skipped, skipping = builder.bitcast(absent, pointer.type.pointee), builder.block
        with builder.if_then(wanted.value):
            loaded, loading = builder.load(pointer, align=alignment), builder.block
            # No kernel writes what it reads. Saying so lets loads start ahead of earlier stores.
            loaded.set_metadata("invariant.load", builder.module.add_metadata([]))
        words = builder.phi(loaded.type)
        words.add_incoming(skipped, skipping)
        words.add_incoming(loaded, loading)
        values = builder.bitcast(words, kind)
        lanes += (
            [builder.extract_element(values, _LANE(at)) for at in range(channels)]
            if channels > 1
            else [values]
        )
    return emitter.lanes(lanes, fill.dtype)


def store(
    array: Lanes, starts: list[Lanes], inside: list[Lanes], channels: int, values: Lanes
) -> None:
    """Store the channels at each start whose position is `inside`."""
    for position, (start, wanted) in enumerate(zip(starts, inside, strict=True)):
        part = values[position * channels + np.arange(channels)]
        if isinstance(array, Symbol):
            builder = array.emitter.builder
            pointer, alignment = _pointer(array, start, values.dtype, channels)
            with builder.if_then(wanted.value):
                builder.store(
                    builder.bitcast(_vector(builder, part.registers), pointer.type.pointee),
                    pointer,
                    align=alignment,
                )
        elif wanted:
            _simulated_slice(array, start, channels)[:] = part
