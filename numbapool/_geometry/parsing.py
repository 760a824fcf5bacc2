"""Geometry: a shape and a call's arguments in, one validated `Window` out.

Lengths may be the symbolic integers of a compiler, which lack `divmod`. Comparing one would
restrict the compiled program, so what they must satisfy is checked when that runs.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbapool._base.checks import (
    ARRAY_PROTOCOLS,
    LimitError,
    choice,
    flag,
    integer,
    is_bool,
    is_sequence,
    show,
)
from numbapool._geometry.window import MODES, Span, Window

LIMIT = 2**31 - 1
_PADDING_NAMES = ("valid", "same", "same_lower", "causal")
_NOUNS = {"window": "window", "size": "size", "sigma": "sigma's window of"}
_USUAL_LAYOUTS = {
    3: ("HWC", "CHW", "DHW", "NCL"),
    4: ("NCHW", "NHWC", "CDHW", "DHWC"),
    5: ("NCDHW", "NDHWC"),
}


def _axes_of_layout(layout: Any, rank: int) -> tuple[int, ...]:
    if not isinstance(layout, str):
        raise TypeError(f"layout must be a string such as 'NCHW', not {show(layout)}")
    letters = layout.upper()
    if "T" in letters:
        raise ValueError(
            f"layout {show(layout)} has a T, which does not say whether time is pooled; "
            "write N to leave that axis alone, or D to pool it"
        )
    if set(letters) - set("NCDHWLZYX") or len(set(letters)) != len(letters):
        raise ValueError(
            f"layout {show(layout)} must use each of N, C, D, H, W, L, Z, Y and X at most once, "
            "and no other letter"
        )
    if len(letters) != rank:
        raise ValueError(
            f"layout {show(layout)} names {len(letters)} axes, but the array has {rank}"
        )
    pooled = tuple(axis for axis, letter in enumerate(letters) if letter not in "NC")
    if not pooled:
        raise ValueError(f"layout {show(layout)} pools nothing; any letter but N and C is pooled")
    return pooled


def _spellings(rank: int, count: int | None, first: int = 0) -> str:
    """Suggest ways to name `count` pooled axes, or any number of them, from axis `first` on."""
    usual = {name: _axes_of_layout(name, rank) for name in _USUAL_LAYOUTS.get(rank, ())}
    ways = [
        f"layout={name!r} or axes={axes}"
        for name, axes in usual.items()
        if count in (None, len(axes)) and name.startswith("N" * first)
    ]
    return "; ".join(ways) or f"axes={tuple(range(first, rank))[-(count or 2) :]}"


def _every_axis(window: Any, rank: int, argument: str) -> tuple[int, ...]:
    if len(window) == rank if is_sequence(window) else rank <= 2:
        return tuple(range(rank))
    count = len(window) if is_sequence(window) else None
    if count and count > rank:
        raise ValueError(
            f"{argument} {show(window)} has {count} axes, but the array has only {rank}"
            + "; a footprint of one axis must hold bools" * (argument == "window" and rank == 1)
        )
    verb, kind = ("measure along", "") if argument == "spacing" else ("pool", "pooled ")
    raise ValueError(
        f"{argument} {show(window)} does not say which of the array's {rank} axes to {verb}. "
        f"Give one entry for every axis, or name the {kind}axes: {_spellings(rank, count)}"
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


def named_axes(rank: int, axes: Any, layout: Any, function: str, first: int = 0) -> tuple[int, ...]:
    """Do as `pooled_axes`, for a function that does not guess. It works from axis `first` on."""
    if axes is None and layout is None and rank:
        raise ValueError(
            f"{function} needs axes= or layout= to say which of the array's {rank} axes it "
            f"works on, as in {_spellings(rank, None, first)}"
        )
    return pooled_axes(rank, None, axes, layout, "")


def described(window: Any) -> Any:
    """Give a window a shape and a dtype, if only a protocol says that it is an array."""
    if isinstance(window, int | tuple | list | type):
        return window
    if hasattr(window, "ndim") and hasattr(window, "dtype"):
        return window
    if interface := getattr(window, "__cuda_array_interface__", None):
        return np.broadcast_to(np.zeros((), interface["typestr"]), interface["shape"])
    has_protocol = any(hasattr(window, name) for name in ARRAY_PROTOCOLS)
    return np.asarray(window) if has_protocol or isinstance(window, memoryview) else window


def is_footprint(window: Any) -> bool:
    """Tell whether a window is given by its cells, and not by the lengths of a box."""
    if isinstance(window, tuple | list):
        cells = (is_bool(one) or is_sequence(one) for one in window)
        return len(window) > 0 and all(cells)
    window = described(window)
    if not hasattr(window, "ndim"):  # Then only its reader can tell more.
        return hasattr(type(window), "__dlpack__")
    rank = 0 if isinstance(window, type) else window.ndim
    return bool(rank > 1 or (rank == 1 and is_bool(window)))


def check_not_empty(axis: int, cells: int) -> None:
    """Refuse a pooled axis without cells."""
    if type(cells) is int and cells == 0:
        raise ValueError(
            f"pooled axis {axis} is empty; only axes that are not pooled may have length 0"
        )


def entries_of(value: Any, name: str, count: int) -> Sequence[Any]:
    """Return an argument's entry for each of `count` pooled axes."""
    if not is_sequence(value):
        return [value] * count
    if len(value) != count:
        raise ValueError(
            f"{name} must be one number, or one entry per pooled axis ({count}), not {show(value)}"
        )
    return value  # type: ignore[no-any-return]


