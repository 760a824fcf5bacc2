"""Pooling as plain loops over Python numbers. It shares no code with the package."""

import itertools
import math
from dataclasses import dataclass, replace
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

    @property
    def footprint(self):
        return self.window if isinstance(self.window, np.ndarray) else None

    @property
    def box(self):
        return self.window if self.footprint is None else self.window.shape


@dataclass(frozen=True)
class Bordered(Geometry):
    """The same with a mode for each pooled axis."""

    mode: tuple = ()
    cval: object = 0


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


class _Marks(np.ndarray):
    """Which cells are missing. If NaN is, so is a `cval` of NaN."""

    omit = False


@dataclass(frozen=True, eq=False)
class Missing:
    """What is missing: NaN, the cells that a mask marks, and those that `where` does not."""

    omit: bool = False
    mask: object = None
    where: object = None

    @property
    def keywords(self):
        given = {"nan_policy": "omit"} if self.omit else {}
        return given if self.where is None else given | {"where": self.where}

    def on(self, x):
        """Return the argument `x` of a call."""
        return x if self.mask is None else np.ma.array(x, mask=self.mask)

    def cells(self, x):
        marks = (x != x) & self.omit | (False if self.mask is None else self.mask)
        marks = (marks if self.where is None else marks | ~self.where).view(_Marks)
        marks.omit = self.omit
        return marks


NONE_MISSING = Missing()


@dataclass
class Window:
    place: tuple
    #: The array position, the index and the offset of each cell, in C order. `cval` is at None.
    cells: list
    #: Neither of these two counts the cells that are missing.
    padded_taps: int
    missing: int

    def has_too_few(self, min_count):
        return len(self.cells) < min_count and bool(self.missing or min_count > 1)


class _Values:
    """The exact number at a position of an array, or its `cval` for none."""

    def __init__(self, x, geometry):
        self._cells, self._cval = numbers(x), getattr(geometry, "cval", 0)
        if "constant" in getattr(geometry, "mode", ()):
            with np.errstate(over="ignore"):
                self._cval = numbers(np.array([self._cval]).astype(x.dtype))[0]

    def __getitem__(self, position):
        return self._cval if position is None else self._cells[position]

    def of(self, window):
        return [self[cell[0]] for cell in window.cells]


def shown(cell, length, mode):
    """Return the cell that a position shows, or None."""
    period = {"wrap": length, "reflect": 2 * length, "mirror": 2 * length - 2}.get(mode)
    if period and abs(cell) > 100 * period:  # Only to save time.
        cell %= period
    while not 0 <= cell < length:
        if mode in ("ignore", "constant"):
            return None
        if mode == "nearest" or length == 1:
            cell = 0 if cell < 0 else length - 1
        elif mode == "wrap":
            cell += length if cell < 0 else -length
        elif mode == "reflect":
            cell = -1 - cell if cell < 0 else 2 * length - 1 - cell
        else:
            cell = -cell if cell < 0 else 2 * length - 2 - cell
    return cell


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


def _along(mode, length, taps, stride, padding, dilation, ceil_mode):
    """For each window on one axis: its (tap, cell) pairs, and its taps within the padding."""
    starts, end = _starts(length, taps, stride, padding, dilation, ceil_mode)

    def pairs(row):
        if mode == "ignore":
            return [(row.index(cell), cell) for cell in range(length) if cell in row]
        return [(tap, shown(at, length, mode)) for tap, at in enumerate(row) if at < end]

    rows = [range(start, start + taps * dilation, dilation) for start in starts]
    return [(pairs(row), len(range(row.start, min(row.stop, end), dilation))) for row in rows]


def _bins(length, count):
    edges = [Fraction(at * length, count) for at in range(count + 1)]
    bins = [range(math.floor(a), math.ceil(b)) for a, b in itertools.pairwise(edges)]
    return [(list(enumerate(cells)), len(cells)) for cells in bins]


