"""Greyscale and binary morphology, and its gradients."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numbapool import _checks, _morphing
from numbapool._geometry import Padding, PerAxis
from numbapool._handoff import hands_off
from numbapool._holes import omits_nan
from numbapool._structure import Shaping
from numbapool.pooling import Array


@hands_off
def dilate(
    x: Array,
    footprint: Array | None = None,
    *,
    size: PerAxis | None = None,
    weights: Array | None = None,
    dilation: PerAxis = 1,
    axes: PerAxis | None = None,
    layout: str | None = None,
    stride: PerAxis | None = 1,
    padding: Padding = "same_lower",
    mode: str = "ignore",
    cval: float = 0,
    nan_policy: str = "propagate",
    return_offsets: bool = False,
    out: Array | None = None,
) -> Array:
    """Return ``max(x[i + k] + weights[k])`` over the cells ``k`` of an element.

    The element is laid on the array as it is, without mirroring. Give it as
    `size`, or `footprint`, or `weights`, or `footprint` with `weights`. NaN beats
    every number. The result has the dtype of `x`, but float64 for integers with
    float weights. Integers saturate.

    Parameters
    ----------
    x
        The array. It is processed where it lives, on the CPU or on its GPU, and
        the result is of the same kind and memory order.
    footprint
        An array with one axis per pooled axis, whose non-zero cells belong to the
        element. It may be on the host wherever `x` is, and so may `weights`.
    size
        The lengths of a box: one number, or one per pooled axis.
    weights
        With one axis per pooled axis, they are shared by all planes. With more,
        they line up with the trailing axes of `x` and may vary along one unpooled
        axis: ``(kh, kw, C)`` for NHWC, and ``(C, kh, kw)`` for NCHW.
    dilation, axes, layout, stride, padding, nan_policy, out
        As for `max_pool`. By default the result has the shape of `x`, and an
        even element has its extra cell before the centre.
    mode
        What the padding holds: nothing (``"ignore"``), `cval` (``"constant"``), or
        cells, as in SciPy's ``"nearest"``, ``"reflect"``, ``"mirror"`` and ``"wrap"``.
    return_offsets
        Also return each winner's C-order position within the element's box, for
        the backward functions. It needs ``mode="ignore"``.

    Returns
    -------
    ``y`` or ``(y, offsets)``.

    Examples
    --------
    >>> dilate([0, 0, 7, 0, 0], size=3)
    array([0, 7, 7, 7, 0])
    >>> dilate([0, 0, 7, 0, 0], weights=[-2, 0, -1])
    array([0, 6, 7, 5, 0])
    """
    omit = omits_nan(nan_policy)
    shaping = Shaping(footprint, size, weights, dilation, axes, layout, stride, padding)
    return _morphing.forward(True, x, shaping, omit, mode, cval, return_offsets, out)


@hands_off
def erode(
    x: Array,
    footprint: Array | None = None,
    *,
    size: PerAxis | None = None,
    weights: Array | None = None,
    dilation: PerAxis = 1,
    axes: PerAxis | None = None,
    layout: str | None = None,
    stride: PerAxis | None = 1,
    padding: Padding = "same_lower",
    mode: str = "ignore",
    cval: float = 0,
    nan_policy: str = "propagate",
    return_offsets: bool = False,
    out: Array | None = None,
) -> Array:
    """Return ``min(x[i + k] - weights[k])`` over an element. It takes what `dilate` takes."""
    omit = omits_nan(nan_policy)
    shaping = Shaping(footprint, size, weights, dilation, axes, layout, stride, padding)
    return _morphing.forward(False, x, shaping, omit, mode, cval, return_offsets, out)


@hands_off
def opening(
    x: Array,
    footprint: Array | None = None,
    *,
    size: PerAxis | None = None,
    weights: Array | None = None,
    dilation: PerAxis = 1,
    axes: PerAxis | None = None,
    layout: str | None = None,
    mode: str = "ignore",
    cval: float = 0,
    nan_policy: str = "propagate",
    out: Array | None = None,
) -> Array:
    """Erode, then dilate with the mirrored element: remove bright details that it cannot fit in.

    The arguments are those of `dilate`. The result has the shape of `x`.

    Examples
    --------
    >>> opening([0, 5, 0, 9, 9, 0], size=2)
    array([0, 0, 0, 9, 9, 0])
    """
    omit = omits_nan(nan_policy)
    shaping = Shaping(footprint, size, weights, dilation, axes, layout)
    return _morphing.compound("opening", x, shaping, omit, mode, cval, out)


@hands_off
def closing(
    x: Array,
    footprint: Array | None = None,
    *,
    size: PerAxis | None = None,
    weights: Array | None = None,
    dilation: PerAxis = 1,
    axes: PerAxis | None = None,
    layout: str | None = None,
    mode: str = "ignore",
    cval: float = 0,
    nan_policy: str = "propagate",
    out: Array | None = None,
) -> Array:
    """Dilate, then erode with the mirrored element: fill dark details that it cannot fit in.

    The arguments are those of `dilate`. The result has the shape of `x`.
    """
    omit = omits_nan(nan_policy)
    shaping = Shaping(footprint, size, weights, dilation, axes, layout)
    return _morphing.compound("closing", x, shaping, omit, mode, cval, out)


@hands_off
def white_tophat(
    x: Array,
    footprint: Array | None = None,
    *,
    size: PerAxis | None = None,
    weights: Array | None = None,
    dilation: PerAxis = 1,
    axes: PerAxis | None = None,
    layout: str | None = None,
    mode: str = "ignore",
    cval: float = 0,
    nan_policy: str = "propagate",
    out: Array | None = None,
) -> Array:
    """Return `x` minus its `opening`: the bright details, without their background.

    Integer differences saturate. For bool, ``a - b`` is ``a & ~b``.

    Examples
    --------
    >>> white_tophat([1, 1, 8, 2, 2, 3, 3], size=2)
    array([0, 0, 6, 0, 0, 0, 0])
    """
    omit = omits_nan(nan_policy)
    shaping = Shaping(footprint, size, weights, dilation, axes, layout)
    return _morphing.compound("white_tophat", x, shaping, omit, mode, cval, out)


@hands_off
def black_tophat(
    x: Array,
    footprint: Array | None = None,
    *,
    size: PerAxis | None = None,
    weights: Array | None = None,
    dilation: PerAxis = 1,
    axes: PerAxis | None = None,
    layout: str | None = None,
    mode: str = "ignore",
    cval: float = 0,
    nan_policy: str = "propagate",
    out: Array | None = None,
) -> Array:
    """Return the `closing` of `x` minus `x`: the dark details. See also `white_tophat`."""
    omit = omits_nan(nan_policy)
    shaping = Shaping(footprint, size, weights, dilation, axes, layout)
    return _morphing.compound("black_tophat", x, shaping, omit, mode, cval, out)


@hands_off
def morphological_gradient(
    x: Array,
    footprint: Array | None = None,
    *,
    size: PerAxis | None = None,
    weights: Array | None = None,
    dilation: PerAxis = 1,
    axes: PerAxis | None = None,
    layout: str | None = None,
    mode: str = "ignore",
    cval: float = 0,
    nan_policy: str = "propagate",
    out: Array | None = None,
) -> Array:
    """Return the dilation minus the erosion: the edges. It subtracts as `white_tophat` does."""
    omit = omits_nan(nan_policy)
    shaping = Shaping(footprint, size, weights, dilation, axes, layout)
    return _morphing.compound("gradient", x, shaping, omit, mode, cval, out)


@hands_off
def dilate_backward(
    grad: Array,
    x: Array | tuple[int, ...],
    footprint: Array | None = None,
    *,
    size: PerAxis | None = None,
    weights: Array | None = None,
    dilation: PerAxis = 1,
    axes: PerAxis | None = None,
    layout: str | None = None,
    stride: PerAxis | None = 1,
    padding: Padding = "same_lower",
    nan_policy: str = "propagate",
    offsets: Array | None = None,
    out: Array | None = None,
) -> Array:
    """Return the gradient of `dilate` for `x`. Each window's gradient goes to its winner.

    Parameters
    ----------
    grad
        The gradient for the result. Its floating dtype is that of the answer.
    x
        The input. With `offsets`, its shape is enough, as a tuple.
    offsets
        What the forward call returned, which saves finding the winners again.

    The other arguments are the forward call's own, whose mode must be ``"ignore"``.

    Examples
    --------
    >>> dilate_backward([1.0, 2.0, 4.0], [5, 0, 3], size=3)
    array([3., 0., 4.])
    """
    omit = omits_nan(nan_policy)
    shaping = Shaping(footprint, size, weights, dilation, axes, layout, stride, padding)
    return _morphing.backward(True, grad, x, shaping, omit, offsets, out)


@hands_off
def erode_backward(
    grad: Array,
    x: Array | tuple[int, ...],
    footprint: Array | None = None,
    *,
    size: PerAxis | None = None,
    weights: Array | None = None,
    dilation: PerAxis = 1,
    axes: PerAxis | None = None,
    layout: str | None = None,
    stride: PerAxis | None = 1,
    padding: Padding = "same_lower",
    nan_policy: str = "propagate",
    offsets: Array | None = None,
    out: Array | None = None,
) -> Array:
    """Return the gradient of `erode` for `x`. The arguments are those of `dilate_backward`."""
    omit = omits_nan(nan_policy)
    shaping = Shaping(footprint, size, weights, dilation, axes, layout, stride, padding)
    return _morphing.backward(False, grad, x, shaping, omit, offsets, out)


@hands_off
def dilate_backward_weights(
    grad: Array,
    x: Array | tuple[int, ...],
    footprint: Array | None = None,
    *,
    size: PerAxis | None = None,
    weights: Array | None = None,
    dilation: PerAxis = 1,
    axes: PerAxis | None = None,
    layout: str | None = None,
    stride: PerAxis | None = 1,
    padding: Padding = "same_lower",
    nan_policy: str = "propagate",
    offsets: Array | None = None,
    out: Array | None = None,
) -> Array:
    """Return the gradient of `dilate` for `weights`, in their shape, where `grad` lives.

    The arguments are those of `dilate_backward`. The sums are taken in float64
    and in a fixed order, so they repeat bit for bit.

    Examples
    --------
    >>> dilate_backward_weights([1.0, 2.0, 4.0], [5, 0, 3], weights=[0, 0, 0])
    array([2., 5., 0.])
    """
    omit = omits_nan(nan_policy)
    shaping = Shaping(footprint, size, weights, dilation, axes, layout, stride, padding)
    return _morphing.backward_weights(True, grad, x, shaping, omit, offsets, out)


@hands_off
def erode_backward_weights(
    grad: Array,
    x: Array | tuple[int, ...],
    footprint: Array | None = None,
    *,
    size: PerAxis | None = None,
    weights: Array | None = None,
    dilation: PerAxis = 1,
    axes: PerAxis | None = None,
    layout: str | None = None,
    stride: PerAxis | None = 1,
    padding: Padding = "same_lower",
    nan_policy: str = "propagate",
    offsets: Array | None = None,
    out: Array | None = None,
) -> Array:
    """Return the gradient of `erode` for `weights`, as `dilate_backward_weights` does."""
    omit = omits_nan(nan_policy)
    shaping = Shaping(footprint, size, weights, dilation, axes, layout, stride, padding)
    return _morphing.backward_weights(False, grad, x, shaping, omit, offsets, out)


def _within(radius: Any, rank: int) -> NDArray[np.bool_]:
    reach = _checks.real(radius, "radius")
    limit = 2 ** (24 // rank)  # A larger one would take gigabytes.
    if not 0 <= reach <= limit:
        raise ValueError(f"radius must be from 0 to {limit}, not {radius}")
    squares = np.arange(-math.floor(reach), math.floor(reach) + 1) ** 2
    return np.sqrt(sum(squares.reshape(-1, *[1] * axis) for axis in range(rank))) <= reach


def disk(radius: float) -> NDArray[np.bool_]:
    """Return a 2-D footprint of the cells whose distance from its centre is at most `radius`.

    Examples
    --------
    >>> disk(1).astype(int)
    array([[0, 1, 0],
           [1, 1, 1],
           [0, 1, 0]])
    """
    return _within(radius, 2)


def ball(radius: float) -> NDArray[np.bool_]:
    """Return a 3-D footprint of the cells whose distance from its centre is at most `radius`."""
    return _within(radius, 3)
