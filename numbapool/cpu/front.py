"""Spreads a change through a mask on the CPU, looking only around its *front*.

That is the cells which the last step changed. Each cell changes once at most, so all steps together
take a time in proportion to the cells that do.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numbapool._arrays.operand import address_of
from numbapool._jit.lanes import Lanes
from numbapool.cpu.runtime import driver
from numbapool.cpu.runtime.instructions import inliner_for, keep_loops_as_written
from numbapool.cpu.runtime.memory import peek, poke
from numbapool.cpu.runtime.pacing import Workload

_FLAG, _WORD = np.dtype(np.uint8), np.dtype(np.int64)
#: The most visits in one launch, so that Python sees Ctrl-C.
LAUNCH_VISITS = 2**25


class _Job(NamedTuple):
    free: Any
    offsets: Any
    #: Two halves, which take turns to hold the front.
    fronts: Any
    #: Where the front starts, its length, and the steps that are left.
    progress: Any
    taps: Lanes
    half: Lanes
    longest: Lanes


def front_kernel(_: None) -> Callable[..., None]:
    """Return the function that takes steps, for as long as the front is short."""
    inline = inliner_for(1)

    @inline
    def open_job(packet: Any, band: Lanes) -> tuple[_Job, Lanes, Lanes, Lanes]:
        keep_loops_as_written(band)
        arrays, _, numbers = driver.unpack(packet, 4, 3)
        job = _Job(*arrays, *numbers)
        start, length, steps = (peek(job.progress, _WORD, np.int64(at)) for at in range(3))
        return job, start, length, steps

    @inline
    def cell_at(job: _Job, entry: Lanes) -> Lanes:
        return peek(job.fronts, _WORD, entry)

    @inline
    def visit(job: _Job, cell: Lanes, tap: Lanes, stop: Lanes) -> Lanes:
        """List a neighbour at the end of the next front, which moves on only if that was free."""
        neighbour = cell + peek(job.offsets, _WORD, tap)
        was_free = peek(job.free, _FLAG, neighbour)
        poke(job.free, neighbour, was_free ^ was_free)
        poke(job.fronts, stop, neighbour)
        return stop + was_free.astype(_WORD)

    @inline
    def close_job(job: _Job, start: Lanes, length: Lanes, steps: Lanes) -> None:
        for at, number in enumerate((start, length, steps)):
            poke(job.progress, np.int64(at), number)

    def front(packet: Any, band: int, first: int, last: int) -> None:
        job, start, length, steps = open_job(packet, band)
        while steps > 0 and 0 < length <= job.longest:
            stop = other = job.half - start
            for entry in range(start, start + length):
                cell = cell_at(job, entry)
                for tap in range(job.taps):
                    stop = visit(job, cell, tap, stop)
            start, length, steps = other, stop - other, steps - 1
        close_job(job, start, length, steps)

    return front


def spread(
    free: NDArray[np.bool_], front: NDArray[Any], offsets: NDArray[Any], steps: float, longest: int
) -> float:
    """Clear the `free` cells that are at some offsets from a front. They are the next front.

    All count flat positions, and no offset may lead out of the array. Return how many of the steps
    are left once the front has over `longest` cells, or 0 if it ends first.
    """
    half = longest * max(len(offsets), 1) + 1
    fronts, progress = np.empty(2 * half, _WORD), np.array([0, len(front), 0], _WORD)
    fronts[: len(front)] = front
    arrays: list[NDArray[Any]] = [free.view(_FLAG), offsets.astype(_WORD), fronts, progress]
    numbers, extents = [len(offsets), half, longest], [(one.size, one.dtype) for one in arrays]
    launch = driver.launcher(front_kernel, None, Workload(1, 1), 0.0, numbers, extents)
    addresses = [*map(address_of, arrays)]
    while steps and 0 < progress[1] <= longest:
        progress[2] = taken = int(min(steps, LAUNCH_VISITS // half + 1))
        launch(addresses, None)
        steps -= taken - int(progress[2])
    return steps if progress[1] else 0
