"""Max unpooling and its gradient on a GPU.

Each entry first bids for its cell with its own position plus one, and the highest bid stays.
That maximum of integers is the same in whatever order threads run, so the last
of equal indices wins every time.

A block keeps the bids for a *band* of cells in shared memory. That is a few planes or a part
of one, and the block reads all their indices. If a plane has too many for that, the whole array
is one band, whose bids are in global memory, and each step is a launch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numba import cuda

from numbapool._arrays.operand import Launch
from numbapool._geometry.grid import ceil_divide
from numbapool._jit.lanes import Lanes
from numbapool._kernels.divider import UNKNOWN_DIVIDER, Divider
from numbapool._kernels.task import index_dtype
from numbapool._kernels.trees import bind, leaves
from numbapool._kernels.unpool import UnpoolTask
from numbapool.cuda.runtime import driver, transfer
from numbapool.cuda.runtime.instructions import inliner_for
from numbapool.cuda.runtime.memory import Access, gather, raise_to, scatter
from numbapool.cuda.runtime.sweep import LANES, strip_of, strips_in, sweep_kernel

#: The shared memory and the threads of a block that takes a band.
BAND_BYTES, _THREADS = driver.MOST_SHARED_BYTES, 256
#: With more indices to read for each of its cells, a band costs more than bids in global memory.
MOST_READS = 3
_SHARED = Access(1, False)


class Kind(NamedTuple):
    """What tells one unpooling kernel from another."""

    step: Literal["bid", "place", "fetch"]
    #: The dtype of the values, and the `DType` of the indices. Each is None if it is not read.
    bits: Any
    indices: Any
    index: np.dtype[Any]  # type: ignore[assignment]
    #: Whether bids are in shared memory. Then the kernel bids before it takes its own step.
    shared: bool
    #: Their dtype.
    bids: np.dtype[Any]


class _Arrays(NamedTuple):
    source: Any
    indices: Any
    target: Any
    bids: Any


class _Sizes(NamedTuple):
    outer: Lanes
    #: The elements in a plane, with their channels.
    cells: Divider
    entries: Divider
    inner: Divider
    #: One more than the highest index.
    limit: Lanes
    #: A stack is the cells of one or more planes, which are cut into parts of a band each.
    stack: Lanes
    parts: Divider
    band: Lanes


_BLANK = _Sizes(
    None, UNKNOWN_DIVIDER, UNKNOWN_DIVIDER, UNKNOWN_DIVIDER, None, None, UNKNOWN_DIVIDER, None
)


class _Band(NamedTuple):
    """Where some cells start and stop, and the entries that can name them."""

    sizes: _Sizes
    cells: tuple[Lanes, Lanes]
    entries: tuple[Lanes, Lanes]


def _strip(span: tuple[Lanes, Lanes], item: Lanes) -> tuple[Lanes, Lanes]:
    """Return a thread's positions in a span, and which of them exist."""
    places = span[0] + strip_of(item.astype(span[0].dtype))
    return places, places < span[1]


def _follow(kind: Kind, arrays: _Arrays, band: _Band, item: Lanes) -> tuple[Lanes, ...]:
    """Return some entries, their cells, whether those are in the band, and whether they are named.

    An entry without a cell is given its channel's first, so that it too lies in one band.
    """
    sizes, (entries, exists) = band.sizes, _strip(band.entries, item)
    index = gather(arrays.indices, kind.indices.stored, entries, exists).astype(np.int64)
    named = (index >= 0) & (index < sizes.limit)
    plane, within = sizes.entries.divide(np.where(exists, entries, 0))
    row = np.where(named, index, 0).astype(kind.index) * sizes.inner.divisor
    cells = plane * sizes.cells.divisor + row + sizes.inner.divide(within)[1]
    return entries, cells, exists & (cells >= band.cells[0]) & (cells < band.cells[1]), named


def _highest(kind: Kind, arrays: _Arrays, band: _Band, cells: Lanes, wanted: Lanes) -> Lanes:
    """Return the entry that has won each `wanted` cell, or -1."""
    if not kind.shared:
        return gather(arrays.bids, kind.bids, cells, wanted).astype(kind.index) - 1
    places = np.where(wanted, cells - band.cells[0], 0)
    return np.where(wanted, _SHARED.peek(arrays.bids, kind.index, np.int32(0), places), 0) - 1


def _bid(kind: Kind, arrays: _Arrays, band: _Band, item: Lanes) -> None:
    entries, cells, inside, named = _follow(kind, arrays, band, item)
    bids = (entries + 1).astype(kind.bids)
    raise_to(arrays.bids, cells - band.cells[0], bids, inside & named, kind.shared)


def _place(kind: Kind, arrays: _Arrays, band: _Band, item: Lanes) -> None:
    cells, exists = _strip(band.cells, item)
    winners = _highest(kind, arrays, band, cells, exists)
    scatter(arrays.target, cells, gather(arrays.source, kind.bits, winners, winners >= 0), exists)


def _fetch(kind: Kind, arrays: _Arrays, band: _Band, item: Lanes) -> None:
    entries, cells, inside, named = _follow(kind, arrays, band, item)
    won = _highest(kind, arrays, band, cells, inside & named) == entries
    scatter(arrays.target, entries, gather(arrays.source, kind.bits, cells, won), inside)


_STEPS = {"bid": _bid, "place": _place, "fetch": _fetch}