def _sliding(geometry, at):
    padding = geometry.padding if isinstance(geometry.padding, str) else geometry.padding[at]
    window, stride, dilation = geometry.box[at], geometry.stride[at], geometry.dilation[at]
    return window, stride, padding, dilation, geometry.ceil_mode


def taps_by_axis(shape, geometry):
    along = [[([(0, cell)], 1) for cell in range(length)] for length in shape]
    for at, axis in enumerate(geometry.axes):
        if isinstance(geometry, Adaptive):
            along[axis] = _bins(shape[axis], geometry.output_size[at] or shape[axis])
        else:
            mode = geometry.mode[at] if isinstance(geometry, Bordered) else "ignore"
            along[axis] = _along(mode, shape[axis], *_sliding(geometry, at))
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
        along = taps_by_axis(shape, geometry)
        return [max(count for _, count in along[axis]) for axis in geometry.axes]
    return geometry.box


def windows(shape, geometry, missing=None):
    along = taps_by_axis(shape, geometry)
    pairs = zip(geometry.axes, taps_along(shape, geometry), strict=True)
    taps = {axis % len(shape): size for axis, size in pairs}
    footprint, cval = getattr(geometry, "footprint", None), getattr(geometry, "cval", 0)
    for place in np.ndindex(*map(len, along)):
        chosen = [options[at] for options, at in zip(along, place, strict=True)]
        cells, padded_taps = [], math.prod(count for _, count in chosen)
        for pairs in itertools.product(*(pairs for pairs, _ in chosen)):
            if footprint is not None and not footprint[tuple(pairs[at][0] for at in geometry.axes)]:
                continue
            position, index, offset = tuple(cell for _, cell in pairs), 0, 0
            for axis in sorted(taps):
                offset = offset * taps[axis] + pairs[axis][0]
                index = index * shape[axis] + (pairs[axis][1] or 0)
            cells.append((None, -1, offset) if None in position else (position, index, offset))
        if footprint is not None:
            padded_taps = int(footprint[tuple(slice(chosen[at][1]) for at in geometry.axes)].sum())
        lacks_cval = getattr(missing, "omit", False) and cval != cval
        kept = [
            cell
            for cell in cells
            if not (lacks_cval if cell[0] is None else missing is not None and missing[cell[0]])
        ]
        lost = len(cells) - len(kept)
        yield Window(place, kept, padded_taps - lost, lost)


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


def extreme(x, geometry, largest, missing=None, min_count=1):
    """Return the values, the indices and the offsets."""
    shape, values = output_shape(x.shape, geometry), _Values(x, geometry)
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
        if window.has_too_few(min_count):
            y[window.place] = np.nan if is_float(x.dtype) else y[window.place]
        elif window.cells:
            position, indices[window.place], offset = _winner(values, window.cells, largest)
            y[window.place], offsets[window.place] = values[position], offset % 2**63
    return y, indices, offsets


def _divisor(window, mean, count_include_pad=False, divisor=None):
    if not mean or divisor:
        return divisor or 1
    return (window.padded_taps if count_include_pad else len(window.cells)) or 1


def total(x, geometry, mean, missing=None, min_count=None, **division):
    """Return exact sums or means: fractions, or floats where they are not finite."""
    values, y = _Values(x, geometry), np.empty(output_shape(x.shape, geometry), object)
    for window in windows(x.shape, geometry, missing):
        if window.has_too_few(int(mean) if min_count is None else min_count):
            y[window.place] = math.nan
            continue
        terms, by = values.of(window), _divisor(window, mean, **division)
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


def norm(x, geometry, p, missing=None, min_count=1):
    values, y = _Values(x, geometry), np.empty(output_shape(x.shape, geometry))
    with localcontext(_PRECISE):
        for window in windows(x.shape, geometry, missing):
            y[window.place] = (
                np.nan if window.has_too_few(min_count) else _norm(values.of(window), p)
            )
    return y


def _decimal(fraction):
    return Decimal(fraction.numerator) / Decimal(fraction.denominator)


