"""Runs the launches of a slab plan on a GPU."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from numbapool._slabs.frame import Frame, SlabVariant
from numbapool._slabs.plan import Launch, Sweep, plan_sweeps
from numbapool._slabs.task import SlabTask, label_steps
from numbapool._trees import leaves, unbaked
from numbapool.cuda import driver, transfer
from numbapool.cuda.columns import Columns, Divider, column_axis
from numbapool.cuda.slab_tiling import THREADS, GpuMachine
from numbapool.cuda.slabs import UNKNOWN_SHARES, Shares, slab_kernel

#: The blocks that should fit in one multiprocessor's registers, to cover each other's waits.
_BLOCKS_AT_ONCE = 4


def slab_source(variant: SlabVariant) -> driver.Source:
    """Describe the kernel of a variant."""
    numbers = leaves((variant.baked, UNKNOWN_SHARES)).count(None)
    return driver.Source(
        slab_kernel,
        variant,
        len(leaves(variant.dtypes)),
        variant.index,
        numbers,
        (THREADS, _BLOCKS_AT_ONCE),
    )


def _shares(task: SlabTask, machine: GpuMachine, frame: Frame) -> Shares:
    slab, tile, height = frame.slab_shape, frame.tile_shape, task.grid.height
    taps_apart = height.stride // height.common
    return Shares(
        tuple(Divider.of(min(count, 2**31 - 1)) for count in frame.tile_counts[1:]),
        Columns.of(slab, int(column_axis(slab, range(3))), frame.sides, frame.source_shape[1:]),
        Columns.of(tile, int(machine.tile_axis(tile)), frame.sides, frame.target_shape[1:]),
        label_steps(task.grid)[1] * taps_apart if machine.joined_taps > 1 else 0,
        task.weights.tap_strides[1] * taps_apart,
    )


def _launcher(task: SlabTask, machine: GpuMachine, sweep: Sweep, device: int) -> Launch:
    variant, frame, dtypes = sweep.variant, sweep.frame, sweep.variant.dtypes
    constants = [sweep.program, *sweep.padding]
    resident = transfer.Resident(constants, device)
    cells = -(-sweep.scratch // 8) * 8
    *starts, size = itertools.accumulate(
        (cells * one.itemsize for one in dtypes.scratch), initial=0
    )
    run = driver.launcher(
        slab_source(variant),
        device,
        math.prod(frame.tile_counts),
        task.parameter,
        unbaked((variant.baked, UNKNOWN_SHARES), (frame, _shares(task, machine, frame))),
        [
            *sweep.extents,
            (task.weights.span, dtypes.weights) if variant.weighted else None,
            *((array.size, array.dtype) for array in constants),
            *((sweep.scratch, dtype) for dtype in dtypes.scratch),
        ],
        driver.Team(THREADS, size, len(starts)),
    )

    def launch(addresses: Sequence[int], weights: int, stream: int) -> None:
        run([*addresses, weights, *resident.addresses, *starts], stream)

    return launch


def prepare_slabs(task: SlabTask, device: int) -> list[tuple[Sweep, Launch]]:
    """Plan a task, and return each launch with the function that runs it."""
    machine = GpuMachine(task)
    return [
        (sweep, _launcher(task, machine, sweep, device)) for sweep in plan_sweeps(task, machine)
    ]
