"""Geometry: a shape and a call's arguments in, one validated `Window` out."""

from __future__ import annotations

import math
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, SupportsIndex, TypeAlias

from numbapool._checks import flag, integer, is_sequence, show

#: One number for all pooled axes, or one for each.
PerAxis: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
Padding: TypeAlias = SupportsIndex | str | Sequence[PerAxis]

LIMIT = 2**31 - 1
_PADDING_NAMES = ("valid", "same", "same_lower", "causal")
_USUAL_LAYOUTS = {
    3: ("HWC", "CHW", "DHW", "NCL"),
    4: ("NCHW", "NHWC", "CDHW", "DHWC"),
    5: ("NCDHW", "NDHWC"),
}


class Span(NamedTuple):
    """The windows along one axis of an array."""

    cells: int
    windows: int
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def active(self) -> bool:
        """Whether pooling does anything along this axis."""
        return (self.taps, self.stride, self.before, self.after) != (1, 1, 0, 0)

    def counted(self, with_padding: bool) -> tuple[int, int]:
        """Return the range of cells that a mean counts."""
        return (-self.before, self.cells + self.after) if with_padding else (0, self.cells)

    def always_full(self, with_padding: bool) -> bool:
        """Tell whether a mean counts every tap of every window."""
        low, high = self.counted(with_padding)
        last = (self.windows - 1) * self.stride - self.before + (self.taps - 1) * self.dilation
        return low <= -self.before and last < high


@dataclass(frozen=True, eq=False)
class Window:
    """A window on an array of one shape."""

    #: One for each axis of the array, pooled or not.
    spans: tuple[Span, ...]
    #: The pooled axes, in ascending order.
    pooled: tuple[int, ...]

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
        return math.prod(min(span.taps, span.cells) for span in self.spans)

    @cached_property
    def most_windows(self) -> int:
        """A bound on the number of windows that hold one cell."""
        return math.prod(min(span.taps, span.windows) for span in self.spans)

    @cached_property
    def transposed(self) -> Window | None:
        """The window on the result that covers, for each cell, the windows that hold it.

        There is none with a stride, or with more padding than a window can reach across.
        """
        spans = []
        for span in self.spans:
            before, after = (
                (span.taps - 1) * span.dilation - side for side in (span.before, span.after)
            )
            if span.stride > 1 or min(before, after) < 0:
                return None
            spans.append(
                span._replace(cells=span.windows, windows=span.cells, before=before, after=after)
            )
        return Window(tuple(spans), self.pooled)


def _axes_of_layout(layout: Any, rank: int) -> tuple[int, ...]:
    if not isinstance(layout, str):
        raise TypeError(f"layout must be a string such as 'NCHW', not {show(layout)}")
    letters = layout.upper()
    if set(letters) - set("NCDHWL") or len(set(letters)) != len(letters):
        raise ValueError(
            f"layout {layout!r} must use each of N, C, D, H, W and L at most once, "
            "and no other letter"
        )
    if len(letters) != rank:
        raise ValueError(f"layout {layout!r} names {len(letters)} axes, but the array has {rank}")
    pooled = tuple(axis for axis, letter in enumerate(letters) if letter not in "NC")
    if not pooled:
        raise ValueError(f"layout {layout!r} pools nothing; D, H, W and L are the pooled axes")
    return pooled


def _every_axis(window: Any, rank: int, argument: str) -> tuple[int, ...]:
    if len(window) == rank if is_sequence(window) else rank <= 2:
        return tuple(range(rank))
    count = len(window) if is_sequence(window) else None
    if count and count > rank:
        raise ValueError(
            f"{argument} {show(window)} has {count} axes, but the array has only {rank}"
        )
    usual = {name: _axes_of_layout(name, rank) for name in _USUAL_LAYOUTS.get(rank, ())}
    ways = [
        f"layout={name!r} or axes={axes}"
        for name, axes in usual.items()
        if count in (None, len(axes))
    ]
    examples = "; ".join(ways) or f"axes={tuple(range(rank))[-(count or 2) :]}"
    raise ValueError(
        f"{argument} {show(window)} does not say which of the array's {rank} axes to pool. "
        f"Give one entry for every axis, or name the pooled axes: {examples}"
    )


def pooled_axes(rank: int, window: Any, axes: Any, layout: Any, argument: str) -> tuple[int, ...]:
    """Return the pooled axes, in the order that per-axis arguments follow."""
    if rank == 0:
        raise ValueError("the array must have at least one axis, but its shape is ()")
    if layout is not None:
        if axes is not None:
            raise ValueError(
                f"give axes or layout, not both: axes={show(axes)}, layout={show(layout)}"
            )
        return _axes_of_layout(layout, rank)
    if axes is None:
        return _every_axis(window, rank, argument)
    listed = axes if is_sequence(axes) else [axes]
    name = f"each of the axes of a {rank}-D array"
    pooled = tuple(integer(axis, name, -rank, rank - 1) % rank for axis in listed)
    if not pooled or len(set(pooled)) != len(pooled):
        raise ValueError(f"axes must name one or more axes, each once, not {show(axes)}")
    return pooled


