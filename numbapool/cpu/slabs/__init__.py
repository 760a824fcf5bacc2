"""Runs the launches of a slab plan on the CPU."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numbapool._arrays.operand import Launch, host_array
from numbapool._base.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from numbapool._formulas.weighted import Weighted
from numbapool._jit.first_use import imported
from numbapool._kernels.family import Family, Plan, chained
from numbapool._kernels.slabs.frame import Frame
from numbapool._kernels.slabs.plan import Stage, plan_stages
from numbapool._kernels.slabs.program import Term
from numbapool._kernels.slabs.task import (
    SlabTask,
    can_slabs,
    sharing_a_kernel,
    slab_task,
    slabs_pay,
)
from numbapool._kernels.task import Task
from numbapool._kernels.trees import unbaked
from numbapool.cpu.runtime import driver
from numbapool.cpu.runtime.pacing import Workload
from numbapool.cpu.slabs.tiling import CpuMachine
from numbapool.cpu.walk.tiling import felt_overlap, footprint_is_dear

#: Shorter rows are combined end to end, and then stored in a sweep of their own.
LONG_ROW_STRIPS = 4
#: In cycles. So short a launch gets no threads, and a search for its tile would take far longer.
ONE_TILE_BELOW = 1e5
#: The rows of a small layer, and the registers in each.
_SMALL_HEIGHT, _SMALL_ROW = 48, 8
#: Small layers take a compile of their own, so they need more rows in all than one image has.
SMALL_LAYERS_FROM = 2**15


def _weight_tables(
    task: SlabTask, stage: Stage, strip: int
) -> tuple[NDArray[Any], Callable[[int], Sequence[NDArray[Any]]]]:
    """Return a program that reads weights from tables, and a function that fills `WeightTables`.

    A table has a row for each term. Where weights vary from lane to lane, it
    repeats each tile's channels, so that a strip can start at any of them.
    """
    formula, places, channels = stage.variant.formula, task.weights, stage.frame.axes[3]
    if not isinstance(formula, Weighted):
        unused = [np.zeros(1, np.uint8)]
        return stage.program, lambda address: unused
    columns = np.arange(places.channel.length)
    if stage.variant.weights_in_lanes:
        tiles = np.arange(0, channels.cells, channels.tile)
        lanes = np.add.outer(tiles, np.arange(channels.tile + strip) % channels.tile).ravel()
        columns = places.channel.at((0, 0, 0, 0, lanes))
    stage = replace(stage, program=stage.program.copy())
    rows = Term(*stage.terms.T).weight
    firsts = rows.astype(np.intp)[:, None]
    rows[:] = np.arange(len(rows)) * len(columns)

    @np.errstate(all="ignore")
    def fill(address: int) -> Sequence[NDArray[Any]]:
        stored = host_array(address, places.span, formula.weights.stored)
        parts = formula.addend(
            stored[firsts + places.channel_pitch * np.arange(places.channel.length)]
        )
        unusual = not np.isfinite(parts[0]).all() or np.isnan(stage.padding[0]).any()
        return [
            *(part.take(columns, axis=1).ravel() for part in parts),
            np.array([unusual], np.uint8),
        ]

    return stage.program, fill


def _has_small_layers(frame: Frame, lanes: int) -> bool:
    """Tell whether tiles hold whole rows, each of which takes longer to find than to copy."""
    _, height, width, channels = frame.axes
    return bool(
        math.prod(frame.target_shape[:3]) >= SMALL_LAYERS_FROM
        and height.slab <= _SMALL_HEIGHT
        and width.slab * channels.slab <= _SMALL_ROW * lanes
        and width.stride == 1
        and width.tile >= width.results
        and channels.slab == channels.cells
    )


def _launcher(task: SlabTask, machine: CpuMachine, stage: Stage) -> Launch:
    variant, frame = stage.variant, stage.frame
    program, weight_tables = _weight_tables(task, stage, machine.strip)
    padding = (np.repeat(part, machine.lanes) for part in stage.padding)
    constants = [program, *padding, *stage.counts]
    blank_weights = np.zeros(task.weights.span, variant.dtypes.weights)
    extents = [
        *stage.extents,
        *((one.size, one.dtype) for one in (*weight_tables(blank_weights.ctypes.data), *constants)),
        *((stage.scratch, dtype) for dtype in variant.dtypes.scratch),
    ]
    width, channels = frame.axes[2:]
    row = width.tile * channels.tile if channels.tile == channels.results else -1
    long_rows = row >= LONG_ROW_STRIPS * machine.strip
    numbers = [*unbaked(variant.baked, frame), stage.scratch, long_rows]
    if isinstance(variant.formula, Weighted):  # The tables hide the weights' own type.
        variant = replace(variant, formula=replace(variant.formula, weights=variant.formula.result))
    variant = replace(variant, small_layers=_has_small_layers(frame, machine.lanes))
    period = math.lcm(channels.tile, machine.lanes)
    if variant.weights_in_lanes and period < machine.strip and machine.strip % period == 0:
        variant = replace(variant, weight_period=period)
    run = driver.launcher(
        imported(f"{__name__}.kernel").slab_kernel,  # A first call that walks need not wait for it.
        variant,
        Workload(math.prod(frame.tile_counts), int(stage.cost)),
        task.parameter,
        numbers,
        extents,
        len(variant.dtypes.scratch),
    )
    if variant.weighted:
        fixed = driver.Resident(constants)

        def launch(addresses: Sequence[int], stream: object) -> None:
            tables = driver.Resident(weight_tables(addresses[-1]))
            run([*addresses[:-1], *tables.addresses, *fixed.addresses], stream)

        return launch
    fixed = driver.Resident([*weight_tables(0), *constants])
    return lambda addresses, stream: run([*addresses[:-1], *fixed.addresses], stream)


def _prepare(given: Task, device: object) -> Plan:
    task = sharing_a_kernel(slab_task(given), FLOAT16, BFLOAT16, FLOAT32, FLOAT64)
    width = task.grid.width
    machine = CpuMachine(task.formula, min(width.taps // width.stride, 2 * width.cells))
    machine.one_tile_below = ONE_TILE_BELOW
    stages = plan_stages(task, machine)
    return chained([(one, _launcher(task, machine, one)) for one in stages], takes_weights=True)


def _pays(task: Task) -> bool:
    return slabs_pay(task, felt_overlap) or (task.is_filter and footprint_is_dear(task))


SLABS = Family("slabs", can_slabs, _pays, _prepare, reads_views=True)
