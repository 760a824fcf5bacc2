"""Tiles: the few neighbouring results that a kernel computes together, in registers.

A tile runs along one axis: the width on the CPU, the height on the GPU. All
that it reads along that axis is one *strip*. Neighbouring windows share their
work on the strip, and fixed shuffles take the place of a loop over the taps.
Lanes are ordered by position, then by channel.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from numbapool._base.memo import cached_property
from numbapool._formulas.base import Gradient, Links, Reduction, State
from numbapool._geometry.grid import Axis, Link, Run, cells_under, windows_over
from numbapool._jit.lanes import Lanes

#: For each turn in which a result gets a term: its position (a cell or a window), and its tap.
Terms: TypeAlias = dict[int, tuple[int, int]]


class Fold(NamedTuple):
    """The window along a tile's axis, when it is a constant of the kernel."""

    taps: int
    stride: int
    dilation: int
    #: The padding before the first cell, modulo the stride.
    phase: int


class Row(NamedTuple):
    """A whole row with its border, when both are constants of the kernel."""

    cells: int
    #: The cell that each position shows, from the first window's first tap to the last one's last.
    #: The cell after the last stands for `cval`.
    shown: tuple[int, ...]

    def links(self, fold: Fold) -> list[Link]:
        """List each tap of each window."""
        windows = (len(self.shown) - 1 - (fold.taps - 1) * fold.dilation) // fold.stride + 1
        return [
            Link(tap, window, self.shown[window * fold.stride + tap * fold.dilation])
            for tap in range(fold.taps)
            for window in range(windows)
        ]


class Sideways(NamedTuple):
    """How a tile reads a row, if its channels are really a group of neighbours in that row."""

    #: The lanes by which each tap shifts them.
    shifts: tuple[int, ...]
    #: If a border shows the row's outer groups in another order: that for each group that a tile
    #: reads. Its own group is never in the border, and has none.
    orders: tuple[tuple[int, ...], ...] = ()


class Round(NamedTuple):
    """One shuffle of the strip, which hands each result lane one of its terms."""

    #: For each result lane: the position in the strip, the strip's lane, and the tap.
    position: Lanes
    lane: Lanes
    tap: Lanes
    #: False for the result lanes that have no term left.
    live: Lanes


