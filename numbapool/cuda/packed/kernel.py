"""The packed kernel. A thread has one word of results, and moves down a band of rows.

It loads each row once, and takes the extreme of each of the footprint's rows over it. Those go to
the windows that are under way. One instruction compares two elements.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from numbapool._formulas.extreme import Extreme
from numbapool._geometry.border import UNKNOWN_BORDER, Border
from numbapool._geometry.pitches import UNKNOWN_PITCHES, Pitches
from numbapool._jit.lanes import Lanes
from numbapool._kernels.divider import UNKNOWN_DIVIDER, Divider, split_up
from numbapool._kernels.trees import bind
from numbapool.cuda.runtime.driver import Capability
from numbapool.cuda.runtime.instructions import (
    afresh,
    extreme_of_shorts,
    funnel_shift,
    inliner_for,
    part_of_kernel,
)
from numbapool.cuda.runtime.memory import gather, scatter
from numbapool.cuda.runtime.words import WORD, load_words, packed, store_word, unpacked


class Frame(NamedTuple):
    """The numbers of a launch. Threads at the ends of rows come first, so as to share warps."""

    #: The layers of results and their bands; the threads of a row, and those of them at its ends.
    counts: tuple[Divider, ...]
    threads: Divider
    at_edges: Divider
    edge_items: Lanes
    #: The range of a row's threads that are inside.
    left: Lanes
    right: Lanes
    #: The rows of a band and of the result, and the elements of one.
    band: Lanes
    rows: Lanes
    length: Lanes
    #: For depth, height and width.
    befores: tuple[Lanes, ...]
    borders: tuple[Border, ...]
    pitches: Pitches
    #: A word of it.
    cval: Lanes


_UNKNOWN = Frame._make([None] * len(Frame._fields))._replace(
    counts=(UNKNOWN_DIVIDER,) * 2,
    threads=UNKNOWN_DIVIDER,
    at_edges=UNKNOWN_DIVIDER,
    befores=(None,) * 3,
    borders=(UNKNOWN_BORDER,) * 3,
    pitches=UNKNOWN_PITCHES,
)


class PackedVariant(NamedTuple):
    """What tells one such kernel from another."""

    formula: Extreme
    #: For each layer and each row of the footprint, its taps along the width; and that width.
    taps: tuple[tuple[tuple[int, ...], ...], ...]
    width: int
    inner: int
    #: The rows that a thread inside loads at once.
    rows: int
    index: np.dtype[Any]  # type: ignore[assignment]

    @property
    def group(self) -> int:
        """The elements in a word."""
        return WORD.itemsize // self.formula.source.size

    @property
    def words(self) -> int:
        """The words that a thread needs of a row."""
        return 1 + -(-(self.width - 1) * self.inner // self.group)


class _Band(NamedTuple):
    """A thread's results."""

    plane: Lanes
    layer: Lanes
    first_row: Lanes
    rows: Lanes
    #: Its first element in a row.
    element: Lanes


