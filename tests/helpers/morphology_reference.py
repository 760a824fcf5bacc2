"""Morphology as plain loops over Python numbers. It shares no code with the package."""

import itertools
import math
import operator
from dataclasses import dataclass, replace

import numpy as np

from tests.helpers import reference


@dataclass(frozen=True, eq=False)
class Element:
    """The arguments of a call, with one entry per pooled axis."""

    axes: tuple
    shape: tuple
    dilation: tuple
    footprint: object = None
    weights: object = None
    #: One name, or one for each.
    mode: object = "ignore"
    cval: object = 0
    stride: tuple = None
    padding: object = "same_lower"
    iterations: int = 1

    @property
    def modes(self):
        return (self.mode,) * len(self.axes) if isinstance(self.mode, str) else self.mode

    def keywords(self, geometry=True):
        """Return what a function takes: a compound has no geometry."""
        given = {"axes": self.axes, "dilation": self.dilation}
        if self.footprint is None and self.weights is None:
            given["size"] = self.shape
        given |= {"footprint": self.footprint, "weights": self.weights}
        given |= {"mode": self.mode, "cval": 0 if set(self.modes) == {"ignore"} else self.cval}
        if self.iterations > 1:
            given["iterations"] = self.iterations
        if geometry:
            given |= {"stride": self.stride or 1, "padding": self.padding}
        return given

    def mirrored(self, rank):
        shared = self.weights is not None and self.weights.ndim == len(self.axes)
        return replace(
            self,
            footprint=None if self.footprint is None else np.flip(self.footprint),
            weights=None
            if self.weights is None
            else np.flip(
                self.weights, None if shared else [axis % rank - rank for axis in self.axes]
            ),
            padding="same",
        )


def result_dtype(x, element):
    promoted = element.weights is not None and reference.is_float(element.weights.dtype)
    return np.dtype(np.float64) if promoted and not reference.is_float(x.dtype) else x.dtype


def _limits(dtype):
    if reference.is_float(dtype):
        return -math.inf, math.inf
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _add(a, b, dtype):
    """Add in float32 or float64, or saturate."""
    if not reference.is_float(dtype):
        low, high = _limits(dtype)
        return min(max(a + b, low), high)
    kind = np.float64 if dtype == np.float64 else np.float32
    return float(kind(a) + kind(b))


def _starts(shape, element):
    """List where the windows start along each pooled axis."""
    starts = []
    for at, axis in enumerate(element.axes):
        extent = element.dilation[at] * (element.shape[at] - 1) + 1
        stride = element.stride[at] if element.stride else 1
        padding = element.padding if isinstance(element.padding, str) else element.padding[at]
        before, after = reference.padding_pair(padding, shape[axis], extent, stride)
        starts.append(range(-before, shape[axis] + after - extent + 1, stride))
    return starts


def output_shape(shape, element):
    lengths = list(shape)
    for axis, starts in zip(element.axes, _starts(shape, element), strict=True):
        lengths[axis] = len(starts)
    return tuple(lengths)


def _weight_place(element, place, tap):
    if element.weights.ndim == len(element.axes):
        return tap
    whole = list(place)
    for axis, at in zip(element.axes, tap, strict=True):
        whole[axis] = at
    trailing = zip(whole[-element.weights.ndim :], element.weights.shape, strict=True)
    return tuple(at if length > 1 else 0 for at, length in trailing)


def _taps(element, at, start, length):
    """List the taps along an axis. Of a huge box, the ones left out repeat what these see."""
    count, spread = element.shape[at], element.dilation[at]
    if count < 100 or element.footprint is not None or element.weights is not None:
        return range(count)
    row = range(start, start + count * spread, spread)
    on_cells = (row.index(cell) for cell in range(length) if cell in row)
    return sorted({*range(min(2 * length, count)), *on_cells, count - 1})


@np.errstate(all="ignore")
def _winners(x, element, largest, missing):
    """Yield the place of each window that has a winner, and its value, offset, cell and weight.

    A window whose cells are all missing has no offset.
    """
    dtype, starts = result_dtype(x, element), _starts(x.shape, element)
    values, cval, weights = reference.numbers(x.astype(dtype)), element.cval, element.weights
    if reference.is_float(dtype):
        cval = float(np.array(cval).astype(dtype))
    if weights is not None:
        weights = reference.numbers(weights.astype(dtype) if reference.is_float(dtype) else weights)
    marks = replace(missing, omit=False).cells(x)
    ascending = np.argsort([axis % x.ndim for axis in element.axes])
    pitches = [
        math.prod(element.shape[at] for at in ascending[rank + 1 :])
        for rank in np.argsort(ascending)
    ]
    for place in np.ndindex(output_shape(x.shape, element)):
        best, lost = None, False
        along = (
            _taps(element, at, starts[at][place[axis]], x.shape[axis])
            for at, axis in enumerate(element.axes)
        )
        taps = ((sum(map(operator.mul, tap, pitches)), tap) for tap in itertools.product(*along))
        for offset, tap in sorted(taps):
            if element.footprint is not None and not element.footprint[tap]:
                continue
            cell = list(place)
            for at, axis in enumerate(element.axes):
                position = starts[at][place[axis]] + tap[at] * element.dilation[at]
                cell[axis] = reference.shown(position, x.shape[axis], element.modes[at])
            outside = (
                mode
                for mode, at in zip(element.modes, element.axes, strict=True)
                if cell[at] is None
            )
            if "ignore" in outside:
                continue
            value, weight = cval if None in cell else values[tuple(cell)], None
            if weights is not None:
                weight = _weight_place(element, place, tap)
                value = _add(value, weights[weight] if largest else -weights[weight], dtype)
            masked = None not in cell and marks[tuple(cell)]
            if masked or (missing.omit and value != value):
                lost = True
                continue
            if best is None or value != value or (value > best[0] if largest else value < best[0]):
                best = value, offset, tuple(cell), weight
            if value != value:
                break
        if best:
            yield place, *best
        elif lost and reference.is_float(dtype):
            yield place, math.nan, None, None, None


