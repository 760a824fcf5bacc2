"""Questions about tensors, which may be batched by `vmap` or have symbolic sizes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NoReturn

import torch

from numbapool._geometry.layout import Order, OrderedShape, Shape, memory_order

#: Stands in for a size that depends on a tensor's values.
_SOME_LENGTH = 64


class _SymbolicShape(tuple[int, ...]):
    """Keeps `remembered`, which pickles its key, from caching what holds for one trace only."""

    def __reduce__(self) -> NoReturn:
        raise TypeError("a symbolic shape cannot be pickled")


def needs_gradient(value: Any) -> bool:
    """Tell whether a value is a tensor that autograd follows, at any level of `torch.func`."""
    if not (isinstance(value, torch.Tensor) and torch.is_grad_enabled()):
        return False
    while not value.requires_grad and torch._C._functorch.is_functorch_wrapped_tensor(value):
        value = torch.func.debug_unwrap(value, recurse=False)
    return bool(value.requires_grad)


def _example(size: Any) -> int:
    if not isinstance(size, torch.SymInt):
        return int(size)
    if size.node.hint is not None:
        return int(size.node.hint)
    return int(size.node.expr.subs(dict.fromkeys(size.node.expr.free_symbols, _SOME_LENGTH)))


def examples(sizes: Iterable[Any]) -> Shape:
    """Return the values that sizes have in the call being traced, without fixing them to these."""
    return tuple([size if type(size) is int else _example(size) for size in sizes])


def lengths(sizes: Iterable[Any]) -> Shape:
    """Return sizes as a shape that the geometry can work with."""
    shape = tuple(sizes)
    return _SymbolicShape(shape) if torch.SymInt in map(type, shape) else examples(shape)


def is_concrete(tensor: torch.Tensor) -> bool:
    """Tell whether a tensor is surely not one of a compiler's, whose sizes may be symbols."""
    return type(tensor) is torch.Tensor and not torch._C._len_torch_dispatch_stack()


def order_of(tensor: torch.Tensor) -> Order:
    """Return a tensor's memory order."""
    return memory_order(examples(tensor.shape), examples(tensor.stride()), 1)


def ordered(sizes: Iterable[Any], order: Iterable[int]) -> OrderedShape:
    """Return a shape with a memory order."""
    shape = OrderedShape(sizes)
    shape.order = tuple(order)
    return shape


def shape_and_order(tensor: torch.Tensor) -> OrderedShape:
    """Return what stands in for a tensor whose values are not needed."""
    return ordered(tensor.shape, order_of(tensor))
