"""Checks the arguments of blurs, correlations and area pooling, and makes filters of them."""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from numbapool._arrays.operand import Operand
from numbapool._arrays.reading import read_array
from numbapool._base import checks
from numbapool._base.dtypes import result_dtype
from numbapool._base.memo import SizedCache
from numbapool._geometry import filters
from numbapool._geometry.filters import Filter
from numbapool._geometry.gaussian import gaussian_taps
from numbapool._geometry.parsing import entries_of, pooled_axes, sizes_of, sliding_window
from numbapool._geometry.window import Span, Window
from numbapool._kernels.lines.stages import KEPT_ENTRIES, LEAST_ENTRIES, Dense
from numbapool._ops.arguments import ADAPTIVE, Pooling, check_border
from numbapool._ops.element import line_up
from numbapool._ops.record import Arguments, Role

#: Offsets from a Gaussian's centre are exact in a float64.
MOST_RADIUS = 2**52
_FIXED = "pass it detached, or learn weights with a convolution"
SEPARABLE = tuple(f"separable_{at}" for at in range(3))
_LINE = Role(
    lambda line, _: read_array(line, "each entry of separable"),
    shared=True,
    instead=_FIXED,
    entry_of="separable",
)
GIVEN = {"weights": Role(read_array, shared=True, instead=_FIXED)} | dict.fromkeys(SEPARABLE, _LINE)

Round = tuple[tuple[int, Filter], ...]


class Weighing(NamedTuple):
    """The filters of a call or of its gradient, and what is known of their weights."""

    #: As in `LinesTask`.
    rounds: tuple[Round, ...]
    #: The windows that the forward filters have. Of a gradient: those whose border is folded in.
    window: Window
    #: A bound on the sum of a result's weights, or for the caller's weights on their number.
    total: float = 1.0
    #: What the sums are divided by, unless the weights already are.
    divisor: float | None = None
    dense: Dense | None = None

    @property
    def filters(self) -> list[Filter]:
        """Those of all rounds."""
        return [own for pairs in self.rounds for _, own in pairs]


def _remembered(compute: Callable[..., Weighing]) -> SizedCache[Weighing]:
    """Plans know filters by their identity."""

    def size(found: Weighing) -> int:
        return sum(one.entries for one in found.filters) + LEAST_ENTRIES

    return SizedCache(compute, size, KEPT_ENTRIES)


class Filtering(Pooling, ABC):
    """The arguments of a weighted sum."""

    #: Whether each result is a mean of its cells.
    is_mean = True

    def __init__(self, given: Arguments) -> None:
        super().__init__({"nan_policy": "propagate"} | given, self._windows)
        self.dtype = result_dtype(given["dtype"])

    @abstractmethod
    def _windows(self, given: Arguments) -> Window:
        """Check all that decides which cells a result reads."""

    @abstractmethod
    def weighing(self, weights: Sequence[Operand], backward: bool) -> Weighing:
        """Return the filters, given any weights of the caller's without gaps in them."""


def _acting(window: Window) -> list[int]:
    """List the axes that get a filter. Cells are converted even if the window does nothing."""
    return [axis for axis in window.pooled if window.spans[axis].active] or [window.pooled[-1]]


def _adjoint(forward: Weighing, total: float) -> Weighing:
    """Return the adjoint of sliding filters."""
    (pairs,), window = forward.rounds, forward.window
    modes = list(window.modes)
    for axis, own in pairs:
        modes[axis] = "ignore" if filters.is_mirrored_adjoint(own) else modes[axis]
    adjoints = tuple((axis, filters.adjoint(own)) for axis, own in pairs)
    return Weighing((adjoints,), window.under(tuple(modes)), total, None, forward.dense)


