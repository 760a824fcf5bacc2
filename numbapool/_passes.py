"""Each pooling operation as passes over arrays: which formulas run, on what, in which order."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import Any, NamedTuple

from numbapool import _checks
from numbapool._arrays import read_array
from numbapool._dispatch import Call
from numbapool._elements import ELEMENTS, FLOAT64, Element, element_of
from numbapool._formulas.base import BackwardArrays, ForwardArrays, Reduction
from numbapool._formulas.extreme import Extreme, Routed, Winner
from numbapool._formulas.norm import (
    L2Gradient,
    NormGradient,
    PeakGradient,
    PeakWinner,
    SignGradient,
    norm,
    norm_work,
)
from numbapool._formulas.total import Divisor, Total, float_work, spread, total
from numbapool._labels import Labelling
from numbapool._operand import Operand
from numbapool._plans import Pass
from numbapool._stencil import BOX, Stencil
from numbapool._window import Window, window_on

#: window, stride, padding, dilation, axes, layout and ceil_mode, as the caller gave them.
Geometry = tuple[Any, ...]


class Mean(NamedTuple):
    """How a sum becomes a mean."""

    count_padding: bool
    divisor: float | None

    @classmethod
    def checked(cls, count_include_pad: Any, divisor: Any, min_count: Any) -> Mean:
        """Validate the arguments of a mean."""
        if _checks.integer(min_count, "min_count", 1) > 1:
            raise ValueError(f"min_count must be 1, not {min_count}: no cell can be missing")
        if divisor is not None:
            divisor = _checks.real(divisor, "divisor")
            if not 2.0**-1022 <= abs(divisor) < math.inf:
                raise ValueError(f"divisor must be finite and not zero or subnormal, not {divisor}")
        return cls(_checks.flag(count_include_pad, "count_include_pad"), divisor)


def _division(window: Window, mean: Mean | None) -> tuple[Divisor, float, bool]:
    """Return the kind of divisor, its value if it is fixed, and whether padding is counted."""
    if mean is None:
        return "none", 1.0, False
    if mean.divisor is not None:
        return "fixed", mean.divisor, False
    if all(span.always_full(mean.count_padding) for span in window.spans):
        return "fixed", float(window.taps), False
    return "count", 1.0, mean.count_padding


def _result_element(dtype: Any) -> Element | None:
    if dtype is None:
        return None
    with suppress(TypeError):
        if (element := element_of(dtype, "dtype")).kind != "b":
            return element
    given = getattr(dtype, "__name__", dtype)
    raise TypeError(
        f"dtype must be an integer type, float16, bfloat16, float32 or float64, not {given}"
    )


def _power(p: Any) -> float:
    power = _checks.real(p, "p")
    if not power > 0:
        raise ValueError(f"p must be above 0, or inf, not {p}")
    return power


def _forward_inputs(x: Any, geometry: Geometry) -> tuple[Operand, Window]:
    source = read_array(x, "x")
    return source, window_on(source.shape, *geometry)


def _reduce(
    source: Operand,
    window: Window,
    formula: Reduction,
    out: Any,
    parameter: float = 1.0,
    count_padding: bool = False,
) -> Any:
    with Call(window, {"x": source}, out, window.result_shape, formula.result) as call:
        y = call.target()
        call.run(
            Pass(formula, window, parameter, count_padding), ForwardArrays(call.dense(source), y)
        )
        return call.result(y)


def find_winners(
    call: Call,
    kind: type[Winner],
    largest: bool,
    x: Operand,
    y: Operand,
    labelling: Labelling,
    stencil: Stencil = BOX,
) -> Operand:
    """Write each window's extreme to `y`, and return the winners' labels."""
    labels = call.per_window(labelling.element)
    formula = kind(
        x.element, y.element, largest, labels.element, labelling.carried(x.element), call.in_c_order
    )
    call.run(
        Pass(formula, call.window, labelling=labelling, stencil=stencil),
        ForwardArrays(x, y, labels),
    )
    return labels


def extreme_forward(
    largest: bool, x: Any, geometry: Geometry, indices: Any, offsets: Any, out: Any
) -> Any:
    """Max or min pooling."""
    source, window = _forward_inputs(x, geometry)
    labellings = [Labelling("indices", window)] if _checks.flag(indices, "return_indices") else []
    labellings += [Labelling("offsets", window)] if _checks.flag(offsets, "return_offsets") else []
    if not labellings:
        return _reduce(source, window, Extreme(source.element, source.element, largest), out)
    with Call(window, {"x": source}, out, window.result_shape, source.element) as call:
        dense, y = call.dense(source), call.target()
        labels = [
            call.labels(find_winners(call, Winner, largest, dense, y, one), one)
            for one in labellings
        ]
        return call.result(y), *labels


def total_forward(mean: Mean | None, x: Any, geometry: Geometry, dtype: Any, out: Any) -> Any:
    """Sum pooling, or mean pooling."""
    source, window = _forward_inputs(x, geometry)
    divisor, by, count_padding = _division(window, mean)
    formula = total(source.element, _result_element(dtype), window.most_cells, divisor, by)
    return _reduce(source, window, formula, out, by, count_padding)


def norm_forward(x: Any, geometry: Geometry, p: Any, out: Any) -> Any:
    """Lp pooling."""
    source, window = _forward_inputs(x, geometry)
    power, result = _power(p), source.element if source.element.kind == "f" else FLOAT64
    return _reduce(
        source, window, norm(source.element, result, window.most_cells, power), out, power
    )


def read_gradient(grad: Any, x: Any, needs: str) -> tuple[dict[str, Operand], tuple[int, ...]]:
    """Return `grad` and `x`, and the shape of `x`. `needs` says why a shape will not do for it."""
    inputs = {"grad": read_array(grad, "grad")}
    element = inputs["grad"].element
    if element.kind != "f":
        raise TypeError(f"grad must have a floating dtype, not {element}")
    if not isinstance(x, tuple):
        inputs["x"] = read_array(x, "x")
        return inputs, inputs["x"].shape
    if needs:
        raise TypeError(
            f"x must be the array itself, not a shape such as {_checks.show(x)}: {needs}"
        )
    return inputs, _checks.shape_of(x, "the shape x")


def check_per_window(
    window: Window, inputs: dict[str, Operand], x: Any, **saved: Any
) -> dict[str, Operand]:
    """Add what a forward pass saved to the inputs, and check that all but `x` fit the windows."""
    inputs = inputs | {
        name: read_array(array, name) for name, array in saved.items() if array is not None
    }
    for name, operand in inputs.items():
        if name != "x" and operand.shape != window.result_shape:
            raise ValueError(
                f"{name} must have the shape {window.result_shape} that pooling {window.shape} "
                f"gives, not {operand.shape}"
                + ("; to give x's shape, use a tuple" if isinstance(x, list) else "")
            )
    return inputs


def _backward_call(
    grad: Any, x: Any, geometry: Geometry, out: Any, needs: str = "", **saved: Any
) -> tuple[Call, dict[str, Operand]]:
    inputs, shape = read_gradient(grad, x, needs)
    window = window_on(shape, *geometry)
    inputs = check_per_window(window, inputs, x, **saved)
    return Call(window, inputs, out, shape, inputs["grad"].element), inputs


def route(call: Call, grad: Operand, labels: Operand, labelling: Labelling) -> Any:
    """Send each window's gradient to its winner, and return the caller's array."""
    window, dx = call.window, call.target()
    formula = Routed(grad.element, float_work(window.most_windows, grad.element), labels.element)
    call.run(
        Pass(formula, window, labelling=labelling),
        BackwardArrays(call.dense(grad), labels, None, dx),
    )
    return call.result(dx)


def extreme_backward(
    largest: bool, grad: Any, x: Any, geometry: Geometry, indices: Any, offsets: Any, out: Any
) -> Any:
    """The gradient of max or min pooling. Winners that were not saved are found again."""
    if indices is not None and offsets is not None:
        raise ValueError("give indices or offsets, not both")
    saved = indices is not None or offsets is not None
    needs = "" if saved else "without indices or offsets, its values tell which cells won"
    call, inputs = _backward_call(grad, x, geometry, out, needs, indices=indices, offsets=offsets)
    window = call.window
    with call:
        if saved:
            labelling = Labelling("offsets" if indices is None else "indices", window)
            labelling.check(inputs[labelling.name].element)
            labels = call.dense_labels(inputs[labelling.name], labelling)
        else:
            labelling, source = Labelling.compact(window), call.dense(inputs["x"])
            labels = find_winners(
                call, Winner, largest, source, call.per_window(source.element), labelling
            )
        return route(call, inputs["grad"], labels, labelling)


def total_backward(
    mean: Mean | None, grad: Any, x: Any, geometry: Geometry, dtype: Any, out: Any
) -> Any:
    """The gradient of sum or mean pooling."""
    _result_element(dtype)
    call, inputs = _backward_call(grad, x, geometry, out)
    window, element = call.window, inputs["grad"].element
    divisor, by, count_padding = _division(window, mean)
    formula = spread(element, window.most_windows, divisor, by)
    work = formula.work
    with call:
        shares, dx = call.dense(inputs["grad"]), call.target()
        # Without a stride, the gradient of a window sum is a window sum of the divided gradients.
        divided = element if divisor == "none" else ELEMENTS[work.name]
        summing = window.transposed and Pass(
            Total(divided, element, work, work, "none"), window.transposed
        )
        if not (summing and call.takes_slabs(summing)):
            call.run(
                Pass(formula, window, by, count_padding), BackwardArrays(shares, None, None, dx)
            )
            return call.result(dx)
        if divisor != "none":
            dividing = Pass(
                Total(element, divided, work, work, divisor),
                window,
                by,
                count_padding,
                stencil=Stencil(reduced=True),
            )
            whole, shares = shares, call.per_window(divided)
            call.run(dividing, ForwardArrays(whole, shares))
        call.run(summing, ForwardArrays(shares, dx))
        return call.result(dx)


def norm_backward(grad: Any, x: Any, geometry: Geometry, p: Any, y: Any, out: Any) -> Any:
    """The gradient of Lp pooling."""
    power = _power(p)
    call, inputs = _backward_call(grad, x, geometry, out, "the gradient depends on its values", y=y)
    if "y" in inputs and inputs["y"].element.kind != "f":
        raise TypeError(
            f"y must be the floating result of lp_pool, not of dtype {inputs['y'].element}"
        )
    window, element = call.window, inputs["grad"].element
    work = float_work(window.most_windows, element)
    with call:
        source, labelling, saved = call.dense(inputs["x"]), None, None
        formula: SignGradient
        if power == 1:
            formula = SignGradient(element, work, source.element)
        elif power == math.inf:
            labelling = Labelling.compact(window)
            saved = find_winners(
                call, PeakWinner, True, source, call.per_window(element), labelling
            )
            formula = PeakGradient(element, work, labels=saved.element, source=source.element)
        else:
            saved = (
                call.dense(inputs["y"]) if "y" in inputs else _norms(call, source, element, power)
            )
            work = norm_work(
                window.most_windows, power, element, source.element, saved.element
            ).stored
            kind = L2Gradient if power == 2 else NormGradient
            formula = kind(element, work, source.element, saved.element)
        dx = call.target()
        call.run(
            Pass(formula, window, power, labelling=labelling),
            BackwardArrays(call.dense(inputs["grad"]), saved, source, dx),
        )
        return call.result(dx)


def _norms(call: Call, x: Operand, grad: Element, p: float) -> Operand:
    """Compute the forward result again, without rounding it to a half."""
    y = call.per_window(norm_work(1, p, grad, x.element))
    formula = norm(x.element, y.element, call.window.most_cells, p)
    call.run(Pass(formula, call.window, p), ForwardArrays(x, y))
    return y
