"""The GPU's ranks: a block sorts a tile, and each thread then counts its window's cells by words.

A tile that does not fit in shared memory is kept in global memory, by the same code.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import cuda

from numbapool._arrays.operand import Operand
from numbapool._formulas.order.statistics import Found, Majority, Statistic
from numbapool._geometry.grid import offset_of
from numbapool._jit.lanes import Lanes
from numbapool._kernels.divider import split_up
from numbapool._kernels.family import Family, Launcher, Plan
from numbapool._kernels.neighbourhoods import ranks
from numbapool._kernels.neighbourhoods.frame import ARRAYS, Neighbourhood
from numbapool._kernels.neighbourhoods.ranks import cells_in, position_in, windows_in
from numbapool._kernels.neighbourhoods.tiles import Tile
from numbapool._kernels.task import Task, index_dtype
from numbapool.cuda.neighbourhoods import cells, selection, tiles
from numbapool.cuda.neighbourhoods.counting import SMALL, Bench, finder
from numbapool.cuda.neighbourhoods.sorting import tile_sorter
from numbapool.cuda.neighbourhoods.tiles import (
    BUCKETS,
    BYTE,
    LAST_BUCKET,
    NAN_PLANE,
    PLANES,
    UNKNOWN_TILING,
    WORD,
    WORD_BITS,
    Arrays,
    RanksVariant,
)
from numbapool.cuda.runtime import driver
from numbapool.cuda.runtime.instructions import inliner_for, part_of_kernel
from numbapool.cuda.runtime.memory import gather
from numbapool.cuda.runtime.scratch import part_of

#: The most threads in a block, and the blocks that should fit in a multiprocessor's registers.
BOUNDS = 256, 4
#: Tiles in global memory: the most at once, and the bytes that they may take if the input has fewer.
_MOST_BLOCKS, _ROOM = 528, 2**26
#: The cells that a thread has in flight.
_LANES = 4
#: The flags beside a bucket's number.
_IS_NAN, _IS_ABSENT = BUCKETS, 2 * BUCKETS


def _keys_at(variant: RanksVariant, bench: Bench, tile: Tile, positions: Lanes) -> tuple[Lanes, Lanes]:
    """Return the keys at some positions in a tile, and which are absent."""
    reader, frame, count = variant.reader, bench.job.frame, cells_in(bench.tiling.cuts)
    positions = positions.astype(reader.index)
    steps = split_up(np.minimum(positions, count - 1), bench.tiling.cells)
    along = zip(tile.starts, steps, frame.lines, strict=True)
    at = [start + step * line.dilation for start, step, line in along]
    place = frame.place(tile.plane, at, tile.channel, reader.reach)
    key, absent = cells.keys_under(reader, bench.job, place)
    return key, absent | (positions >= count)


def _tile_preparer(variant: RanksVariant, inline: Any) -> Callable[..., Any]:
    """Return the part of a kernel that fills a block's arrays. It tells whether the tile is odd."""
    formula, scratch, entries = variant.reader.formula, variant.scratch, variant.entries
    keys, (is_absent, is_new, abstains) = formula.keys, variant.flags
    sort_tile = tile_sorter(entries, inline, part_of_kernel(lambda: cuda.syncthreads()))

    @inline
    def stage(bench: Bench, tile: Tile, item: Lanes) -> Lanes:
        items = SMALL.type(1) << bench.tiling.levels.astype(SMALL) - (_LANES.bit_length() - 1)
        positions = item.astype(SMALL) + items * np.arange(_LANES, dtype=SMALL)
        key, absent = _keys_at(variant, bench, tile, positions)
        flagged = positions.view(WORD) | np.where(absent, is_absent, WORD.type(0))
        entries.put(bench.arrays, positions, entries.packed(np.where(absent, keys.last, key), flagged))
        return np.any((absent | keys.is_nan(key)) & (positions < cells_in(bench.tiling.cuts)))

    @inline
    def note_rank(bench: Bench, rank: Lanes) -> None:
        """Keep a rank's position, and that position's bucket."""
        rank, levels = rank.astype(SMALL), bench.tiling.bucket_levels.astype(SMALL)
        key, position = entries.unpacked(entries.get(bench.arrays, rank))
        absent, bucket = position >= is_absent, rank >> levels
        flags = np.where(absent, _IS_ABSENT, np.where(keys.is_nan(key), _IS_NAN, SMALL.type(0)))
        at = (position & is_absent - 1).astype(SMALL)
        scratch.put(bench.arrays.buckets, at, (bucket | flags).astype(BYTE))
        if isinstance(formula, Majority):
            earlier, _ = entries.unpacked(entries.get(bench.arrays, np.maximum(rank - 1, 0)))
            new = ((key != earlier) | (rank == 0)) & ~absent
            position = np.where(new, position | is_new, position)
            position = np.where(formula.abstains(key, bench.job.settings), position | abstains, position)
            # The last rank of a bucket compares itself with that of the bucket before.
            first = bucket << levels
            earlier, _ = entries.unpacked(entries.get(bench.arrays, np.maximum(first - 1, 0)))
            changes = ((key != earlier) | (bucket == 0)).astype(BYTE)
            scratch.put(bench.arrays.changes, bucket, changes, rank + 1 >> levels > bucket)
        scratch.put(bench.arrays.order, variant.place_in_order(rank, levels), position)

    def first_of(word: Lanes) -> Lanes:
        return word.astype(SMALL) * PLANES

    @inline
    def clear_word(bench: Bench, word: Lanes, plane: Lanes) -> None:
        scratch.put(bench.arrays.planes, first_of(word) + plane.astype(SMALL), WORD.type(0))

    @inline
    def set_bit(bench: Bench, word: Lanes, turn: Lanes, nans: Lanes) -> Lanes:
        """Neighbouring threads start at different bits, which are in different banks."""
        word = word.astype(SMALL)
        bit = turn.astype(SMALL) + (word & -4) & WORD_BITS - 1
        flagged = scratch.get(bench.arrays.buckets, BYTE, word * WORD_BITS + bit).astype(SMALL)
        own = (flagged < _IS_ABSENT).astype(WORD) << bit.view(WORD)
        place = first_of(word) + (flagged & LAST_BUCKET)
        scratch.put(bench.arrays.planes, place, scratch.get(bench.arrays.planes, WORD, place) | own)
        return np.where(flagged & _IS_NAN, nans | own, nans)

    @inline
    def accumulate(bench: Bench, word: Lanes, plane: Lanes, bits: Lanes) -> Lanes:
        place = first_of(word) + plane.astype(SMALL)
        bits = bits | scratch.get(bench.arrays.planes, WORD, place)
        scratch.put(bench.arrays.planes, place, bits)
        return bits

    @inline
    def copy_member(bench: Bench, at: Lanes) -> None:
        at = at.astype(SMALL)
        scratch.put(bench.arrays.members, at, gather(bench.members, BYTE, at))

    no_bits = WORD.type(0)

    @part_of_kernel
    def prepare_tile(bench: Bench, tile: Tile) -> Any:
        thread, threads, count = cuda.threadIdx.x, cuda.blockDim.x, 1 << bench.tiling.levels
        at, odd = thread, False
        while at < count // _LANES:
            odd |= stage(bench, tile, at)
            at += threads
        any_odd = cuda.syncthreads_or(np.int32(odd))
        sort_tile(bench.arrays, bench.tiling.levels, thread, threads)
        at = thread
        while at < count:
            note_rank(bench, at)
            at += threads
        cuda.syncthreads()
        at = thread
        while at < count // WORD_BITS:
            nans = bits = no_bits
            for plane in range(PLANES):
                clear_word(bench, at, plane)
            for turn in range(WORD_BITS):
                nans = set_bit(bench, at, turn, nans)
            for plane in range(BUCKETS):
                bits = accumulate(bench, at, plane, bits)
            accumulate(bench, at, NAN_PLANE, nans)
            at += threads
        cuda.syncthreads()
        at = thread
        while at <= bench.tiling.span:
            copy_member(bench, at)
            at += threads
        cuda.syncthreads()
        return any_odd

    return prepare_tile


