"""Max, min, mean, sum and Lp pooling, and their gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from numbapool import _checks, _gradients, _passes
from numbapool._geometry import Padding, PerAxis, Sliding
from numbapool._handoff import hands_off
from numbapool._holes import omits_nan

#: An array of NumPy, PyTorch, CuPy or Numba, or anything that NumPy can read as one.
Array: TypeAlias = Any


@hands_off
def max_pool(
    x: Array,
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    axes: PerAxis | None = None,
    layout: str | None = None,
    ceil_mode: bool = False,
    nan_policy: str = "propagate",
    return_indices: bool = False,
    return_offsets: bool = False,
    out: Array | None = None,
) -> Array:
    """Return the largest value in each window of `x`, in the dtype of `x`.

    Padding never wins. NaN beats every number. Of equal cells, the first in C
    order wins.

    Parameters
    ----------
    x
        The array. It is pooled where it lives, on the CPU or on its GPU, and the
        result is of the same kind and memory order.
    window, stride, dilation
        One number, or one per pooled axis. The stride defaults to the window.
    padding
        One number; a number or a ``(before, after)`` pair per pooled axis; or
        ``"valid"``, ``"same"``, ``"same_lower"`` or ``"causal"``.
    axes, layout
        The pooled axes, as ``axes=(2, 3)`` or as ``layout="NCHW"``. With neither,
        every axis is pooled, and above 2-D `window` needs one entry for each.
    ceil_mode
        Keep a last, partial window, unless it would start past the input's end.
    nan_policy
        With ``"omit"``, NaN is missing, as the masked cells of a masked array
        always are. A window of only missing cells gives NaN, or is masked.
    return_indices
        Also return each winner's flat C-order position within the pooled axes, as
        int64. A window without a cell has -1.
    return_offsets
        Also return each winner's C-order position within its window, in the
        smallest unsigned dtype that leaves its top value free for "no cell".
    out
        An array of the result's shape and dtype to write to. It may overlap `x`.

    Returns
    -------
    ``y``, ``(y, indices)``, ``(y, offsets)`` or ``(y, indices, offsets)``.

    Examples
    --------
    >>> max_pool([1, 5, 2, 4, 3], 2, ceil_mode=True)
    array([5, 4, 3])
    """
    omit = omits_nan(nan_policy)
    geometry = Sliding(window, stride, padding, dilation, axes, layout, ceil_mode)
    return _passes.extreme_forward(True, x, geometry, omit, return_indices, return_offsets, out)


@hands_off
def min_pool(
    x: Array,
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    axes: PerAxis | None = None,
    layout: str | None = None,
    ceil_mode: bool = False,
    nan_policy: str = "propagate",
    return_indices: bool = False,
    return_offsets: bool = False,
    out: Array | None = None,
) -> Array:
    """Return the smallest value in each window of `x`. The arguments are those of `max_pool`."""
    omit = omits_nan(nan_policy)
    geometry = Sliding(window, stride, padding, dilation, axes, layout, ceil_mode)
    return _passes.extreme_forward(False, x, geometry, omit, return_indices, return_offsets, out)


@hands_off
def avg_pool(
    x: Array,
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    axes: PerAxis | None = None,
    layout: str | None = None,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    divisor: float | None = None,
    nan_policy: str = "propagate",
    min_count: int = 1,
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """Return the mean of each window of `x`. See `max_pool` for the other arguments.

    Parameters
    ----------
    count_include_pad
        Count padding, as zeros. What `ceil_mode` adds beyond it is never counted.
    divisor
        Divide every sum by this number instead of a count.
    min_count
        A window with fewer cells that are not missing gives NaN, or is masked.
        Above 1, it needs ``nan_policy="omit"`` or a masked array.
    dtype
        The result's; by default that of `x` if it is floating, else float64. An
        integer dtype rounds half to even, saturates, and makes NaN 0.

    Examples
    --------
    >>> avg_pool([2, 4, 6, 8], 3, stride=1, padding="same")
    array([3., 4., 6., 7.])
    """
    omit = omits_nan(nan_policy)
    mean = _passes.Mean.checked(count_include_pad, divisor, min_count)
    geometry = Sliding(window, stride, padding, dilation, axes, layout, ceil_mode)
    return _passes.total_forward(mean, x, geometry, omit, dtype, out)


@hands_off
def sum_pool(
    x: Array,
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    axes: PerAxis | None = None,
    layout: str | None = None,
    ceil_mode: bool = False,
    nan_policy: str = "propagate",
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """Return the sum of each window of `x`. See `max_pool` for the other arguments.

    The result's dtype is that of `np.sum`, unless `dtype` gives another. An
    integer `dtype` rounds half to even, saturates, and makes NaN 0.
    """
    omit = omits_nan(nan_policy)
    geometry = Sliding(window, stride, padding, dilation, axes, layout, ceil_mode)
    return _passes.total_forward(None, x, geometry, omit, dtype, out)


@hands_off
def lp_pool(
    x: Array,
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    axes: PerAxis | None = None,
    layout: str | None = None,
    ceil_mode: bool = False,
    p: float,
    out: Array | None = None,
) -> Array:
    """Return ``sum(abs(x) ** p) ** (1 / p)`` for each window. See `max_pool` for the rest.

    `p` is any number above 0; ``inf`` gives the largest magnitude. The powers
    neither overflow nor underflow where the result is representable. The result
    has the dtype of `x` if that is floating, else float64.

    Examples
    --------
    >>> lp_pool([3.0, -4.0], 2, p=2)
    array([5.])
    """
    geometry = Sliding(window, stride, padding, dilation, axes, layout, ceil_mode)
    return _passes.norm_forward(x, geometry, p, out)


@hands_off
def max_pool_backward(
    grad: Array,
    x: Array,
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    axes: PerAxis | None = None,
    layout: str | None = None,
    ceil_mode: bool = False,
    nan_policy: str = "propagate",
    indices: Array | None = None,
    offsets: Array | None = None,
    out: Array | None = None,
) -> Array:
    """Return the gradient for the `x` of `max_pool`, in the dtype of `grad`.

    Parameters
    ----------
    grad
        The gradient for the pooled result. It must be floating.
    x
        The array that was pooled. With `indices` or `offsets`, its shape will do.
    indices, offsets
        One of the two, as `max_pool` returned it, saves finding the winners
        again. An entry that names no cell of its window passes no gradient.

    Examples
    --------
    >>> y, offsets = max_pool([1, 5, 4, 2], 2, return_offsets=True)
    >>> max_pool_backward([10.0, 20.0], (4,), 2, offsets=offsets)
    array([ 0., 10., 20.,  0.])
    """
    omit = omits_nan(nan_policy)
    geometry = Sliding(window, stride, padding, dilation, axes, layout, ceil_mode)
    return _gradients.extreme_backward(True, grad, x, geometry, omit, indices, offsets, out)


@hands_off
def min_pool_backward(
    grad: Array,
    x: Array,
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    axes: PerAxis | None = None,
    layout: str | None = None,
    ceil_mode: bool = False,
    nan_policy: str = "propagate",
    indices: Array | None = None,
    offsets: Array | None = None,
    out: Array | None = None,
) -> Array:
    """Return the gradient for the `x` of `min_pool`. See `max_pool_backward`."""
    omit = omits_nan(nan_policy)
    geometry = Sliding(window, stride, padding, dilation, axes, layout, ceil_mode)
    return _gradients.extreme_backward(False, grad, x, geometry, omit, indices, offsets, out)


@hands_off
def avg_pool_backward(
    grad: Array,
    x: Array,
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    axes: PerAxis | None = None,
    layout: str | None = None,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    divisor: float | None = None,
    nan_policy: str = "propagate",
    min_count: int = 1,
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """Return the gradient for the `x` of `avg_pool`, in the dtype of `grad`.

    Unless cells can be missing, `x` may be the array's shape. `dtype` is the
    forward call's, and changes nothing here.
    """
    omit = omits_nan(nan_policy)
    mean = _passes.Mean.checked(count_include_pad, divisor, min_count)
    geometry = Sliding(window, stride, padding, dilation, axes, layout, ceil_mode)
    return _gradients.total_backward(mean, grad, x, geometry, omit, dtype, out)


@hands_off
def sum_pool_backward(
    grad: Array,
    x: Array,
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    axes: PerAxis | None = None,
    layout: str | None = None,
    ceil_mode: bool = False,
    nan_policy: str = "propagate",
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """Return the gradient for the `x` of `sum_pool`, in the dtype of `grad`.

    Unless cells can be missing, `x` may be the array's shape. `dtype` is the
    forward call's, and changes nothing here.
    """
    omit = omits_nan(nan_policy)
    geometry = Sliding(window, stride, padding, dilation, axes, layout, ceil_mode)
    return _gradients.total_backward(None, grad, x, geometry, omit, dtype, out)


@hands_off
def lp_pool_backward(
    grad: Array,
    x: Array,
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    axes: PerAxis | None = None,
    layout: str | None = None,
    ceil_mode: bool = False,
    p: float,
    y: Array | None = None,
    out: Array | None = None,
) -> Array:
    """Return the gradient for the `x` of `lp_pool`, in the dtype of `grad`.

    It is 0 where `x` is 0. With ``p=inf`` it goes to the first cell of the largest
    magnitude. Passing the forward result as `y` saves computing it again.
    """
    geometry = Sliding(window, stride, padding, dilation, axes, layout, ceil_mode)
    return _gradients.norm_backward(grad, x, geometry, p, y, out)


def output_shape(
    shape: Sequence[int],
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    axes: PerAxis | None = None,
    layout: str | None = None,
    ceil_mode: bool = False,
) -> tuple[int, ...]:
    """Return the shape that pooling an array of `shape` gives. See `max_pool` for the rest.

    Examples
    --------
    >>> output_shape((8, 64, 112, 112), 3, 2, 1, layout="NCHW")
    (8, 64, 56, 56)
    """
    geometry = Sliding(window, stride, padding, dilation, axes, layout, ceil_mode)
    return geometry.result_shape(_checks.shape_of(shape, "shape"))
