"""Hands a public call to PyTorch or Dask, if one of its arrays needs that.

Both integrations are built on the public functions, and neither is imported
before a call needs it.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from numbapool._arrays.libraries import is_watching
from numbapool._base.checks import is_instance
from numbapool._engine.replay import Caller, replaying
from numbapool._geometry.layout import OrderedShape
from numbapool._jit.first_use import imported

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

#: Each function that takes arrays, by its name and without the hand-off.
DIRECT: dict[str, Callable[..., Any]] = {}
#: The same with the hand-off, for `torch.compile` to leave out of its graph.
CALLERS: dict[str, Caller] = {}

_ORDINARY = frozenset({np.ndarray, int, float, bool, str, tuple, list, OrderedShape, type(None)})
# torch.compile warns if it meets a `functools.cache`.
_disabled: dict[Callable[..., Any], Any] = {}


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
        or torch._C._functorch.is_legacy_batchedtensor(tensor)
        or is_watching(torch)
    )


def uncompiled(function: Callable[..., Any]) -> Any:
    """Keep `torch.compile` out of a function that compiled code calls, if there can be any."""
    if "torch._dynamo" not in sys.modules:
        return function
    if function not in _disabled:
        # Waiting for another thread to finish that import would hang a forked child.
        if getattr(sys.modules["torch._dynamo"].__spec__, "_initializing", False):
            return function
        _disabled[function] = sys.modules["torch"].compiler.disable(function)
    return _disabled[function]


def _integration(name: str, values: Iterable[Any]) -> Caller | None:
    """Return the integration that one of a call's arguments needs, if any does."""
    for value in values:
        if type(value) in _ORDINARY:
            continue
        if is_instance(value, "torch", "Tensor"):
            if _needs_pytorch(sys.modules["torch"], value):
                return functools.partial(imported("numbapool.torch._calls").call, name)
        elif is_lazy(value) and value.ndim:
            return functools.partial(imported("numbapool._dask").call, name)
        elif is_instance(value, "torch.fx", "Proxy"):
            function = getattr(sys.modules["numbapool"], name)
            return functools.partial(value.tracer.create_proxy, "call_function", function)
    return None


def hands_off(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Make a public function of one that runs kernels on arrays in memory."""
    name, direct = function.__name__, replaying(function, lambda values: None)
    DIRECT[name] = functools.wraps(function)(lambda *args, **kwargs: direct(args, kwargs))
    CALLERS[name] = caller = replaying(function, functools.partial(_integration, name))

    def public(*args: Any, **kwargs: Any) -> Any:
        # PyTorch itself may be there but incomplete, while another thread imports it.
        if "torch._dynamo" not in sys.modules:
            return caller(args, kwargs)
        if sys.modules["torch"].compiler.is_dynamo_compiling():
            from numbapool.torch import _compiling

            return _compiling.call(name, args, kwargs)
        return uncompiled(caller)(args, kwargs)

    # Profilers and torch.compile tell functions apart by their code objects.
    public.__code__ = public.__code__.replace(co_name=name)
    return functools.wraps(function)(public)
