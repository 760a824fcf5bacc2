"""Pooling to a given size, of which global pooling is a case, and its gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, SupportsIndex, TypeAlias

from numbapool import _gradients, _passes
from numbapool._geometry import Adaptive, PerAxis
from numbapool._handoff import hands_off
from numbapool.pooling import Array

OutputSize: TypeAlias = SupportsIndex | Sequence[SupportsIndex | None]


@hands_off
def adaptive_avg_pool(
    x: Array,
    output_size: OutputSize,
    *,
    axes: PerAxis | None = None,
    layout: str | None = None,
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """Return the means of bins that are chosen to give a result of `output_size`.

    Bin ``i`` of ``m`` over ``n`` cells is ``[floor(i * n / m), ceil((i + 1) * n / m))``.

    Parameters
    ----------
    x, axes, layout, out
        As for `max_pool`.
    output_size
        One length, or one per pooled axis. 1 is global pooling, and an entry None
        keeps that axis as it is. A length may exceed that of `x`.
    dtype
        As for `avg_pool`.

    Examples
    --------
    >>> adaptive_avg_pool([1, 2, 6, 4, 8], 2)
    array([3., 6.])
    """
    geometry = Adaptive(output_size, axes, layout)
    return _passes.total_forward(_passes.Mean(), x, geometry, False, dtype, out)


@hands_off
def adaptive_max_pool(
    x: Array,
    output_size: OutputSize,
    *,
    axes: PerAxis | None = None,
    layout: str | None = None,
    return_indices: bool = False,
    out: Array | None = None,
) -> Array:
    """Return the largest value in each of the bins of `adaptive_avg_pool`.

    Ties, NaN and `return_indices` are as in `max_pool`.

    Examples
    --------
    >>> adaptive_max_pool([1, 2, 6, 4, 8], 2, return_indices=True)
    (array([6, 8]), array([2, 4]))
    """
    geometry = Adaptive(output_size, axes, layout)
    return _passes.extreme_forward(True, x, geometry, False, return_indices, False, out)


@hands_off
def adaptive_avg_pool_backward(
    grad: Array,
    x: Array,
    output_size: OutputSize,
    *,
    axes: PerAxis | None = None,
    layout: str | None = None,
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """Return the gradient for the `x` of `adaptive_avg_pool`, in the dtype of `grad`.

    Unless it is masked, `x` may be the array's shape. `dtype` is the forward
    call's, and changes nothing here.

    Examples
    --------
    >>> adaptive_avg_pool_backward([3.0, 6.0], (5,), 2)
    array([1., 1., 3., 2., 2.])
    """
    geometry = Adaptive(output_size, axes, layout)
    return _gradients.total_backward(_passes.Mean(), grad, x, geometry, False, dtype, out)


@hands_off
def adaptive_max_pool_backward(
    grad: Array,
    x: Array,
    output_size: OutputSize,
    *,
    axes: PerAxis | None = None,
    layout: str | None = None,
    indices: Array | None = None,
    out: Array | None = None,
) -> Array:
    """Return the gradient for the `x` of `adaptive_max_pool`, in the dtype of `grad`.

    `indices` saves finding the winners again, and then `x` may be the array's
    shape. An entry that names no cell of its own bin passes no gradient.
    """
    geometry = Adaptive(output_size, axes, layout)
    return _gradients.extreme_backward(True, grad, x, geometry, False, indices, None, out)
