"""All uses of PyTorch's private interfaces. Nothing here is called before PyTorch is imported."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

#: Stands in for a size that depends on a tensor's values.
_SOME_LENGTH = 64
#: Nothing is being compiled unless this module is loaded.
_COMPILER = "torch._dynamo"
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


def has_dispatch(tensor: Any) -> bool:
    """Tell whether a tensor's class runs its operators itself, as a fake one's does."""
    return type(tensor).__torch_dispatch__ is not sys.modules["torch"].Tensor.__torch_dispatch__


def must_see(tensor: Any) -> bool:
    """Tell whether PyTorch must see a call, to differentiate, batch or trace it."""
    torch = sys.modules["torch"]
    return bool(
        (tensor.requires_grad and torch.is_grad_enabled())
        or has_dispatch(tensor)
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


def as_plain(tensor: Any) -> Any:
    """Return a detached `Tensor` on the same memory, unseen by any dispatch mode."""
    plain = sys.modules["torch"].Tensor
    return plain._make_subclass(plain, tensor)


def below_autograd() -> Any:
    """Return a context in which an operator goes on to its next kernel."""
    return _core()._AutoDispatchBelowAutograd()


def applier(function: Any) -> Callable[..., Any]:
    """Return the `apply` of an `autograd.Function`, for use outside of `torch.func`.

    The public one first looks for default arguments, which takes as long as a small kernel.
    """
    return super(sys.modules["torch"].autograd.Function, function).apply  # type: ignore[no-any-return]


def apply(function: Any, first: Any, *tensors: Any) -> Any:
    """Apply an `autograd.Function` whose arguments have no defaults."""
    if in_transform():
        return function.apply(first, *tensors)
    return applier(function)(first, *map(_core()._functorch.unwrap_if_dead, tensors))


def example_of(size: Any) -> int:
    """Return the value that a size has in the call being traced, without fixing it to that."""
    if not isinstance(size, sys.modules["torch"].SymInt):
        return int(size)
    if size.node.hint is not None:
        return int(size.node.hint)
    return int(size.node.expr.subs(dict.fromkeys(size.node.expr.free_symbols, _SOME_LENGTH)))


def allocator(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any, device: Any
) -> Callable[[], Any]:
    """Return `torch.empty_strided` with its arguments, but twice as quick, as Inductor's is."""
    core = _core()
    if device.type == "cpu":
        return partial(core._dynamo.guards._empty_strided_cpu, shape, strides, dtype)
    here = partial(core._dynamo.guards._empty_strided_cuda, shape, strides, dtype)
    there = partial(sys.modules["torch"].empty_strided, shape, strides, dtype=dtype, device=device)
    current, index = core._cuda_getDevice, device.index
    return lambda: here() if current() == index else there()


def alike(examples: Sequence[Any]) -> Callable[[Sequence[Any]], list[int] | None]:
    """Return a function that lists 0 and the addresses of tensors, if they are like these.

    It is Dynamo's guard, which compares types, shapes, strides, dtypes, devices and the state of
    the dispatcher in one call. A `glance` at each would add a fifth to a small layer's time.
    """
    free = {"dynamic_dims_sizes": None, "dynamic_dims_strides": None}
    check = _core()._dynamo.guards.TensorGuards(*examples, **free).check
    forward_ad = sys.modules["torch.autograd.forward_ad"]

    def addresses_of(tensors: Sequence[Any]) -> list[int] | None:
        if not check(*tensors) or forward_ad._current_level >= 0:
            return None
        addresses = [0]
        for tensor in tensors:
            addresses.append(address := tensor.data_ptr())
            size = tensor.itemsize
            # A storage that was freed starts at 0.
            if address % size or address <= size * tensor.storage_offset():
                return None
        return addresses

    return addresses_of


def is_loaded(module: str) -> bool:
    """Tell whether a module is imported, in code that Dynamo may trace.

    Dynamo calls this rather than trace it. It would go through all of `sys.modules`, and fail if
    anything were imported meanwhile.
    """
    return module in sys.modules