def sizes_of(value: Any, name: str, count: int, most: int = LIMIT) -> list[int]:
    """Return a length for each of `count` pooled axes."""
    return [integer(entry, name, 1, most) for entry in entries_of(value, name, count)]


def pairs_of(value: Any, name: str, count: int) -> list[tuple[int, int]]:
    """Return the cells before and after each of `count` pooled axes."""
    if count == 1 and is_sequence(value) and len(value) == 2:
        value = [value]
    pairs = []
    for entry in entries_of(value, name, count):
        if is_sequence(entry) and len(entry) != 2:
            raise ValueError(
                f"an axis's {name} must be a number or (before, after), not {show(entry)}"
            )
        before, after = (integer(side, name, 0, LIMIT) for side in entries_of(entry, name, 2))
        pairs.append((before, after))
    return pairs


def _paddings(padding: Any, count: int) -> Sequence[str | tuple[int, int]]:
    """Return a name or a pair for each pooled axis."""
    if isinstance(padding, str):
        if padding.lower() not in _PADDING_NAMES:
            raise ValueError(
                f"padding must be numbers or one of {_PADDING_NAMES}, not {show(padding)}"
            )
        return [padding.lower()] * count
    if isinstance(padding, tuple | list) and any(isinstance(one, str) for one in padding):
        entries = entries_of(padding, "padding", count)
        return [_paddings(one if isinstance(one, str) else [one], 1)[0] for one in entries]
    return pairs_of(padding, "padding", count)


def modes_of(mode: Any, count: int) -> list[str]:
    """Return the name of a mode for each of `count` pooled axes."""
    if not isinstance(mode, tuple | list):
        return [choice(mode, "mode", MODES)] * count
    if len(mode) != count:
        raise ValueError(
            f"mode must be one name, or one per pooled axis ({count}), not {show(mode)}"
        )
    return [choice(one, "mode", MODES) for one in mode]


