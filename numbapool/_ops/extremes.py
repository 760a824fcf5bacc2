"""Max and min pooling, dilation and erosion: one implementation, and its gradients."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from numbapool._arrays.operand import Operand, Spec
from numbapool._base.dtypes import FLOAT64, DType
from numbapool._engine.call import Call
from numbapool._formulas.base import BackwardArrays, ForwardArrays
from numbapool._formulas.extreme import Extreme, MaskedWinner, Routed, Winner
from numbapool._formulas.total import float_work
from numbapool._geometry.labels import KINDS, Kind, Labelling
from numbapool._geometry.layout import working_order
from numbapool._geometry.stencil import BOX, Border, Stencil, Weights
from numbapool._kernels.task import Pass
from numbapool._ops.missing import cells_of, missing_in, settled
from numbapool._ops.pooling import ADAPTIVE, SLIDING, Geometry, Pooling, gradient_for_x, pooled
from numbapool._ops.record import Arguments, Local, Op, Role, Saved, Schema, Specs, Standard, Tape
from numbapool._ops.roles import DATA, DATA_OR_SHAPE, GRAD, LABELS

_extreme = lru_cache(maxsize=256)(Extreme)


class Extremes(Pooling):
    """Windows with a structuring element. That of pooling is a flat box."""

    border = Border()
    #: The array's axis for each axis of any weights, and the unpooled one along which they vary.
    weight_axes: tuple[int, ...] = ()
    channel_axis: int | None = None

    def stencil(self, call: Call, mirrored: bool = False) -> Stencil:
        """Describe the taps to a kernel."""
        footprint, weights, window = call.inputs.get("footprint"), call.weights, self.window
        if footprint is None or footprint.values.all():
            cells = b"\1" * window.taps if weights else None
        else:
            cells = footprint.values.transpose(np.argsort(window.named)).tobytes()
        cells = cells and cells[:: -1 if mirrored else 1]
        if weights is None:
            return Stencil(cells, None, self.border)
        strides, origin = [0] * len(window.shape), 0
        for axis, length, step in zip(
            self.weight_axes, weights.shape, weights.strides, strict=True
        ):
            strides[axis] = step // weights.dtype.size if length > 1 else 0
            if mirrored and axis in window.pooled:
                origin, strides[axis] = origin + (length - 1) * strides[axis], -strides[axis]
        span = math.prod(weights.shape)
        located = Weights(weights.dtype, tuple(strides), origin, span, self.channel_axis)
        return Stencil(cells, located, self.border)


def extreme_dtype(x: Spec | Operand, weights: Spec | Operand | None) -> DType:
    """Return the dtype of the extremes of `x`, to which weights may be added."""
    return FLOAT64 if weights and weights.dtype.kind == "f" and x.dtype.kind != "f" else x.dtype


def results(parsed: Extremes, specs: Specs) -> list[Spec]:
    """Describe the extremes and their labels."""
    return pooled(parsed, specs["x"], extreme_dtype(specs["x"], specs.get("weights")))


def _formula(largest: bool, parsed: Extremes, x: Operand, y: Operand) -> Extreme:
    return _extreme(x.dtype, y.dtype, largest, missing=missing_in(x, parsed.omit, y.dtype))


def extremes(
    largest: bool, parsed: Extremes, call: Call, x: Operand, y: Operand, mirrored: bool = False
) -> Operand:
    """Write the extremes of one dense array to another, and return that."""
    formula, stencil = _formula(largest, parsed, x, y), parsed.stencil(call, mirrored)
    window = (mirrored and call.window.transposed) or call.window
    call.run(Pass(formula, window, stencil=stencil), ForwardArrays(x, y, mask=x.mask))
    return settled(call, formula, x, y, window, stencil)


def find_winners(
    call: Call,
    extreme: Extreme,
    x: Operand,
    y: Operand,
    labelling: Labelling,
    stencil: Stencil = BOX,
    kind: type[Winner] = Winner,
) -> Operand:
    """Write each window's extreme to `y`, which is not `settled` yet, and return the labels."""
    labels, missing = call.per_window(labelling.dtype), extreme.missing
    kind = MaskedWinner if missing.mask and not missing.nan else kind
    fields = x.dtype, y.dtype, extreme.largest, labels.dtype, labelling.carried(x.dtype)
    formula = kind(*fields, call.in_c_order, missing=missing)
    work = Pass(formula, call.window, labelling=labelling, stencil=stencil)
    call.run(work, ForwardArrays(x, y, labels, x.mask))
    return labels


