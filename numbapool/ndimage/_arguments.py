"""SciPy's arguments as numbapool's. A wrong one raises the kind of error that it does in SciPy."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numbapool._arrays.reading import read_array
from numbapool._base import checks
from numbapool._base.carried import check_bare
from numbapool._engine.replay import never_replay
from numbapool._engine.workspace import host_values
from numbapool._geometry.window import MODES
from numbapool.ndimage._arrays import DTypeLimitError, flipped, small_array

_MODES = {mode: mode for mode in MODES} | {
    "grid-constant": "constant",
    "grid-mirror": "reflect",
    "grid-wrap": "wrap",
}


def axes_of(axes: Any, rank: int) -> tuple[int, ...]:
    """Return the axes that a call works along. There may be none."""
    if axes is None:
        return tuple(range(rank))
    given: Any = [axes] if np.isscalar(axes) else axes
    if not isinstance(given, Iterable):
        raise ValueError(f"axes must be one or more integers, or None, not {checks.show(axes)}")
    listed = [*map(operator.index, islice(given, rank + 1))]  # That many cannot all be right.
    if not all(-rank <= axis < rank for axis in listed):
        raise ValueError(f"axes {listed} are out of range for an input of {rank} dimensions")
    if len(found := dict.fromkeys(axis % rank for axis in listed)) < len(listed):
        raise ValueError(f"axes must be unique, not {listed}")
    return tuple(found)


def is_listed(value: Any) -> bool:
    """Tell whether an argument has an entry for each axis."""
    return not isinstance(value, int | float | str | None) and np.iterable(value)


def each(value: Any, name: str, count: int) -> list[Any]:
    """Return an argument's entry for each of some axes."""
    if not is_listed(value):
        return [value] * count
    if len(entries := list(value)) != count:
        raise RuntimeError(
            f"{name} must be one value, or a sequence with one for each of {count} axes, "
            f"not {checks.show(value)}"
        )
    return entries


def mode_of(mode: Any, weighs: bool = False) -> str:
    """Return numbapool's name for a mode. What `weighs` cells at will cannot ignore any."""
    if not isinstance(mode, str):
        raise RuntimeError(f"mode must be one name here, not {checks.show(mode)}")
    if mode not in _MODES or (weighs and mode == "ignore"):
        raise RuntimeError(f"the boundary mode {checks.show(mode)} is not supported")
    return _MODES[mode]


def number(value: Any, name: str) -> float:
    """Return a real number. An integer stays exact."""
    if type(value) in (int, float):
        return value  # type: ignore[no-any-return]
    check_bare(value, name)
    if getattr(value, "requires_grad", False):
        raise TypeError(f"{name} requires a gradient, but has none; pass a number")
    value = value.item() if getattr(value, "ndim", None) == 0 else value
    if isinstance(value, complex):
        raise DTypeLimitError(f"{name} must be a real number, not {value}")
    return int(value) if isinstance(value, numbers.Integral) else checks.real(value, name)


def padding_for(length: int, origin: Any) -> tuple[int, int]:
    """Return the padding that keeps an axis's length, and shifts a window by an origin."""
    before = length // 2 + operator.index(origin)
    if not 0 <= before < length:
        raise ValueError(
            f"Invalid origin {origin}: for a length of {length}, it must be from "
            f"{-(length // 2)} to {(length - 1) // 2}"
        )
    return before, length - 1 - before


class Line(NamedTuple):
    """A window along one axis."""

    axis: int
    length: int
    padding: tuple[int, int]
    mode: str

    @property
    def mirrored(self) -> Line:
        """The window that shows a cell to those that it sees."""
        return self._replace(padding=self.padding[::-1])


def placing(lines: Sequence[Line], cval: float) -> dict[str, Any]:
    """Return the keywords that place a window."""
    axes, _, padding, modes = zip(*lines, strict=True)
    centred = all(before - after in (0, 1) for before, after in padding)
    return {
        "axes": axes,
        "padding": "same_lower" if centred else padding,
        "mode": modes if len(set(modes)) > 1 else modes[0],
        "cval": cval if "constant" in modes else 0,
    }


def box(axes: Sequence[int], size: Any, origin: Any, mode: Any) -> list[Line]:
    """Return the lines of a box, without those that do nothing."""
    count = len(axes)
    entries = each(size, "size", count), each(origin, "origin", count), each(mode, "mode", count)
    return [
        Line(axis, int(length), padding_for(int(length), shift), mode_of(border))
        for axis, length, shift, border in zip(axes, *entries, strict=True)
        if length > 1
    ]


def line(rank: int, axis: Any, size: Any, origin: Any, mode: str) -> Line:
    """Return the window of a function that has one axis."""
    axis = np.lib.array_utils.normalize_axis_index(axis, rank)
    if (size := operator.index(size)) < 1:
        raise RuntimeError(f"a filter's size must be at least 1, not {size}")
    return Line(axis, size, padding_for(size, origin), mode)


def lines_of(
    name: str, shape: Sequence[int], rank: int, axes: Sequence[int], origin: Any, mode: str
) -> list[Line]:
    """Return the lines of an array's box. SciPy lays its axes on the input's in ascending order.

    Its origins follow `axes`, unless those are all of them. Without any axis there is an idle line.
    """
    if len(shape) != len(axes) or 0 in shape:
        raise RuntimeError(
            f"{name}.ndim ({len(shape)}) must match len(axes) ({len(axes)}), "
            f"and it must not be empty; its shape is {tuple(shape)}"
        )
    ascending, origins = sorted(axes), each(origin, "origin", len(axes))
    shifts = dict(zip(axes if len(axes) < rank else ascending, origins, strict=True))
    return [
        Line(axis, length, padding_for(length, shifts[axis]), mode)
        for axis, length in zip(ascending, shape, strict=True)
    ] or [Line(0, 1, (0, 0), mode)]


def flags(value: Any, name: str) -> NDArray[np.bool_]:
    """Return which cells of a small array are not 0, on the host."""
    array = small_array(value, name)
    if not isinstance(array, np.ndarray):
        operand = read_array(array, name)
        array = operand.dtype.decode(host_values(operand))
    return np.asarray(array, bool)


def warn_of_size(size: Any, footprint: Any) -> None:
    """Say that only one of them counts."""
    if size is not None and footprint is not None:
        never_replay()
        checks.warn("ignoring size because footprint is set", UserWarning)


class Element(NamedTuple):
    """A box, or else arrays with an axis for each line."""

    lines: list[Line]
    footprint: Any = None
    weights: Any = None

    @property
    def mirrored(self) -> Element:
        """The element by which SciPy dilates."""
        arrays = (None if one is None else flipped(one) for one in self[1:])
        return Element([one.mirrored for one in self.lines], *arrays)


def in_threes(entries: Sequence[Any]) -> list[Sequence[Any]]:
    """Group the axes of a separable filter into those of one call."""
    return [entries[first : first + 3] for first in range(0, len(entries), 3)]
