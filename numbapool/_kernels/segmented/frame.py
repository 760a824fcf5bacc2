"""What a segmented kernel is given, and the steps that both backends' kernels share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from numbapool._base.memo import cached_property
from numbapool._formulas.base import Formula, Gradient, Reduction, State, Windows
from numbapool._geometry.border import Border
from numbapool._geometry.grid import Axis, Link, Run, Spot, cells_under, follow
from numbapool._jit.lanes import Lanes
from numbapool._kernels.broadcast import Broadcast
from numbapool._kernels.divider import Divider, split_up
from numbapool._kernels.walk.borders import with_cval


class SegmentAxis(NamedTuple):
    """The windows along one axis. Those fields that an `Axis` has too mean the same."""

    cells: Lanes
    windows: Lanes
    #: Each window covers ``step / over`` cells, rounded outwards, and `extra` more at its end.
    step: Divider
    over: Divider
    extra: Lanes
    before: Lanes
    overhangs: Lanes
    counted_from: Lanes
    counted_to: Lanes
    tap_weight: Lanes
    cell_weight: Lanes
    #: Few large windows are cut into parts, whose states a second launch merges.
    parts: Divider
    part_cells: Lanes

    def window(self, number: Lanes) -> Axis:
        """Describe one window as the only one of an ordinary axis, which formulas know."""
        step, over = self.step.divisor, self.over.divisor
        first = self.over.divide(number * step)[0]
        stop = self.over.divide((number + 1) * step + over - 1)[0] + self.extra
        one = number.dtype.type(1)
        return Axis(
            cells=self.cells,
            windows=one,
            taps=stop - first,
            stride=one,
            dilation=one,
            before=self.before - first,
            overhangs=self.overhangs,
            counted_from=self.counted_from,
            counted_to=self.counted_to,
            tap_weight=self.tap_weight,
            cell_weight=self.cell_weight,
            common=one,
            inverse=one * 0,
        )

    def windows_over(self, cell: Lanes, together: Lanes = 1) -> tuple[Lanes, Lanes]:
        """Return the range of the windows that hold any of some consecutive cells."""
        step, over, padded = self.step.divisor, self.over.divisor, cell + self.before
        first = self.step.divide(np.maximum(padded - self.extra, 0) * over)[0]
        stop = self.step.divide((padded + together) * over + step - 1)[0]
        return np.minimum(first, self.windows), np.minimum(stop, self.windows)


class Frame(NamedTuple):
    """The numbers of one launch. Its work comes in *items*, numbered in the target's order."""

    outer: Lanes
    axes: tuple[SegmentAxis, ...]
    inner: Lanes
    #: An item serves a few planes, which are this far apart, with one set of index arithmetic.
    #: So many items' planes make a *stack*. The last stack overlaps the one before it.
    apart: Divider
    last_stack: Lanes
    #: The number of items along the depth, the height, the width and the channels.
    counts: tuple[Divider, ...]
    #: The rows, the columns and the channels of the target that an item has.
    extent: tuple[Lanes, ...]
    broadcast: Broadcast
    #: As a walk's `Extras` has them.
    borders: tuple[Border, ...]
    cval: tuple[Lanes, ...]

    def _shape(self, lengths: Any) -> tuple[Lanes, ...]:
        return self.outer, *lengths, self.inner

    @property
    def cell_shape(self) -> tuple[Lanes, ...]:
        """The five lengths of the input."""
        return self._shape(axis.cells for axis in self.borders or self.axes)

    @property
    def window_shape(self) -> tuple[Lanes, ...]:
        """The five lengths of the pooled result."""
        return self._shape(axis.windows for axis in self.axes)

    @property
    def part_shape(self) -> tuple[Lanes, ...]:
        """The five lengths of the states of the windows' parts."""
        return self._shape(axis.windows * axis.parts.divisor for axis in self.axes)

    def windows(self, numbers: Sequence[Lanes]) -> Windows:
        """Describe the window at a layer, a row and a column to a formula."""
        pairs = zip(self.axes, numbers, strict=True)
        return [(axis.window(at), at.dtype.type(0)) for axis, at in pairs]


class Job(NamedTuple):
    """A kernel's arguments."""

    #: The source and the target, or the `BackwardArrays`; then any shared memory.
    arrays: Any
    parameter: Lanes
    frame: Frame
    #: What only one backend needs.
    own: Any