def ranks_kernel(variant: RanksVariant, capability: driver.Capability) -> Callable[..., None]:
    """Return the kernel that computes every tile."""
    reader, inline = variant.reader, inliner_for(capability)
    formula, prepare_tile, find = reader.formula, _tile_preparer(variant, inline), finder(variant, inline)
    dtypes = [dtype for _, _, dtype in variant.extents(tiles.LEAST_LEVELS)]

    @inline
    def open_bench(addresses: Any, q: Lanes, numbers: Any, block: Lanes) -> Bench:
        job, tiling = reader.open(addresses, q, numbers, UNKNOWN_TILING)
        memory, words, members, *arrays = addresses[ARRAYS:]
        if not variant.shared:
            *starts, size = (one.astype(np.int64) for one in tiling.starts)
            pairs = zip(starts, dtypes, strict=True)
            arrays = [part_of(memory, block * size + start, dtype) for start, dtype in pairs]
        return Bench(job, tiling, words, members, Arrays(*arrays))

    @inline
    def open_tile(bench: Bench, number: Lanes) -> tuple[Tile, Lanes]:
        return Tile.at(bench.job.frame, bench.tiling.cuts, number), windows_in(bench.tiling.cuts)

    @inline
    def open_window(bench: Bench, tile: Tile, number: Lanes) -> tuple[Lanes, Lanes, Lanes]:
        """Return whether it exists, its first position, and its result's element."""
        cuts, frame = bench.tiling.cuts, bench.job.frame
        steps = split_up(number.astype(reader.index), bench.tiling.windows)
        inside = [step < count for step, count in zip(steps, tile.counts, strict=True)]
        origin = position_in(cuts, [step * cut.step for step, cut in zip(steps, cuts, strict=True)])
        exists = inside[0] & inside[1] & inside[2]
        target = tile.target(frame, cuts, [np.where(exists, step, 0) for step in steps])
        return exists, origin.astype(SMALL), target

    def named(bench: Bench, tile: Tile, origin: Lanes, position: Lanes) -> Lanes:
        """Return the label or the key of the cell at a position."""
        if formula.labelled:
            taps = split_up((position - origin).astype(reader.index), bench.tiling.cells)
            return bench.job.frame.offset(taps)
        key, _ = _keys_at(variant, bench, tile, np.maximum(position, 0))
        if isinstance(formula, Majority):
            return np.where(position < 0, formula.ignored(bench.job.settings), key)
        return key

    @inline
    def finish(bench: Bench, tile: Tile, origin: Lanes, target: Lanes, found: Found) -> None:
        found = Found(*(named(bench, tile, origin, position) for position in found[:2]), *found[2:])
        cells.store(bench.job, target, formula.finish(found, bench.job.settings), target >= 0)

    def ranked(addresses: Any, blocks: int, q: float, numbers: Any) -> None:
        bench, number = open_bench(addresses, q, numbers, cuda.blockIdx.x), cuda.blockIdx.x
        while number < bench.tiling.tiles:
            (tile, windows), window = open_tile(bench, number), cuda.threadIdx.x
            odd = prepare_tile(bench, tile)
            while window < windows:
                exists, origin, target = open_window(bench, tile, window)
                if exists:
                    finish(bench, tile, origin, target, find(bench, origin, odd))
                window += cuda.blockDim.x
            cuda.syncthreads()
            number += cuda.gridDim.x

    return ranked


