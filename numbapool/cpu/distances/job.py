"""What the kernels of both kinds of pass are given, and how they store what they found."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from numbapool._formulas.nearest import Scalars
from numbapool._jit.lanes import Lanes, either
from numbapool._kernels.distances import Variant
from numbapool.cpu.runtime import driver
from numbapool.cpu.runtime.instructions import REGISTER_BYTES, keep_loops_as_written
from numbapool.cpu.runtime.memory import PREFETCH_DISTANCE, gather, load, store


class Job(NamedTuple):
    """A `Stage`, with its arrays."""

    cells: Any
    states: Any
    results: Any
    count: Lanes
    length: Lanes
    scalars: Scalars


def lanes_of(variant: Variant) -> int:
    """Return how many sums a register holds."""
    return REGISTER_BYTES // variant.formula.work.itemsize


def unpacked(
    variant: Variant, packet: Any, band: Lanes = None, scratch: int = 0, numbers: int = 0
) -> tuple[Job, Sequence[Lanes], Sequence[Lanes]]:
    """Return the job, and so many arrays of a band's scratch and more numbers."""
    own, scalars = 2 + len(variant.formula.stored), 2 + len(Scalars._fields)
    addresses, _, given = driver.unpack(packet, own + scratch, scalars + numbers, band, scratch)
    keep_loops_as_written(given[0])
    cells, states, *results = addresses[:own]
    job = Job(cells, states, tuple(results), given[0], given[1], Scalars(*given[2:scalars]))
    return job, addresses[own:], given[scalars:]


def store_found(
    variant: Variant,
    job: Job,
    start: Lanes,
    used: Lanes,
    stop: Lanes,
    found: tuple[Lanes, Lanes, Lanes],
    lead: Lanes = None,
) -> None:
    """Store the results for the first `used` lanes, and anything for others before `stop`.

    The memory that is `lead` cells further on is asked for.
    """
    lane = np.arange(lanes_of(variant))

    def ahead(dtype: np.dtype[Any]) -> Lanes:
        return PREFETCH_DISTANCE if lead is None else lead * dtype.itemsize

    def cells_at(offset: Lanes) -> Lanes:
        own = load(job.cells, variant.cells, job.count, start, len(lane), ahead(variant.cells))
        offset = np.where(lane < used, offset, -lane)
        moved = np.any((offset != 0) & (lane < used))
        return either(
            ~moved, lambda: own, lambda: gather(job.cells, variant.cells, start + lane + offset)
        )

    results = variant.formula.results(
        job.scalars, *found, lambda: start % job.scalars.plane + lane, cells_at
    )
    for array, values in zip(job.results, results, strict=True):
        store(array, stop, start, values, ahead(values.dtype))
