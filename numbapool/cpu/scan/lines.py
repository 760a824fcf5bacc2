"""The CPU's scan along one axis. Its lanes lie along the faster ones."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from numbapool._formulas.base import ForwardArrays, State
from numbapool._jit.lanes import Lanes
from numbapool._kernels.family import Plan
from numbapool._kernels.scan import Item, Job, ScanPlan, ScanVariant, scans_pay
from numbapool._kernels.task import Task
from numbapool._kernels.trees import bind, leaves
from numbapool.cpu.runtime import driver
from numbapool.cpu.runtime.masks import load_sources
from numbapool.cpu.runtime.memory import advance, store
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
    parts, count = [part.dtype for part in formula.empty(1)], len(formula.dtypes)

    @inline
    def open_job(packet: Any, band: Lanes) -> tuple[Job, Any]:
        """Also find this band's scratch memory."""
        unknown = leaves(variant.baked).count(None)
        arrays, parameter, numbers = driver.unpack(packet, count + len(parts), unknown)
        frame = bind(variant.baked, numbers, np.dtype(np.int64))
        pairs = zip(arrays[count:], parts, strict=True)
        scratch = tuple(advance(*pair, band * frame.block * LANES) for pair in pairs)
        return Job(ForwardArrays(*arrays[:count]), parameter, frame), scratch

    @inline
    def start_item(job: Job, number: Lanes) -> tuple[Item, Lanes]:
        """Also return how many of its windows exist."""
        item, frame = variant.item(job.frame, number), job.frame
        return item, np.minimum(frame.block, frame.axis.windows - item.window)

    def cells(job: Job, item: Item, tap: Lanes) -> State:
        def load(arrays: Any, dtypes: Any, place: Lanes) -> list[Lanes]:
            where = math.prod(job.frame.cell_shape), place, LANES
            return load_sources(variant, job.frame.broadcast, arrays, dtypes, *where, ahead=AHEAD)

        return variant.cells(job, item, tap, load)

    def store_window(job: Job, item: Item, step: Lanes, state: State) -> None:
        place, results = variant.results(job, item, step, state)
        for array, values in zip(job.arrays[1:], results, strict=False):
            store(array, place - item.channel + job.frame.inner, place, values)

    scan_block = block_scanner(formula, cells, store_window)

    def scan(packet: Any, band: int, first: int, last: int) -> None:
        job, scratch = open_job(packet, band)
        for number in range(first, last):
            item, windows = start_item(job, number)
            scan_block(job, item, scratch, job.frame.axis.taps, windows)

    return scan


def prepare(task: Task) -> Plan:
    """Plan the launch."""
    taps = task.grid.width.taps
    block = block_length(taps)
    variant, numbers, items = ScanPlan.of(task, LANES, block, bakes_block=False)
    scratch = [(block * LANES, part.dtype) for part in variant.formula.empty(1)]
    work = Workload(items, 4 * items * LANES * (taps + 2 * block))
    return with_scratch(task, line_kernel, variant, work, numbers, scratch)


def pays(task: Task) -> bool:
    """Tell whether it beats the other families."""
    width, inner = task.grid.width, task.grid.inner
    return scans_pay(task, width) and inner >= LANES // 2 and 4 <= width.taps < 16 * LONGEST_BLOCK
