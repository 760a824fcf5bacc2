"""Whole-vector loads and stores that stay inside their arrays.

An array is its address in a compiled kernel, and a flat ndarray in an
interpreted one. At an array's ends, a vector passes through the stack.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from numbapool._lanes import Emitter, Lanes, Symbol, llvm_type

_CACHE_LINE = 64
#: How many bytes ahead of each load to ask for memory. Hardware alone falls behind on short rows.
_PREFETCH_DISTANCE = 1024
_WORD, _BYTES = ir.IntType(64), ir.IntType(8).as_pointer()


def _pointer(address: Symbol, offset: Lanes, kind: ir.Type = _BYTES.pointee) -> ir.Value:
    """Point `offset` bytes past an address."""
    builder = address.emitter.builder
    (distance,) = address.emitter.align([offset])
    pointer = builder.gep(builder.inttoptr(address.value, _BYTES), [distance.value])
    return builder.bitcast(pointer, kind.as_pointer())


def _exchange_function(module: ir.Module) -> ir.Function:
    """Return a function that copies a staged vector's part within an array, in or out.

    It is kept out of line: inlined, its arithmetic would crowd the hot loops' registers.
    """
    name = "numbapool_exchange"
    if name in module.globals:
        return module.globals[name]
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [_WORD] * 6), name)
    function.linkage = "internal"
    function.attributes.add("noinline")
    function.attributes.add("cold")
    emitter = Emitter(ir.IRBuilder(function.append_basic_block()))
    arguments: list[Lanes] = [emitter.scalar(value, np.int64) for value in function.args]
    array, size, start, staged, length, storing = arguments
    skipped = np.minimum(np.maximum(-start, 0), length)
    present = np.maximum(np.minimum(size - start, length) - skipped, 0)
    there, here = array + start + skipped, staged + skipped
    target, source = np.where(storing, there, here), np.where(storing, here, there)
    pointers = [_pointer(address, np.int64(0)) for address in (target, source)]
    cgutils.raw_memcpy(emitter.builder, *pointers, present.value, 1)
    emitter.builder.ret_void()
    return function


def _exchange(
    array: Symbol, size: Lanes, start: Lanes, staged: ir.Value, length: int, storing: bool
) -> None:
    builder = array.emitter.builder
    place = builder.ptrtoint(staged, _WORD)
    arguments = [array.value, size.value, start.value, place, _WORD(length), _WORD(int(storing))]
    builder.call(_exchange_function(builder.module), arguments)


def _registers_at(
    emitter: Emitter, pointer: ir.Value, dtype: np.dtype[Any], count: int
) -> list[ir.Value]:
    """Point to each register's worth of `count` elements."""
    first = emitter.builder.bitcast(pointer, llvm_type(dtype, emitter.width).as_pointer())
    return [emitter.builder.gep(first, [_WORD(at)]) for at in range(count // emitter.width)]


def _prefetch(builder: ir.IRBuilder, pointer: ir.Value, length: int) -> None:
    signature = ir.FunctionType(ir.VoidType(), [_BYTES, *[cgutils.int32_t] * 3])
    hint = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    for line in range(0, length, _CACHE_LINE):
        ahead = builder.gep(pointer, [_WORD(_PREFETCH_DISTANCE + line)])
        builder.call(hint, [ahead, *map(cgutils.int32_t, (0, 3, 1))])  # Read data, to every cache.


def load_word(address: Symbol, position: int, dtype: Any) -> Lanes:
    """Load one of the eight-byte scalars at an address."""
    pointer = _pointer(address, np.int64(8 * position), llvm_type(np.dtype(dtype)))
    return address.emitter.scalar(address.emitter.builder.load(pointer), dtype)


def load(array: Lanes, dtype: np.dtype[Any], size: Lanes, start: Lanes, count: int) -> Lanes:
    """Load `count` elements from `start` on. Lanes outside ``[0, size)`` hold anything."""
    if not isinstance(array, Symbol):
        return array.take(np.arange(start, start + count), mode="clip")
    emitter, builder, each = array.emitter, array.emitter.builder, dtype.itemsize
    direct, common = _pointer(array, start * each), builder.block
    # As an unsigned number, a negative start is beyond the end.
    outside = start.view(np.uint64) >= np.maximum(size - count + 1, 0).view(np.uint64)
    with cgutils.if_unlikely(builder, outside.value):
        staged, rare = cgutils.alloca_once(builder, _BYTES.pointee, count * each), builder.block
        _exchange(array, size * each, start * each, staged, count * each, storing=False)
    pointer = builder.phi(_BYTES)
    pointer.add_incoming(direct, common)
    pointer.add_incoming(staged, rare)
    _prefetch(builder, pointer, count * each)
    places = _registers_at(emitter, pointer, dtype, count)
    return emitter.lanes([builder.load(place, align=1) for place in places], dtype)


def store(array: Lanes, stop: Lanes, start: Lanes, values: Lanes) -> None:
    """Store lanes from `start` on, but none at `stop` or beyond.

    Idle lanes are stored too. Tiles go in ascending order, so later ones overwrite them.
    """
    if not isinstance(array, Symbol):
        array[start:stop][: len(values)] = values[: stop - start]
        return
    emitter, builder, each = array.emitter, array.emitter.builder, values.dtype.itemsize

    def write(pointer: ir.Value) -> None:
        places = _registers_at(emitter, pointer, values.dtype, values.count)
        for register, place in zip(values.registers, places, strict=True):
            builder.store(register, place, align=1)

    with builder.if_else((start <= stop - values.count).value, likely=True) as (whole, part):
        with whole:
            write(_pointer(array, start * each))
        with part:
            write(staged := cgutils.alloca_once(builder, _BYTES.pointee, values.count * each))
            _exchange(array, stop * each, start * each, staged, values.count * each, storing=True)