def _moments(terms, ddof):
    """Return the exact mean and the exact variance, or None twice if a term is not finite."""
    if not all(map(math.isfinite, terms)):
        return None, None
    mean = sum(map(Fraction, terms)) / len(terms)
    return mean, sum((Fraction(term) - mean) ** 2 for term in terms) / (len(terms) - ddof)


def variance(root, x, geometry, ddof=0, missing=None, min_count=1):
    values, y = _Values(x, geometry), np.full(output_shape(x.shape, geometry), np.nan)
    with localcontext(_PRECISE):
        for window in windows(x.shape, geometry, missing):
            enough = len(window.cells) >= max(min_count, ddof + 1)
            if enough and (spread := _moments(values.of(window), ddof)[1]) is not None:
                y[window.place] = _decimal(spread).sqrt() if root else _decimal(spread)
    return y


def _scatter(grad, shape, geometry, slopes, missing=None, min_count=1):
    """Add each window's gradient, times a slope, to the cells that `slopes(window)` lists."""
    grads, dx = numbers(grad), np.zeros(shape, object)
    for window in windows(shape, geometry, missing):
        for position, slope in slopes(window) if len(window.cells) >= max(min_count, 1) else ():
            if position is not None:
                dx[position] += grads[window.place] * slope
    return dx.astype(np.float64)


def extreme_backward(grad, x, geometry, largest, missing=None, min_count=1):
    def slopes(window):
        return [(_winner(values, window.cells, largest)[0], 1)]

    values = _Values(x, geometry)
    return _scatter(grad, x.shape, geometry, slopes, missing, min_count)


def routed(grad, shape, geometry, name, labels):
    """Send each gradient to the cell of its window that has its label, if there is one."""

    def slopes(window):
        label, at = int(labels[window.place]), 1 + (name == "offsets")
        return [(cell[0], 1) for cell in window.cells if cell[at] == label][:1]

    if getattr(geometry, "footprint", None) is not None:  # Labels are checked against the box.
        geometry = replace(geometry, window=geometry.box)
    return _scatter(grad, shape, geometry, slopes)


def total_backward(grad, shape, geometry, mean, missing=None, min_count=1, **division):
    def slopes(window):
        return [(cell[0], 1 / _divisor(window, mean, **division)) for cell in window.cells]

    return _scatter(grad, shape, geometry, slopes, missing, min_count)


def norm_backward(grad, x, geometry, p, missing=None, min_count=1):
    values = _Values(x, geometry)

    def slopes(window):
        magnitudes = {cell[0]: abs(values[cell[0]]) for cell in window.cells}
        if p == math.inf:
            yield _winner(magnitudes, window.cells, True)[0], 1
            return
        y = _norm(values.of(window), p)
        for position, _, _ in window.cells:
            if p == 1:
                yield position, 1
            elif values[position]:
                slope = (Decimal(magnitudes[position]) / y) ** Decimal(p - 1)
                yield position, float(slope) if y.is_finite() else math.nan

    with localcontext(_PRECISE), np.errstate(invalid="ignore"):
        sizes = _scatter(grad, x.shape, geometry, slopes, missing, min_count)
        signs = np.sign(numbers(x).astype(np.float64))
        return np.where((sizes == 0) | (signs == 0), 0, sizes * signs)


def variance_backward(root, grad, x, geometry, ddof=0, missing=None, min_count=1, bound=False):
    """A `bound` adds the sizes of each cell and its mean, in place of subtracting them."""
    values = _Values(x, geometry)

    def slopes(window):
        mean, spread = _moments(values.of(window), ddof)
        for position, _, _ in window.cells:
            if spread is None:
                yield position, math.nan
            elif spread:
                value = Fraction(values[position])
                distance = _decimal(abs(value) + abs(mean) if bound else value - mean)
                slope = distance / _decimal(spread).sqrt() if root else 2 * distance
                yield position, float(slope / (len(window.cells) - ddof))

    with localcontext(_PRECISE):
        return _scatter(grad, x.shape, geometry, slopes, missing, max(min_count, ddof + 1))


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
