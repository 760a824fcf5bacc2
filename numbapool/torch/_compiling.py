"""What `torch.compile` traces in place of numbapool's own code. Only it imports this module."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from numbapool._ops.function import FUNCTIONS
from numbapool._ops.record import Arguments
from numbapool.torch import _calls, _intercepting
from numbapool.torch._pools import POOLS


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def numbapool_call(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Keep a call whole as the bytecode is traced. The next stage finds the operators in it."""
    return _calls.call(FUNCTIONS[name], args, kwargs)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def numbapool_pool(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Do the same for a pool of `torch.nn.functional`, which the next stage may leave to it."""
    with _intercepting.intercepted():
        return getattr(functional, name)(*args, **kwargs)


_NAMES = [name for pool in POOLS.values() for name in (pool.name, pool.operator)]
# Dynamo does not look into these, which call the means.
_NAMES += "lp_pool1d", "lp_pool2d", "lp_pool3d"
_POOLS = {getattr(functional, name): name for name in _NAMES}


class Accelerated(TorchFunctionMode):
    """`accelerated` within compiled code. Dynamo can trace this, and its cost ends there."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _POOLS:
            return numbapool_pool(_POOLS[func], *args, **(kwargs or {}))
        return func(*args, **(kwargs or {}))


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _outside_the_graph(name: str, args: tuple[Any, ...], kwargs: Arguments) -> Any:
    return FUNCTIONS[name].public(*args, **kwargs)


def _is_subclass(value: Any) -> bool:
    # PyTorch 2.11 takes the type of an array that was made in the graph for another object.
    return isinstance(value, np.ndarray) and not issubclass(np.ndarray, type(value))


def _traceable(value: Any) -> Any:
    return torch.as_tensor(value) if isinstance(value, np.ndarray) else value


def call(name: str, lead_name: str, args: tuple[Any, ...], kwargs: Arguments) -> Any:
    """Put a call into the graph, if its result is a tensor."""
    lead = args[0] if args else kwargs.get(lead_name)
    # A tensor made of a subclass would lose any mask or unit.
    carries = any(_is_subclass(value) for value in (*args, *kwargs.values()))
    if carries or not isinstance(lead, torch.Tensor) or isinstance(kwargs.get("out"), np.ndarray):
        return _outside_the_graph(name, args, kwargs)
    keywords = {key: _traceable(value) for key, value in kwargs.items()}
    return numbapool_call(name, *[_traceable(value) for value in args], **keywords)
