"""Loads the keys under some taps, stores results, and launches the kernels that do so."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numbapool._arrays.operand import Extent, Launch
from numbapool._jit.lanes import Lanes
from numbapool._kernels.broadcast import element_of, for_each_source
from numbapool._kernels.neighbourhoods.frame import Job, Neighbourhood, Place, Reader
from numbapool.cuda.runtime import driver, transfer
from numbapool.cuda.runtime.memory import gather, scatter

#: Cells and `cval` are passed as numbers.
_NUMBER = np.dtype(np.int64)


def keys_at(reader: Reader, job: Job, elements: Lanes) -> tuple[Lanes, Lanes]:
    """Return the keys of some cells, and which are absent."""
    broadcasts = for_each_source(job.frame.broadcast, len(job.sources))
    sources = zip(job.sources, reader.source_dtypes, broadcasts, strict=True)
    return reader.formula.lift(
        [gather(array, dtype, element_of(own, elements)) for array, dtype, own in sources]
    )


def keys_under(reader: Reader, job: Job, place: Place) -> tuple[Lanes, Lanes]:
    """Do the same for some taps."""
    key, absent = keys_at(reader, job, place.element)
    if reader.reach != "none":
        pairs = zip(reader.formula.lift_cval(job.settings), (key, absent), strict=True)
        key, absent = (np.where(place.is_cval, *pair) for pair in pairs)
    return key, absent | ~place.is_data


def store(job: Job, elements: Lanes, results: Sequence[Lanes], wanted: Lanes) -> None:
    """Store what a formula has finished."""
    for array, values in zip(job.targets, results, strict=True):
        scatter(array, elements, values, wanted)


def launcher(
    own: Neighbourhood,
    device: int,
    kernel: tuple[Any, Any],
    count: int,
    numbers: tuple[Any, Any],
    team: driver.Team | None = None,
    bounds: tuple[int, int] | None = None,
    arrays: Sequence[Extent] = (),
    tables: Sequence[NDArray[Any]] = (),
    shared: Sequence[tuple[int, Extent]] = (),
) -> Launch:
    """Return a launch of a kernel, whose variant has a `reader`.

    `numbers` are those after the job's: as they are baked, and as they are. The launch takes the
    job's arrays and more `arrays`. The kernel also gets `tables`, and where `shared` ones start.
    """
    resident = transfer.Resident(tables, device) if tables else None
    extents = [*own.task.extents, *arrays, *((one.size, one.dtype) for one in tables)]
    run = driver.launcher(
        driver.Source(*kernel, _NUMBER, bounds),
        device,
        count,
        own.task.parameter,
        own.numbers(kernel[1].reader, *numbers),
        [*extents, *(extent for _, extent in shared)],
        team,
    )
    if not (resident or shared):
        return run
    starts = [start for start, _ in shared]
    return lambda addresses, stream: run(
        [*addresses, *(resident.addresses(stream) if resident else ()), *starts], stream
    )
