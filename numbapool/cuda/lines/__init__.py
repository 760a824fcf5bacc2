"""Weighted sums along lines, on a GPU."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from numbapool._geometry.grid import ceil_divide
from numbapool._kernels.divider import Divider
from numbapool._kernels.lines.chunks import in_chunks
from numbapool._kernels.lines.frame import Frame, Tables, blank, dense_positions, framed
from numbapool._kernels.lines.stages import LinesTask, Prepared, Run, Stage, chained
from numbapool._kernels.task import IDLE_LANES, index_dtype
from numbapool._kernels.trees import unbaked
from numbapool.cuda.lines import tiling as tiles
from numbapool.cuda.lines.job import FROM_LENGTHS, Tiling, Variant
from numbapool.cuda.lines.kernels import direct_kernel, fused_kernel
from numbapool.cuda.lines.picking import picking
from numbapool.cuda.runtime import driver, transfer


def _framed(stage: Stage, chunk: int, row_chunk: int) -> tuple[Frame, Tables, int]:
    """Also return the entries of a column's weights, which are neighbours."""
    depth, height, width = (one.weights for one in stage.filters)
    if not stage.channels:
        return *framed(stage, [depth, in_chunks(height, chunk), in_chunks(width, row_chunk)]), 0
    positions = in_chunks(dense_positions(stage).transpose(0, 1, 2, 5, 6, 3, 4), chunk)
    entries = math.prod(positions.shape[-2:])
    return *framed(stage, [np.ones(1), positions, np.ones(1)], len(positions)), entries


def _largest(stage: Stage, rows: int) -> int:
    """Return a bound on the positions along any axis, and on those of idle rows in the result."""
    width = stage.filters[2]
    ends = (
        abs(one.starts(np.array([0, one.span.windows]))).max() + one.slack for one in stage.filters
    )
    padding = (one.span.extended.cells + one.extent for one in stage.filters)
    beyond = rows * max(max(width.span[:2]) * stage.inner, abs(stage.pitches.row))
    size = max(stage.pitches.size, stage.cells, stage.results)
    return int(max(2 * (max(ends) + max(padding)), size + beyond))


def _variant(stage: Stage, frame: Frame, tiling: Tiling, entries: int, *shape: int) -> Variant:
    """Describe the kernel, given the entries of its table, its rows and its two chunks."""
    (rows, chunk, row_chunk), general = shape, not stage.is_specialised
    baked = frame.baked(stage), blank(tiling)
    if stage.inner == 1 and not general:
        baked = baked[0]._replace(inner=1), baked[1]._replace(channels=tiling.channels)
    if not (general or stage.view):
        baked = baked[0]._replace(pitches=FROM_LENGTHS), baked[1]
    far = general or any(line.border.period and not line.border.is_near for line in frame[1:4])
    scales_cells = general or any(one.gains_in.listed.size > 1 for one in stage.filters)
    index = index_dtype(_largest(stage, rows) + IDLE_LANES, entries + IDLE_LANES)
    dense = stage.channels is not None
    return Variant(stage.formula, rows, chunk, row_chunk, dense, far, scales_cells, index, baked)


def _prepare_stage(device: int, stage: Stage) -> Prepared:
    stage = tiles.turned(stage)
    (depth, height, width), formula, strip = stage.filters, stage.formula, tiles.strip_of(stage)
    (rows, chunk), row_chunk = tiles.thread_shape(stage), tiles.row_chunk(stage) if strip else 0
    frame, (floats, picks, firsts), entries = _framed(stage, chunk, row_chunk)
    pixels, channels, staged = strip or (1, 1, 0)
    lengths = depth.span.windows, height.span.windows, width.span.windows, stage.inner
    counts = list(map(ceil_divide, lengths, (1, rows, pixels, channels)))
    dividers = tuple(map(Divider.of, counts))
    tiling = Tiling(dividers, pixels, Divider.of(channels), entries, tiles.ahead(stage))
    variant = _variant(stage, frame, tiling, floats.size, rows, chunk, row_chunk)

    part = (staged + tiles.idle_pixels(stage)) * tiles.pixel_bytes(stage, channels)
    starts, bounds = [at * part for at in range(formula.parts) if strip], tiles.bounds(stage)
    threads = min(
        ceil_divide(max(staged, pixels) * channels, driver.WARP) * driver.WARP,
        tiles.threads_for(stage),
    )
    tables = [floats, firsts.astype(variant.index)]
    run = driver.launcher(
        driver.Source(fused_kernel if strip else direct_kernel, variant, variant.index, bounds),
        device,
        stage.outer * math.prod(counts),
        0.0,
        unbaked(variant.baked, (frame, tiling)),
        [
            *stage.extents,
            *((one.size, one.dtype) for one in tables),
            *[(part // formula.work.itemsize, formula.work)] * len(starts),
        ],
        driver.Team(threads, part * formula.parts, formula.parts) if strip else None,
    )
    resident = transfer.Resident(tables if picks is None else tables[1:], device)

    def launch(addresses: Sequence[int], stream: int) -> None:
        run([*addresses, *resident.addresses(stream), *starts], stream)

    return Prepared(launch, floats, picks)


def prepare(task: LinesTask, device: int) -> Run:
    """Return the way to run a task."""
    return chained(task, tiles.fuses, partial(_prepare_stage, device), partial(picking, device))