@dataclass(frozen=True)
class SegmentVariant:
    """Everything that tells one compiled segmented kernel from another."""

    formula: Formula
    #: Whether the source holds cells and the target results. Otherwise they hold states.
    lifts: bool
    finishes: bool
    #: None stands for a number that is passed at run time.
    baked: Frame
    index: np.dtype[Any]
    planes: int
    #: How a backend lays its lanes out.
    layout: Any

    @property
    def reduction(self) -> Reduction:
        """The formula of a forward kernel."""
        return cast(Reduction, self.formula)

    @property
    def bordered_axes(self) -> list[int]:
        """Those of depth, height and width that have a border."""
        return [at for at, border in enumerate(self.baked.borders) if border.before is None]

    @cached_property
    def dtypes(self) -> Any:
        """What each array holds, but for shared memory. None marks one that is not used."""
        if isinstance(self.formula, Reduction):
            return self.formula.stage_dtypes(self.lifts, self.finishes)
        dtypes = self.formula.dtypes
        return type(dtypes)(*(one and one.stored for one in dtypes))

    def spot(self, frame: Frame, item: Lanes) -> Spot:
        """Return where an item starts in the target, in the first of its planes."""
        plane, layer, *rest = split_up(item, frame.counts)
        if self.planes > 1:
            stack, within = frame.apart.divide(plane)
            plane = (
                np.minimum(stack * (frame.apart.divisor * self.planes), frame.last_stack) + within
            )
        return Spot(plane, layer, *(at * size for at, size in zip(rest, frame.extent, strict=True)))

    def source_shape(self, frame: Frame) -> tuple[Lanes, ...]:
        """Return the five lengths of what a forward kernel reads."""
        return frame.cell_shape if self.lifts else frame.part_shape

    def target_shape(self, frame: Frame) -> tuple[Lanes, ...]:
        """Return the five lengths of what is written."""
        if isinstance(self.formula, Gradient):
            return frame.cell_shape
        return frame.window_shape if self.finishes else frame.part_shape

    def _run(self, axis: SegmentAxis, at: Lanes) -> Run:
        zero = at * 0
        if not self.lifts:
            parts = axis.parts.divisor
            return Run(Link(zero, zero, at * parts), Link(zero, zero, zero + 1), parts)
        if self.finishes:
            return cells_under(axis.window(at), zero)
        window, part = axis.parts.divide(at)
        run, skipped = cells_under(axis.window(window), zero), part * axis.part_cells
        return Run(follow(run, skipped), run.step, np.minimum(run.steps - skipped, axis.part_cells))

    def runs(self, frame: Frame, spot: Spot) -> tuple[Run, ...]:
        """Link a spot in the target to what it reduces, along each axis."""
        return tuple(map(self._run, frame.axes, spot[1:4]))

    def lift(
        self, job: Job, sources: Sequence[Lanes], links: Sequence[Link], holds_cval: Lanes
    ) -> State:
        """Make a state of what was loaded from the source, or of `cval` in its place."""
        if not self.lifts:
            return tuple(sources)
        axes = (axis for axis, _ in job.frame.windows([self.index.type(0)] * 3))
        located = list(zip(axes, links, strict=True))
        sources = with_cval(self.reduction, job.frame.cval, sources, holds_cval)
        return self.reduction.lift_sources(sources, located, job.parameter)

    def add(self, job: Job, state: State, later: State) -> State:
        """Merge a state with that of what comes later in the source."""
        merge = self.reduction.append if self.lifts else self.reduction.combine
        return merge(state, later, job.parameter)

    def finish(self, job: Job, spot: Spot, state: State) -> tuple[Lanes, ...]:
        """Return what to store at a spot in the target."""
        if not self.finishes:
            return state
        return self.reduction.finish(state, job.frame.windows(spot[1:4]), job.parameter)

    def share(
        self,
        job: Job,
        windows: Windows,
        cells: Sequence[Lanes],
        grad: Lanes,
        saved: Lanes,
        x: Lanes,
    ) -> Lanes:
        """Return what a window passes to some cells, as if it held them."""
        gradient = cast(Gradient, self.formula)
        links = [
            (axis, Link(cell + axis.before, window, cell))
            for (axis, window), cell in zip(windows, cells, strict=True)
        ]
        state = gradient.weigh(grad, saved, windows, job.parameter)
        return gradient.share(state, x, links, job.parameter)
