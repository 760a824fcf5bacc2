"""Whole-vector loads and stores that stay inside their arrays.

An array is its address in a compiled kernel, and a flat ndarray in an
interpreted one. Near an array's ends, a vector passes through the stack.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from numbapool._lanes import Lanes, Symbol, llvm_type


def _pointer(
    address: Lanes, start: Lanes, dtype: np.dtype[Any], count: int | None = None
) -> ir.Value:
    builder = address.emitter.builder
    (index,) = address.emitter.align([start.astype(np.int64)])
    base = builder.inttoptr(address.value, llvm_type(dtype).as_pointer())
    return builder.bitcast(builder.gep(base, [index.value]), llvm_type(dtype, count).as_pointer())


def _stack_room(address: Symbol, dtype: np.dtype[Any], count: int) -> Symbol:
    builder = address.emitter.builder
    slot = cgutils.alloca_once(builder, llvm_type(dtype, count))
    return address.like(builder.ptrtoint(slot, address.value.type))


def _copy(target: ir.Value, source: ir.Value, count: Symbol, dtype: np.dtype[Any]) -> None:
    cgutils.raw_memcpy(
        count.emitter.builder, target, source, count.astype(np.int64).value, dtype.itemsize
    )


def load_word(address: Symbol, position: int, dtype: Any) -> Symbol:
    """Load one scalar that is known to exist."""
    pointer = _pointer(address, np.int64(position), np.dtype(dtype))
    return Symbol(address.emitter, address.emitter.builder.load(pointer, align=1), dtype)


def load(array: Lanes, dtype: np.dtype[Any], size: Lanes, start: Lanes, count: int) -> Lanes:
    """Load `count` elements from `start` on. Lanes outside ``[0, size)`` hold anything."""
    if not isinstance(array, Symbol):
        return array.take(np.arange(start, start + count), mode="clip")
    builder = array.emitter.builder
    direct, common = _pointer(array, start, dtype, count), builder.block
    with cgutils.if_unlikely(builder, ((start < 0) | (start > size - count)).value):
        room = _stack_room(array, dtype, count)
        low = np.minimum(np.maximum(-start, 0), count)
        present = np.maximum(np.minimum(size - start, count) - low, 0)
        _copy(_pointer(room, low, dtype), _pointer(array, start + low, dtype), present, dtype)
        staged, rare = _pointer(room, np.int64(0), dtype, count), builder.block
    pointer = builder.phi(direct.type)
    pointer.add_incoming(direct, common)
    pointer.add_incoming(staged, rare)
    return Symbol(array.emitter, builder.load(pointer, align=1), dtype)


def store(array: Lanes, stop: Lanes, start: Lanes, values: Lanes) -> None:
    """Store lanes from `start` on, but none at `stop` or beyond.

    Idle lanes are stored too. Tiles go in ascending order, so later ones overwrite them.
    """
    if not isinstance(array, Symbol):
        array[start:stop][: len(values)] = values[: stop - start]
        return
    builder, dtype, count = array.emitter.builder, values.dtype, values.count
    with builder.if_else((start <= stop - count).value, likely=True) as (whole, part):
        with whole:
            builder.store(values.value, _pointer(array, start, dtype, count), align=1)
        with part:
            staged = _pointer(_stack_room(array, dtype, count), np.int64(0), dtype, count)
            builder.store(values.value, staged, align=1)
            _copy(_pointer(array, start, dtype), staged, stop - start, dtype)
