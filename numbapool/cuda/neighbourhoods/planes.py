"""How a block loads and sorts a tile, and makes its planes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from numbapool._formulas.order.statistics import Majority
from numbapool._jit.lanes import Inliner, Lanes
from numbapool._kernels.divider import split_up
from numbapool._kernels.neighbourhoods.ranks import cells_in
from numbapool._kernels.neighbourhoods.tiles import Tile
from numbapool.cuda.neighbourhoods import cells
from numbapool.cuda.neighbourhoods.counting import SMALL, Bench
from numbapool.cuda.neighbourhoods.sorting import tile_sorter
from numbapool.cuda.neighbourhoods.tiles import (
    BUCKETS,
    BYTE,
    LAST_BUCKET,
    NAN_PLANE,
    NO_RANK,
    PLANES,
    WORD,
    WORD_BITS,
    RanksVariant,
)
from numbapool.cuda.runtime.instructions import part_of_kernel
from numbapool.cuda.runtime.memory import gather

#: The cells that a thread has in flight.
_LANES = 4
#: The flags beside a bucket's number.
_IS_NAN, _IS_ABSENT = BUCKETS, 2 * BUCKETS


def keys_in_tile(
    variant: RanksVariant, bench: Bench, tile: Tile, positions: Lanes
) -> tuple[Lanes, Lanes]:
    """Return the keys at some positions in a tile, and which are absent."""
    reader, frame, count = variant.reader, bench.job.frame, cells_in(bench.tiling.cuts)
    positions = positions.astype(reader.index)
    steps = split_up(np.minimum(positions, count - 1), bench.tiling.cells)
    along = zip(tile.starts, steps, frame.lines, strict=True)
    at = [start + step * line.dilation for start, step, line in along]
    place = frame.place(tile.plane, at, tile.channel, reader.reach)
    key, absent = cells.keys_under(reader, bench.job, place)
    return key, absent | (positions >= count)


def tile_loader(variant: RanksVariant, inline: Inliner, barrier: Any) -> Callable[..., Any]:
    """Return the part of a kernel that sorts a tile. It tells whether this thread found it odd."""
    keys, entries, is_absent = variant.reader.formula.keys, variant.entries, variant.flags[0]
    sort_tile = tile_sorter(entries, inline, barrier)

    @inline
    def stage(bench: Bench, tile: Tile, item: Lanes) -> Lanes:
        items = SMALL.type(1) << bench.tiling.levels.astype(SMALL) - (_LANES.bit_length() - 1)
        positions = item.astype(SMALL) + items * np.arange(_LANES, dtype=SMALL)
        key, absent = keys_in_tile(variant, bench, tile, positions)
        flagged = positions.view(WORD) | np.where(absent, is_absent, WORD.type(0))
        entries.put(
            bench.arrays, positions, entries.packed(np.where(absent, keys.last, key), flagged)
        )
        return np.any((absent | keys.is_nan(key)) & (positions < cells_in(bench.tiling.cuts)))

    @part_of_kernel
    def load_tile(bench: Bench, tile: Tile, thread: Any, threads: Any) -> Any:
        at, odd = thread, False
        while at < (1 << bench.tiling.levels) // _LANES:
            odd |= stage(bench, tile, at)
            at += threads
        barrier()
        sort_tile(bench.arrays, bench.tiling.levels, thread, threads)
        return odd

    return load_tile


def tile_indexer(variant: RanksVariant, inline: Inliner, barrier: Any) -> Callable[..., None]:
    """Return the part of a kernel that fills a block's other arrays from its sorted entries."""
    formula, scratch, entries = variant.reader.formula, variant.scratch, variant.entries
    keys, (is_absent, is_new, abstains) = formula.keys, variant.flags

    @inline
    def note_rank(bench: Bench, rank: Lanes) -> None:
        """Keep a rank's position, and that position's bucket."""
        rank, levels = rank.astype(SMALL), bench.tiling.bucket_levels.astype(SMALL)
        key, position = entries.unpacked(entries.get(bench.arrays, rank))
        absent, bucket = position >= is_absent, rank >> levels
        flags = np.where(absent, _IS_ABSENT, np.where(keys.is_nan(key), _IS_NAN, SMALL.type(0)))
        at = (position & is_absent - 1).astype(SMALL)
        scratch.put(bench.arrays.buckets, at, (bucket | flags).astype(BYTE))
        if variant.slides:
            doubled = 2 * rank.view(WORD) + keys.is_nan(key).astype(WORD)
            scratch.put(bench.arrays.ranks, at, np.where(absent, NO_RANK, doubled))
        if isinstance(formula, Majority):
            earlier, _ = entries.unpacked(entries.get(bench.arrays, np.maximum(rank - 1, 0)))
            new = ((key != earlier) | (rank == 0)) & ~absent
            position = np.where(new, position | is_new, position)
            position = np.where(
                formula.abstains(key, bench.job.settings), position | abstains, position
            )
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
    def index_tile(bench: Bench, thread: Any, threads: Any) -> None:
        at, count = thread, 1 << bench.tiling.levels
        while at < count:
            note_rank(bench, at)
            at += threads
        barrier()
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
        barrier()
        at = thread
        while at <= bench.tiling.span:
            copy_member(bench, at)
            at += threads

    return index_tile
