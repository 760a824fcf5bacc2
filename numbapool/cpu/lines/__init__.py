"""Weighted sums along lines, on the CPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numbapool._arrays.operand import Launch, address_of, host_array
from numbapool._geometry.filters import NO_WEIGHT
from numbapool._kernels.lines.chunks import in_chunks
from numbapool._kernels.lines.frame import blank, dense_positions, framed
from numbapool._kernels.lines.stages import LinesTask, Prepared, Run, Stage, chained
from numbapool._kernels.task import IDLE_LANES, index_dtype
from numbapool._kernels.trees import unbaked
from numbapool.cpu.lines import tiling as tiles
from numbapool.cpu.lines.job import CHUNK, INDEX, OFFSET, Tiling, Variant
from numbapool.cpu.lines.kernel import lines_kernel
from numbapool.cpu.runtime import driver
from numbapool.cpu.runtime.pacing import Workload


def _arranged(stage: Stage, tiling: Tiling) -> tuple[list[NDArray[Any]], int]:
    """Return the weights of each axis, and the channels that whole rows have.

    Along the width, each tap has a weight for each element of a period and a register more.
    """
    pixel, channel = np.divmod(np.arange(tiling.tap_entries), stage.inner)
    depth, height, width = stage.filters

    def along(weights: NDArray[Any]) -> NDArray[Any]:
        return in_chunks(weights[..., 0], CHUNK) if tiles.shift_for(stage) else weights

    phase, unit = pixel % width.phases, np.ones(1)
    if stage.channels is None:
        return [depth.weights, height.weights, along(width.weights[phase].T)], 1
    # The channel, the phases of depth and height, the three taps, and the width's phase.
    positions = dense_positions(stage).transpose(0, 1, 3, 2, 4, 6, 5)
    if not tiles.varies_in_rows(stage):
        return [unit, unit, along(positions[..., phase])], len(positions)
    own = channel // stage.channels.pitch % stage.channels.length
    return [unit, unit, np.moveaxis(positions, 0, -1)[..., phase, own]], 1


def _prepare_stage(stage: Stage) -> Prepared:
    stage = tiles.turned(stage)
    tiling, work, (depth, height, width) = tiles.tiling_of(stage), stage.formula.work, stage.filters
    frame, (floats, picks, firsts) = framed(stage, *_arranged(stage, tiling))
    pixel, channel = np.divmod(np.arange(tiling.tap_entries), stage.inner)
    # These wrap around, but their differences within a staged row are right.
    offsets = (width.starts(pixel) * stage.inner + channel).astype(OFFSET)

    baked = frame.baked(stage), blank(tiling)
    if stage.is_specialised:
        baked = baked[0], baked[1]._replace(separable=tiling.separable)
    index = index_dtype(stage.cells + IDLE_LANES if stage.broadcast else 0)
    shape = (
        tiles.registers_for(stage),
        tiles.stride_for(stage),
        tiles.ragged_for(stage),
        tiles.shift_for(stage),
        tiles.sliding_for(stage),
    )
    run = driver.launcher(
        lines_kernel,
        Variant(stage.formula, *shape, index, baked),
        Workload(
            stage.outer * tiling.strips * tiling.bands * depth.span.windows,
            stage.terms,
            1 + 4 * height.extent // (tiling.band * height.advance) * (depth.span.windows == 1),
        ),
        0.0,
        unbaked(baked, (frame, tiling)),
        [
            *stage.extents,
            *((one.size, one.dtype) for one in (floats, firsts, offsets)),
            (tiling.floats, work),
            (tiling.integers, INDEX),
        ],
        scratch=2,
    )
    tables = (floats, firsts, offsets) if picks is None else (firsts, offsets)
    kept = {address_of(table): table for table in tables}

    def launch(addresses: Sequence[int], stream: object) -> None:
        run([*addresses, *kept], stream)

    return Prepared(launch, floats, picks)


def _picking(task: LinesTask, own: Prepared) -> Launch:
    entries = np.flatnonzero(own.picks != NO_WEIGHT)
    picks = np.asarray(own.picks)[entries]

    @np.errstate(all="ignore")
    def pick(addresses: Sequence[int], stream: object) -> None:
        given = zip(addresses, task.given, strict=False)
        weights = [dtype.decode(host_array(at, size, dtype.stored)) for at, (size, dtype) in given]
        table = host_array(addresses[-1], own.floats.size, own.floats.dtype)
        table[:] = own.floats
        table[entries] = np.concatenate(weights, dtype=table.dtype)[picks]

    return pick


def prepare(task: LinesTask, device: None) -> Run:
    """Return the way to run a task."""
    return chained(task, tiles.fuses, _prepare_stage, _picking)
