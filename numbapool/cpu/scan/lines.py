"""The CPU's scan along one axis. Its lanes lie along the faster ones."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from numbapool._arrays.operand import Launch
from numbapool._formulas.base import State
from numbapool._jit.lanes import Lanes
from numbapool._kernels.scan import Item, Job, ScanPlan, ScanVariant, Stage
from numbapool._kernels.task import Task
from numbapool._kernels.trees import bind, leaves
from numbapool.cpu.runtime import driver
from numbapool.cpu.runtime.masks import load_sources
from numbapool.cpu.runtime.memory import store
from numbapool.cpu.runtime.pacing import Workload
from numbapool.cpu.scan.blocks import (
    LANES,
    LONGEST_BLOCK,
    block_length,
    block_scanner,
    inline,
    with_scratch,
)

#: How many bytes ahead in each row to ask for memory. Many rows are read side by side.
AHEAD = np.int64(256)


def line_kernel(variant: ScanVariant) -> Callable[..., None]:
    """Return the function that computes one band of items."""
    formula = variant.formula
    parts, (sources, targets) = [part.dtype for part in formula.empty(1)], variant.dtypes
    count = len(sources) + len(targets)

    @inline
    def open_job(packet: Any, band: Lanes) -> tuple[Job, Any]:
        """Also find this band's scratch memory."""
        unknown = leaves(variant.baked).count(None)
        arrays, parameter, numbers = driver.unpack(
            packet, count + len(parts), unknown, band, len(parts)
        )
        frame = bind(variant.baked, numbers, np.dtype(np.int64))
        own, scratch = tuple(arrays[:count]), tuple(arrays[count:])
        return Job(own[: len(sources)], own[len(sources) :], parameter, frame), scratch

    @inline
    def start_item(job: Job, number: Lanes) -> tuple[Item, Lanes]:
        """Also return how many of its windows exist."""
        item, frame = variant.item(job.frame, number), job.frame
        return item, np.minimum(frame.block, frame.axis.windows - item.window)

    def cells(job: Job, item: Item, tap: Lanes) -> State:
        def load(place: Lanes) -> list[Lanes]:
            where = math.prod(job.frame.cell_shape), place, LANES
            return load_sources(
                variant, job.frame.broadcast, job.sources, sources, *where, ahead=AHEAD
            )

        return variant.cells(job, item, tap, load)

    def store_window(job: Job, item: Item, step: Lanes, state: State) -> None:
        place, results = variant.results(job, item, step, state)
        for array, values in zip(job.targets, results, strict=True):
            store(array, place - item.channel + job.frame.inner, place, values)

    scan_block = block_scanner(formula, cells, variant.add, store_window)

    def scan(packet: Any, band: int, first: int, last: int) -> None:
        job, scratch = open_job(packet, band)
        for number in range(first, last):
            item, windows = start_item(job, number)
            scan_block(job, item, scratch, job.frame.axis.taps, windows)

    return scan


def prepare(task: Task, stage: Stage) -> tuple[ScanPlan, Launch]:
    """Prepare the launch of a stage."""
    taps = stage.axis.taps
    block = block_length(taps)
    plan = ScanPlan.of(task, stage, LANES, block)
    scratch = [(block * LANES, part.dtype) for part in plan.variant.formula.empty(1)]
    work = Workload(plan.items, 4 * plan.items * LANES * (taps + 2 * block))
    return with_scratch(task, line_kernel, plan, work, (), scratch)


def pays(task: Task) -> bool:
    """Tell whether it beats the other families."""
    return bool(task.grid.inner >= LANES // 2 and 4 <= task.grid.width.taps < 16 * LONGEST_BLOCK)
