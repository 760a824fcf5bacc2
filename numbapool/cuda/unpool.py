"""Max unpooling and its gradient on a GPU.

Each entry first bids for its cell with its own number, and the highest bid stays.
That maximum of integers is the same in whatever order threads run, so the last
of equal indices wins every time.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from numbapool import _variant
from numbapool._divider import UNKNOWN_DIVIDER, Divider, split_up
from numbapool._elements import Element
from numbapool._lanes import Lanes
from numbapool._operand import Launch
from numbapool._placing import Placing
from numbapool._trees import bind, leaves
from numbapool.cuda import driver, transfer
from numbapool.cuda.memory import gather, raise_to, scatter
from numbapool.cuda.sweep import LANES, strip_of, strips_in, sweep_kernel


class Kind(NamedTuple):
    """What tells one unpooling kernel from another."""

    step: Literal["bid", "place", "fetch"]
    #: None where the step does not depend on it.
    bits: Any
    indices: Element | None
    index: np.dtype[Any]  # type: ignore[assignment]


class _Sizes(NamedTuple):
    outer: Lanes
    cells: Divider
    entries: Divider
    inner: Divider


_BLANK = _Sizes(None, *[UNKNOWN_DIVIDER] * 3)


def unpool_kernel(kind: Kind, capability: driver.Capability) -> Callable[..., None]:
    """Return the kernel for one step: over the entries, or to `place` them, over the cells."""

    def step(arrays: Any, numbers: Any, item: Lanes) -> None:
        (source, indices, target, bids), sizes = arrays, bind(_BLANK, numbers, kind.index)
        own, other = (sizes.cells, sizes.entries)[:: 1 if kind.step == "place" else -1]
        places = strip_of(item.astype(kind.index))
        plane, number, channel = split_up(places, (own, sizes.inner))
        exists = plane < sizes.outer
        if kind.indices is None:
            partner = gather(bids, kind.index, places, exists) - 1
        else:
            partner = gather(indices, kind.indices.stored, places, exists).astype(np.int64)
        named = exists & (partner >= 0) & (partner < other.divisor)
        there = np.where(exists, plane, 0) * other.divisor + np.where(named, partner, 0).astype(
            kind.index
        )
        there = there * sizes.inner.divisor + channel
        if kind.step == "bid":
            raise_to(bids, there, number + 1, named)
            return
        if kind.step == "fetch":
            named = gather(bids, kind.index, there, named) == number + 1
        scatter(target, places, gather(source, kind.bits, there, named), exists)

    return sweep_kernel(step, capability)


def prepare_unpool(task: Placing, device: int) -> tuple[np.dtype[Any], Launch]:
    """Return the dtype of the bids, and a function of the arrays' addresses."""
    cells, entries = (task.outer * count * task.inner for count in (task.cells, task.entries))
    largest = max(cells, entries) + driver.WARP * LANES
    index = np.dtype(np.int32 if largest < _variant.NARROW_BELOW else np.int64)
    numbers = leaves(_Sizes(task.outer, *map(Divider.of, (task.cells, task.entries, task.inner))))

    def launcher(kind: Kind, count: int) -> Launch:
        source = driver.Source(unpool_kernel, kind, 4, index, len(numbers))
        return driver.launcher(source, device, strips_in(count), 0.0, numbers, task.extents(index))

    bid = launcher(Kind("bid", None, task.indices, index), entries)
    move = (
        launcher(Kind("fetch", task.bits, task.indices, index), entries)
        if task.backward
        else launcher(Kind("place", task.bits, None, index), cells)
    )

    def launch(addresses: Sequence[int], stream: int) -> None:
        transfer.clear(addresses[3], cells * index.itemsize, device, stream)
        bid(addresses, stream)
        move(addresses, stream)

    return index, launch
