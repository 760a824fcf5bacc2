"""Whole-vector loads and stores that stay inside their arrays.

An array is its address in a compiled kernel, and a flat ndarray in an
interpreted one. At an array's ends, a vector passes through the stack.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from numbapool._jit.internals import cgutils
from numbapool._jit.lanes import Emitter, Lanes, Symbol, llvm_type
from numbapool.cpu.runtime.instructions import AMD, CACHE_LINE

#: How many bytes ahead of each load and store to ask for memory. Hardware alone falls behind.
PREFETCH_DISTANCE = np.int64(4096 if AMD else 1024)
_WORD, _BYTES = ir.IntType(64), ir.IntType(8).as_pointer()


def distance_ahead(length: int, pitch: int) -> int:
    """Return such a distance for rows of some bytes, which skips wide gaps between them."""
    usual, are_close = int(PREFETCH_DISTANCE), 0 <= pitch <= length + length // 8
    return usual if are_close or length > 4 * usual else pitch * -(-usual // length)


def _pointer(address: Symbol, offset: Lanes, kind: ir.Type = _BYTES.pointee) -> ir.Value:
    """Point `offset` bytes past an address."""
    builder = address.emitter.builder
    (distance,) = address.emitter.align([offset])
    pointer = builder.gep(builder.inttoptr(address.value, _BYTES), [distance.value])
    return builder.bitcast(pointer, kind.as_pointer())


def _exchange_function(module: ir.Module) -> ir.Function:
    """Return a function that copies a staged vector's part within an array, in or out.

    Idle lanes load 0. It is kept out of line, so as not to crowd the hot loops' registers.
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
    with emitter.builder.if_then((storing == 0).value):
        # Idle lanes are added up too, and what was on the stack could raise the overflow flag.
        cgutils.memset(emitter.builder, _pointer(staged, np.int64(0)), length.value, 0)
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


def _prefetch(builder: ir.IRBuilder, pointer: ir.Value, length: int, writing: bool = False) -> None:
    signature = ir.FunctionType(ir.VoidType(), [_BYTES, *[cgutils.int32_t] * 3])
    hint = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    # On Zen 4, asking for lines in the first-level cache is slower than not asking at all. A hint
    # to write always does that, so there every hint is one to read into the second level.
    intent, nearness, is_data = (0, 2, 1) if AMD else (int(writing), 3, 1)
    for line in range(0, length, CACHE_LINE):
        ahead = builder.gep(pointer, [_WORD(line)])
        builder.call(hint, [ahead, *map(cgutils.int32_t, (intent, nearness, is_data))])


def prefetch(array: Lanes, dtype: np.dtype[Any], start: Lanes, count: int) -> None:
    """Ask for some elements that will be needed later. They need not exist."""
    if isinstance(array, Symbol):
        pointer = _pointer(array, start * dtype.itemsize)
        _prefetch(array.emitter.builder, pointer, count * dtype.itemsize)


def _read(emitter: Emitter, pointer: ir.Value, dtype: np.dtype[Any], count: int) -> Lanes:
    places = _registers_at(emitter, pointer, dtype, count)
    return emitter.lanes([emitter.builder.load(place, align=1) for place in places], dtype)


def _write(pointer: ir.Value, values: Symbol) -> None:
    emitter = values.emitter
    places = _registers_at(emitter, pointer, values.dtype, values.count or emitter.width)
    for register, place in zip(values.registers, places, strict=True):
        emitter.builder.store(register, place, align=1)


def _within(array: Any, start: Lanes, count: int) -> Any:
    if not 0 <= start <= len(array) - count:
        raise IndexError(f"a kernel reached for {count} elements at {start} of {len(array)}")
    return array[start : start + count]


def advance(array: Lanes, dtype: np.dtype[Any], start: Lanes) -> Lanes:
    """Return an array without its first elements."""
    if not isinstance(array, Symbol):
        return array[start:]
    return array + (start * dtype.itemsize).view(np.uint64)


def peek(array: Lanes, dtype: np.dtype[Any], start: Lanes, count: int | None = None) -> Lanes:
    """Load `count` elements, or else a scalar, from memory that is known to be there."""
    if not isinstance(array, Symbol):
        return _within(array, start, count).copy() if count else _within(array, start, 1)[0]
    emitter, offset = array.emitter, start * dtype.itemsize
    if count:
        return _read(emitter, _pointer(array, offset), dtype, count)
    pointer = _pointer(array, offset, llvm_type(dtype))
    return emitter.scalar(emitter.builder.load(pointer, align=1), dtype)


def poke(array: Lanes, start: Lanes, values: Lanes) -> None:
    """Store lanes in memory that is known to exist. A scalar needs registers of one lane."""
    if isinstance(array, Symbol):
        _write(_pointer(array, start * values.dtype.itemsize), array.emitter.align([values])[0])
    else:
        _within(array, start, values.size)[:] = values


