"""Weighted sums along one axis, as polyphase filters: those of sliding windows and of areas.

The adjoint of such a filter is another one, so gradients need no kernels of their own.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numbapool._base.memo import cached_property
from numbapool._geometry.grid import ceil_divide, taps_between
from numbapool._geometry.window import Span

#: An area of more cells is added up in parts, side by side.
LONGEST_AREA = 64
#: In place of a position in the caller's weights: a tap that has none.
NO_WEIGHT = -1
_ONE = np.ones(1)


class Gains(NamedTuple):
    """A factor for each position on an axis. It is 1 but at the ends."""

    head: NDArray[np.float64] = np.empty(0)
    tail: NDArray[np.float64] = np.empty(0)
    #: The positions before the head and after the tail, whose windows hold only padding.
    before: int = 0
    after: int = 0

    @property
    def listed(self) -> NDArray[np.float64]:
        """The head, a 1 for all positions in between, and the tail."""
        return np.concatenate([self.head, _ONE, self.tail])


@dataclass(frozen=True, eq=False)
class Filter:
    """The results along an axis. Result `i` has the weights of phase ``i % phases``."""

    #: The cells, the results as its windows, and the border.
    span: Span
    #: A row for each phase: floats, or else integer positions in the caller's weights.
    weights: NDArray[Any]
    #: Where the taps of each phase start at first, and how much further in each later period.
    firsts: NDArray[np.int64]
    advance: int = 1
    dilation: int = 1
    #: These multiply the cells, and the results.
    gains_in: Gains = Gains()  # noqa: RUF009
    gains_out: Gains = Gains()  # noqa: RUF009
    idle: bool = False

    @cached_property
    def phases(self) -> int:
        """The results in a period."""
        return len(self.firsts)

    @cached_property
    def taps(self) -> int:
        """The taps of each result."""
        return int(self.weights.shape[1])

    @cached_property
    def extent(self) -> int:
        """The cells from a result's first tap to its last."""
        return (self.taps - 1) * self.dilation + 1

    @property
    def entries(self) -> int:
        """The numbers that it holds."""
        gains = (len(one.head) + 1 + len(one.tail) for one in (self.gains_in, self.gains_out))
        return self.weights.size + self.phases + sum(gains)

    @cached_property
    def least_weight(self) -> float:
        """Of those above 0, and at most 1."""
        return float(self.weights.min(initial=1, where=self.weights > 0))

    @property
    def reads(self) -> float:
        """How many taps there are for each cell, or for each result if those are more."""
        return self.taps * self.span.windows / max(self.span.cells, self.span.windows)

    @property
    def is_given(self) -> bool:
        """Whether its weights are the caller's."""
        return bool(self.weights.dtype.kind == "i")

    @property
    def is_steady(self) -> bool:
        """Whether each result is the last one, moved on by a cell."""
        return self.phases == self.advance == 1

    def starts(self, results: Any) -> Any:
        """Return where the taps of some results start."""
        return results // self.phases * self.advance + self.firsts[results % self.phases]

    @cached_property
    def slack(self) -> int:
        """How far a result may start before an earlier one."""
        if self.dilation == 1:
            return 0
        starts = self.starts(np.arange(min(2 * self.phases, self.span.windows)))
        return int((np.maximum.accumulate(starts) - starts).max())

    def spread(self, count: int) -> int:
        """Return a bound on the positions over which so many neighbouring results start."""
        if count == 1:
            return 1
        if self.phases == 1:
            return (count - 1) * self.advance + 1 + 2 * self.slack
        moved = self.starts(np.arange(self.phases) + count - 1) - self.firsts
        return max(int(moved.max()), 0) + 1 + 2 * self.slack

    @property
    def margin(self) -> Filter:
        """The filter that makes cells of the nearest padding on each side."""
        before, after = min(self.span.before, 1), min(self.span.after, 1)
        cells = self.span.cells
        span = Span(cells, before + cells + after, before=before, after=after, mode=self.span.mode)
        return sliding(span, np.ones(1))

    @property
    def after_margin(self) -> Filter:
        """The same filter of constant padding, for the results of its `margin`."""
        span, margin = self.span, self.margin.span
        sides = {"before": span.before - margin.before, "after": span.after - margin.after}
        span = span._replace(cells=margin.windows, mode="nearest", **sides)  # type: ignore[arg-type]
        return replace(self, span=span, firsts=self.firsts + margin.before)


def sliding(span: Span, weights: NDArray[Any], gains: Gains = Gains()) -> Filter:  # noqa: B008
    """Return the filter that gives each window the same weights."""
    firsts = np.array([-span.before])
    return Filter(span, weights[None], firsts, span.stride, span.dilation, gains_out=gains)


