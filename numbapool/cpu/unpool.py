"""Max unpooling and its gradient on the CPU.

A band is a range of cells. Its thread reads all the indices of the planes that
it touches, in order, so the last of equal ones wins however many threads there are.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numbapool._arrays.operand import Launch
from numbapool._base.dtypes import DType
from numbapool._jit.lanes import Lanes
from numbapool._kernels.unpool import UnpoolTask
from numbapool.cpu.runtime import driver
from numbapool.cpu.runtime.instructions import REGISTER_BYTES, inliner_for, keep_loops_as_written
from numbapool.cpu.runtime.memory import peek, poke, store
from numbapool.cpu.runtime.pacing import Workload

#: Backward, a mark says that a later entry has taken the cell's gradient.
_MARKS = np.dtype(np.uint8)


class Kind(NamedTuple):
    """What tells one unpooling kernel from another."""

    backward: bool
    bits: np.dtype[Any]
    indices: DType
    one_channel: bool


class _Job(NamedTuple):
    source: Any
    indices: Any
    target: Any
    marks: Any
    cells: Lanes
    entries: Lanes
    inner: Lanes


def unpool_kernel(kind: Kind) -> Callable[..., None]:
    """Return the function that serves one band of cells."""
    cleared = _MARKS if kind.backward else kind.bits
    inline, lanes = inliner_for(1), REGISTER_BYTES // cleared.itemsize

    @inline
    def open_job(packet: Any, band: Lanes) -> _Job:
        keep_loops_as_written(band)
        arrays, _, sizes = driver.unpack(packet, 4, 3)
        job = _Job(*arrays, *sizes)
        return job._replace(inner=np.int64(1)) if kind.one_channel else job

    @inliner_for(lanes)
    def clear(job: _Job, start: Lanes, stop: Lanes) -> None:
        store(job.marks if kind.backward else job.target, stop, start, np.zeros(lanes, cleared))

    @inline
    def follow(job: _Job, plane: Lanes, turn: Lanes, channel: Lanes) -> tuple[Lanes, ...]:
        """Return where an entry is, its cell counted through all planes, and whether it has one."""
        entry = job.entries - 1 - turn if kind.backward else turn
        place = (plane * job.entries + entry) * job.inner + channel
        index = peek(job.indices, kind.indices.stored, place).astype(np.int64)
        named = index.view(np.uint64) < job.cells.view(np.uint64)
        return place, plane * job.cells + np.where(named, index, 0), named

    @inline
    def move(job: _Job, entry: Lanes, cell: Lanes, named: Lanes) -> None:
        if not kind.backward:
            poke(job.target, cell, peek(job.source, kind.bits, entry))
            return
        taken = peek(job.marks, _MARKS, cell)
        poke(
            job.target, entry, np.where(named & (taken == 0), peek(job.source, kind.bits, cell), 0)
        )
        poke(job.marks, cell, taken | named.astype(_MARKS))

    backward = kind.backward

    def unpool(packet: Any, band: int, first: int, last: int) -> None:
        """Clear the band's part of a plane, then serve the entries that name a cell in it."""
        job = open_job(packet, band)
        for plane in range(first // job.cells, (last - 1) // job.cells + 1):
            low, high = max(first, plane * job.cells), min(last, (plane + 1) * job.cells)
            for start in range(low * job.inner, high * job.inner, lanes):
                clear(job, start, high * job.inner)
            for turn in range(job.entries):
                for channel in range(job.inner):
                    entry, cell, named = follow(job, plane, turn, channel)
                    if low <= cell < high and (named or backward):
                        move(job, entry, cell * job.inner + channel, named)

    return unpool


def prepare(task: UnpoolTask, device: object) -> tuple[np.dtype[Any] | None, Launch]:
    """Return the dtype of the marks, if any are needed, and a function of the arrays' addresses."""
    kind = Kind(task.backward, task.bits, task.indices, task.inner == 1)
    marks, cells = _MARKS if task.backward else None, task.outer * task.cells
    numbers = [task.cells, task.entries, task.inner]
    work = Workload(cells, cells * task.inner, task.cells)
    return marks, driver.launcher(unpool_kernel, kind, work, 0.0, numbers, task.extents(marks))