@dataclass(frozen=True)
class Tile:
    """The shape of a tile: of windows in a forward kernel, of cells in a backward one.

    Without a `fold` the kernel loops over the taps and a strip serves one of
    them; the stride or the length must then be 1. With one, a backward tile's
    length is a multiple of the stride.
    """

    backward: bool
    length: int
    channels: int
    fold: Fold | None = None
    #: The lanes in one register. Idle lanes fill up the last one.
    per_register: int = 1
    #: Whether the tile covers its axis, so that its position is a constant.
    whole: bool = False
    sideways: Sideways | None = None
    #: If the window is not a box: for each strip that a box would have, the taps that count.
    footprint: tuple[tuple[int, ...], ...] = ()
    #: With a row, the strip holds only real cells or windows, and the shuffles supply the border.
    row: Row | None = None

    @cached_property
    def _terms_in_row(self) -> list[Terms]:
        """Keep each tap to its own turns, so that the lanes of a shuffle share a label."""
        row, fold = cast(Row, self.row), cast(Fold, self.fold)
        phases = fold.stride // math.gcd(fold.stride, fold.dilation) if self.backward else 1
        terms = defaultdict[int, Terms](dict)
        for tap, window, cell in row.links(fold):
            result, position = (cell, window) if self.backward else (window, cell)
            turns = itertools.count(tap // phases, fold.taps)
            terms[result][next(turn for turn in turns if turn not in terms[result])] = position, tap
        return [terms[result] for result in range(self.length)]

    def _terms_of(self, result: int) -> Terms:
        if self.row:
            return self._terms_in_row[result]
        taps, stride, dilation, phase = self.fold or Fold(1, 1, 1, 0)
        if not self.backward:
            return {tap: (result * stride + tap * dilation, tap) for tap in range(taps)}
        starts = [(result + phase - tap * dilation, tap) for tap in range(taps)]
        return dict(enumerate((at // stride, tap) for at, tap in starts if at % stride == 0))

    @cached_property
    def _outer_positions(self) -> list[int]:
        """The positions that the results at both ends read. Those between repeat their pattern."""
        if self.row:
            return [0, *(at for terms in self._terms_in_row for at, _ in terms.values())]
        results, period = range(self.length), self.fold.stride if self.fold else 1
        ends = {*results[:period], *results[-period:]}
        return [at for result in ends for at, _ in self._terms_of(result).values()]

    @cached_property
    def lead(self) -> int:
        """Where the strip starts, counted from the first result's own position."""
        return min(self._outer_positions)

    @cached_property
    def span(self) -> int:
        """The number of positions in the strip."""
        return max(self._outer_positions) - self.lead + 1

    def _lanes(self, positions: int) -> int:
        return -(-positions * self.channels // self.per_register) * self.per_register

    @property
    def lanes(self) -> int:
        """The number of result lanes."""
        return self._lanes(self.length)

    @property
    def strip_lanes(self) -> int:
        """The number of lanes in the strip."""
        return self._lanes(self.span)

    @property
    def most_lanes(self) -> int:
        """The larger of the two."""
        return max(self.lanes, self.strip_lanes)

    def _positions(self, count: int) -> Lanes:
        # A scalar keeps the arithmetic on a single position out of the vector unit.
        lanes = np.arange(self._lanes(count), dtype=np.int32)
        return lanes // self.channels if count > 1 else np.int32(0)

    @cached_property
    def positions(self) -> Lanes:
        """The position of each result lane."""
        return self._positions(self.length)

    @cached_property
    def strip_positions(self) -> Lanes:
        """The position of each lane of the strip."""
        return self._positions(self.span)

    @cached_property
    def rounds(self) -> list[Round]:
        """The shuffles that hand every result all of its terms, in the order of the taps."""
        result, channel = np.divmod(np.arange(self.lanes, dtype=np.int32), self.channels)
        idle, result = result >= self.length, np.minimum(result, self.length - 1)
        rounds, sources = [], list(map(self._terms_of, range(self.length)))
        for turn in sorted(set().union(*sources)):
            live = np.array([turn in terms for terms in sources])
            found = [terms.get(turn, sources[live.argmax()][turn]) for terms in sources]
            position, tap = np.array([(at - self.lead, tap) for at, tap in found], np.int32)[
                result
            ].T
            lane = np.where(idle | ~live[result], -1, position * self.channels + channel)
            rounds.append(Round(position, lane, tap, live[result]))
        return rounds

    @property
    def pixel(self) -> Tile:
        """The tile of one position, with the same channels."""
        return Tile(self.backward, 1, self.channels, per_register=self.per_register)

    def counts(self, shape: Sequence[Lanes], along: int) -> tuple[Lanes, ...]:
        """Count the tiles on each axis of a result, if they run `along` one of them."""
        sizes = [1, 1, 1, 1, self.channels]
        sizes[along] = self.length
        return tuple(
            (length + (size - 1)) // size for length, size in zip(shape, sizes, strict=True)
        )

    def shifted(self, strips: Sequence[State]) -> list[State]:
        """Turn the strips of neighbouring columns into one strip for each `sideways` tap."""
        position, channel = np.divmod(np.arange(self.strip_lanes), self.channels)
        terms = []
        for shift in cast(Sideways, self.sideways).shifts:
            column, source = np.divmod(channel + shift, self.channels)
            lane = position * self.channels + source
            pairs = zip(strips[column.min()], strips[column.max()], strict=True)
            terms.append(
                tuple(np.where(column == column.min(), a[lane], b[lane]) for a, b in pairs)
            )
        return terms

    def across(self, axis: Axis, position: Lanes, together: int = 1) -> Run:
        """Link a position to its cells, or in a gradient to its windows."""
        return (windows_over if self.backward else cells_under)(axis, position, together)

    def run(self, axis: Axis, position: Lanes) -> Run:
        """Link the tile that starts at `position` to the start of each strip that it needs."""
        if self.fold is None:
            return self.across(axis, position, self.length)
        zero = position * 0
        if self.row:
            first = Link(zero, zero, zero)
        elif self.backward:
            first = Link(zero, (position + axis.before) // axis.stride + self.lead, position)
        else:
            first = Link(zero, position, position * axis.stride - axis.before)
        return Run(first, Link(zero, zero, zero), zero + 1)

    def terms(
        self, reduction: Reduction, state: State, strip: State, axis: Axis, link: Link
    ) -> list[State]:
        """List what to merge, in order, to add the strip at `link` to the windows' state."""
        terms = [] if self.fold else [state]  # With a fold, this strip is the only one.
        for position, lane, tap, _ in self.rounds:
            where = link._replace(tap=link.tap + tap, cell=link.cell + position)
            terms.append(reduction.locate(tuple(part[lane] for part in strip), [(axis, where)]))
        return terms

    def over_footprint(
        self, reduction: Reduction, strips: Sequence[State], parameter: Lanes
    ) -> State:
        """Reduce every strip of a `footprint`. Those with the same taps are merged first."""
        combine, terms = partial(reduction.combine, parameter=parameter), []
        for taps in sorted(set(self.footprint) - {()}):
            pairs = zip(strips, self.footprint, strict=True)
            merged = reduce(combine, (strip for strip, own in pairs if own == taps))
            terms += [tuple(part[self.rounds[tap].lane] for part in merged) for tap in taps]
        return reduce(combine, terms)

    def gather(
        self,
        gradient: Gradient,
        total: Lanes,
        strip: State,
        x: Lanes,
        links: Links,
        parameter: Lanes,
    ) -> Lanes:
        """Add a strip of windows to the gradient of the tile's cells.

        The last of the `links` is along the tile's axis.
        """
        *across, (axis, link) = links
        for _, lane, tap, live in self.rounds:
            term = tuple(part[lane] for part in strip)
            where = link._replace(tap=link.tap + tap, cell=link.cell + self.positions)
            share = gradient.share(term, x, [*across, (axis, where)], parameter)
            total = total + (share if live.all() else np.where(live, share, 0))
        return total