def _band(kind: Kind, numbers: Any, number: Lanes) -> _Band:
    sizes = bind(_BLANK, numbers, kind.index)
    stack, part = sizes.parts.divide(number.astype(kind.index))
    first = stack * sizes.stack + part * sizes.band
    left = np.minimum(sizes.stack - part * sizes.band, sizes.outer * sizes.cells.divisor - first)
    stop = first + np.minimum(sizes.band, left)
    planes = sizes.cells.divide(first)[0], sizes.cells.divide(stop - 1)[0] + 1
    low, high = (plane * sizes.entries.divisor for plane in planes)
    return _Band(sizes, (first, stop), (low, high))


def step_kernel(kind: Kind, capability: driver.Capability) -> Callable[..., None]:
    """Return the kernel for one step over the whole array."""

    def step(arrays: Any, numbers: Any, item: Lanes) -> None:
        only_band = _band(kind, numbers, item * 0)
        _STEPS[kind.step](kind, _Arrays(*arrays), only_band, item)

    return sweep_kernel(step, capability)


def band_kernel(kind: Kind, capability: driver.Capability) -> Callable[..., None]:
    """Return the kernel that takes every step, for a band at a time."""
    inline = inliner_for(capability)

    @inline
    def open_band(numbers: Any, number: Lanes) -> tuple[_Band, Lanes, Lanes, Lanes]:
        """Also return the items of each step."""
        band = _band(kind, numbers, number)
        cells, entries = (strips_in(stop - first) for first, stop in (band.cells, band.entries))
        return band, cells, entries, cells if kind.step == "place" else entries

    @inline
    def clear(arrays: Any, band: _Band, item: Lanes) -> None:
        cells, exists = _strip(band.cells, item)
        places, no_bid = cells - band.cells[0], cells * 0
        _SHARED.poke(_Arrays(*arrays).bids, np.int32(0), places, no_bid, exists)

    @inline
    def bid(arrays: Any, band: _Band, item: Lanes) -> None:
        _bid(kind, _Arrays(*arrays), band, item)

    @inline
    def move(arrays: Any, band: _Band, item: Lanes) -> None:
        _STEPS[kind.step](kind, _Arrays(*arrays), band, item)

    def unpool_bands(arrays: Any, bands: int, parameter: float, numbers: Any) -> None:
        """Clear a band's bids, let the entries of its planes bid, and move the winners."""
        for number in range(cuda.blockIdx.x, bands, cuda.gridDim.x):
            band, clearing, bidding, moving = open_band(numbers, number)
            for item in range(cuda.threadIdx.x, clearing, cuda.blockDim.x):
                clear(arrays, band, item)
            cuda.syncthreads()
            for item in range(cuda.threadIdx.x, bidding, cuda.blockDim.x):
                bid(arrays, band, item)
            cuda.syncthreads()
            for item in range(cuda.threadIdx.x, moving, cuda.blockDim.x):
                move(arrays, band, item)
            cuda.syncthreads()

    return unpool_bands


def _sizes(task: UnpoolTask, most: int) -> tuple[_Sizes, bool]:
    """Cut the cells into bands no larger than `most`, if that pays, and say whether it does."""
    cells, entries = task.cells * task.inner, task.entries * task.inner
    planes, parts = max(most // cells, 1), ceil_divide(cells, most)
    # A gradient reads each index to bid, and again to fetch.
    shared = parts * entries * (2 if task.backward else 1) <= MOST_READS * cells
    if not shared:
        planes, parts = task.outer, 1
    stack, dividers = planes * cells, map(Divider.of, (cells, entries, task.inner))
    cuts = stack, Divider.of(parts), ceil_divide(stack, parts)
    return _Sizes._make([task.outer, *dividers, task.cells, *cuts]), shared


def prepare(task: UnpoolTask, device: int) -> tuple[np.dtype[Any] | None, Launch]:
    """Return the dtype of the bids if they need an array, and a function of the addresses."""
    cells, entries = (task.outer * count * task.inner for count in (task.cells, task.entries))
    index = index_dtype(max(cells, entries) + driver.WARP * LANES)
    sizes, shared = _sizes(task, BAND_BYTES // index.itemsize)
    bids = index if shared else index_dtype(entries + 1)
    numbers, extents = leaves(sizes), [*task.extents(None)[:3], (sizes.band, bids)]
    step: Literal["fetch", "place"] = "fetch" if task.backward else "place"
    moving = Kind(step, task.bits, task.indices, index, shared, bids)

    def launcher(kind: Kind, count: int, team: driver.Team | None = None) -> Launch:
        source = driver.Source(band_kernel if team else step_kernel, kind, index)
        return driver.launcher(source, device, count, 0.0, numbers, extents, team)

    if shared:
        team = driver.Team(_THREADS, sizes.band * index.itemsize, 1)
        run = launcher(moving, ceil_divide(cells, sizes.stack) * sizes.parts.divisor, team)
        return None, lambda addresses, stream: run([*addresses[:3], 0], stream)
    bid = launcher(moving._replace(step="bid", bits=None), strips_in(entries))
    last = moving if task.backward else moving._replace(indices=None)
    move = launcher(last, strips_in(entries if task.backward else cells))

    def launch(addresses: Sequence[int], stream: int) -> None:
        transfer.clear(addresses[3], cells * bids.itemsize, device, stream)
        bid(addresses, stream)
        move(addresses, stream)

    return bids, launch