def clear(array: Lanes, dtype: np.dtype[Any], count: Lanes) -> None:
    """Fill the start of some scratch memory with 0."""
    if isinstance(array, Symbol):
        start, length = _pointer(array, np.int64(0)), count * dtype.itemsize
        cgutils.memset(array.emitter.builder, start, length.value, 0)
    else:
        _within(array, 0, count)[:] = 0


def load_rows(
    array: Lanes,
    dtype: np.dtype[Any],
    size: Lanes,
    start: Lanes,
    count: int,
    rows: int,
    pitch: Lanes,
    ahead: Lanes = PREFETCH_DISTANCE,
) -> list[Lanes]:
    """Load `count` elements from each of some rows. Lanes outside ``[0, size)`` hold anything.

    One test covers all rows. It also asks for the memory that is some bytes `ahead`.
    """
    starts = [start + row * pitch for row in range(rows)]
    if not isinstance(array, Symbol):
        return [array.take(np.arange(first, first + count), mode="clip") for first in starts]
    emitter, builder, each = array.emitter, array.emitter.builder, dtype.itemsize
    direct, common, length = _pointer(array, start * each), builder.block, count * each
    (step,), (ahead,) = emitter.align([pitch * each]), emitter.align([ahead])
    # As an unsigned number, a negative start is beyond the end.
    room = np.maximum(size - count + 1 - (rows - 1) * pitch, 0)
    with cgutils.if_unlikely(builder, (start.view(np.uint64) >= room.view(np.uint64)).value):
        staged, rare = cgutils.alloca_once(builder, _BYTES.pointee, rows * length), builder.block
        for row, first in enumerate(starts):
            place = builder.gep(staged, [_WORD(row * length)])
            _exchange(array, size * each, first * each, place, length, storing=False)
    pointer, distance = builder.phi(_BYTES), builder.phi(_WORD)
    for phi, usual, otherwise in (pointer, direct, staged), (distance, step.value, _WORD(length)):
        phi.add_incoming(usual, common)
        phi.add_incoming(otherwise, rare)
    loaded = []
    for row in range(rows):
        place = builder.gep(pointer, [builder.mul(distance, _WORD(row))])
        _prefetch(builder, builder.gep(place if rows > 1 else direct, [ahead.value]), length)
        loaded.append(_read(emitter, place, dtype, count))
    return loaded


def load(
    array: Lanes,
    dtype: np.dtype[Any],
    size: Lanes,
    start: Lanes,
    count: int,
    ahead: Lanes = PREFETCH_DISTANCE,
) -> Lanes:
    """Do as `load_rows`, for one row."""
    return load_rows(array, dtype, size, start, count, 1, np.int64(0), ahead)[0]


def store_rows(
    array: Lanes,
    stop: Lanes,
    start: Lanes,
    rows: Sequence[Lanes],
    pitch: Lanes,
    ahead: Lanes = PREFETCH_DISTANCE,
) -> None:
    """Store lanes from `start` on, but none at `stop` or beyond. For each row, both move on.

    Idle lanes are stored too. Tiles go in ascending order, so later ones overwrite them.
    """
    moved = [(start + at * pitch, stop + at * pitch, values) for at, values in enumerate(rows)]
    if not isinstance(array, Symbol):
        for first, end, values in moved:
            array[first:end][: len(values)] = values[: end - first]
        return
    emitter, builder = array.emitter, array.emitter.builder
    each, count = rows[0].dtype.itemsize, len(rows[0])
    with builder.if_else((start <= stop - count).value, likely=True) as (whole, part):
        with whole:
            for first, _, values in moved:
                _prefetch(
                    builder, _pointer(array, first * each + ahead), count * each, writing=True
                )
                _write(_pointer(array, first * each), emitter.align([values])[0])
        with part:
            staged = cgutils.alloca_once(builder, _BYTES.pointee, len(rows) * count * each)
            places = [builder.gep(staged, [_WORD(at * count * each)]) for at in range(len(rows))]
            for place, values in zip(places, rows, strict=True):
                _write(place, emitter.align([values])[0])
            for place, (first, end, _) in zip(places, moved, strict=True):
                _exchange(array, end * each, first * each, place, count * each, storing=True)


def store(
    array: Lanes, stop: Lanes, start: Lanes, values: Lanes, ahead: Lanes = PREFETCH_DISTANCE
) -> None:
    """Do as `store_rows`, for one row."""
    store_rows(array, stop, start, [values], np.int64(0), ahead)


def gather(array: Lanes, dtype: np.dtype[Any], places: Lanes) -> Lanes:
    """Load an element for each lane, one at a time, from memory that is known to be there."""
    if not isinstance(array, Symbol):
        return array[places]
    emitter, builder, count = array.emitter, array.emitter.builder, len(places)
    asked, found = (
        cgutils.alloca_once(builder, llvm_type(kind), count) for kind in (places.dtype, dtype)
    )
    _write(asked, places)
    with cgutils.for_range(builder, _WORD(count)) as loop:
        place = emitter.scalar(builder.load(builder.gep(asked, [loop.index])), places.dtype)
        value = peek(array, dtype, place.astype(np.int64))
        builder.store(value.value, builder.gep(found, [loop.index]))
    return _read(emitter, found, dtype, count)