@np.errstate(all="ignore")
def _once(x, element, largest, missing):
    dtype, shape = result_dtype(x, element), output_shape(x.shape, element)
    offset_type = reference.offset_dtype(element.shape)
    y = np.full(shape, _limits(dtype)[not largest], dtype)
    offsets = np.full(shape, np.iinfo(offset_type).max, offset_type)
    for place, value, offset, _, _ in _winners(x, element, largest, missing):
        y[place] = value
        if offset is not None:
            offsets[place] = offset % 2**63
    if missing.mask is None:
        return y, offsets
    return np.ma.array(y, mask=offsets == np.iinfo(offset_type).max), offsets


def _carrying(x, missing):
    """Return an array that is masked wherever a mask or `where` has a say."""
    if missing.mask is None and missing.where is None:
        return x
    return np.ma.array(x, mask=np.asarray(missing.cells(x)))


def _apart(array, missing):
    """Undo `_carrying`."""
    return np.asarray(array), reference.Missing(missing.omit, getattr(array, "mask", None))


def _steps(array, element, largest, missing):
    """Return the input of each iteration, and then the result."""
    arrays = [array]
    for _ in range(element.iterations):
        x, own = _apart(arrays[-1], missing)
        arrays.append(_once(x, element, largest, own)[0])
    return arrays


def _filled(y, missing, integer):
    """Only a masked array's result keeps its mask."""
    if missing.mask is not None or missing.where is None:
        return y
    return np.where(y.mask, np.nan if reference.is_float(y.dtype) else integer, y.data).astype(
        y.dtype
    )


def extreme(x, element, largest, missing=reference.NONE_MISSING):
    """Return the values, and unless there are iterations the offsets."""
    if element.iterations == 1:
        return _once(x, element, largest, missing)
    y = _steps(_carrying(x, missing), element, largest, missing)[-1]
    return _filled(y, missing, np.asarray(y)), None


@np.errstate(all="ignore")
def gradients(grad, x, element, largest, missing=reference.NONE_MISSING):
    """Return the gradients for x and, if there are any, for the weights."""
    dx, dw = (
        grad.astype(np.float64),
        None if element.weights is None else np.zeros(element.weights.shape),
    )
    inputs = _steps(_carrying(x, missing), element, largest, missing)[:-1]
    for array, own in (_apart(one, missing) for one in reversed(inputs)):
        grads, dx = dx, np.zeros(x.shape)
        for place, _, _, cell, weight in _winners(array, element, largest, own):
            if cell is not None and None not in cell:
                dx[cell] += grads[place]
            if cell is not None and dw is not None:
                dw[weight] += grads[place] if largest else -grads[place]
    return dx, dw


def routed(grad, shape, element, largest, offsets):
    """Do as `gradients` for saved offsets, which may name any tap of the box that is on a cell."""
    stride = element.stride or (1,) * len(element.axes)
    placing = stride, element.padding, element.dilation
    box = reference.Bordered(element.axes, element.shape, *placing, mode=element.modes)
    dx = reference.routed(grad, shape, box, "offsets", offsets)
    if element.weights is None:
        return dx, None
    dw, ascending = np.zeros(element.weights.shape), np.argsort(np.mod(element.axes, len(shape)))
    for window in reference.windows(shape, box):
        if (offset := int(offsets[window.place])) in [cell[2] for cell in window.cells]:
            tap = np.array(np.unravel_index(offset, np.take(element.shape, ascending)))
            place = _weight_place(element, window.place, tuple(tap[np.argsort(ascending)]))
            dw[place] += grad[window.place] if largest else -grad[window.place]
    return dx, dw


@np.errstate(all="ignore")
def _subtract(a, b, dtype):
    pairs = zip(
        *(reference.numbers(np.asarray(one).astype(dtype)).flat for one in (a, b)), strict=True
    )
    y = np.array([_add(left, -right, dtype) for left, right in pairs], dtype).reshape(a.shape)
    return np.ma.array(y, mask=a.mask | b.mask) if np.ma.isMaskedArray(a) else y


def compound(name, x, element, missing=reference.NONE_MISSING):
    def step(array, element, largest):
        return _steps(array, element, largest, missing)[-1]

    dtype, x = result_dtype(x, element), _carrying(x, missing)
    if name == "morphological_gradient":
        return _filled(
            _subtract(step(x, element, True), step(x, element, False), dtype), missing, 0
        )
    closes = name in ("closing", "black_tophat")
    y = step(step(x, element, closes), element.mirrored(x.ndim), not closes)
    if name in ("opening", "closing"):
        return _filled(y, missing, np.asarray(y))
    return _filled(_subtract(y, x, dtype) if closes else _subtract(x, y, dtype), missing, 0)
