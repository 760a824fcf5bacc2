"""Max unpooling, and its gradient."""

from __future__ import annotations

from collections.abc import Sequence

from numbapool import _unpooling
from numbapool._geometry import PerAxis
from numbapool._handoff import hands_off
from numbapool.pooling import Array


@hands_off
def max_unpool(
    y: Array,
    indices: Array,
    shape: Sequence[int],
    *,
    axes: PerAxis | None = None,
    layout: str | None = None,
    out: Array | None = None,
) -> Array:
    """Return zeros of `shape`, with each value of `y` at its index.

    Of equal indices, the last in C order wins. An index of -1 is skipped, and any
    other that is out of range is an error. On a GPU, that check waits for the
    stream; while a CUDA graph is captured, such indices are skipped instead.

    Parameters
    ----------
    y, indices
        Arrays of one shape, as `max_pool` returns them with `return_indices`.
    shape
        The whole shape of the array that was pooled.
    axes, layout
        The pooled axes, of which there may be any number. Above 1-D, one is required.
    out
        As for `max_pool`.

    Examples
    --------
    >>> max_unpool([5, 4], [1, 3], (5,))
    array([0, 5, 0, 4, 0])
    """
    return _unpooling.forward(y, indices, shape, axes, layout, out)


@hands_off
def max_unpool_backward(
    grad: Array,
    indices: Array,
    *,
    axes: PerAxis | None = None,
    layout: str | None = None,
    out: Array | None = None,
) -> Array:
    """Return the gradient for the `y` of `max_unpool`, in the dtype of `grad`.

    Of equal indices, only the last gets it.

    Examples
    --------
    >>> max_unpool_backward([1.0, 2.0, 3.0], [1, 1, -1, 0])
    array([0., 2., 0., 1.])
    """
    return _unpooling.backward(grad, indices, axes, layout, out)
