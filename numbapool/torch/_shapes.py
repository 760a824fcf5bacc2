"""Results without values, for `torch.compile`, `torch.export` and the meta device.

Each has the shape, dtype and strides that the kernels' result would have.
"""

from __future__ import annotations

from typing import Any

import torch

from numbapool._arrays.reading import ELEMENT, LABELS
from numbapool._base.checks import is_sequence
from numbapool._base.dtypes import DType, dtype_of
from numbapool._formulas.total import Divisor, total
from numbapool._geometry.labels import Labelling
from numbapool._geometry.layout import Order, OrderedShape, Shape
from numbapool._ops.element import morphed_dtype, required
from numbapool._ops.gradients import check_pooled_shape
from numbapool._ops.outline import INVERSES, Arguments, blocking_of, lead_of, packs, window_of
from numbapool._ops.passes import result_dtype
from numbapool._ops.unpool import axes_of
from numbapool.torch._tensors import examples, is_concrete, lengths, order_of


def _empty(like: torch.Tensor, shape: Shape, order: Order, dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_permuted(tuple(shape), order, dtype=dtype, device=like.device)


def _pooled_shape(name: str, x: torch.Tensor, given: Arguments) -> Shape:
    if "output_size" not in given:
        return window_of(name, lengths(x.shape), given).result_shape
    # The bins depend on the lengths of x in a way that would fix them. Their number does not.
    window, sizes = window_of(name, examples(x.shape), given), given["output_size"]
    shape = list(x.shape)
    for at, axis in enumerate(window.named):
        if not (is_sequence(sizes) and sizes[at] is None):
            shape[axis] = window.result_shape[axis]
    return tuple(shape)


def _pooled_element(name: str, x: torch.Tensor, given: Arguments) -> DType:
    source, weights = dtype_of(x.dtype, "the dtype of x"), given.get("weights")
    if name in ("sum_pool", "avg_pool", "adaptive_avg_pool", "lp_pool"):
        # A norm has the type of a mean.
        divisor: Divisor = "none" if name == "sum_pool" else "count"
        return total(source, result_dtype(given.get("dtype")), 1, divisor, 1.0).result
    added = None if weights is None else dtype_of(weights.dtype, "the dtype of weights")
    return morphed_dtype(source, added)


def _pooled(name: str, x: torch.Tensor, given: Arguments) -> Any:
    shape, order = _pooled_shape(name, x, given), order_of(x)
    y = _empty(x, shape, order, getattr(torch, _pooled_element(name, x, given).name))
    if given.get("return_indices"):
        return y, _empty(x, shape, order, torch.int64)
    if given.get("return_offsets"):
        offsets = Labelling("offsets", window_of(name, examples(x.shape), given)).dtype
        return y, _empty(x, shape, order, getattr(torch, offsets.name))
    return y


def _gradient_for_x(grad: torch.Tensor, given: Arguments) -> torch.Tensor:
    x = given["x"]
    if isinstance(x, torch.Tensor):
        return _empty(grad, x.shape, order_of(x), grad.dtype)
    if isinstance(x, OrderedShape):
        return _empty(grad, x, x.order, grad.dtype)
    saved = [given[key] for key in LABELS if given.get(key) is not None]
    return _empty(grad, x, order_of([grad, *saved][-1]), grad.dtype)


def _check_shapes(name: str, lead: torch.Tensor, given: Arguments) -> None:
    """Refuse the shapes that a real gradient or unpooling would."""
    whole: Any = given.get("x", given.get("shape", lead))
    shape = examples(getattr(whole, "shape", whole))
    if "unpool" in name:
        where = given.get("axes"), given.get("layout")
        axes_of("shape", shape, examples(given["indices"].shape), *where)
    elif "grad" in given:
        check_pooled_shape("grad", examples(lead.shape), window_of(name, shape, given))


def result_of(name: str, given: Arguments) -> Any:
    """Return what a public function would, with one kind of labels at most."""
    lead = given[lead_of(name)]
    for key, value in given.items():
        # PyTorch sends a call here if any of its tensors is a meta one.
        if (
            isinstance(value, torch.Tensor)
            and value.device != lead.device
            and not (key in ELEMENT and value.is_cpu)
        ):
            raise TypeError(
                f"{key} is on {value.device} but {lead_of(name)} is on {lead.device}; "
                "move them to the same place"
            )
    if is_concrete(lead):  # In a compiled program, the kernels' own call does that.
        _check_shapes(name, lead, given)
    if name.endswith("_backward_weights"):
        return lead.new_empty(required(given.get("weights")).shape)
    if name in INVERSES:
        blocking = blocking_of(name, lengths(lead.shape), given)
        shape = blocking.packed if packs(name) else blocking.spatial
    elif name == "max_unpool":
        shape = given["shape"]
    elif name == "max_unpool_backward":
        shape = given["indices"].shape
    else:
        return _gradient_for_x(lead, given) if "grad" in given else _pooled(name, lead, given)
    return _empty(lead, shape, order_of(lead), lead.dtype)
