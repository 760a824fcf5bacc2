"""The windows on an array, once a call's arguments have been checked."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from numbapool._base.memo import cached_property

#: What the padding can hold. Under any but the first, it is data.
MODES = ("ignore", "constant", "nearest", "reflect", "mirror", "wrap")
#: One of them for each axis of an array.
Modes = tuple[str, ...]


class Span(NamedTuple):
    """The windows along one axis of an array."""

    cells: int
    windows: int
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    #: Whether the windows are adaptive bins of uneven sizes. Then `taps` is the largest size.
    adaptive: bool = False
    mode: str = "ignore"

    @property
    def repeats_cells(self) -> bool:
        """Whether the padding holds cells of the array."""
        return self.mode not in ("ignore", "constant")

    @property
    def extended(self) -> Span:
        """The same windows on an axis whose cells include the padding that is data."""
        if self.mode == "ignore":
            return self
        lead = max(self.before, 0) if type(self.before) is int else self.before
        cells = lead + self.cells + self.after
        return self._replace(cells=cells, before=self.before - lead, after=0, mode="ignore")

    @property
    def most_copies(self) -> int:
        """A bound on the number of positions that show one cell."""
        if not self.repeats_cells:
            return 1
        padding = self.extended.cells - self.cells
        if self.cells == 1:
            return 1 + padding
        if self.mode == "nearest":
            return 1 + max(self.before, self.after)
        return 1 + -(-padding // (self.cells - 1)) + (padding >= self.cells - 1)

    @property
    def most_shares(self) -> int:
        """A bound on the number of taps, in all windows, that lie on one cell or on its copies."""
        beyond = max(self.before, self.start(self.windows - 1) + self.extent - self.cells, 0)
        on_a_copy = min(-(-beyond // self.stride), self.most_windows)
        return self.most_windows + (self.most_copies - 1) * on_a_copy

    @property
    def active(self) -> bool:
        """Whether pooling does anything along this axis."""
        return self.adaptive or (self.taps, self.stride, self.before, self.after) != (1, 1, 0, 0)

    @property
    def extent(self) -> int:
        """The cells from a window's first one to its last."""
        return (self.taps - 1) * self.dilation + 1

    def shares_take_mode(self, symmetric: bool) -> bool:
        """Tell whether a gradient's shares can take the mode, in place of being folded.

        That needs a window for each cell. A reflection also needs one that is its own mirror image.
        """
        if self.stride > 1 or self.windows != self.cells:
            return False
        if self.mode == "reflect":
            return bool(self.before == self.after and symmetric)
        return self.mode == "wrap"

    def start(self, window: int) -> int:
        """Return where a window starts, even if that is in the padding."""
        return window * self.stride - self.before

    def covered(self, first: int, stop: int) -> tuple[int, int]:
        """Return the range of cells from one window up to another, with their halo and padding."""
        return self.start(first), self.start(stop - 1) + self.extent

    def cut(self, first: int, stop: int, low: int, high: int) -> tuple[Span, int]:
        """Return some windows on some cells as an axis of their own, and its first cell."""
        low, high = max(low, 0), min(high, self.cells)
        before, after = low - self.start(first), self.after * (high == self.cells)
        return self._replace(
            cells=high - low, windows=stop - first, before=before, after=after
        ), low

    @property
    def most_windows(self) -> int:
        """A bound on the number of windows that hold one cell."""
        if self.adaptive:
            return min(-(-self.windows // self.cells) + 1, self.windows)
        return min(
            -(-self.taps * math.gcd(self.stride, self.dilation) // self.stride), self.windows
        )

    def counted(self, with_padding: bool) -> tuple[int, int]:
        """Return the range of cells that a mean counts."""
        padded = with_padding or self.mode != "ignore"
        return (-self.before, self.cells + self.after) if padded else (0, self.cells)

    def always_full(self, with_padding: bool) -> bool:
        """Tell whether a mean counts every tap of every window."""
        low, high = self.counted(with_padding)
        stop = self.start(self.windows - 1) + self.extent
        return low <= -self.before and stop <= high and not self.adaptive


@dataclass(frozen=True)
class Window:
    """A window on an array of one shape."""

    #: One for each axis of the array, pooled or not.
    spans: tuple[Span, ...]
    #: The pooled axes in the caller's order, which per-axis arguments follow.
    named: tuple[int, ...]

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.spans, self.named))

    @cached_property
    def pooled(self) -> tuple[int, ...]:
        """The pooled axes, in ascending order."""
        return tuple(sorted(self.named))

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The shape of the array that is pooled."""
        return tuple(span.cells for span in self.spans)

    @cached_property
    def result_shape(self) -> tuple[int, ...]:
        """The shape of the pooled array."""
        return tuple(span.windows for span in self.spans)

    @cached_property
    def tap_shape(self) -> tuple[int, ...]:
        """The number of taps along each axis."""
        return tuple(span.taps for span in self.spans)

    @cached_property
    def taps(self) -> int:
        """The number of taps in a window."""
        return math.prod(self.tap_shape)

    @cached_property
    def most_cells(self) -> int:
        """A bound on the number of cells in one window."""
        return math.prod(min(span.taps, span.extended.cells) for span in self.spans)

    @cached_property
    def most_windows(self) -> int:
        """A bound on the number of windows that hold one cell."""
        return math.prod(span.most_windows for span in self.spans)

    @cached_property
    def modes(self) -> Modes:
        """What the padding holds."""
        return tuple(span.mode for span in self.spans)

    def under(self, modes: Modes) -> Window:
        """Return the same windows under other modes."""
        if modes == self.modes:
            return self
        pairs = zip(self.spans, modes, strict=True)
        return Window(tuple(span._replace(mode=mode) for span, mode in pairs), self.named)

    @cached_property
    def bordered(self) -> bool:
        """Whether any padding is data."""
        return any(span.mode != "ignore" for span in self.spans)

    @cached_property
    def repeats_cells(self) -> bool:
        """Whether any padding holds cells of the array."""
        return any(span.repeats_cells for span in self.spans)

    @cached_property
    def extended(self) -> Window:
        """The same windows on an array that includes the padding that is data."""
        return Window(tuple(span.extended for span in self.spans), self.named)

    @cached_property
    def unfolded(self) -> Window:
        """Do as `extended`, but only for the padding that repeats cells, and so has a gradient."""
        spans = (
            span.extended if span.repeats_cells else span._replace(mode="ignore")
            for span in self.spans
        )
        return Window(tuple(spans), self.named)

    @cached_property
    def folding(self) -> Window:
        """The window of one tap that takes this array to the `unfolded` one."""
        spans = (
            span._replace(windows=cells, taps=1, stride=1, dilation=1)
            if span.repeats_cells
            else Span(cells, cells)
            for span, cells in zip(self.spans, self.unfolded.shape, strict=True)
        )
        return Window(tuple(spans), self.named)

    @cached_property
    def mirrored(self) -> Window:
        """The window of the mirrored element, if the result has the shape of the array."""
        spans = (span._replace(before=span.after, after=span.before) for span in self.spans)
        return Window(tuple(spans), self.named)

    @cached_property
    def adaptive(self) -> bool:
        """Whether any axis has adaptive bins."""
        return any(span.adaptive for span in self.spans)

    @cached_property
    def spacing(self) -> Window:
        """The window that picks these windows out of those that a stride of 1 would give."""
        spans = (
            Span((span.windows - 1) * span.stride + 1, span.windows, 1, span.stride)
            for span in self.spans
        )
        return Window(tuple(spans), self.named)

    @cached_property
    def transposed(self) -> Window | None:
        """The window that covers, for each cell, the windows that hold it, in the `spacing` shape.

        Its results are the cells of the `unfolded` array. There is none with more padding than a
        window can reach across.
        """
        spans = []
        for span, starts in zip(self.unfolded.spans, self.spacing.shape, strict=True):
            before = span.extent - 1 - span.before
            after = span.cells + span.before - starts
            if span.adaptive or min(before, after) < 0:
                return None
            spans.append(Span(starts, span.cells, span.taps, 1, span.dilation, before, after))
        return Window(tuple(spans), self.named)


def whole(cells: int) -> Window:
    """Return the window that covers a flat array."""
    return Window((Span(cells, 1, cells, cells),), (0,))


def unpooled(shape: tuple[int, ...], named: tuple[int, ...] = ()) -> Window:
    """Return the window that does nothing."""
    return Window(tuple(Span(length, length) for length in shape), named)
