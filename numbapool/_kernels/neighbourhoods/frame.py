"""The windows of a statistic, and how a kernel finds the cell under a tap."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from numbapool._base.memo import cached_property
from numbapool._formulas.order.statistics import Settings, Statistic
from numbapool._geometry.border import UNKNOWN_BORDER, Border, no_border
from numbapool._geometry.grid import Axis, ceil_divide, is_within, taps_between
from numbapool._geometry.pitches import UNKNOWN_PITCHES, Pitches
from numbapool._jit.lanes import Lanes
from numbapool._kernels.broadcast import Broadcast, baked_broadcast
from numbapool._kernels.task import Task
from numbapool._kernels.trees import bind, leaves, unbaked

#: How far the padding that is data reaches: there is none, it `is_near`, or it is wider.
Reach = Literal["none", "near", "far"]


class Line(NamedTuple):
    """The windows along one axis, without the taps that never hold data."""

    windows: Lanes
    taps: Lanes
    stride: Lanes
    dilation: Lanes
    before: Lanes
    #: As in an `Axis`.
    tap_weight: Lanes
    cell_weight: Lanes
    #: The range of the windows whose taps all hold data.
    first_whole: Lanes
    stop_whole: Lanes
    border: Border
    #: If not 0, a window has so many taps more. Those that are used are the ones that hold data.
    spare: Lanes = 0

    def start(self, window: Lanes) -> Lanes:
        """Return the position of a window's first tap."""
        return window * self.stride - self.before

    def taps_before(self, start: Lanes, position: Lanes) -> Lanes:
        """Return how many taps lie from a start up to a position, were there no end to them."""
        return ceil_divide(np.maximum(position - start, 0), self.dilation)

    def within(self, low: int, high: int) -> tuple[int, int]:
        """Return the range of windows that lie within some positions. Only for plain numbers."""
        first = min(ceil_divide(max(low + self.before, 0), self.stride), self.windows)
        stop = (high - 1 + self.before - (self.taps - 1) * self.dilation) // self.stride + 1
        return first, max(min(stop, self.windows), first)

    def source(self, position: Lanes, reach: Reach) -> tuple[Lanes, Lanes, Lanes]:
        """Return the cell that a position shows, and whether it holds data, and `cval`."""
        border = self.border
        if reach == "none":
            return position, is_within(position, border.cells), np.False_
        cell = border.near_source(position) if reach == "near" else border.source(position)[0]
        return cell, border.holds_data(position), border.holds_cval(position)


class Place(NamedTuple):
    """Where some taps lie. Only one that holds data but not `cval` is at an `element`."""

    element: Lanes
    is_data: Lanes
    is_cval: Lanes


class Frame(NamedTuple):
    """The geometry of a launch."""

    outer: Lanes
    lines: tuple[Line, ...]
    inner: Lanes
    #: What the taps that were left out add to every label.
    first_label: Lanes
    broadcast: Broadcast
    pitches: Pitches

    @property
    def cell_shape(self) -> tuple[Lanes, ...]:
        """The five lengths of the input."""
        return self.outer, *(line.border.cells for line in self.lines), self.inner

    @property
    def window_shape(self) -> tuple[Lanes, ...]:
        """The five lengths of the result."""
        return self.outer, *(line.windows for line in self.lines), self.inner

    def element(self, spot: Sequence[Lanes]) -> Lanes:
        """Return where a cell is."""
        return self.pitches.element(spot, self.inner)

    def place(
        self,
        plane: Lanes,
        positions: Sequence[Lanes],
        channel: Lanes,
        reach: Reach,
        picks: Iterable[NDArray[np.int64]] = (),
    ) -> Place:
        """Find the taps at some positions along the three axes.

        Taps may share positions. Then `picks` has, for each axis, which of them each tap is at.
        """
        pairs = zip(self.lines, positions, strict=True)
        sources = [line.source(at, reach) for line, at in pairs]
        sources = [(np.where(data & ~cval, at, 0), data, data & cval) for at, data, cval in sources]
        for axis, pick in enumerate(picks):
            sources[axis] = tuple(one[pick] for one in sources[axis])
        cells, data, cval = zip(*sources, strict=True)
        is_data, is_cval = data[0] & data[1] & data[2], cval[0] | cval[1] | cval[2]
        return Place(self.element((plane, *cells, channel)), is_data, is_cval)

    def offset(self, taps: Iterable[Lanes]) -> Lanes:
        """Return what a tap's place in its window adds to its label."""
        pairs = zip(self.lines, taps, strict=True)
        return self.first_label + sum(tap * line.tap_weight for line, tap in pairs)


class Job(NamedTuple):
    """What every kernel of a statistic is given."""

    #: The cells and any mask, and then the results.
    sources: tuple[Any, ...]
    targets: tuple[Any, ...]
    frame: Frame
    settings: Settings


#: A job's arrays come first among those of a kernel. Some of these are not used.
ARRAYS = 5
_UNKNOWN_LINE = Line._make([None] * len(Line._fields))._replace(border=UNKNOWN_BORDER)


