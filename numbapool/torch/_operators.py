"""Registers each operation with `torch.library`, as `torch.ops.numbapool.<name>`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd.forward_ad import unpack_dual

from numbapool._arrays import torch_internals
from numbapool._arrays.libraries import is_tensor_subclass, tangent_error
from numbapool._arrays.torch_internals import uncompiled
from numbapool._ops.function import FUNCTIONS, Function
from numbapool._ops.record import Arguments
from numbapool.torch._autograd import record
from numbapool.torch._batching import over_items
from numbapool.torch._onnx import restated
from numbapool.torch._requests import Request, arguments_of, parameters_of, request_for
from numbapool.torch._tensors import needs_gradient, spec_of

_LIBRARY = torch.library.Library("numbapool", "DEF")


def _plain(value: Any) -> Any:
    """Drop a subclass, on which the first run of a compiled graph would fail in PyTorch 2.13."""
    return torch_internals.as_plain(value) if is_tensor_subclass(value) else value


class _Operator:
    """One operator, and its kernels for devices, fake tensors, autograd and `vmap`."""

    def __init__(self, function: Function, with_winners: bool) -> None:
        self._function, self._op, self._with_winners = function, function.op, with_winners
        name = function.op.name + "_with_winners" * with_winners
        results = "(Tensor, Tensor)" if with_winners else "Tensor"
        # Results follow the memory order of the input, so a compiler may choose that.
        _LIBRARY.define(
            f"{name}({function.op.schema.arguments}) -> {results}",
            tags=(torch.Tag.pt2_compliant_tag, torch.Tag.flexible_layout),
        )
        self._overload = overload = getattr(torch.ops.numbapool, name).default
        torch.library.impl(f"numbapool::{name}", "default", self._on_device, lib=_LIBRARY)
        torch.library.impl(f"numbapool::{name}", "Autograd", self._on_autograd, lib=_LIBRARY)
        torch.library.register_fake(overload, self._on_fakes, lib=_LIBRARY)
        torch.library.register_vmap(overload, self._on_batches, lib=_LIBRARY)

    def _request(self, inputs: Sequence[Any]) -> tuple[Request, Arguments]:
        arrays, options, _ = self._function.bind((), arguments_of(self._op, inputs))
        return request_for(self._function, arrays, options), arrays

    def _on_device(self, *inputs: Any) -> Any:
        return uncompiled(self._function.call)((), arguments_of(self._op, inputs))

    def _on_fakes(self, *inputs: Any) -> Any:
        """Return results with the shapes, dtypes and strides of real ones, but without values."""
        (request, arrays), op = self._request(inputs), self._op
        device = arrays[op.lead].device
        for name, array in arrays.items():
            # PyTorch sends a call here if any of its tensors is a meta one.
            elsewhere = isinstance(array, torch.Tensor) and array.device != device
            if elsewhere and not (op.arrays[name].shared and array.is_cpu):
                raise TypeError(
                    f"{name} is on {array.device} but {op.lead} is on {device}; "
                    "move them to the same place"
                )
        specs = {name: spec_of(array, name) for name, array in arrays.items()}
        results = tuple(
            torch.empty_permuted(shape, order, dtype=getattr(torch, dtype.name), device=device)
            for shape, dtype, order, _ in op.results(request.parsed, specs)
        )
        return results if self._with_winners else results[0]

    def _on_autograd(self, *inputs: Any) -> Any:
        for name, one in zip(parameters_of(self._op), inputs, strict=False):
            if isinstance(one, torch.Tensor) and unpack_dual(one).tangent is not None:
                raise tangent_error(name)
        if torch_internals.is_exporting_onnx():  # It was given an exported program.
            return restated(*self._request(inputs))
        if any(map(needs_gradient, inputs)):
            if torch_internals.in_transform():
                raise NotImplementedError(
                    f"torch.func cannot differentiate the operator {self._overload}, as found in "
                    f"an exported program; use backward(), or call numbapool.{self._op.name}"
                )
            return uncompiled(record)(*self._request(inputs))
        with torch_internals.below_autograd():
            return self._overload(*map(_plain, inputs))

    def _on_batches(self, info: Any, dims: tuple[Any, ...], *inputs: Any) -> Any:
        pairs = zip(parameters_of(self._op), dims, strict=False)
        batched = {name: dim for name, dim in pairs if isinstance(dim, int)}
        result = over_items(
            self._function, arguments_of(self._op, inputs), batched, info.batch_size
        )
        return result, (0, 0) if self._with_winners else 0


OPERATORS = [
    _Operator(function, with_winners)
    for function in FUNCTIONS.values()
    for with_winners in sorted({False, function.op.schema.with_winners})
]
