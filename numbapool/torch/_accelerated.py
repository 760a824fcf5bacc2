"""The context in which `torch.nn.functional` pools with numbapool."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from numbapool.torch._intercepting import intercepted


@contextmanager
def accelerated() -> Iterator[None]:
    """Send the max, average and adaptive pools of `torch.nn.functional` to numbapool.

    Use it in a ``with`` statement, or as a decorator. It reaches all such calls that
    this thread makes, and so also those in losses and in any module. The results, and the
    calls that are left to PyTorch, are as after `replace_pooling`. The backward pass may
    come after its end. In a function that is compiled or checkpointed, enter it inside.

    Returns
    -------
    context manager
        It may be nested, and ends on an exception too.

    See Also
    --------
    replace_pooling

    Examples
    --------
    >>> import torch
    >>> x = torch.rand(8, 16, 64, 64, requires_grad=True)
    >>> with accelerated():
    ...     y = torch.nn.functional.max_pool2d(x, 3, 1, 1)
    >>> y.grad_fn.name()
    'NumbapoolMaxPoolBackward'
    """
    if torch.compiler.is_dynamo_compiling():
        from numbapool.torch import _compiling  # It loads the compiler.

        with _compiling.Accelerated():
            yield
    else:
        with intercepted():
            yield
