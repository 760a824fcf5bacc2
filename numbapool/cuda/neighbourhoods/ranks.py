"""The GPU's ranks: a block sorts a tile, and each thread then counts its window's cells by words.

A tile that does not fit in shared memory is kept in global memory, by the same code.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numba import cuda

from numbapool._arrays.operand import Operand
from numbapool._formulas.order.statistics import Found, Majority, Statistic
from numbapool._geometry.grid import ceil_divide
from numbapool._jit.lanes import Lanes, constant
from numbapool._kernels.divider import split_up
from numbapool._kernels.family import Family, Launcher, Plan
from numbapool._kernels.neighbourhoods import ranks
from numbapool._kernels.neighbourhoods.frame import ARRAYS
from numbapool._kernels.neighbourhoods.ranks import position_in
from numbapool._kernels.neighbourhoods.tiles import Tile
from numbapool._kernels.task import Task, index_dtype
from numbapool.cuda.neighbourhoods import cells, selection, tiling
from numbapool.cuda.neighbourhoods.counting import SMALL, Bench, Cursor, Steps
from numbapool.cuda.neighbourhoods.lone import run_finder
from numbapool.cuda.neighbourhoods.planes import keys_in_tile, tile_indexer, tile_loader
from numbapool.cuda.neighbourhoods.quantiles import quantile_finder
from numbapool.cuda.neighbourhoods.tiles import (
    BYTE,
    UNKNOWN_TILING,
    Arrays,
    RanksVariant,
)
from numbapool.cuda.neighbourhoods.votes import majority_finder
from numbapool.cuda.runtime import driver
from numbapool.cuda.runtime.instructions import inliner_for, part_of_kernel
from numbapool.cuda.runtime.scratch import part_of

#: So many threads should fit in a multiprocessor's registers.
_THREADS_AT_ONCE = 1024


def _barrier() -> None:
    """Wait for the block. The simulator offers that only to the module of the kernel."""
    cuda.syncthreads()


def ranks_kernel(variant: RanksVariant, capability: driver.Capability) -> Callable[..., None]:
    """Return the kernel that computes every tile."""
    reader, inline = variant.reader, inliner_for(capability)
    formula, tools = reader.formula, (variant, inline, part_of_kernel(_barrier))
    load_tile, index_tile = tile_loader(*tools), tile_indexer(*tools)
    finder = majority_finder if isinstance(formula, Majority) else quantile_finder
    find, find_run = finder(Steps(variant, inline)), run_finder(*tools)
    no_cursor = inline(constant(Cursor(*np.zeros(4, SMALL))))
    dtypes = [dtype for _, _, dtype in variant.extents(tiling.LEAST_LEVELS)]

    @inline
    def open_bench(addresses: Any, q: Lanes, numbers: Any, block: Lanes) -> Bench:
        job, own = reader.open(addresses, q, numbers, UNKNOWN_TILING)
        memory, pairs, members, *arrays = addresses[ARRAYS:]
        if not variant.shared:
            *starts, size = (one.astype(np.int64) for one in own.starts)
            parts = zip(starts, dtypes, strict=True)
            arrays = [part_of(memory, block * size + start, dtype) for start, dtype in parts]
        return Bench(job, own, pairs, members, Arrays(*arrays))

    @inline
    def open_tile(bench: Bench, number: Lanes) -> tuple[Tile, Lanes, Lanes]:
        """Also return its tracks, and the windows in each."""
        own, tile = bench.tiling, Tile.at(bench.job.frame, bench.tiling.cuts, number)
        layers = ceil_divide(tile.counts[0], own.track.lengths[0])
        tracks = layers * math.prod(one.divisor for one in own.tracks)
        return tile, tracks, math.prod(own.track.lengths) if variant.slides else np.int64(1)

    @inline
    def open_window(bench: Bench, tile: Tile, track: Lanes, turn: Lanes) -> tuple[Lanes, ...]:
        """Return whether it exists, its first position, and its result's element."""
        cuts, frame = bench.tiling.cuts, bench.job.frame
        steps = split_up(track.astype(reader.index), bench.tiling.tracks)
        if variant.slides:
            along = zip(steps, bench.tiling.track.lengths, strict=True)
            turn = turn.astype(reader.index)
            steps = [step * length + np.minimum(turn, length - 1) for step, length in along]
        inside = [step < count for step, count in zip(steps, tile.counts, strict=True)]
        origin = position_in(cuts, [step * cut.step for step, cut in zip(steps, cuts, strict=True)])
        exists = inside[0] & inside[1] & inside[2]
        target = tile.target(frame, cuts, [np.where(exists, step, 0) for step in steps])
        return exists, origin.astype(SMALL), target

    def named(bench: Bench, tile: Tile, origin: Lanes, position: Lanes) -> Lanes:
        """Return the label or the key of the cell at a position."""
        taps = split_up((position - origin).astype(reader.index), bench.tiling.cells)
        key, _ = keys_in_tile(variant, bench, tile, np.maximum(position, 0))
        return ranks.name_of(formula, bench.job, taps, position, key)

    @inline
    def finish(bench: Bench, tile: Tile, origin: Lanes, target: Lanes, found: Found) -> None:
        found = found.renamed(partial(named, bench, tile, origin))
        cells.store(bench.job, target, formula.finish(found, bench.job.settings), target >= 0)

    @inline
    def finish_run(bench: Bench, tile: Tile, thread: Lanes, found: Found) -> None:
        target = tile.target(bench.job.frame, bench.tiling.cuts, (0, 0, 0))
        wanted = (thread == 0) & (math.prod(tile.counts) > 0)
        cells.store(bench.job, target, formula.finish(found, bench.job.settings), wanted)

    def ranked(addresses: Any, blocks: int, q: float, numbers: Any) -> None:
        bench, number = open_bench(addresses, q, numbers, cuda.blockIdx.x), cuda.blockIdx.x
        thread, threads = cuda.threadIdx.x, cuda.blockDim.x
        while number < bench.tiling.tiles:
            (tile, tracks, windows), track = open_tile(bench, number), thread
            seen = load_tile(bench, tile, thread, threads)
            index_tile(bench, thread, threads)
            odd = cuda.syncthreads_or(np.int32(seen))
            while track < tracks:
                cursor = no_cursor()
                for turn in range(windows):
                    exists, origin, target = open_window(bench, tile, track, turn)
                    if exists:
                        cursor, found = find(bench, origin, odd, turn, cursor)
                        finish(bench, tile, origin, target, found)
                track += threads
            cuda.syncthreads()
            number += cuda.gridDim.x

    def lone(addresses: Any, blocks: int, q: float, numbers: Any) -> None:
        bench, number = open_bench(addresses, q, numbers, cuda.blockIdx.x), cuda.blockIdx.x
        thread, threads = cuda.threadIdx.x, cuda.blockDim.x
        while number < bench.tiling.tiles:
            tile = open_tile(bench, number)[0]
            load_tile(bench, tile, thread, threads)
            finish_run(bench, tile, thread, find_run(bench, thread, threads))
            cuda.syncthreads()
            number += cuda.gridDim.x

    return lone if variant.lone else ranked