def _pays(task: Task) -> bool:
    own = Neighbourhood.of(task)
    cost = tiles.cost(own, tiles.choose_cuts(own))
    return task.worth_specialising and cost < own.windows * selection.cost(own)


def _prepare(task: Task, device: int) -> Plan:
    own = Neighbourhood.of(task)
    cuts = tiles.choose_cuts(own)
    levels, members = int(tiles.levels_of(cuts)), ranks.members_in(own, cuts)
    index = index_dtype(own.largest_number(max(cut.cells for cut in cuts)), 32 << levels)
    variant = RanksVariant(own.reader(index), bool(tiles.is_shared(own.formula, levels)))
    tables = tiles.words_of(members), np.append(members, False).astype(BYTE)
    tiling = tiles.tiling_of(own, variant, cuts, tables[0], len(members))
    blocks, size, threads = tiling.tiles, tiling.starts[-1], tiles.threads_for(levels)
    shared = [(start, (count, dtype)) for start, count, dtype in variant.extents(levels)]
    team, spare = driver.Team(threads, size, len(shared)), 0
    if not variant.shared:
        room = max(_ROOM, math.prod(own.frame.cell_shape) * own.formula.source.size)
        blocks = min(blocks, _MOST_BLOCKS, max(room // size, 2))
        shared, team, spare = [], driver.Team(threads, 0, 0), blocks * size
    kernel, numbers, memory = (ranks_kernel, variant), (UNKNOWN_TILING, tiling), (spare, BYTE) if spare else None
    launch = cells.launcher(own, device, kernel, blocks, numbers, team, BOUNDS, [memory], tables, shared)

    def run(arrays: Sequence[Operand | None], weights: Operand | None, call: Launcher) -> None:
        call.launch(launch, [*arrays, memory and call.temporary(*memory)])

    return Plan(run)


RANKS = Family(
    "ranks", lambda task: ranks.can_rank(Neighbourhood.of(task)), _pays, _prepare, (Statistic,)
)