@partial(SizedCache, size=lambda own: own.entries + 2**8, most=KEPT_ENTRIES // 16)
def _gaussian(span: Span, sigma: float) -> Filter:
    span, weights = gaussian_taps(span, sigma)
    return filters.sliding(span, weights, filters.edge_gains(span, weights))


@_remembered
def _gaussians(window: Window, sigmas: tuple[float, ...], backward: bool) -> Weighing:
    if backward:
        forward = _gaussians(window, sigmas, False)
        gains = (one.gains_out.listed.max() for one in forward.filters)
        return _adjoint(forward, math.prod(gains))
    spans, pairs = list(window.spans), []
    for axis in _acting(window):
        own = _gaussian(spans[axis], sigmas[window.named.index(axis)])
        pairs.append((axis, own))
        spans[axis] = own.span
    return Weighing((tuple(pairs),), Window(tuple(spans), window.named))


def _not_negative(value: Any, name: str) -> float:
    number = checks.real(value, name)
    if not 0 <= number < math.inf:
        raise ValueError(f"{name} must be finite and at least 0, not {number}")
    return number


class Blur(Filtering):
    """The arguments of a Gaussian blur."""

    def _windows(self, given: Arguments) -> Window:
        shape, sigma, where = given["x"].shape, given["sigma"], (given["axes"], given["layout"])
        if not checks.is_sequence(sigma):
            checks.real(sigma, "sigma")
        count = len(pooled_axes(len(shape), sigma, *where, "sigma"))
        self.sigmas = tuple(
            _not_negative(one, "sigma") for one in entries_of(sigma, "sigma", count)
        )
        pairs = zip(entries_of(given["truncate"], "truncate", count), self.sigmas, strict=True)
        radii = [_not_negative(truncate, "truncate") * sigma for truncate, sigma in pairs]
        if max(radii) > MOST_RADIUS:
            raise ValueError(f"sigma times truncate must be at most 2**52, not {max(radii)}")
        taps = [2 * int(radius + 0.5) + 1 for radius in radii]
        placing = sizes_of(given["stride"], "stride", count), given["padding"], 1, *where, False
        return sliding_window(shape, taps, *placing, "sigma", given["mode"], 4 * MOST_RADIUS)

    def reads_whole_border(self, given: Arguments) -> bool:
        """Only a count does. Weights that fall on one cell are added up beforehand."""
        return self.min_count > 1

    def weighing(self, weights: Sequence[Operand], backward: bool) -> Weighing:
        found = _gaussians(self.window, self.sigmas, backward)
        if found.window.bordered:
            check_border(found.window)
        return found


@_remembered
def _correlations(
    window: Window, pitches: tuple[tuple[int, int, int], ...], dense: Dense | None, backward: bool
) -> Weighing:
    """Each axis comes with the position of its first weight, and the distance to the next."""
    if backward:
        return _adjoint(_correlations(window, pitches, dense, False), window.taps)
    pairs = tuple(
        (
            axis,
            filters.sliding(window.spans[axis], first + pitch * np.arange(window.spans[axis].taps)),
        )
        for axis, first, pitch in pitches
    )
    return Weighing((pairs,), window, window.taps, None, dense)


class Correlation(Filtering):
    """The arguments of a correlation."""

    is_mean = False
    #: As in `Extremes`.
    weight_axes: tuple[int, ...] = ()

    def _windows(self, given: Arguments) -> Window:
        shape, where = given["x"].shape, (given["axes"], given["layout"])
        if given["x"].masked or ("grad" in given and given["grad"].masked):
            raise TypeError(
                "correlate takes no masked array, as a sum of any weights has no meaning without "
                "some of its cells; fill them first, or use gaussian_blur or avg_pool"
            )
        lines = [tuple(map(int, given[name].shape)) for name in SEPARABLE if name in given]
        if ("weights" in given) == bool(lines):
            raise (ValueError if lines else TypeError)("give either weights or separable")
        if any(len(one) != 1 for one in lines):
            raise ValueError(f"separable must hold arrays of one axis, not of the shapes {lines}")
        name = "separable of lengths" if lines else "the shape of weights"
        taps = tuple(itertools.chain(*lines)) or tuple(map(int, given["weights"].shape))
        if not taps:
            raise TypeError("weights must have an axis for each pooled axis, not be one number")
        if 0 in taps:
            raise ValueError(f"{'separable' if lines else 'weights'} must not be empty: {taps}")
        pooled = pooled_axes(len(shape), taps, *where, name)
        if not lines:
            self.weight_axes, self.channel_axis = line_up(taps, shape, pooled)
            taps = tuple(taps[self.weight_axes.index(axis)] for axis in pooled)
        stride = sizes_of(given["stride"], "stride", len(pooled))
        placing = stride, given["padding"], given["dilation"], *where, False
        return sliding_window(shape, taps, *placing, name, given["mode"])

    def weighing(self, weights: Sequence[Operand], backward: bool) -> Weighing:
        window = self.window
        if not self.weight_axes:
            firsts = itertools.accumulate((one.shape[0] for one in weights), initial=0)
            pitches = tuple(zip(window.named, firsts, itertools.repeat(1)))
            return _correlations(window, pitches, None, backward)
        (own,) = weights
        steps = (step // own.dtype.size for step in own.strides)
        apart: dict[Any, int] = dict(zip(self.weight_axes, steps, strict=True))
        dense = Dense(self.channel_axis, apart.get(self.channel_axis, 0))
        pitches = tuple((axis, 0, apart[axis]) for axis in _acting(window))
        shared_line = len(pitches) == 1 and self.channel_axis is None
        return _correlations(window, pitches, None if shared_line else dense, backward)


@_remembered
def _areas(window: Window, backward: bool) -> Weighing:
    """Weights are whole numbers over a power of two, so that sums of whole numbers are exact."""
    chains, total, divisor = [], 1.0, 1.0
    for axis in _acting(window):
        cells, results = window.spans[axis][:2]
        own, units = filters.overlaps(*((results, cells) if backward else (cells, results)))
        power = 2 ** (units - 1).bit_length()
        chains.append((axis, filters.in_partial_sums(replace(own, weights=own.weights / power))))
        divisor *= cells // math.gcd(cells, results) / power
        total *= units / power
    # What shrinks comes first, so that no array between is larger than both ends.
    grows = [chain[-1].span.windows > chain[0].span.cells for _, chain in chains]
    waits = max(
        (len(chain) for (_, chain), up in zip(chains, grows, strict=True) if not up), default=0
    )
    rounds: dict[int, list[tuple[int, Filter]]] = {}
    for (axis, chain), up in zip(chains, grows, strict=True):
        for at, own in enumerate(chain, waits * up):
            rounds.setdefault(at, []).append((axis, own))
    return Weighing(tuple(tuple(rounds[at]) for at in sorted(rounds)), window, total, divisor)


class Areas(Filtering):
    """The arguments of area pooling. A result overlaps the very cells of an adaptive bin."""

    splits_cells = True

    def _windows(self, given: Arguments) -> Window:
        return ADAPTIVE.window(given)

    def weighing(self, weights: Sequence[Operand], backward: bool) -> Weighing:
        return _areas(self.window, backward)
