"""Padding that is data: which cell a position beyond an axis shows, and where a cell is shown.

Positions count from the first cell. No array holds the padding: kernels do this arithmetic,
which works on lanes.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from numbapool._geometry.grid import Axis, is_within
from numbapool._geometry.window import Span
from numbapool._jit.lanes import Lanes


def cycle(mode: str, cells: int) -> tuple[int, int]:
    """Return the period of an extended axis (0 if it has none) and where it turns back."""
    if mode == "reflect":
        return 2 * cells, 2 * cells - 1
    if mode == "mirror":
        return max(2 * cells - 2, 1), 2 * cells - 2
    return (cells if mode == "wrap" else 0), 0


class Copies(NamedTuple):
    """Neighbouring positions that show cells. There are none unless `start` is below `stop`."""

    start: Lanes
    stop: Lanes
    #: The cell at `start`, and what each further position adds to it.
    cell: Lanes
    way: Lanes


class Border(NamedTuple):
    """The data beyond one axis. It comes in *laps*: lap 0 is the array, and -1 lies before it."""

    cells: Lanes
    #: The positions of data on each side. Any beyond them are left out.
    before: Lanes
    after: Lanes
    #: 1 if they hold `cval`.
    constant: Lanes
    #: From `cycle`.
    period: Lanes
    turn: Lanes
    #: The length of a lap, and the range of those that show cells.
    lap: Lanes
    first_lap: Lanes
    stop_lap: Lanes
    #: In the laps -1 and 1, position `p` shows the cell ``below + way * p`` or ``above + way * p``.
    way: Lanes
    below: Lanes
    above: Lanes
    #: Only so many cells at each end have copies.
    reach: Lanes

    @classmethod
    @lru_cache(maxsize=1024)
    def of(cls, span: Span) -> Border:
        """Describe the border of an axis, which may have none."""
        cells, after = span.cells, span.after * (span.mode != "ignore")
        before = span.extended.cells - cells - after
        period, turn = cycle(span.mode, cells)
        if not period:
            lap, near = max(before, after, 1), (0, 0, cells - 1)
        elif turn:
            lap, near = period // 2, (-1, turn - period, turn)
        else:
            lap, near = period, (1, period, -period)
        laps = (-before // lap, 1 - -after // lap) if span.repeats_cells else (0, 1)
        reach = max(before, after) + (span.mode == "mirror") if period else 1
        constant = int(span.mode == "constant")
        return cls(cells, before, after, constant, period, turn, lap, *laps, *near, reach)

    @property
    def exists(self) -> bool:
        """Whether any position holds data but the cells. Only for plain numbers."""
        return bool(self.before or self.after)

    @property
    def is_near(self) -> bool:
        """Whether it has one short lap on each side at most. Only for plain numbers."""
        return bool(max(self.before, self.after) <= min(self.lap, self.cells))

    @property
    def repeats_cells(self) -> Lanes:
        """Whether any position beyond the array shows a cell."""
        return self.stop_lap - self.first_lap > 1

    @property
    def in_numpy(self) -> Border:
        """The same with NumPy's integers, which the methods for lanes need."""
        return Border(*np.array(self))

    @lru_cache(maxsize=1024)  # noqa: B019
    def extended(self, axis: Axis) -> Axis:
        """Return the axis whose cells include this border. Only for plain numbers."""
        cells, before = self.before + axis.cells + self.after, axis.before - self.before
        stop = (axis.windows - 1) * axis.stride + axis.extent - before
        return axis._replace(
            cells=cells,
            before=before,
            overhangs=int(axis.overhangs and (before > 0 or stop > cells)),
            counted_from=axis.counted_from + self.before,
            counted_to=axis.counted_to + self.before,
        )

    def holds_data(self, position: Lanes) -> Lanes:
        """Tell whether a position is not left out."""
        return is_within(position + self.before, self.before + self.cells + self.after)

    def holds_cval(self, position: Lanes) -> Lanes:
        """Tell whether a position that holds data shows no cell."""
        return (self.constant != 0) & ~is_within(position, self.cells)

    def source(self, position: Lanes) -> tuple[Lanes, Lanes]:
        """Return the cell that a position shows, and which way the next ones move: 1, -1 or 0."""
        cells, period = self.cells, self.period
        # Lanes divide only numbers that are not negative.
        rest = np.where(position < 0, ~position, position) % np.maximum(period, 1)
        phase = np.where(position < 0, period - 1 - rest, rest)
        nearest, forward = np.minimum(np.maximum(position, 0), cells - 1), phase < cells
        return (
            np.where(period == 0, nearest, np.where(forward, phase, self.turn - phase)),
            np.where(period == 0, (nearest == position).astype(np.int64), np.where(forward, 1, -1)),
        )

    def near_source(self, position: Lanes) -> Lanes:
        """Return that cell without a division, for a position in the laps from -1 to 1."""
        beyond = np.where(position < 0, self.below, self.above) + self.way * position
        return np.where(is_within(position, self.cells), position, beyond)

    def safe_source(self, position: Lanes) -> Lanes:
        """Do the same, but return some cell for any position, so that it can be loaded."""
        return np.minimum(np.maximum(self.near_source(position), 0), self.cells - 1)

    def laps_with(self, first: Lanes, count: int) -> tuple[Lanes, Lanes]:
        """Return a range of laps that holds every copy of some neighbouring cells."""
        low, high, wraps = first < self.reach, first + count > self.cells - self.reach, self.way > 0
        return (
            np.where(np.where(wraps, high, low), self.first_lap, 0),
            np.where(np.where(wraps, low, high), self.stop_lap, 1),
        )

    def copies(self, lap: Lanes, first: Lanes, count: int) -> Copies:
        """Find some neighbouring cells in a lap."""
        lap, spare = lap.astype(self.cells.dtype), self.cells - self.lap
        low = np.maximum(lap * self.lap + np.where(lap > 0, spare, 0), -self.before)
        high = (lap + 1) * self.lap + np.where(lap >= 0, spare, 0)
        high = np.minimum(high, self.cells + self.after)
        way = np.where((lap & 1) != 0, self.way, 1)
        # Where the lap would show cell 0.
        origin = np.where(way < 0, self.turn + (lap - 1) * self.lap, lap * self.lap)
        start = np.where(way < 0, origin - first - (count - 1), origin + first)
        start, stop = np.maximum(start, low), np.minimum(start + count, high)
        edge = np.where(lap < 0, 0, self.cells - 1)
        has_edge = (edge >= first) & (edge < first + count)
        return Copies(
            np.where(way == 0, low, start),
            np.where(way == 0, np.where(has_edge, high, low), stop),
            np.where(way == 0, edge, way * (start - origin)),
            way,
        )


#: None stands for a number that a kernel is passed at run time.
UNKNOWN_BORDER = Border(*[None] * len(Border._fields))


@lru_cache(maxsize=1024)
def no_border(cells: int) -> Border:
    """Return the border of an axis whose padding is ignored."""
    return Border.of(Span(cells, cells))
