"""Pooling as plain loops over Python numbers. It shares no code with the package."""

import itertools
import math
from dataclasses import dataclass
from decimal import Context, Decimal, localcontext
from fractions import Fraction

import numpy as np

_PRECISE = Context(prec=40, traps=[])


@dataclass(frozen=True)
class Geometry:
    """The arguments of a call, with one entry per pooled axis."""

    axes: tuple
    window: tuple
    stride: tuple
    padding: object
    dilation: tuple
    ceil_mode: bool = False


@dataclass(frozen=True)
class Adaptive:
    """The arguments of an adaptive call."""

    axes: tuple
    output_size: tuple


@dataclass(frozen=True)
class Batches:
    """The arguments of a rearrangement into the batch, or out of it."""

    axes: tuple
    block: tuple
    padding: tuple


@dataclass(frozen=True)
class Depth:
    """The arguments of a rearrangement into the channels, or out of them."""

    layout: str
    block: tuple
    order: str


@dataclass(frozen=True, eq=False)
class Unpooling:
    """The arguments that unpooling shares with its gradient."""

    axes: tuple
    indices: np.ndarray


@dataclass(frozen=True, eq=False)
class Missing:
    """What is missing: NaN, and the cells that a mask marks."""

    omit: bool = False
    mask: object = None

    @property
    def keywords(self):
        return {"nan_policy": "omit"} if self.omit else {}

    def on(self, x):
        """Return the argument `x` of a call."""
        return x if self.mask is None else np.ma.array(x, mask=self.mask)

    def cells(self, x):
        return (x != x) & self.omit | (False if self.mask is None else self.mask)


NONE_MISSING = Missing()


@dataclass
class Window:
    place: tuple
    #: The array position, the index and the offset of each cell, in C order.
    cells: list
    #: Neither of these two counts the cells that are missing.
    padded_taps: int
    missing: int