def _forward(largest: bool, parsed: Extremes, call: Call) -> Any:
    x, y = call.dense(cells_of(call, parsed.omit)), call.target()
    if not parsed.labels:
        return call.result(extremes(largest, parsed, call, x, y))
    formula, stencil = _formula(largest, parsed, x, y), parsed.stencil(call)
    labellings = (Labelling(kind, call.window) for kind in parsed.labels)
    labels = [
        call.labels(find_winners(call, formula, x, y, one, stencil), one) for one in labellings
    ]
    return call.result(settled(call, formula, x, y, call.window, stencil)), *labels


def _gradient_spec(kinds: tuple[Kind, ...], parsed: Extremes, specs: Specs) -> list[Spec]:
    saved = [kind for kind in kinds if kind in specs]
    if len(saved) > 1:
        raise ValueError("give indices or offsets, not both")
    needs = "" if saved else f"without {' or '.join(kinds)}, its values tell which cells won"
    result = gradient_for_x(parsed, specs, needs)
    for kind in saved:
        Labelling(kind, parsed.window).check(specs[kind].dtype)
    return result


def _winners(
    largest: bool, parsed: Extremes, call: Call, unused: Operand | None = None
) -> tuple[Operand, Labelling]:
    """Return the saved labels, or else find the winners again."""
    for kind in KINDS:
        if kind in call.inputs:
            labelling = Labelling(kind, call.window)
            return call.dense_labels(call.inputs[kind], labelling), labelling
    labelling, x = Labelling.compact(call.window), call.dense(call.inputs["x"])
    y = call.per_window(extreme_dtype(x, call.inputs.get("weights")), unused)
    formula, stencil = _formula(largest, parsed, x, y), parsed.stencil(call)
    return find_winners(call, formula, x, y, labelling, stencil), labelling


def _backward(largest: bool, parsed: Extremes, call: Call) -> Any:
    """Send each window's gradient to its winner."""
    if "x" in call.inputs:
        cells_of(call, parsed.omit)
    window, dx = call.window, call.target()
    (labels, labelling), grad = _winners(largest, parsed, call, dx), call.dense(call.inputs["grad"])
    formula = Routed(grad.dtype, float_work(window.most_windows, grad.dtype), labels.dtype)
    call.run(Pass(formula, window, labelling=labelling), BackwardArrays(grad, labels, None, dx))
    return call.gradient(dx)


def _weights_spec(parsed: Extremes, specs: Specs) -> list[Spec]:
    (dx,) = _gradient_spec(("offsets",), parsed, specs)
    if "weights" not in specs:
        raise TypeError("weights must be given, to have a gradient; for a flat element, give zeros")
    shape = specs["weights"].shape
    return [Spec(shape, dx.dtype, tuple(range(len(shape))))]


def _backward_weights(largest: bool, parsed: Extremes, call: Call) -> Any:
    """Add each window's gradient to the weight of its winner's tap."""
    window, inputs = call.window, call.inputs
    model = cells_of(call, parsed.omit) if "x" in inputs else inputs["offsets"]
    call.order = working_order(window, model.spec.order)
    (labels, labelling), sign = _winners(largest, parsed, call), 1.0 if largest else -1.0
    sums = call.histogram(call.dense(inputs["grad"]), labels, sign, parsed.channel_axis)
    steps = (
        labelling.weights(axis)[0] if axis in window.pooled else window.taps
        for axis in parsed.weight_axes
    )
    strides = tuple(sums.dtype.size * step for step in steps)
    return call.copied_result(sums._replace(shape=inputs["weights"].shape, strides=strides))


