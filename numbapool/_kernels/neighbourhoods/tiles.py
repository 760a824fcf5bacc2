"""Cuts the windows into tiles, in whose cells a tap is a fixed distance from a window's first.

A tile takes only windows whose taps interleave, so dilation leaves no trace in its cells.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numbapool._geometry.grid import ceil_divide, offset_of, position_of
from numbapool._jit.lanes import Lanes
from numbapool._kernels.neighbourhoods.frame import Frame, Line


class Cut(NamedTuple):
    """The tiles along one axis."""

    #: The windows in a tile, how many windows apart they are, and how many of its cells.
    length: Lanes
    apart: Lanes
    step: Lanes
    #: The cells in a tile, which are a dilation apart.
    cells: Lanes
    tiles: Lanes

    @classmethod
    def of(cls, line: Line, length: Any) -> Cut:
        """Cut an axis. `length` may be an array of lengths to choose from."""
        common = math.gcd(line.stride, line.dilation)
        apart, step = min(line.dilation // common, line.windows), line.stride // common
        tiles = apart * ceil_divide(ceil_divide(line.windows, apart), length)
        return cls(length, apart, step, (length - 1) * step + line.taps, tiles)


UNKNOWN_CUT = Cut(None, None, None, None, None)


class Tile(NamedTuple):
    """Some windows. The tuples have an entry for each of the three axes."""

    plane: Lanes
    #: Its first channel.
    channel: Lanes
    #: Its first window, where that starts, and how many windows it has.
    first: tuple[Lanes, ...]
    starts: tuple[Lanes, ...]
    counts: tuple[Lanes, ...]

    @classmethod
    def at(cls, frame: Frame, cuts: Sequence[Cut], number: Lanes, channels: Lanes = 1) -> Tile:
        """Find a tile that has so many channels."""
        shape = None, *(cut.tiles for cut in cuts), ceil_divide(frame.inner, channels)
        plane, *along, group = position_of(shape, number.astype(frame.inner.dtype))
        first, starts, counts = [], [], []
        for line, cut, at in zip(frame.lines, cuts, along, strict=True):
            window = at % cut.apart + at // cut.apart * cut.length * cut.apart
            left = ceil_divide(np.maximum(line.windows - window, 0), cut.apart)
            first.append(window)
            start = line.start(window)
            skipped = np.minimum(line.taps_before(start, -line.border.before), line.spare)
            starts.append(start + skipped * line.dilation)
            counts.append(np.minimum(left, cut.length))
        return cls(plane, group * channels, tuple(first), tuple(starts), tuple(counts))

    def windows(self, cuts: Sequence[Cut], steps: Sequence[Lanes]) -> list[Lanes]:
        """Return the window that is some steps into the tile, along each axis."""
        along = zip(self.first, cuts, steps, strict=True)
        return [first + step * cut.apart for first, cut, step in along]

    def target(self, frame: Frame, cuts: Sequence[Cut], steps: Sequence[Lanes]) -> Lanes:
        """Return the element of that window's result."""
        return offset_of(frame.window_shape, (self.plane, *self.windows(cuts, steps), self.channel))


def count_tiles(frame: Frame, cuts: Sequence[Cut], channels: Any = 1) -> Any:
    """Return how many tiles there are."""
    start = frame.outer * ceil_divide(frame.inner, channels)
    return math.prod((cut.tiles for cut in cuts), start=start)


@lru_cache(maxsize=1024)
def lengths_to_try(count: int, growth: float) -> NDArray[np.int64]:
    """Return lengths that share out some things evenly, each about so many times the last."""
    wanted = np.geomspace(1, count, math.ceil(math.log(count, growth)) + 1).round().astype(np.int64)
    lengths = np.unique(ceil_divide(count, ceil_divide(count, wanted)))
    lengths.flags.writeable = False
    return lengths


def cheapest(options: Sequence[NDArray[np.int64]], cost: Callable[..., Any]) -> list[int]:
    """Choose one of each of some options. `cost` rates all choices at once, given floats."""
    costs = cost(*np.ix_(*(one.astype(np.float64) for one in options)))
    best = np.unravel_index(np.argmin(costs), costs.shape)
    return [int(one[at]) for one, at in zip(options, best, strict=True)]