def padding_pair(padding, length, extent, stride):
    if not isinstance(padding, str):
        return padding
    needed = max((math.ceil(Fraction(length, stride)) - 1) * stride + extent - length, 0)
    return {
        "valid": (0, 0),
        "causal": (extent - 1, 0),
        "same": (needed // 2, needed - needed // 2),
        "same_lower": (needed - needed // 2, needed // 2),
    }[padding]


def _starts(length, taps, stride, padding, dilation, ceil_mode):
    """Return where the windows start on one axis, and where its padding ends."""
    extent = dilation * (taps - 1) + 1
    before, after = padding_pair(padding, length, extent, stride)
    starts = range(-before, length + after - extent + 1, stride)
    # Rounding up adds a window if the last one stopped short of the end.
    start = len(starts) * stride - before
    if ceil_mode and start < length and start - stride + extent < length + after:
        starts = range(-before, start + 1, stride)
    return starts, length + after


def _along(length, taps, stride, padding, dilation, ceil_mode):
    """For each window on one axis: its (tap, cell) pairs, and its taps within the padding."""
    starts, end = _starts(length, taps, stride, padding, dilation, ceil_mode)
    rows = [range(start, start + taps * dilation, dilation) for start in starts]
    return [
        (
            [(row.index(cell), cell) for cell in range(length) if cell in row],
            len(range(row.start, min(row.stop, end), dilation)),
        )
        for row in rows
    ]


def _bins(length, count):
    edges = [Fraction(at * length, count) for at in range(count + 1)]
    bins = [range(math.floor(a), math.ceil(b)) for a, b in itertools.pairwise(edges)]
    return [(list(enumerate(cells)), len(cells)) for cells in bins]


def _sliding(geometry, at):
    padding = geometry.padding if isinstance(geometry.padding, str) else geometry.padding[at]
    window, stride, dilation = geometry.window[at], geometry.stride[at], geometry.dilation[at]
    return window, stride, padding, dilation, geometry.ceil_mode


def _axes(shape, geometry):
    along = [[([(0, cell)], 1) for cell in range(length)] for length in shape]
    for at, axis in enumerate(geometry.axes):
        if isinstance(geometry, Adaptive):
            along[axis] = _bins(shape[axis], geometry.output_size[at] or shape[axis])
        else:
            along[axis] = _along(shape[axis], *_sliding(geometry, at))
    return along


def output_shape(shape, geometry):
    lengths = list(shape)
    for at, axis in enumerate(geometry.axes):
        if isinstance(geometry, Adaptive):
            lengths[axis] = geometry.output_size[at] or shape[axis]
        else:
            lengths[axis] = len(_starts(shape[axis], *_sliding(geometry, at))[0])
    return tuple(lengths)


def taps_along(shape, geometry):
    """Return the length of a window, or of the largest bin, along each pooled axis."""
    if isinstance(geometry, Adaptive):
        along = _axes(shape, geometry)
        return [max(count for _, count in along[axis]) for axis in geometry.axes]
    return geometry.window


def windows(shape, geometry, missing=None):
    along = _axes(shape, geometry)
    pairs = zip(geometry.axes, taps_along(shape, geometry), strict=True)
    taps = {axis % len(shape): size for axis, size in pairs}
    for place in np.ndindex(*map(len, along)):
        chosen = [options[at] for options, at in zip(along, place, strict=True)]
        cells = []
        for pairs in itertools.product(*(pairs for pairs, _ in chosen)):
            index = offset = 0
            for axis in sorted(taps):
                offset = offset * taps[axis] + pairs[axis][0]
                index = index * shape[axis] + pairs[axis][1]
            cells.append((tuple(cell for _, cell in pairs), index, offset))
        kept = [cell for cell in cells if missing is None or not missing[cell[0]]]
        lost = len(cells) - len(kept)
        yield Window(place, kept, math.prod(count for _, count in chosen) - lost, lost)


def too_few(shape, geometry, missing, min_count=1):
    """Return the mask of a masked array's result."""
    counts = [len(window.cells) for window in windows(shape, geometry, missing)]
    return np.reshape(counts, output_shape(shape, geometry)) < min_count


def is_float(dtype):
    return "float" in np.dtype(dtype).name


def floating(dtype):
    """Return the dtype of a mean or a norm."""
    return np.dtype(dtype if is_float(dtype) else np.float64)


def numbers(array):
    """Return an array of exact Python numbers."""
    return (array.astype(np.float64) if is_float(array.dtype) else array).astype(object)


def _winner(values, cells, largest):
    best = None
    for cell in cells:
        value = values[cell[0]]
        if value != value:
            return cell
        if best is None or (value > values[best[0]] if largest else value < values[best[0]]):
            best = cell
    return best


def offset_dtype(taps):
    return np.min_scalar_type(min(math.prod(taps), 2**63))


def extreme(x, geometry, largest, missing=None):
    """Return the values, the indices and the offsets."""
    shape, values = output_shape(x.shape, geometry), numbers(x)
    if is_float(x.dtype):
        limits = -np.inf, np.inf
    else:
        limits = (
            (False, True) if x.dtype == bool else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
        )
    offset_type = offset_dtype(taps_along(x.shape, geometry))
    y = np.full(shape, limits[not largest], x.dtype)
    indices, offsets = (
        np.full(shape, -1, np.int64),
        np.full(shape, np.iinfo(offset_type).max, offset_type),
    )
    for window in windows(x.shape, geometry, missing):
        if window.missing and is_float(x.dtype):
            y[window.place] = np.nan
        if window.cells:
            position, indices[window.place], offset = _winner(values, window.cells, largest)
            y[window.place], offsets[window.place] = x[position], offset % 2**63
    return y, indices, offsets


def _divisor(window, mean, count_include_pad=False, divisor=None):
    if not mean or divisor:
        return divisor or 1
    return (window.padded_taps if count_include_pad else len(window.cells)) or 1


def total(x, geometry, mean, missing=None, min_count=1, **division):
    """Return exact sums or means: fractions, or floats where they are not finite."""
    values, y = numbers(x), np.empty(output_shape(x.shape, geometry), object)
    for window in windows(x.shape, geometry, missing):
        if mean and len(window.cells) < min_count and (window.missing or min_count > 1):
            y[window.place] = math.nan
            continue
        terms, by = [values[cell[0]] for cell in window.cells], _divisor(window, mean, **division)
        finite = all(map(math.isfinite, terms))
        y[window.place] = sum(map(Fraction, terms)) / Fraction(by) if finite else sum(terms) / by
    return y


def to_integers(exact, dtype):
    """Round half to even, saturate, and make NaN 0."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    rounded = [0 if value != value else round(min(max(value, low), high)) for value in exact.flat]
    return np.array(rounded, dtype).reshape(exact.shape)


def _norm(terms, p):
    if any(term != term for term in terms):
        return Decimal("nan")
    magnitudes = [abs(Decimal(term)) for term in terms]
    peak = max(magnitudes, default=Decimal(0))
    if p == math.inf or peak in (0, math.inf):
        return peak
    return peak * sum((one / peak) ** Decimal(p) for one in magnitudes) ** (1 / Decimal(p))


def norm(x, geometry, p, missing=None):
    values, y = numbers(x), np.empty(output_shape(x.shape, geometry))
    with localcontext(_PRECISE):
        for window in windows(x.shape, geometry, missing):
            y[window.place] = _norm([values[cell[0]] for cell in window.cells], p)
    return y


def _scatter(grad, shape, geometry, slopes, missing=None):
    """Add each window's gradient, times a slope, to the cells that `slopes(window)` lists."""
    grads, dx = numbers(grad), np.zeros(shape, object)
    for window in windows(shape, geometry, missing):
        for position, slope in slopes(window) if window.cells else ():
            dx[position] += grads[window.place] * slope
    return dx.astype(np.float64)


def extreme_backward(grad, x, geometry, largest, missing=None):
    values = numbers(x)
    return _scatter(
        grad, x.shape, geometry, lambda one: [(_winner(values, one.cells, largest)[0], 1)], missing
    )


def routed(grad, shape, geometry, name, labels):
    """Send each gradient to the cell of its window that has its label, if there is one."""

    def slopes(window):
        label = int(labels[window.place])
        return [(cell[0], 1) for cell in window.cells if cell[1 + (name == "offsets")] == label]

    return _scatter(grad, shape, geometry, slopes)


def total_backward(grad, shape, geometry, mean, missing=None, min_count=1, **division):
    def slopes(window):
        cells = window.cells if len(window.cells) >= min_count else []
        return [(cell[0], 1 / _divisor(window, mean, **division)) for cell in cells]

    return _scatter(grad, shape, geometry, slopes, missing)


def norm_backward(grad, x, geometry, p, missing=None):
    values = numbers(x)
    magnitudes = abs(values)

    def slopes(window):
        if p == math.inf:
            yield _winner(magnitudes, window.cells, True)[0], 1
            return
        y = _norm([values[cell[0]] for cell in window.cells], p)
        for position, _, _ in window.cells:
            if p == 1:
                yield position, 1
            elif values[position]:
                slope = (Decimal(magnitudes[position]) / y) ** Decimal(p - 1)
                yield position, float(slope) if y.is_finite() else math.nan

    with localcontext(_PRECISE), np.errstate(invalid="ignore"):
        sizes = _scatter(grad, x.shape, geometry, slopes, missing)
        signs = np.sign(values.astype(np.float64))
        return np.where((sizes == 0) | (signs == 0), 0, sizes * signs)


def packed(x, axes, block, padding, stack, places_first):
    """Move the cells one at a time."""
    cuts, lengths, places = (
        sorted(zip(axes, block, padding, strict=True)),
        list(x.shape),
        math.prod(block),
    )
    for axis, size, pair in cuts:
        lengths[axis] = (x.shape[axis] + sum(pair)) // size
    lengths[stack] *= places
    y = np.zeros(lengths, x.dtype)
    for cell in np.ndindex(x.shape):
        there, place = list(cell), 0
        for axis, size, (before, _) in cuts:
            there[axis], within = divmod(cell[axis] + before, size)
            place = place * size + within
        there[stack] = (
            place * x.shape[stack] + cell[stack] if places_first else cell[stack] * places + place
        )
        y[tuple(there)] = x[cell]
    return y


def _owners(indices, shape, axes):
    """Map each cell that is named to the last entry that names it."""
    axes, found = sorted(axes), {}
    for entry in np.ndindex(indices.shape):
        if indices[entry] != -1:
            cell = np.array(entry)
            cell[axes] = np.unravel_index(int(indices[entry]), [shape[axis] for axis in axes])
            found[tuple(cell)] = entry
    return found


def unpooled(y, unpooling, shape):
    x = np.zeros(shape, y.dtype)
    for cell, entry in _owners(unpooling.indices, shape, unpooling.axes).items():
        x[cell] = y[entry]
    return x


def unpooled_backward(grad, unpooling):
    dy = np.zeros(unpooling.indices.shape, grad.dtype)
    for cell, entry in _owners(unpooling.indices, grad.shape, unpooling.axes).items():
        dy[entry] = grad[cell]
    return dy
