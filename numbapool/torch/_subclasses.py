"""A public call with a subclass of `Tensor`, which may wrap the result as it does PyTorch's."""

from __future__ import annotations

from functools import partial
from typing import Any

from torch.overrides import handle_torch_function, has_torch_function

from numbapool._arrays.libraries import is_tensor_subclass
from numbapool._base.carried import carried_by
from numbapool._entry import front_end_for
from numbapool._ops.function import Function
from numbapool._ops.record import Arguments
from numbapool.torch._tensors import without_subclass


def _bare(value: Any) -> Any:
    """Drop a subclass, unless it has a mask or a unit, which the call must see to refuse."""
    if is_tensor_subclass(value) and all(one is None for one in carried_by(value, "a tensor")):
        return without_subclass(value)
    return value


def call(function: Function, args: tuple[Any, ...], kwargs: Arguments, _: object) -> Any:
    """Do what a public function does. A subclass calls that again, with itself switched off."""
    subclasses = [value for value in (*args, *kwargs.values()) if is_tensor_subclass(value)]
    if kwargs.get("out") is None:  # That is returned as it is.
        if has_torch_function(subclasses):
            return handle_torch_function(function.public, subclasses, *args, **kwargs)
        args, kwargs = tuple(map(_bare, args)), {name: _bare(one) for name, one in kwargs.items()}
    return function.call(args, kwargs, partial(front_end_for, subclasses=False))
