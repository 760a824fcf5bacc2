"""Makes a call, and records it for autograd if one of its tensors needs a gradient."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from numbapool._arrays import torch_internals
from numbapool._arrays.libraries import tangent_error
from numbapool._arrays.operand import Spec
from numbapool._arrays.torch_internals import uncompiled
from numbapool._geometry.labels import Kind
from numbapool._ops.function import FUNCTIONS, Function
from numbapool._ops.record import Arguments, Chain, Op, Saved
from numbapool.torch._requests import Request, plain_copy, request_for, with_operators
from numbapool.torch._tensors import lengths, needs_gradient, order_of
from numbapool.torch._winners import winners_of


def make_visibly(request: Request, arrays: Arguments) -> Any:
    """Make a call that PyTorch must see."""
    # A TorchScript trace can hold an operator, but not a Python function.
    tracing = torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
    if any(map(needs_gradient, arrays.values())) and not tracing:
        return record(request, arrays)
    return with_operators(request, arrays)


def _make(request: Request, arrays: Arguments) -> Any:
    """Make a call by the shortest way that PyTorch can follow, which is mostly a replay."""

    def front_end_for(values: Iterable[Any]) -> Any:
        seen = any(type(one) is not Spec and torch_internals.must_see(one) for one in values)
        return seen and (lambda *_: make_visibly(request, arrays))

    return request.function.call((), arrays, front_end_for, request.parsed)


class _Tape:
    """The `Tape` that an operation's gradient is given."""

    def __init__(self, request: Request, arrays: Arguments) -> None:
        self.arrays, self.options, self.parsed = arrays, request.options, request.parsed

    def _split(self, op: Op[Any], lead: Any, more: Arguments) -> tuple[Function, Any, Any]:
        function = FUNCTIONS[op.name]
        return function, *function.split({**self.options, **self.arrays, **more, op.lead: lead})[:2]

    def apply(self, op: Op[Any], lead: Any, **more: Any) -> Any:
        function, arrays, options = self._split(op, lead, more)
        return _make(Request(function, self.parsed.returning(()), options), arrays)

    def call(self, op: Op[Any], lead: Any, **changes: Any) -> Any:
        function, arrays, options = self._split(op, lead, changes)
        return _make(request_for(function, arrays, options), arrays)

    def at_winners(self, values: Any, kind: Kind, labels: Any, taps: Mapping[int, bool]) -> Any:
        cell, tap, found = winners_of(self.parsed.window, kind, labels)
        index = tuple((tap if by_tap else cell)[axis] for axis, by_tap in taps.items())
        return torch.where(found, values[index], 0)

    def flip(self, array: Any, axes: Sequence[int]) -> Any:
        return array.flip(tuple(axes))

    def subtract(self, a: Any, b: Any) -> Any:
        dtype = a.dtype if a.is_floating_point() else b.dtype
        return a.to(dtype) - b.to(dtype)


@dataclass
class _Recorded:
    """A call, with the names of the tensors that autograd must be given one by one."""

    request: Request
    saved: Saved
    names: tuple[str, ...]
    #: The arrays that are only shapes.
    specs: Arguments


def _backward(ctx: Any, grad: torch.Tensor) -> list[torch.Tensor | None]:
    request, names = ctx.recorded.request, ctx.recorded.names
    tape = _Tape(request, ctx.specs | dict(zip(ctx.kept, ctx.saved_tensors, strict=True)))

    def gradient(name: str, dtype: torch.dtype) -> Any:
        # A float32 input must not get a gradient that overflowed in the halves of its result.
        wide = grad if dtype is grad.dtype else grad.to(torch.promote_types(grad.dtype, dtype))
        return request.function.op.gradient(tape, name, wide)

    inputs = zip(names, ctx.dtypes, ctx.needs_input_grad[1:], strict=True)
    return [gradient(name, dtype) if wanted else None for name, dtype, wanted in inputs]


class Numbapool(torch.autograd.Function):
    """Any differentiable call. It keeps only those tensors that its gradient needs."""

    generate_vmap_rule = True

    @staticmethod
    def forward(recorded: _Recorded, *tensors: torch.Tensor) -> Any:
        arrays = dict(zip(recorded.names, tensors, strict=True))
        return _make(recorded.request, arrays | recorded.specs)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        recorded, *tensors = inputs
        kept, specs = {}, dict(recorded.specs)
        for name, tensor in zip(recorded.names, tensors, strict=True):
            if name in recorded.saved.arrays:
                kept[name] = tensor
            else:
                specs[name] = Spec(lengths(tensor.shape), None, order_of(tensor))
        if recorded.saved.labels:
            kept[recorded.saved.labels] = output[-1]
        ctx.recorded, ctx.dtypes = recorded, [tensor.dtype for tensor in tensors]
        ctx.kept, ctx.specs = tuple(kept), specs
        ctx.save_for_backward(*kept.values())
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor | None, *_: Any) -> Any:
        if grad is None:
            return (None,) * len(ctx.needs_input_grad)
        return None, *uncompiled(_backward)(ctx, grad)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        raise tangent_error("an input")


def record(request: Request, arrays: Arguments) -> Any:
    """Make a call so that its result carries a gradient."""
    op, parsed, tensors, specs = request.function.op, request.parsed, Arguments(), Arguments()
    if isinstance(op.gradient, Chain):
        return op.gradient.run(_Tape(request, arrays))
    for name, array in arrays.items():
        role = op.arrays[name]
        if role.instead and needs_gradient(array):
            raise TypeError(f"{name} requires a gradient, but has none; {role.instead}")
        if role.shared and array.is_cpu and needs_gradient(array):
            # Its gradient is computed where the lead is, and autograd must bring it back.
            array = array.to(arrays[op.lead].device)
        (specs if type(array) is Spec else tensors)[name] = array
    saved = op.saves(parsed)
    # The caller could change a list or an array before the backward pass.
    options = {key: plain_copy(one) for key, one in request.options.items()}
    hidden = None if parsed.labels else saved.labels
    labelled = parsed.returning((hidden,)) if hidden else parsed
    recorded = _Recorded(Request(request.function, labelled, options), saved, tuple(tensors), specs)
    result = torch_internals.apply(Numbapool, recorded, *tensors.values())
    return result[0] if hidden else result