def _pays(task: Task) -> bool:
    own = ranks.ranked_task(task)
    return task.worth_specialising and tiling.cost(own, tiling.choose_cuts(own)) < selection.cost(
        own
    )


def _prepare(task: Task, device: int) -> Plan:
    own = ranks.ranked_task(task)
    cuts = tiling.choose_cuts(own)
    levels = int(tiling.levels_of(cuts))
    index = index_dtype(own.largest_number(max(cut.cells for cut in cuts)), 32 << levels)
    in_shared = bool(tiling.is_shared(own.formula, levels))
    variant = RanksVariant(own.reader(index), in_shared, bool(tiling.is_lone(own, cuts)))
    numbers, tables = tiling.tiling_of(own, variant, cuts)
    size, threads = numbers.starts[-1], int(tiling.threads_for(own.formula, levels))
    if in_shared:
        shared = [(start, (count, dtype)) for start, count, dtype in variant.extents(levels)]
        blocks, team, memory = numbers.tiles, driver.Team(threads, size, len(shared)), None
    else:
        blocks, team, shared = int(tiling.blocks_for(own, cuts)), driver.Team(threads, 0, 0), []
        memory = blocks * size, BYTE
    most = tiling.MOST_THREADS[in_shared]
    kernel = (ranks_kernel, variant)
    passed = UNKNOWN_TILING, numbers
    bounds = (most, _THREADS_AT_ONCE // most)
    launch = cells.launcher(
        own, device, kernel, blocks, passed, team, bounds, [memory], tables, shared
    )

    def run(arrays: Sequence[Operand | None], weights: Operand | None, call: Launcher) -> None:
        call.launch(launch, [*arrays, memory and call.temporary(*memory)])

    return Plan(run)


RANKS = Family("ranks", ranks.can_rank, _pays, _prepare, (Statistic,), reads_views=True)
