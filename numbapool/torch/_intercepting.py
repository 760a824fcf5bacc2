"""Takes calls of PyTorch's pooling operators from its dispatcher, on a thread that asks for it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch

from numbapool._arrays.torch_internals import ModeKey, saving_hooks, uncompiled
from numbapool._jit.first_use import once
from numbapool.torch._pools import POOLS, Pool, pooled
from numbapool.torch._tensors import needs_gradient, without_subclass

#: The `saving_hooks` at the start of the innermost context.
_hooks: ContextVar[Any] = ContextVar("hooks", default=None)


def _run(pool: Pool, own: Callable[..., Any], off: Any, x: torch.Tensor, *args: Any) -> Any:
    with off():
        # A checkpoint within the context runs again in the backward pass, which may be outside it.
        # Both runs must save the same tensors.
        if not needs_gradient(x) or saving_hooks() in (None, _hooks.get()):
            result = pooled(pool, without_subclass(x), args)
            if result is not NotImplemented:
                return result
        return own(x, *args)


def _kernel(*args: Any) -> Any:
    return uncompiled(_run)(*args)


@once
def _registered() -> tuple[ModeKey, torch.library.Library]:
    """Return the key under which the kernels run, and the library that keeps them."""
    key, library = ModeKey(), torch.library.Library("aten", "IMPL")
    # PyTorch's adaptive max has one operator, which is the one with indices.
    for name, pool in {pool.operator: pool for pool in POOLS.values()}.items():
        own = getattr(torch.ops.aten, name).default
        library.impl(own, partial(_kernel, pool, own, key.off), key.name)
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
