"""Hands a public call to PyTorch or Dask, if one of its arrays needs that.

Both integrations are built on the public functions, and neither is imported
before a call needs it.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from numbapool._checks import is_instance

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

#: Each function that takes arrays, by its name and without the hand-off.
DIRECT: dict[str, Callable[..., Any]] = {}

_ORDINARY = frozenset({np.ndarray, int, float, bool, str, tuple, list, type(None)})


def is_lazy(value: Any) -> bool:
    """Tell whether a value is a Dask array."""
    return is_instance(value, "dask.array.core", "Array")


def _needs_pytorch(torch: Any, tensor: Any) -> bool:
    """Tell whether PyTorch must see a call, to differentiate, batch or trace it."""
    return bool(
        (tensor.requires_grad and torch.is_grad_enabled())
        or type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        or tensor.is_meta
        or torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
    )


def _integration(torch: Any, values: tuple[Any, ...]) -> Callable[..., Any] | None:
    """Return the function that takes a call with these arguments, unless the kernels can."""
    for value in values:
        if type(value) in _ORDINARY:
            continue
        if torch and isinstance(value, torch.Tensor):
            if _needs_pytorch(torch, value):
                from numbapool.torch._calls import call

                return call
        elif is_lazy(value):
            from numbapool._dask import call

            return call
    return None


def hands_off(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Make a public function of one that runs kernels on arrays in memory."""
    name = function.__name__
    DIRECT[name] = function

    @functools.wraps(function)
    def public(*args: Any, **kwargs: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch is not None and torch.compiler.is_dynamo_compiling():
            from numbapool.torch import _compiling

            return _compiling.call(name, args, kwargs)
        call = _integration(torch, (*args, *kwargs.values()))
        return call(name, args, kwargs) if call else function(*args, **kwargs)

    # Profilers and torch.compile tell functions apart by their code objects.
    public.__code__ = public.__code__.replace(co_name=name)
    return public