def _named_padding(name: str, cells: int, extent: int, stride: int) -> tuple[int, int]:
    if name in ("valid", "causal"):
        return (extent - 1 if name == "causal" else 0), 0
    # The ONNX exporter divides symbols towards zero, so no numerator may be negative.
    spare = (cells - 1) % stride
    if extent < stride:
        spare = (spare + extent - 1 - abs(spare - extent + 1)) // 2  # At most `extent - 1`.
    less = (extent - 1) // 2 - (spare + extent % 2) // 2
    more = extent - 1 - spare - less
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
    longest: int,
) -> Span:
    extent = dilation * (taps - 1) + 1
    if extent > longest:
        raise ValueError(
            f"{noun} {taps} with dilation {dilation} spans {extent} cells; the limit is {longest}"
        )
    check_not_empty(axis, cells)
    before, after = (
        _named_padding(padding, cells, extent, stride) if isinstance(padding, str) else padding
    )
    # A last, partial window starts before the end of the cells. With "same", none is left to.
    partial = ceil_mode and padding not in ("same", "same_lower")
    overhang = max(min(stride, extent - after) - 1, 0) if partial else 0
    windows = (cells + before + after + overhang - extent) // stride + 1
    if type(windows) is int and windows < 1:
        dilated = f" with dilation {dilation} spans {extent} cells and" if extent > taps else ""
        raise ValueError(
            f"{noun} {taps}{dilated} does not fit axis {axis}, which has length {cells} "
            f"and padding ({before}, {after}); use a smaller one or more padding"
        )
    return Span(cells, windows, taps, stride, dilation if taps > 1 else 1, before, after)


def sliding_window(
    shape: tuple[int, ...],
    window: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    axes: Any,
    layout: Any,
    ceil_mode: Any,
    argument: str = "window",
    mode: Any = "ignore",
    longest: int = LIMIT,
) -> Window:
    """Validate ordinary windows on a shape. `argument` is what errors call `window`."""
    if not is_sequence(window):
        integer(window, argument)
    pooled = pooled_axes(len(shape), window, axes, layout, argument)
    taps = sizes_of(window, argument, len(pooled), longest)
    steps = zip(entries_of(stride, "stride", len(pooled)), taps, strict=True)
    strides = [own if step is None else integer(step, "stride", 1, LIMIT) for step, own in steps]
    dilations = sizes_of(dilation, "dilation", len(pooled))
    paddings = _paddings(padding, len(pooled))
    round_up = flag(ceil_mode, "ceil_mode")
    noun = _NOUNS.get(argument, "an element of length")
    spans = [Span(length, length) for length in shape]
    for at, (axis, border) in enumerate(zip(pooled, modes_of(mode, len(pooled)), strict=True)):
        placing = strides[at], dilations[at], paddings[at], round_up
        span = _span(axis, shape[axis], taps[at], *placing, noun, longest)
        unpadded = all(type(side) is int and not side for side in (span.before, span.after))
        spans[axis] = span if unpadded else span._replace(mode=border)
    return _window(spans, pooled, f"{argument}, stride or padding act")


def _window(spans: Sequence[Span], pooled: Sequence[int], cause: str) -> Window:
    active = tuple(axis for axis, span in enumerate(spans) if span.active)
    if len(active) > 3:
        raise LimitError(
            f"at most three axes can be pooled in one call, but {cause} on axes {active}"
        )
    return Window(tuple(spans), tuple(pooled))


def _bins(cells: int, windows: int) -> Span:
    if type(cells) is not int:  # The bins would fix a symbol to one value. Their number does not.
        return Span(cells, windows)
    if cells % windows == 0:
        return Span(cells, windows, cells // windows, cells // windows)
    common = math.gcd(cells, windows)
    if cells * windows >= 2**60:
        raise ValueError(f"output_size {windows} times the length {cells} must be below 2**60")
    # A bin starts at most `windows - common` windows-ths of a cell into its first one.
    return Span(cells, windows, -(-(cells + windows - common) // windows), adaptive=True)


def adaptive_window(shape: tuple[int, ...], output_size: Any, axes: Any, layout: Any) -> Window:
    """Validate adaptive windows on a shape."""
    if not is_sequence(output_size):
        integer(output_size, "output_size")
    pooled = pooled_axes(len(shape), output_size, axes, layout, "output_size")
    spans = [Span(length, length) for length in shape]
    for axis, size in zip(pooled, entries_of(output_size, "output_size", len(pooled)), strict=True):
        check_not_empty(axis, shape[axis])
        if size is not None:
            spans[axis] = _bins(shape[axis], integer(size, "output_size", 1, LIMIT))
    return _window(spans, pooled, "output_size acts")
