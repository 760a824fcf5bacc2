"""Questions about tensors, which may be batched by `vmap` or have symbolic sizes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from numbapool._arrays import torch_internals
from numbapool._arrays.libraries import dense_error, is_tensor_subclass
from numbapool._arrays.operand import Spec
from numbapool._base.dtypes import dtype_of
from numbapool._geometry.layout import Order, Shape, memory_order

PLAIN_TENSORS = torch.Tensor, torch.nn.Parameter


def needs_gradient(value: Any) -> bool:
    """Tell whether a value is a tensor that autograd follows, at any level of `torch.func`."""
    if not (isinstance(value, torch.Tensor) and torch.is_grad_enabled()):
        return False
    while not value.requires_grad and torch_internals.is_wrapped(value):
        value = torch.func.debug_unwrap(value, recurse=False)
    return bool(value.requires_grad)


def examples(sizes: Iterable[Any]) -> Shape:
    """Return the values that sizes have in the call being traced, without fixing them to these."""
    return tuple([one if type(one) is int else torch_internals.example_of(one) for one in sizes])


def lengths(sizes: Sequence[Any]) -> Shape:
    """Return sizes as ints or symbols. In a TorchScript trace, they are tensors."""
    return examples(sizes) if sizes and type(sizes[0]) is torch.Tensor else tuple(sizes)


def order_of(tensor: torch.Tensor) -> Order:
    """Return a tensor's memory order."""
    return memory_order(examples(tensor.shape), examples(tensor.stride()), 1)


def spec_of(array: torch.Tensor | Spec, name: str, ordered: bool = True) -> Spec:
    """Describe a tensor. Parsing does not need it `ordered`."""
    if isinstance(array, Spec):
        return array
    if array.layout is not torch.strided or array.is_nested:
        raise dense_error(name)
    order = order_of(array) if ordered else ()
    return Spec(lengths(array.shape), dtype_of(array.dtype, f"the dtype of {name}"), order)


def without_subclass(value: Any) -> Any:
    """Return a subclass as a plain view, on which calls can be replayed, or any other value."""
    return torch.Tensor.as_subclass(value, torch.Tensor) if is_tensor_subclass(value) else value
