"""Runs the launches of a slab plan on a GPU."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

from numbapool._arrays.operand import Launch
from numbapool._base.dtypes import BFLOAT16, FLOAT16
from numbapool._geometry.grid import ceil_divide
from numbapool._kernels.divider import Divider
from numbapool._kernels.family import Family, Plan, chained
from numbapool._kernels.slabs.frame import Frame
from numbapool._kernels.slabs.plan import Stage, plan_stages
from numbapool._kernels.slabs.task import (
    SlabTask,
    can_slabs,
    label_steps,
    sharing_a_kernel,
    slab_task,
    slabs_pay,
)
from numbapool._kernels.task import Task
from numbapool._kernels.trees import unbaked
from numbapool.cuda.runtime import driver, transfer
from numbapool.cuda.runtime.memory import WIDEST_ACCESS
from numbapool.cuda.runtime.rescue import first_try
from numbapool.cuda.slabs.columns import Columns
from numbapool.cuda.slabs.kernel import slab_kernel
from numbapool.cuda.slabs.steps import Shares, unknown_shares
from numbapool.cuda.slabs.tiling import PART_GRAIN, THREADS, GpuMachine, PlainMachine
from numbapool.cuda.walk.tiling import felt_overlap

#: The blocks that should fit in one multiprocessor's registers, to cover each other's waits.
_BLOCKS_AT_ONCE = 4
#: With more cells, a launch may need 64-bit positions, which take half as long again.
MOST_CELLS = 2**26


def _shares(task: SlabTask, machine: GpuMachine, frame: Frame) -> Shares:
    height = task.grid.height
    taps_apart = height.stride // height.common if machine.joined_taps > 1 else 0
    slab, tile = (
        Columns.of(
            shape, int(machine.column_axis(shape, of_tile)), machine.grain, frame.axes, array[1:]
        )
        for shape, of_tile, array in (
            (frame.slab_shape, False, frame.source_shape),
            (frame.tile_shape, True, frame.target_shape),
        )
    )
    return Shares(
        tuple(map(Divider.of, frame.tile_counts[1:])),
        (Divider.of(frame.channel.length), Divider.of(frame.channel.pitch)),
        slab,
        tile,
        label_steps(task.grid)[1] * taps_apart,
        task.weights.tap_strides[1] * taps_apart,
    )


def _launcher(task: SlabTask, stage: Stage, device: int) -> Launch:
    variant, frame, dtypes = stage.variant, stage.frame, stage.variant.dtypes
    shares = _shares(task, GpuMachine(task, variant.group), frame)
    constants = [stage.program, *stage.padding, *stage.counts]
    resident = transfer.Resident(constants, device)
    count = -(-stage.scratch // PART_GRAIN) * PART_GRAIN * variant.group.size
    *starts, size = itertools.accumulate(
        (count * one.itemsize for one in dtypes.scratch), initial=0
    )
    extents = [
        *stage.extents,
        (task.weights.span, dtypes.weights) if variant.weighted else None,
        *((array.size, array.dtype) for array in constants),
        *((stage.scratch * variant.group.size, dtype) for dtype in dtypes.scratch),
    ]

    numbers = unbaked((variant.baked, unknown_shares(variant)), (frame, shares))
    tiles, team = math.prod(frame.tile_counts), driver.Team(THREADS, size, len(starts))

    @cache
    def launcher(aligned: bool) -> Launch:
        own = replace(variant, aligned=aligned)
        source = driver.Source(slab_kernel, own, own.index, (THREADS, _BLOCKS_AT_ONCE))
        return driver.launcher(source, device, tiles, task.parameter, numbers, extents, team)

    def launch(addresses: Sequence[int], stream: int) -> None:
        aligned = variant.group.neighbours == 1 or math.gcd(*addresses) % WIDEST_ACCESS == 0
        launcher(aligned)([*addresses, *resident.addresses(stream), *starts], stream)

    launcher(True)  # A plan that lacks a kernel should say so before it starts its work.
    return launch


def _prepare(given: Task, device: int, machine: type[GpuMachine] = GpuMachine) -> Plan:
    task = sharing_a_kernel(slab_task(given), FLOAT16, BFLOAT16)
    unscaled = first_try(task.formula)
    rescue, task = unscaled and task.formula, replace(task, formula=unscaled or task.formula)
    stages = (
        replace(stage, variant=replace(stage.variant, rescue=rescue))
        for stage in plan_stages(task, machine(task))
    )
    plan = chained([(one, _launcher(task, one, device)) for one in stages], takes_weights=True)
    weights = given.work.stencil.weights
    if task.reduced or (weights and weights.channel_axis is not None):
        return plan  # A portion would not find its own source, or its own weights.
    return plan._replace(portions=ceil_divide(math.prod(given.work.window.shape), MOST_CELLS))


SLABS = Family("slabs", can_slabs, partial(slabs_pay, felt_overlap=felt_overlap), _prepare)
#: The same for any size of window, and slower for some.
PLAIN_SLABS = SLABS._replace(prepare=partial(_prepare, machine=PlainMachine))
