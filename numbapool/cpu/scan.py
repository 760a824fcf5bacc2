"""The CPU's scan: long windows that roll along one axis."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from numbapool._formulas.base import ForwardArrays, Reduction, State
from numbapool._geometry.grid import ceil_divide
from numbapool._jit.lanes import Lanes
from numbapool._kernels.family import Family, Plan, single
from numbapool._kernels.scan import Item, Job, ScanPlan, ScanVariant, can_scan, scans_pay
from numbapool._kernels.task import Task
from numbapool._kernels.trees import bind, leaves
from numbapool.cpu.runtime import driver
from numbapool.cpu.runtime.instructions import REGISTER_BYTES, inliner_for
from numbapool.cpu.runtime.masks import load_sources
from numbapool.cpu.runtime.memory import advance, peek, poke, store
from numbapool.cpu.runtime.pacing import Workload

#: The most windows in a block. Each has a state in scratch memory.
LONGEST_BLOCK = 256
_LANES = REGISTER_BYTES // 4
#: How many bytes ahead in each row to ask for memory. Many rows are read side by side.
_AHEAD = np.int64(256)


def scan_kernel(variant: ScanVariant) -> Callable[..., None]:
    """Return the function that computes one band of items."""
    formula, lanes, inline = variant.formula, variant.lanes, inliner_for(variant.lanes)
    parts, count = [part.dtype for part in formula.empty(1)], len(formula.dtypes)

    @inline
    def open_job(packet: Any, band: Lanes) -> tuple[Job, Any]:
        """Also find this band's scratch memory."""
        unknown = leaves(variant.baked).count(None)
        arrays, parameter, numbers = driver.unpack(packet, count + len(parts), unknown)
        frame = bind(variant.baked, numbers, np.dtype(np.int64))
        pairs = zip(arrays[count:], parts, strict=True)
        scratch = tuple(advance(*pair, band * frame.block * lanes) for pair in pairs)
        return Job(ForwardArrays(*arrays[:count]), parameter, frame), scratch

    @inline
    def start_item(job: Job, number: Lanes) -> tuple[Item, Lanes, State]:
        """Also return how many of its windows exist, and an empty state."""
        item, frame = variant.item(job.frame, number), job.frame
        return item, np.minimum(frame.block, frame.axis.windows - item.window), formula.empty(lanes)

    @inline
    def add_cells(job: Job, item: Item, tap: Lanes, state: State) -> State:
        def load(arrays: Any, dtypes: Any, place: Lanes) -> list[Lanes]:
            where = math.prod(job.frame.cell_shape), place, lanes
            return load_sources(variant, job.frame.broadcast, arrays, dtypes, *where, ahead=_AHEAD)

        return formula.combine(state, variant.cells(job, item, tap, load), job.parameter)

    @inline
    def keep(scratch: Any, step: Lanes, state: State) -> None:
        for array, part in zip(scratch, state, strict=True):
            poke(array, step * lanes, part)

    @inline
    def store_window(job: Job, item: Item, scratch: Any, step: Lanes, rest: State) -> None:
        kept = tuple(peek(*pair, step * lanes, lanes) for pair in zip(scratch, parts, strict=True))
        place, results = variant.results(
            job, item, step, formula.combine(kept, rest, job.parameter)
        )
        for array, values in zip(job.arrays[1:], results, strict=False):
            store(array, place - item.channel + job.frame.inner, place, values)

    def scan(packet: Any, band: int, first: int, last: int) -> None:
        """Go down through each block's first window, and then up beyond it."""
        job, scratch = open_job(packet, band)
        taps = job.frame.axis.taps
        for number in range(first, last):
            item, windows, empty = start_item(job, number)
            state = empty
            for tap in range(taps - 1, -1, -1):
                state = add_cells(job, item, tap, state)
                if tap < windows:
                    keep(scratch, tap, state)
            state = empty
            for step in range(windows):
                store_window(job, item, scratch, step, state)
                state = add_cells(job, item, taps + step, state)

    return scan


def _prepare(task: Task, device: object) -> Plan:
    taps = task.grid.width.taps
    block = ceil_divide(taps, ceil_divide(taps, LONGEST_BLOCK))
    variant, numbers, items = ScanPlan.of(task, _LANES, block, bakes_block=False)
    scratch = [(block * _LANES, part.dtype) for part in cast(Reduction, task.formula).empty(1)]
    launch = driver.launcher(
        scan_kernel,
        variant,
        Workload(items, 4 * items * _LANES * (taps + 2 * block)),
        task.parameter,
        numbers,
        [*task.extents, *scratch],
        lambda bands: [bands * count * dtype.itemsize for count, dtype in scratch],
    )
    return single(launch)


def _pays(task: Task) -> bool:
    return scans_pay(task, _LANES // 2, range(4, 16 * LONGEST_BLOCK))


SCAN = Family("scan", can_scan, _pays, _prepare)
