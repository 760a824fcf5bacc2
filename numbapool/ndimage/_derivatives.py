"""Edge detectors, and sums of derivatives along several axes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache, partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numbapool import linear
from numbapool._typing import Array
from numbapool.ndimage import _arguments as read
from numbapool.ndimage._arguments import Line
from numbapool.ndimage._arrays import Job, computed, constant, functions_for
from numbapool.ndimage._binary import generate_binary_structure
from numbapool.ndimage._entry import stand_in
from numbapool.ndimage._linear import Call, bells_of, correlations, gaussians, summed

_SLOPE, _EVEN, _PEAKED = np.array([[-1.0, 0, 1], [1, 1, 1], [1, 2, 1]])


@np.errstate(all="ignore")
def _sum(a: Any, b: Any) -> Any:
    return a + b


@np.errstate(all="ignore")
def _square(a: Any) -> Any:
    return a * a


def _root(squares: Any) -> Any:
    if (xp := functions_for(squares)) is np:
        return np.sqrt(squares)
    steep = squares != 0  # Elsewhere, the gradient of a root would be NaN.
    return xp.where(steep, xp.sqrt(xp.where(steep, squares, 1)), 0)


def _total(terms: Iterable[Any]) -> Any:
    return reduce(partial(computed, _sum), terms)


def _threes(axes: Iterable[int], modes: Iterable[Any]) -> list[Line]:
    pairs = zip(axes, modes, strict=True)
    return [Line(axis, 3, (1, 1), read.mode_of(mode, weighs=True)) for axis, mode in pairs]


def _edges(job: Job, across: NDArray[np.float64], axis: Any, mode: Any, cval: Any) -> Any:
    axis = np.lib.array_utils.normalize_axis_index(axis, job.rank)
    lines = _threes(range(job.rank), read.each(mode, "mode", job.rank))
    lines.insert(0, lines.pop(axis))
    calls = correlations(lines, [_SLOPE, *[across] * (job.rank - 1)], cval)
    return job.result(summed(job, calls, cval))


@cache
def _second_differences(rank: int) -> NDArray[np.float64]:
    weights = generate_binary_structure(rank, 1).astype(np.float64)
    weights[(1,) * rank] = -2 * rank
    return weights


def _gaussian_derivatives(
    job: Job, order: int, axes: tuple[int, ...], sigma: Any, mode: Any, cval: Any, **more: Any
) -> Iterator[Any]:
    """Yield the one along each of some axes. As in SciPy, each smooths all axes in its own mode."""
    every = range(job.rank)
    for axis, own in zip(axes, read.each(mode, "mode", len(axes)), strict=True):
        bells = bells_of(every, sigma, [order * (one == axis) for one in every], own, **more)
        yield summed(job, gaussians(bells, cval), cval, job.sums)


@stand_in
def prewitt(
    input: Array, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: float = 0.0
) -> Any:
    """Return the difference along one axis, summed over three cells along all others.

    >>> prewitt([[0, 0, 1]])
    array([[0, 3, 3]])
    """
    return _edges(Job(input, output), _EVEN, axis, mode, cval)


@stand_in
def sobel(
    input: Array, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: float = 0.0
) -> Any:
    """Do as `prewitt`, with twice the weight on the middle one of the three.

    >>> sobel([[0, 0, 1]])
    array([[0, 4, 4]])
    """
    return _edges(Job(input, output), _PEAKED, axis, mode, cval)


@stand_in
def laplace(
    input: Array, output: Any = None, mode: Any = "reflect", cval: float = 0.0, *, axes: Any = None
) -> Any:
    """Return the sum of the second differences along the axes.

    >>> laplace([0, 0, 1, 0])
    array([ 0,  1, -2,  1])
    """
    job = Job(input, output)
    axes = read.axes_of(axes, job.rank)
    groups = read.in_threes(_threes(axes, read.each(mode, "mode", len(axes))))
    calls = [
        Call(linear.correlate, lines, {"weights": constant(_second_differences(len(lines)))})
        for lines in groups
    ]
    if len(calls) < 2:
        return job.result(summed(job, calls, cval))
    return job.result(_total(summed(job, [call], cval, job.sums) for call in calls))


@stand_in
def gaussian_laplace(
    input: Array,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    *,
    axes: Any = None,
    **kwargs: Any,
) -> Any:
    """Return the sum of a Gaussian's second derivatives. It also takes `truncate` and `radius`.

    >>> gaussian_laplace([0, 0, 100, 0, 0], 1)
    array([ 20,   0, -40,   0,  20])
    """
    job = Job(input, output)
    if not (axes := read.axes_of(axes, job.rank)):
        return job.result(job.x)
    sigmas = read.each(sigma, "sigma", len(axes))
    if len(axes) < job.rank:
        named = dict(zip(axes, sigmas, strict=True))
        sigmas = [named.get(axis, 0) for axis in range(job.rank)]
    return job.result(_total(_gaussian_derivatives(job, 2, axes, sigmas, mode, cval, **kwargs)))


@stand_in
def gaussian_gradient_magnitude(
    input: Array,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    *,
    axes: Any = None,
    **kwargs: Any,
) -> Any:
    """Return the length of a Gaussian's first derivatives. It also takes `truncate` and `radius`.

    As in SciPy, `sigma` is for all of the input's axes, whatever `axes` says.

    >>> gaussian_gradient_magnitude([0, 0, 100, 0, 0], 1)
    array([ 9, 24,  0, 24,  9])
    """
    job = Job(input, output)
    if not (axes := read.axes_of(axes, job.rank)):
        return job.result(job.x)
    slopes = _gaussian_derivatives(job, 1, axes, sigma, mode, cval, **kwargs)
    return job.result(computed(_root, _total(computed(_square, slope) for slope in slopes)))