class Reader(NamedTuple):
    """What tells one way to read a job from another."""

    formula: Statistic
    reach: Reach
    index: np.dtype[Any]  # type: ignore[assignment]
    broadcast: Broadcast

    @property
    def source_dtypes(self) -> list[np.dtype[Any]]:
        """What the `sources` hold."""
        return [dtype.stored for dtype in self.formula.dtypes[:2] if dtype]

    def baked(self, more: Any) -> Any:
        """Return the numbers of a job and `more`, with None for those passed at run time."""
        return Frame(None, (_UNKNOWN_LINE,) * 3, None, None, self.broadcast, UNKNOWN_PITCHES), more

    def count(self, more: Any) -> int:
        """Return how many numbers a kernel is passed."""
        return len(Settings._fields) - 1 + leaves(self.baked(more)).count(None)

    def open(self, arrays: Any, q: Lanes, numbers: Any, more: Any) -> tuple[Job, Any]:
        """Return the job and the `more` numbers, inside a kernel."""
        used = [one for one, dtype in zip(arrays, self.formula.dtypes, strict=False) if dtype]
        (least, cval, ignore, *rest), sources = numbers, len(self.source_dtypes)
        frame, own = bind(self.baked(more), rest, self.index)
        settings = Settings(q, least, cval, ignore)
        return Job(tuple(used[:sources]), tuple(used[sources:]), frame, settings), own


@lru_cache(maxsize=1024)
def _line(axis: Axis, border: Border) -> tuple[Line, slice]:
    """Also return which taps are kept."""
    low, high = -border.before, border.cells + border.after
    first = min(int(taps_between(axis, axis.windows - 1, low, high)[0]), axis.taps - 1)
    stop = max(int(sum(taps_between(axis, 0, low, high))), first + 1)
    dilation = axis.dilation if stop - first > 1 else 1
    placing = axis.stride if axis.windows > 1 else 1, dilation, axis.before - first * axis.dilation
    weights = axis.tap_weight, axis.cell_weight
    line = Line(axis.windows, stop - first, *placing, *weights, 0, 0, border)
    first_whole, stop_whole = line.within(low, high)
    return line._replace(first_whole=first_whole, stop_whole=stop_whole), slice(first, stop)


@dataclass(frozen=True)
class Neighbourhood:
    """A task whose formula is a statistic."""

    task: Task
    formula: Statistic
    frame: Frame
    #: Over the taps of the frame. None is a full box.
    footprint: NDArray[np.bool_] | None

    @classmethod
    def of(cls, task: Task) -> Neighbourhood:
        """Restate a task."""
        grid = task.grid
        borders = task.borders or [no_border(axis.cells) for axis in grid.axes]
        lines, kept = zip(*map(_line, grid.axes, borders), strict=True)
        first_label = sum(taps.start * axis.tap_weight for axis, taps in grid.along(kept))
        frame = Frame(grid.outer, lines, grid.inner, first_label, task.broadcast, task.pitches)
        footprint = None if task.footprint is None else task.footprint[kept]
        return cls(task, cast(Statistic, task.work.formula), frame, footprint)

    @property
    def box(self) -> tuple[int, ...]:
        """The taps along each axis."""
        return tuple(line.taps for line in self.frame.lines)

    @property
    def most_steps(self) -> list[int]:
        """A bound on how many of those hold data in one window."""
        lines = self.frame.lines
        lengths = (line.border.before + line.border.cells + line.border.after for line in lines)
        pairs = zip(lines, lengths, strict=True)
        return [min(line.taps, ceil_divide(length, line.dilation)) for line, length in pairs]

    @property
    def most_cells(self) -> int:
        """Their product."""
        return math.prod(self.most_steps)

    @property
    def members(self) -> NDArray[np.bool_]:
        """Which taps of the box count."""
        return np.broadcast_to(True, self.box) if self.footprint is None else self.footprint

    @cached_property
    def taps(self) -> int:
        """How many do."""
        return math.prod(self.box) if self.footprint is None else int(self.footprint.sum())

    @property
    def windows(self) -> int:
        """How many there are."""
        return int(math.prod(self.frame.window_shape))

    @property
    def by_offsets(self) -> bool:
        """Whether a label depends on a tap alone."""
        return not any(line.cell_weight for line in self.frame.lines)

    def largest_number(self, beyond: int = 0) -> int:
        """Return a bound on a kernel's numbers, if it looks so many taps `beyond` a window."""
        frame = self.frame
        reaches = [
            abs(line.before)
            + 2 * line.windows * line.stride
            + (line.taps + line.spare + beyond) * line.dilation
            + 2 * (line.border.before + line.border.cells + line.border.after)
            for line in frame.lines
        ]
        cells = max(math.prod(frame.cell_shape), frame.pitches.size)
        labels = frame.offset(self.box), 2 * cells, 2 * self.windows
        return int(max(*reaches, *labels))

    def reader(self, index: np.dtype[Any]) -> Reader:
        """Return the cheapest way to read it."""
        borders = [line.border for line in self.frame.lines if line.border.exists]
        near = all(border.is_near for border in borders)
        reach: Reach = "none" if not borders else "near" if near else "far"
        return Reader(self.formula, reach, index, baked_broadcast(self.frame.broadcast))

    def numbers(self, reader: Reader, baked: Any, more: Any) -> list[int]:
        """Return what `Reader.open` takes apart."""
        least, cval, ignore = self.task.work.settings
        least = min(least, self.most_cells + 1, self.taps + 1)  # So that it fits in a counter.
        return [least, cval, ignore, *unbaked(reader.baked(baked), (self.frame, more))]
