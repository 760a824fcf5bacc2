"""Takes calls of PyTorch's pooling operators from its dispatcher, on a thread that asks for it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from numbapool._arrays.torch_internals import (
    ModeKey,
    builtin,
    is_compiled,
    surroundings,
    uncompiled,
)
from numbapool._jit.first_use import once
from numbapool.torch._pools import POOLS, Pool, pooled
from numbapool.torch._tensors import PLAIN_TENSORS, without_subclass


class _Thread(threading.local):
    """The contexts that a thread is in. Those of tasks and generators may end in any order."""

    def __init__(self) -> None:
        #: The `surroundings` at the start of each.
        self.entered: dict[object, Any] = {}
        #: Autograd's threads inherit the key.
        self.was_on = False


_thread = _Thread()


def _kernel(pool: Pool, own: Callable[..., Any], off: Any, x: torch.Tensor, *args: Any) -> Any:
    if is_compiled():
        return uncompiled(_kernel)(pool, own, off, x, *args)
    with off():
        # What begins within the context is left alone. A checkpoint runs again in the backward
        # pass, perhaps outside it, and a compiled graph is cached for use anywhere.
        if surroundings() == next(reversed(_thread.entered.values()), (None, None)):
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
    (key, _), entered, token = _registered(), _thread.entered, object()
    if not entered:
        _thread.was_on = key.is_on()
    try:
        entered[token] = surroundings()
        key.switch(True)
        yield
    finally:
        entered.pop(token, None)
        if entered is _thread.entered:  # A generator may be closed by another thread.
            key.switch(bool(entered) or _thread.was_on)