def _entries(value: Any, name: str, count: int) -> Sequence[Any]:
    if not is_sequence(value):
        return [value] * count
    if len(value) != count:
        raise ValueError(
            f"{name} must be one number, or one entry per pooled axis ({count}), not {show(value)}"
        )
    return value  # type: ignore[no-any-return]


def _sizes(value: Any, name: str, count: int) -> list[int]:
    return [integer(entry, name, 1, LIMIT) for entry in _entries(value, name, count)]


def _paddings(padding: Any, count: int) -> Sequence[str | tuple[int, int]]:
    """Return a name or a pair for each pooled axis."""
    if isinstance(padding, str):
        if padding.lower() not in _PADDING_NAMES:
            raise ValueError(f"padding must be numbers or one of {_PADDING_NAMES}, not {padding!r}")
        return [padding.lower()] * count
    if count == 1 and is_sequence(padding) and len(padding) == 2:
        padding = [padding]
    pairs = []
    for entry in _entries(padding, "padding", count):
        if is_sequence(entry) and len(entry) != 2:
            raise ValueError(
                f"an axis's padding must be a number or (before, after), not {show(entry)}"
            )
        before, after = (
            integer(side, "padding", 0, LIMIT) for side in _entries(entry, "padding", 2)
        )
        pairs.append((before, after))
    return pairs


def _named_padding(name: str, cells: int, extent: int, stride: int) -> tuple[int, int]:
    if name in ("valid", "causal"):
        return (extent - 1 if name == "causal" else 0), 0
    total = max(extent - 1 - (cells - 1) % stride, 0)
    less, more = total // 2, total - total // 2
    return (less, more) if name == "same" else (more, less)


def _span(
    axis: int,
    cells: int,
    taps: int,
    stride: int,
    dilation: int,
    padding: str | tuple[int, int],
    ceil_mode: bool,
    noun: str,
) -> Span:
    extent = dilation * (taps - 1) + 1
    if extent > LIMIT:
        raise ValueError(
            f"{noun} {taps} with dilation {dilation} spans {extent} cells; the limit is {LIMIT}"
        )
    if cells == 0:
        raise ValueError(
            f"pooled axis {axis} is empty; only axes that are not pooled may have length 0"
        )
    before, after = (
        _named_padding(padding, cells, extent, stride) if isinstance(padding, str) else padding
    )
    steps, left_over = divmod(cells + before + after - extent, stride)
    windows = steps + 1
    if ceil_mode and left_over and windows * stride - before < cells:
        windows += 1
    if windows < 1:
        dilated = f" with dilation {dilation} spans {extent} cells and" if extent > taps else ""
        raise ValueError(
            f"{noun} {taps}{dilated} does not fit axis {axis}, which has length {cells} "
            f"and padding ({before}, {after}); use a smaller one or more padding"
        )
    return Span(cells, windows, taps, stride, dilation if taps > 1 else 1, before, after)


def _parse(
    shape: tuple[int, ...],
    window: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    axes: Any,
    layout: Any,
    ceil_mode: Any,
    argument: str = "window",
) -> Window:
    if not is_sequence(window):
        integer(window, argument)
    pooled = pooled_axes(len(shape), window, axes, layout, argument)
    taps = _sizes(window, argument, len(pooled))
    strides = taps if stride is None else _sizes(stride, "stride", len(pooled))
    dilations, paddings = _sizes(dilation, "dilation", len(pooled)), _paddings(padding, len(pooled))
    round_up = flag(ceil_mode, "ceil_mode")
    noun = argument if argument in ("window", "size") else "an element of length"
    spans = [Span(length, length) for length in shape]
    for at, axis in enumerate(pooled):
        spans[axis] = _span(
            axis, shape[axis], taps[at], strides[at], dilations[at], paddings[at], round_up, noun
        )
    active = tuple(axis for axis, span in enumerate(spans) if span.active)
    if len(active) > 3:
        raise ValueError(
            f"at most three axes can be pooled in one call, "
            f"but {argument}, stride or padding act on axes {active}"
        )
    return Window(tuple(spans), tuple(sorted(pooled)))


_parsed: dict[bytes, Window] = {}


def window_on(shape: tuple[int, ...], *geometry: Any) -> Window:
    """Validate window, stride, padding, dilation, axes, layout and ceil_mode for a shape.

    They may be followed by what errors should call the window.
    """
    try:
        # A tuple as the key could not hold a list, and would take 2.0 for 2 and True for 1.
        key = pickle.dumps((shape, geometry))
    except Exception:
        return _parse(shape, *geometry)
    window = _parsed.get(key)
    if window is None:
        if len(_parsed) >= 1024:
            _parsed.clear()
        window = _parsed[key] = _parse(shape, *geometry)
    return window