class _Steps:
    """The steps for one variant. A state is a word of shorts, or for bytes two such words.

    Then the first has the even bytes and the second the odd ones, each atop some other byte.
    """

    def __init__(self, variant: PackedVariant) -> None:
        self.variant, self.source = variant, variant.formula.source
        self.combine = partial(extreme_of_shorts, variant.formula.largest, self.source.kind == "i")
        neutral = np.full(variant.group, variant.formula.neutral)
        self.neutral, self.halo = neutral.view(WORD)[0], len(variant.taps[0]) - 1

    def _frame(self, numbers: Any) -> Frame:
        return bind(_UNKNOWN, numbers, self.variant.index)

    def find_band(self, numbers: Any, item: Lanes) -> tuple[_Band, Lanes, Lanes, Any]:
        """Also return whether it is at an edge, the rows to load, and empty windows."""
        frame, item = self._frame(numbers), item.astype(self.variant.index)
        at_edge = item < frame.edge_items
        edge_band, edge = frame.at_edges.divide(item)
        edge = np.where(edge < frame.left, edge, edge + frame.right - frame.left)
        band, thread = frame.threads.divide(np.where(at_edge, 0, item - frame.edge_items))
        is_due = at_edge | (thread >= frame.left) & (thread < frame.right)
        plane, layer, band = split_up(np.where(at_edge, edge_band, band), frame.counts)
        first, element = band * frame.band, np.where(at_edge, edge, thread) * self.variant.group
        own = _Band(plane, layer, first, np.minimum(frame.rows - first, frame.band), element)
        # The one that is done is kept too, so that there always is one.
        windows = (np.full(self.variant.group // 2, self.neutral),) * (self.halo + 1)
        return own, at_edge, np.where(is_due, own.rows + self.halo, 0), windows

    def _find_row(self, frame: Frame, band: _Band, tap: int, step: Lanes) -> tuple[Lanes, ...]:
        """Return where a row starts, whether it has cells or any data, and else what it holds."""
        positions = band.layer + tap - frame.befores[0], band.first_row + step - frame.befores[1]
        (depth, layer), (height, row) = zip(frame.borders, positions, strict=False)
        is_data = depth.holds_data(layer) & height.holds_data(row)
        is_cell = is_data & ~depth.holds_cval(layer) & ~height.holds_cval(row)
        cells = (
            np.where(is_cell, depth.near_source(layer), 0),
            np.where(is_cell, height.near_source(row), 0),
        )
        start = frame.pitches.element((band.plane, *cells), 0)
        return start, is_cell, is_data, np.where(is_data, frame.cval.astype(WORD), self.neutral)

    def _load_inside(self, x: Any, frame: Frame, band: _Band, tap: int, step: Lanes) -> Lanes:
        start, is_cell, _, fill = self._find_row(frame, band, tap, step)
        start = start + band.element - frame.befores[2] * self.variant.inner
        return load_words(x, self.source.stored, start, self.variant.words, is_cell, fill)

    def _load_at_edge(self, x: Any, frame: Frame, band: _Band, tap: int, step: Lanes) -> Lanes:
        variant, width, stored = self.variant, frame.borders[2], self.source.stored
        start, is_cell, is_data, _ = self._find_row(frame, band, tap, step)
        lanes = afresh(band.element) + np.arange(variant.words * variant.group, dtype=variant.index)
        pixels, channels = lanes // variant.inner - frame.befores[2], lanes % variant.inner
        is_data = is_data & width.holds_data(pixels)
        is_cell = is_cell & is_data & ~width.holds_cval(pixels)
        elements = (
            start + np.where(is_cell, width.near_source(pixels), 0) * variant.inner + channels
        )
        fills = np.where(is_data, frame.cval.astype(stored), variant.formula.neutral)
        return packed(np.where(is_cell, gather(x, stored, elements, is_cell), fills))

    def _over_rows(self, words: Lanes, rows: Sequence[tuple[int, ...]]) -> list[Lanes]:
        """Return the state under each of some rows of taps. Each builds on a shorter one."""
        group, bits = self.variant.group, 8 * self.source.size

        @cache
        def from_element(first: int) -> Lanes:
            word, skipped = divmod(first, group)
            if not skipped:
                return words[np.array([word])]
            low, high = words[np.array([max(word, 0)])], words[np.array([word + 1])]
            return funnel_shift(low, high, WORD.type(skipped * bits))

        def under(tap: int) -> Lanes:
            first = tap * self.variant.inner
            return np.concatenate([from_element(first - back) for back in range(group // 2)[::-1]])

        found: dict[tuple[int, ...], list[Lanes]] = {(): []}
        for taps in sorted(set(rows) - {()}, key=lambda taps: (len(taps), taps)):
            part = max((one for one in found if set(one) <= set(taps)), key=len)
            terms = [*found[part], *(under(tap) for tap in taps if tap not in part)]
            found[taps] = [reduce(self.combine, terms)]
        return [found[taps] for taps in rows]

    def _finished(self, state: Lanes) -> Lanes:
        word = state[0]
        if self.source.size == 1:
            word = word >> 8 & 0x00FF00FF | state[1] & 0xFF00FF00
        if self.source.kind == "b":  # Any byte but 0 becomes 1.
            word = ((word & 0x7F7F7F7F) + 0x7F7F7F7F | word) >> 7 & 0x01010101
        return word

    def advance(
        self, inside: bool, arrays: Any, numbers: Any, band: _Band, done: Lanes, windows: Any
    ) -> tuple[Lanes, Any]:
        """Load some more rows, and store the results that they end. Return the rows done."""
        variant, frame, (x, y, *_) = self.variant, self._frame(numbers), arrays
        load, count = (self._load_inside, variant.rows) if inside else (self._load_at_edge, 1)
        steps = [done.astype(variant.index) + row for row in range(count)]
        loaded = [
            [load(x, frame, band, tap, step) for tap in range(len(variant.taps))] for step in steps
        ]
        for step, layers in zip(steps, loaded, strict=True):
            by_row = zip(*map(self._over_rows, layers, variant.taps), strict=True)
            # A window that has had some rows gets the next. A new one gets the first.
            earlier = [[], *([one] for one in windows[:-1])]
            terms = (sum(states, own) for states, own in zip(by_row, earlier, strict=True))
            empty = np.full(variant.group // 2, self.neutral)
            windows = tuple(reduce(self.combine, one) if one else empty for one in terms)
            row, word = step - self.halo, self._finished(windows[-1])
            is_due = (row >= 0) & (row < band.rows)
            sheet = band.plane * frame.counts[0].divisor + band.layer
            start = (
                sheet * frame.rows + band.first_row + np.where(is_due, row, 0)
            ) * frame.length + band.element
            if inside:
                store_word(y, self.source.stored, start, word, is_due)
            else:
                lanes = np.arange(variant.group, dtype=variant.index)
                is_due = is_due & (band.element + lanes < frame.length)
                elements = unpacked(word | np.zeros(1, WORD), self.source.stored)
                scatter(y, start + lanes, elements, is_due)
        return steps[-1] + 1, windows


def packed_kernel(variant: PackedVariant, capability: Capability) -> Callable[..., None]:
    """Return the kernel that computes every window."""
    steps, inline, index = _Steps(variant), inliner_for(capability), variant.index.type
    find_band = inline(steps.find_band)

    def band_runner(inside: bool) -> Callable[..., None]:
        @inline
        def advance(*given: Any) -> tuple[Lanes, Any]:
            return steps.advance(inside, *given)

        @part_of_kernel
        def run_band(arrays: Any, numbers: Any, band: _Band, rows: Lanes, windows: Any) -> None:
            done = index(0)
            while done < rows:
                done, windows = advance(arrays, numbers, band, done, windows)

        return run_band

    run_inside, run_at_edge = band_runner(True), band_runner(False)

    def filter_packed(arrays: Any, items: int, parameter: float, numbers: Any) -> None:
        item = cuda.grid(1)
        while item < items:
            band, at_edge, rows, windows = find_band(numbers, item)
            if at_edge:
                run_at_edge(arrays, numbers, band, rows, windows)
            else:
                run_inside(arrays, numbers, band, rows, windows)
            item += cuda.gridsize(1)

    return filter_packed
