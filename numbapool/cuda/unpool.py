"""Max unpooling and its gradient on a GPU.

Each entry first bids for its cell with its own position, and the highest bid stays.
That maximum of integers is the same in whatever order threads run, so the last
of equal indices wins every time.

Where planes are small, a block keeps the bids for a *band* of cells in shared memory, and
reads all the indices of the planes that it touches. Otherwise the whole array is one band,
whose bids are in global memory, and each step is a launch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numba import cuda

from numbapool import _variant
from numbapool._divider import UNKNOWN_DIVIDER, Divider
from numbapool._elements import Element
from numbapool._grid import ceil_divide
from numbapool._lanes import Lanes
from numbapool._operand import Launch
from numbapool._placing import Placing
from numbapool._trees import bind, leaves
from numbapool.cuda import driver, transfer
from numbapool.cuda.instructions import inliner_for
from numbapool.cuda.memory import Access, gather, raise_to, scatter
from numbapool.cuda.sweep import LANES, strip_of, strips_in, sweep_kernel

#: The shared memory and the threads of a block that takes a band.
BAND_BYTES, _THREADS = 48 * 1024, 256
#: With more indices to read for each of its cells, a band costs more than bids in global memory.
MOST_READS = 3
_SHARED = Access(1, False)


class Kind(NamedTuple):
    """What tells one unpooling kernel from another."""

    step: Literal["bid", "place", "fetch"]
    bits: np.dtype[Any]
    indices: Element
    index: np.dtype[Any]  # type: ignore[assignment]
    #: Whether bids are in shared memory. Then the kernel bids before it takes its own step.
    shared: bool


class _Sizes(NamedTuple):
    outer: Lanes
    #: The elements in a plane, with their channels.
    cells: Divider
    entries: Divider
    inner: Divider
    #: One more than the highest index.
    limit: Lanes
    band: Lanes


_BLANK = _Sizes(None, UNKNOWN_DIVIDER, UNKNOWN_DIVIDER, UNKNOWN_DIVIDER, None, None)


class _Band(NamedTuple):
    """Where some cells start and stop, and the entries that can name them."""

    sizes: _Sizes
    cells: tuple[Lanes, Lanes]
    entries: tuple[Lanes, Lanes]


def _strip(span: tuple[Lanes, Lanes], item: Lanes) -> tuple[Lanes, Lanes]:
    """Return a thread's positions in a span, and which of them exist."""
    places = span[0] + strip_of(item.astype(span[0].dtype))
    return places, places < span[1]


def _follow(kind: Kind, arrays: Any, band: _Band, item: Lanes) -> tuple[Lanes, ...]:
    """Return some entries, their cells, whether those are in the band, and whether they are named.

    An entry without a cell is given the first of its plane, so that it too lies in one band.
    """
    sizes, (entries, exists) = band.sizes, _strip(band.entries, item)
    index = gather(arrays[1], kind.indices.stored, entries, exists).astype(np.int64)
    named = (index >= 0) & (index < sizes.limit)
    plane, within = sizes.entries.divide(np.where(exists, entries, 0))
    row = np.where(named, index, 0).astype(kind.index) * sizes.inner.divisor
    cells = plane * sizes.cells.divisor + row + sizes.inner.divide(within)[1]
    return entries, cells, exists & (cells >= band.cells[0]) & (cells < band.cells[1]), named


def _highest(kind: Kind, arrays: Any, band: _Band, cells: Lanes, wanted: Lanes) -> Lanes:
    """Return the entry that has won each `wanted` cell, or -1."""
    if not kind.shared:
        return gather(arrays[3], kind.index, cells, wanted) - 1
    places = np.where(wanted, cells - band.cells[0], 0)
    return np.where(wanted, _SHARED.peek(arrays[3], kind.index, np.int32(0), places), 0) - 1


def _bid(kind: Kind, arrays: Any, band: _Band, item: Lanes) -> None:
    entries, cells, inside, named = _follow(kind, arrays, band, item)
    raise_to(arrays[3], cells - band.cells[0], entries + 1, inside & named, kind.shared)


def _place(kind: Kind, arrays: Any, band: _Band, item: Lanes) -> None:
    cells, exists = _strip(band.cells, item)
    winners = _highest(kind, arrays, band, cells, exists)
    scatter(arrays[2], cells, gather(arrays[0], kind.bits, winners, winners >= 0), exists)


