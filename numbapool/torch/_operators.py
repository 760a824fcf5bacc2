"""Registers each public function with `torch.library`, as `torch.ops.numbapool.<name>`.

An operator takes the function's arrays, then any shape, and then all other
arguments as a JSON object: a schema has no type for "a number, pairs or a name".
A function that can return labels has a second operator, `<name>_with_winners`.
Exported programs hold these schemas, so they must not change.
"""

from __future__ import annotations

import json
import operator
from typing import Any

import numpy as np
import torch

from numbapool._arrays.libraries import tangent_error
from numbapool._arrays.reading import ARRAYS, LABELS
from numbapool._base import checks
from numbapool._base.carried import check_bare
from numbapool._base.dtypes import dtype_of
from numbapool._entry import DIRECT, uncompiled
from numbapool._ops.element import checked_cval
from numbapool._ops.outline import Arguments, labels_asked, parameters
from numbapool._ops.passes import result_dtype
from numbapool._ops.unpool import check_indices
from numbapool.torch import _autograd, _batching, _shapes
from numbapool.torch._tensors import needs_gradient, ordered

_LIBRARY = torch.library.Library("numbapool", "DEF")
_FLAGS = [f"return_{kind}" for kind in LABELS]


def _plain(value: Any) -> Any:
    """Return what JSON can hold, for an argument that it cannot."""
    if isinstance(value, np.ndarray | np.generic | torch.Tensor):
        check_bare(value, "an argument")
        return value.tolist()
    if isinstance(value, range):
        return list(value)
    if isinstance(value, torch.SymBool):
        return bool(value)
    if hasattr(value, "__index__"):
        return operator.index(value)
    return float(value) if isinstance(value, torch.SymFloat) else checks.real(value, "an argument")


def _sizes(shape: Any) -> Any:
    """Validate a shape, unless it is symbolic. In a TorchScript trace, its sizes are tensors."""
    symbolic = checks.is_sequence(shape) and torch.SymInt in map(type, shape)
    return shape if symbolic else checks.shape_of(shape, "shape")


def _migrated(function: str, given: Arguments) -> Arguments:
    """Keep the meaning of what a program saved by version 0.1.0 may hold, and a call may not."""
    if given.get("mode", "ignore") == "ignore":
        given.pop("cval", None)
    if "unpool" in function and getattr(given["indices"], "dtype", None) is torch.uint8:
        given["indices"] = given["indices"].long()
    return given


def _check_new_call(function: str, given: Arguments) -> None:
    """Refuse what `_migrated` would let pass."""
    if "cval" in given:
        checked_cval(given.get("mode", "ignore"), given["cval"])
    if "unpool" in function and given["indices"] is not None:
        check_indices(dtype_of(given["indices"].dtype, "the dtype of indices"))


class _Operator:
    """One operator, and its kernels for devices, fake tensors, autograd and `vmap`."""

    def __init__(self, function: str, labelled: bool) -> None:
        self._function, self._labelled = function, labelled
        known = parameters(function)
        self._arrays = [key for key in known if key in ARRAYS]
        #: The parameter that can take a shape.
        self._shaped = "x" if {"grad", "x"} <= set(known) else "shape" if "shape" in known else ""
        name = function + "_with_winners" * labelled
        inputs = [f"Tensor{'?' * bool(at)} {key}" for at, key in enumerate(self._arrays)]
        inputs += ["SymInt[]? shape", "int[]? order"] if self._shaped else []
        results = "(Tensor, Tensor)" if labelled else "Tensor"
        _LIBRARY.define(
            f"{name}({', '.join(inputs)}, str options) -> {results}",
            tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides),
        )
        self._overload = overload = getattr(torch.ops.numbapool, name).default
        torch.library.impl(f"numbapool::{name}", "default", self._on_device, lib=_LIBRARY)
        torch.library.impl(f"numbapool::{name}", "Autograd", self._on_autograd, lib=_LIBRARY)
        torch.library.register_fake(overload, self._on_fakes, lib=_LIBRARY)
        torch.library.register_vmap(overload, self._on_batches, lib=_LIBRARY)

    def inputs(self, given: Arguments) -> tuple[Any, ...]:
        """Turn the function's arguments into the operator's."""
        options = dict(given)
        shape = None
        if self._shaped and not isinstance(options[self._shaped], torch.Tensor):
            shape = options.pop(self._shaped)
        inputs = [options.pop(key, None) for key in self._arrays]
        if self._shaped:
            inputs += [None if shape is None else _sizes(shape), getattr(shape, "order", None)]
        if dtype := result_dtype(options.get("dtype")):
            options["dtype"] = dtype.name
        return (*inputs, json.dumps(options, default=_plain))

    def _arguments(self, inputs: tuple[Any, ...]) -> Arguments:
        """Undo `inputs`."""
        given: Arguments = dict(zip(self._arrays, inputs, strict=False)) | json.loads(inputs[-1])
        if self._shaped and inputs[-3] is not None:
            shape, order = inputs[-3:-1]
            given[self._shaped] = tuple(shape) if order is None else ordered(shape, order)
        return _migrated(self._function, given)

    def __call__(self, given: Arguments) -> Any:
        return self._overload(*self.inputs(given))

    def _on_device(self, *inputs: Any) -> Any:
        return uncompiled(DIRECT[self._function])(**self._arguments(inputs))

    def _on_fakes(self, *inputs: Any) -> Any:
        return _shapes.result_of(self._function, self._arguments(inputs))

    def _on_autograd(self, *inputs: Any) -> Any:
        for key, tensor in zip(self._arrays, inputs, strict=False):
            if tensor is not None and torch.autograd.forward_ad.unpack_dual(tensor)[1] is not None:
                raise tangent_error(key)
        if any(map(needs_gradient, inputs)):
            if torch._C._are_functorch_transforms_active():
                raise NotImplementedError(
                    f"torch.func cannot differentiate the operator {self._overload}, as found in "
                    f"an exported program; use backward(), or call numbapool.{self._function}"
                )
            return _autograd.record(self._function, self._arguments(inputs))
        with torch._C._AutoDispatchBelowAutograd():
            return self._overload(*inputs)

    def _on_batches(self, info: Any, dims: tuple[Any, ...], *inputs: Any) -> Any:
        batched = {
            key: tensor.movedim(dim, 0)
            for key, tensor, dim in zip(self._arrays, inputs, dims, strict=False)
            if dim is not None
        }
        given = self._arguments(inputs)
        result = _batching.over_items(self._function, self, given, batched, info.batch_size)
        return result, (0, 0) if self._labelled else 0


OPERATORS = {
    (function, labelled): _Operator(function, labelled)
    for function in DIRECT
    for labelled in (False, True)
    if not labelled or any(flag in parameters(function) for flag in _FLAGS)
}


def run(name: str, given: Arguments) -> Any:
    """Do what a public function does, with operators."""
    _check_new_call(name, given)
    asked = labels_asked(given)
    given = {key: value for key, value in given.items() if key not in _FLAGS}
    if not asked:
        return OPERATORS[name, False](given)
    results = [OPERATORS[name, True](given | {f"return_{kind}": True}) for kind in asked]
    return results[0][0], *(labels for _, labels in results)