def _saves(smallest: Kind, parsed: Extremes) -> Saved:
    if (mode := parsed.border.mode) != "ignore":
        raise ValueError(
            f"mode must be 'ignore' for a gradient, not {mode!r}; pad x with "
            "torch.nn.functional.pad first, or call under torch.no_grad()"
        )
    return Saved(("footprint", "weights"), parsed.labels[-1] if parsed.labels else smallest)


def _restated(largest: bool, standard: Standard, parsed: Extremes, x: Any) -> Any:
    if "offsets" in parsed.labels:
        standard.refuse("offsets")
    if parsed.labels:
        return standard.winners(x, parsed.window, largest)
    return standard.extreme(x, parsed.window, largest, parsed.border)


def extreme_ops(
    name: str,
    largest: bool,
    parse: Callable[[Arguments], Extremes],
    reach: Callable[[Extremes], Local],
    kinds: tuple[Kind, ...],
    element: Mapping[str, Role],
    schemas: Sequence[Schema],
) -> list[Op[Extremes]]:
    """Return an operation and its gradient for `x`, and with an element that for the weights.

    `kinds` are the labels that it has, the smallest last.
    """

    def second(tape: Tape, key: str, grad: Any, of_weights: bool = False) -> Any:
        if key != "grad":  # A small change in x or the weights changes no winner.
            return None
        parsed, kind = tape.parsed, next((one for one in kinds if one in tape.arrays), kinds[-1])
        labels = tape.arrays.get(kind)
        if labels is None:
            labels = tape.call(forward, tape.arrays["x"], **{f"return_{kind}": True})[1]
        axes = parsed.weight_axes if of_weights else range(len(parsed.window.shape))
        taps = {axis: of_weights and axis != parsed.channel_axis for axis in axes}
        return tape.at_winners(-grad if of_weights and not largest else grad, kind, labels, taps)

    forward = Op(
        name=name,
        arrays={"x": DATA, **element},
        parse=parse,
        results=results,
        run=partial(_forward, largest),
        saves=partial(_saves, kinds[-1]),
        gradient=lambda tape, key, grad: tape.apply(backward if key == "x" else for_weights, grad),
        reach=reach,
        restated=partial(_restated, largest),
        schema=schemas[0],
    )
    backward = Op(
        name=f"{name}_backward",
        arrays={"grad": GRAD, "x": DATA_OR_SHAPE, **element, **dict.fromkeys(kinds, LABELS)},
        parse=parse,
        results=partial(_gradient_spec, kinds),
        run=partial(_backward, largest),
        saves=lambda parsed: Saved(("x", *element, *kinds)),
        gradient=second,
        reach="plane",
        restated=None,
        schema=schemas[1],
    )
    for_weights = replace(
        backward,
        name=f"{name}_backward_weights",
        results=_weights_spec,
        run=partial(_backward_weights, largest),
        gradient=partial(second, of_weights=True),
        reach="array",
    )
    return [forward, backward, for_weights] if element else [forward, backward]


def _pool(name: str, largest: bool, geometry: Geometry, kinds: tuple[Kind, ...], saved: str) -> Any:
    schemas = (
        Schema("Tensor x, str options", with_winners=True),
        Schema(f"Tensor grad, Tensor? x, {saved}, SymInt[]? shape, int[]? order, str options"),
    )
    parse = partial(Extremes, window=geometry.window)
    return extreme_ops(name, largest, parse, geometry.reach, kinds, {}, schemas)


_BOTH = "Tensor? indices, Tensor? offsets"
MAX_POOL, MAX_POOL_BACKWARD = _pool("max_pool", True, SLIDING, KINDS, _BOTH)
MIN_POOL, MIN_POOL_BACKWARD = _pool("min_pool", False, SLIDING, KINDS, _BOTH)
ADAPTIVE_MAX_POOL, ADAPTIVE_MAX_POOL_BACKWARD = _pool(
    "adaptive_max_pool", True, ADAPTIVE, ("indices",), "Tensor? indices"
)