def _fetch(kind: Kind, arrays: Any, band: _Band, item: Lanes) -> None:
    entries, cells, inside, named = _follow(kind, arrays, band, item)
    won = _highest(kind, arrays, band, cells, inside & named) == entries
    scatter(arrays[2], entries, gather(arrays[0], kind.bits, cells, won), inside)


_STEPS = {"bid": _bid, "place": _place, "fetch": _fetch}


def _band(kind: Kind, numbers: Any, number: Lanes) -> _Band:
    sizes = bind(_BLANK, numbers, kind.index)
    first = number.astype(kind.index) * sizes.band
    stop = first + np.minimum(sizes.band, sizes.outer * sizes.cells.divisor - first)
    planes = sizes.cells.divide(first)[0], sizes.cells.divide(stop - 1)[0] + 1
    low, high = (plane * sizes.entries.divisor for plane in planes)
    return _Band(sizes, (first, stop), (low, high))


def step_kernel(kind: Kind, capability: driver.Capability) -> Callable[..., None]:
    """Return the kernel for one step over the whole array."""

    def step(arrays: Any, numbers: Any, item: Lanes) -> None:
        _STEPS[kind.step](kind, arrays, _band(kind, numbers, item * 0), item)

    return sweep_kernel(step, capability)


def band_kernel(kind: Kind, capability: driver.Capability) -> Callable[..., None]:
    """Return the kernel that takes every step, for a band at a time."""
    inline = inliner_for(capability)

    @inline
    def open_band(numbers: Any, number: Lanes) -> tuple[_Band, Lanes, Lanes, Lanes]:
        """Also return the items of each step."""
        band = _band(kind, numbers, number)
        cells, entries = (strips_in(stop - first) for first, stop in band[1:])
        return band, cells, entries, cells if kind.step == "place" else entries

    @inline
    def clear(arrays: Any, band: _Band, item: Lanes) -> None:
        cells, exists = _strip(band.cells, item)
        _SHARED.poke(arrays[3], np.int32(0), cells - band.cells[0], cells * 0, exists)

    @inline
    def bid(arrays: Any, band: _Band, item: Lanes) -> None:
        _bid(kind, arrays, band, item)

    @inline
    def move(arrays: Any, band: _Band, item: Lanes) -> None:
        _STEPS[kind.step](kind, arrays, band, item)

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


def _cells_in_band(task: Placing, most: int) -> int | None:
    """Return the size of a band that is some planes or an equal part of one, if bands pay."""
    plane = task.cells * task.inner
    band = ceil_divide(plane * max(most // plane, 1), ceil_divide(plane, most))
    # A gradient reads each index to bid, and again to fetch.
    reads = ceil_divide(band, plane) * task.entries * task.inner * (2 if task.backward else 1)
    return int(band) if reads <= MOST_READS * band else None


def prepare_unpool(task: Placing, device: int) -> tuple[np.dtype[Any] | None, Launch]:
    """Return the dtype of the bids if they need an array, and a function of the addresses."""
    planes = [count * task.inner for count in (task.cells, task.entries)]
    cells, entries = (task.outer * plane for plane in planes)
    largest = max(cells, entries) + driver.WARP * LANES
    index = np.dtype(np.int32 if largest < _variant.NARROW_BELOW else np.int64)
    band = _cells_in_band(task, BAND_BYTES // index.itemsize)
    in_cells, in_entries, inner = map(Divider.of, (*planes, task.inner))
    numbers = leaves(_Sizes(task.outer, in_cells, in_entries, inner, task.cells, band or cells))
    extents = [*task.extents(None)[:3], (band or cells, index)]
    moving = Kind("fetch" if task.backward else "place", task.bits, task.indices, index, bool(band))

    def launcher(kind: Kind, count: int, team: driver.Team | None = None) -> Launch:
        source = driver.Source(band_kernel if team else step_kernel, kind, 4, index, len(numbers))
        return driver.launcher(source, device, count, 0.0, numbers, extents, team)

    if band:
        team = driver.Team(_THREADS, band * index.itemsize, 1)
        run = launcher(moving, ceil_divide(cells, band), team)
        return None, lambda addresses, stream: run([*addresses[:3], 0], stream)
    bid = launcher(moving._replace(step="bid"), strips_in(entries))
    move = launcher(moving, strips_in(entries if task.backward else cells))

    def launch(addresses: Sequence[int], stream: int) -> None:
        transfer.clear(addresses[3], cells * index.itemsize, device, stream)
        bid(addresses, stream)
        move(addresses, stream)

    return index, launch