vars(is_loaded)["_dynamo_marked_constant"] = True  # As `assume_constant_result` does.


def is_traced() -> bool:
    """Tell whether Dynamo is tracing the caller."""
    if not is_loaded(_COMPILER):
        return False
    import torch

    return torch.compiler.is_dynamo_compiling()


def is_compiled() -> bool:
    """Tell whether compiled code has called this, so that Dynamo follows the calls."""
    # Dynamo may be tracing this very function, and could not trace the last question.
    return is_loaded(_COMPILER) and (
        is_traced() or bool(_core()._dynamo.eval_frame.get_eval_frame_callback())
    )


def uncompiled(function: Callable[..., Any]) -> Any:
    """Keep `torch.compile` out of a function."""
    if not is_compiled():
        return function
    if function not in _disabled:
        _disabled[function] = sys.modules["torch"].compiler.disable(function)
    return _disabled[function]


def is_profiled() -> bool:
    """Tell whether PyTorch's profiler is on."""
    return getattr(sys.modules.get("torch.autograd.profiler"), "_is_profiler_enabled", False)


def profiled(name: str, function: Callable[..., Any], *args: Any) -> Any:
    """Call a function, which the profiler shows by the name of an operation."""
    with _core()._profiler._RecordFunctionFast(f"numbapool::{name}"):
        return function(*args)


def is_being_compiled(tensor: Any) -> bool:
    """Tell whether `torch.compile` traces with a tensor, in place of a plain one."""
    torch = sys.modules["torch"]
    kinds = torch._subclasses.FakeTensor, torch._subclasses.functional_tensor.FunctionalTensor
    return bool(
        torch._guards.CompileContext.try_get()
        and type(tensor) in (*kinds, torch.Tensor)
        and not torch.compiler.is_exporting()
    )


def is_exporting_onnx() -> bool:
    """Tell whether `torch.onnx.export` is tracing this thread."""
    onnx = sys.modules.get("torch.onnx")
    return bool(onnx and is_watching(sys.modules["torch"]) and onnx.is_in_onnx_export())


def in_forward_mode() -> bool:
    """Tell whether tensors may carry forward-mode gradients."""
    return bool(sys.modules["torch"].autograd.forward_ad._current_level >= 0)


def surroundings() -> tuple[Any, Any]:
    """Return any hooks through which autograd saves tensors, and any compile that is under way."""
    torch = sys.modules["torch"]
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(True)
    return hooks, torch._guards.CompileContext.try_get()


def builtin(name: str) -> Any:
    """Return the binding of one of aten's operators. It is quicker than `torch.ops`."""
    return getattr(_core()._nn, name, None) or getattr(_core()._VariableFunctions, name)


class ModeKey:
    """A dispatch key that PyTorch leaves unused, which is switched on for one thread.

    Like autocast's, it comes before autograd, and costs nothing in an operator without a kernel
    for it. A `TorchFunctionMode` would take every call of PyTorch through Python.
    """

    name = "TESTING_ONLY_GenericMode"

    def __init__(self) -> None:
        torch = sys.modules["torch"]
        key = torch._C._dispatch_key_parse(self.name)
        self._library = torch.library.Library("_", "IMPL")
        self._library.fallback(torch.library.fallthrough_kernel, self.name)
        # Operators such as `torch.cond` are dispatched in Python, which knows no fallbacks.
        torch._ops._HIGHER_ORDER_OP_DEFAULT_FALLTHROUGH_DISPATCH_KEYS.append(key)
        for operator in torch._ops._higher_order_ops.values():
            operator.fallthrough(key)
        self.is_on = partial(torch._C._dispatch_tls_is_dispatch_key_included, key)
        self.switch = partial(torch._C._dispatch_tls_set_dispatch_key_included, key)
        #: Returns a context in which it has no effect.
        self.off = partial(torch._C._ExcludeDispatchKeyGuard, torch._C.DispatchKeySet(key))
