"""Takes calls of PyTorch's pooling operators from its dispatcher, on a thread that asks for it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch

from numbapool._arrays.torch_internals import (
    ModeKey,
    builtin,
    is_compiled,
    saving_hooks,
    uncompiled,
)
from numbapool._jit.first_use import once
from numbapool.torch._pools import POOLS, Pool, pooled
from numbapool.torch._tensors import PLAIN_TENSORS, needs_gradient, without_subclass

#: The `saving_hooks` at the start of the innermost context.
_hooks: ContextVar[Any] = ContextVar("hooks", default=None)


def _kernel(pool: Pool, own: Callable[..., Any], off: Any, x: torch.Tensor, *args: Any) -> Any:
    if is_compiled():
        return uncompiled(_kernel)(pool, own, off, x, *args)
    with off():
        # A checkpoint within the context runs again in the backward pass, which may be outside it.
        # Both runs must save the same tensors.
        if saving_hooks() in (None, _hooks.get()) or not needs_gradient(x):
            plain = x if type(x) in PLAIN_TENSORS else without_subclass(x)
            sizes = [tuple(one) if type(one) is list else one for one in args]
            if (result := pooled(pool, plain, tuple(sizes))) is not NotImplemented:
                return result
        return own(x, *args)


@once
def _registered() -> tuple[ModeKey, torch.library.Library]:
    """Return the key under which the kernels run, and the library that keeps them."""
    key, library = ModeKey(), torch.library.Library("aten", "IMPL")
    # PyTorch's adaptive max has one operator, which is the one with indices.
    for name, pool in {pool.operator: pool for pool in POOLS.values()}.items():
        library.impl(name, partial(_kernel, pool, builtin(name), key.off), key.name)
    return key, library


@contextmanager
def intercepted() -> Iterator[None]:
    """Let numbapool make this thread's calls of the operators, where it is the better choice."""
    token = _hooks.set(saving_hooks())
    try:
        with _registered()[0].on():
            yield
    finally:
        _hooks.reset(token)
