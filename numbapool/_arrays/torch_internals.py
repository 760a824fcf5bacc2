"""All uses of PyTorch's private interfaces. Nothing here is called before PyTorch is imported."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

#: Stands in for a size that depends on a tensor's values.
_SOME_LENGTH = 64
#: Nothing is being compiled unless this module is loaded.
COMPILER = "torch._dynamo"
# torch.compile warns if it meets a `functools.cache`.
_disabled: dict[Callable[..., Any], Any] = {}


def _core() -> Any:
    return sys.modules["torch"]._C


def in_transform() -> bool:
    """Tell whether a transform of `torch.func` is active."""
    return bool(_core()._are_functorch_transforms_active())


def in_mode() -> bool:
    """Tell whether a dispatch mode is active, as a compiler's is."""
    return bool(_core()._len_torch_dispatch_stack())


def is_watching(torch: Any, forward_mode: bool = False) -> bool:
    """Tell whether even a plain tensor has a result that is not, or in `forward_mode` could."""
    core = torch._C
    return bool(
        core._are_functorch_transforms_active()
        or core._len_torch_dispatch_stack()
        or core._dispatch_tls_is_dispatch_key_included(core.DispatchKey.PreDispatch)
        or core._is_tracing()
        or (forward_mode and torch.autograd.forward_ad._current_level >= 0)
    )


def is_wrapped(tensor: Any) -> bool:
    """Tell whether a transform of `torch.func` has wrapped a tensor."""
    return bool(_core()._functorch.is_functorch_wrapped_tensor(tensor))


def must_see(tensor: Any) -> bool:
    """Tell whether PyTorch must see a call, to differentiate, batch or trace it."""
    torch = sys.modules["torch"]
    return bool(
        (tensor.requires_grad and torch.is_grad_enabled())
        or type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        or tensor.is_meta
        or torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        or torch._C._functorch.is_legacy_batchedtensor(tensor)
        or is_watching(torch)
    )


def is_zeros(tensor: Any) -> bool:
    """Tell whether a tensor is one of those that autograd passes on without any memory."""
    return bool(tensor._is_zerotensor())


def current_stream(array: Any, device: int) -> int:
    """Do as `Library.stream`. The public `current_stream` takes as long as a launch."""
    return sys.modules["torch"]._C._cuda_getCurrentRawStream(device)  # type: ignore[no-any-return]


def below_autograd() -> Any:
    """Return a context in which an operator goes on to its next kernel."""
    return _core()._AutoDispatchBelowAutograd()


def apply(function: Any, first: Any, *tensors: Any) -> Any:
    """Apply an `autograd.Function` whose arguments have no defaults."""
    if in_transform():
        return function.apply(first, *tensors)
    # That would first look for defaults, which takes as long as a small kernel.
    live = map(_core()._functorch.unwrap_if_dead, tensors)
    return super(sys.modules["torch"].autograd.Function, function).apply(first, *live)


def example_of(size: Any) -> int:
    """Return the value that a size has in the call being traced, without fixing it to that."""
    if not isinstance(size, sys.modules["torch"].SymInt):
        return int(size)
    if size.node.hint is not None:
        return int(size.node.hint)
    return int(size.node.expr.subs(dict.fromkeys(size.node.expr.free_symbols, _SOME_LENGTH)))


def uncompiled(function: Callable[..., Any]) -> Any:
    """Keep `torch.compile` out of a function that compiled code calls, if there can be any."""
    if COMPILER not in sys.modules:
        return function
    if function not in _disabled:
        # Waiting for another thread to finish that import would hang a forked child.
        if getattr(sys.modules[COMPILER].__spec__, "_initializing", False):
            return function
        _disabled[function] = sys.modules["torch"].compiler.disable(function)
    return _disabled[function]