@lru_cache(maxsize=256)
def idle(length: int) -> Filter:
    """Return the filter of an axis that is left alone."""
    return replace(sliding(Span(length, length), np.ones(1)), idle=True)


def edge_gains(span: Span, weights: NDArray[np.float64]) -> Gains:
    """Return what makes up for the weights that fall on ignored padding, given a sum of 1."""
    if span.mode != "ignore":
        return Gains()
    head = min(ceil_divide(span.before, span.stride), span.windows)
    whole = (span.cells + span.before - span.extent) // span.stride + 1
    rising = np.concatenate([[0], np.cumsum(weights)])
    falling = np.concatenate([np.cumsum(weights[::-1])[::-1], [0]])

    def gains(windows: NDArray[np.int64]) -> Any:
        first, count = taps_between(span, windows, 0, span.cells)
        first, stop = np.minimum(first, span.taps), np.minimum(first + count, span.taps)
        # Counted from the nearer end, the small weights of a tail are not lost in a difference.
        from_front = rising[stop] < falling[first]
        present = np.where(from_front, rising[stop] - rising[first], falling[first] - falling[stop])
        return np.divide(1, present, out=np.zeros_like(present), where=present > 0)

    first = min(max((span.before - span.extent) // span.stride + 1, 0), head)
    stop = min(ceil_divide(span.cells + span.before, span.stride), span.windows)
    ends = gains(np.arange(first, head)), gains(np.arange(max(whole, head), stop))
    return Gains(*ends, first, span.windows - stop)


def is_mirrored_adjoint(own: Filter) -> bool:
    """Tell whether a sliding filter's adjoint is its mirror image, with the same border."""
    return own.span.shares_take_mode(np.array_equal(own.weights, own.weights[:, ::-1]))


def adjoint(own: Filter) -> Filter:
    """Return the adjoint of a sliding filter.

    Unless `is_mirrored_adjoint`, its results include the padding that repeats cells.
    """
    span = own.span
    if is_mirrored_adjoint(own):
        return sliding(span._replace(before=span.after, after=span.before), own.weights[0, ::-1])
    span = span.extended if span.repeats_cells else span
    # Cell c lies under tap t of window w if w * stride + t * dilation == c + before.
    common = math.gcd(span.stride, span.dilation)
    tap_step, window_step = span.stride // common, span.dilation // common
    padded = np.arange(min(span.stride, span.cells)) + span.before
    units, count = ceil_divide(padded, common), ceil_divide(span.taps, tap_step)
    lowest = units % tap_step * pow(window_step, -1, tap_step) % tap_step
    taps = lowest[:, None] + tap_step * np.arange(count)[::-1]
    exists = (taps < span.taps) & (padded % common == 0)[:, None]
    weights = np.where(exists, own.weights[0].take(taps, mode="clip"), NO_WEIGHT * own.is_given)
    firsts = (units - lowest * window_step) // tap_step - (count - 1) * window_step
    return Filter(Span(span.windows, span.cells), weights, firsts, 1, window_step, own.gains_out)


def overlaps(cells: int, results: int) -> tuple[Filter, int]:
    """Return the filter whose weights are the overlaps of two grids, and the sum of each phase's.

    They are whole numbers, in the largest unit that allows that.
    """
    common = math.gcd(cells, results)
    period, phases = cells // common, results // common
    starts = np.arange(phases) * period
    firsts, taps = starts // phases, ceil_divide(period + phases - 1, phases)
    edges = (firsts * phases - starts)[:, None] + np.arange(taps + 1.0) * phases
    weights = np.diff(np.clip(edges, 0, period, out=edges))
    return Filter(Span(cells, results), weights, firsts, period), period


def in_partial_sums(own: Filter) -> list[Filter]:
    """Return filters of short taps that do, one after the other, what one of `overlaps` does."""
    parts = ceil_divide(own.taps, LONGEST_AREA)
    if parts == 1:
        return [own]
    taps, (cells, results) = ceil_divide(own.taps, parts), own.span[:2]
    weights = np.pad(own.weights, [(0, 0), (0, parts * taps - own.taps)]).reshape(-1, taps)
    firsts = (own.firsts[:, None] + taps * np.arange(parts)).ravel()
    partial = Filter(Span(cells, results * parts), weights, firsts, own.advance)
    total = sliding(Span(results * parts, results, parts, parts), np.ones(parts))
    return [partial, *in_partial_sums(total)]
