"""The GPU's scan: long windows that roll along one axis. A block's states stay in registers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

from numbapool._formulas.base import ForwardArrays, State
from numbapool._jit.lanes import Lanes
from numbapool._kernels.family import Family, Plan, single
from numbapool._kernels.scan import Item, Job, ScanPlan, ScanVariant, can_scan, scans_pay
from numbapool._kernels.task import Task
from numbapool._kernels.trees import bind
from numbapool.cuda.runtime import driver
from numbapool.cuda.runtime.instructions import inliner_for
from numbapool.cuda.runtime.memory import Access, scatter

#: The most windows that a thread computes.
LONGEST_BLOCK = 8
#: A thread reads all taps of a window, so beyond this many slabs do less work.
_MOST_TAPS = 512


def scan_kernel(variant: ScanVariant, capability: driver.Capability) -> Callable[..., None]:
    """Return the kernel that computes every window."""
    formula, block, inline = variant.formula, variant.baked.block, inliner_for(capability)
    lane = np.zeros(1, variant.index)

    def cells(job: Job, item: Item, tap: Lanes) -> State:
        def load(arrays: Any, dtypes: Any, place: Lanes) -> list[Lanes]:
            broadcast = job.frame.broadcast
            return Access(1, True).gather_sources(arrays, dtypes, broadcast, place + lane, np.True_)

        return variant.cells(job, item, tap, load)

    @inline
    def start_item(arrays: Any, parameter: Lanes, numbers: Any, number: Lanes) -> tuple[Any, ...]:
        job = Job(ForwardArrays(*arrays), parameter, bind(variant.baked, numbers, variant.index))
        return job, variant.item(job.frame, number), formula.empty(1)

    @inline
    def add_cells(job: Job, item: Item, tap: Lanes, state: State) -> State:
        return formula.combine(state, cells(job, item, tap), job.parameter)

    @inline
    def store_block(job: Job, item: Item, shared: State) -> None:
        """Take the state of the cells that all windows have, and add the others."""
        steps, axis = np.arange(block, dtype=variant.index), job.frame.axis
        # All loads come first, so that none waits for a store.
        before, beyond = (
            [cells(job, item, first + step) for step in steps[:-1]] for first in (0, axis.taps)
        )
        states, rest = [shared], tuple[Lanes, ...]()
        for more in reversed(before):
            states.insert(0, formula.combine(states[0], more, job.parameter))
        for step, state, more in zip(steps, states, [tuple[Lanes, ...](), *beyond], strict=True):
            if more:
                rest = formula.combine(rest, more, job.parameter) if rest else more
                state = formula.combine(state, rest, job.parameter)
            place, results = variant.results(job, item, step, state)
            for array, values in zip(job.arrays[1:], results, strict=False):
                scatter(array, place + lane, values, item.window + step < axis.windows)

    def scan(arrays: Any, items: int, parameter: float, numbers: Any) -> None:
        """Stride over the items with the whole grid. A warp reads neighbours in memory."""
        number = cuda.grid(1)
        while number < items:
            job, item, state = start_item(arrays, parameter, numbers, number)
            for tap in range(block - 1, job.frame.axis.taps):
                state = add_cells(job, item, tap, state)
            store_block(job, item, state)
            number += cuda.gridsize(1)

    return scan


def _prepare(task: Task, device: int) -> Plan:
    block = min(task.grid.width.taps, LONGEST_BLOCK)
    variant, numbers, items = ScanPlan.of(task, 1, block, bakes_block=True)
    source = driver.Source(scan_kernel, variant, variant.index)
    return single(driver.launcher(source, device, items, task.parameter, numbers, task.extents))


def _pays(task: Task) -> bool:
    width, wide = task.grid.width, task.grid.inner >= driver.WARP // 4
    return scans_pay(task, width) and wide and LONGEST_BLOCK <= width.taps <= _MOST_TAPS


SCAN = Family("scan", can_scan, _pays, _prepare)
