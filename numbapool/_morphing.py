"""Each morphological operation as passes over arrays."""

from __future__ import annotations

from typing import Any, Literal

from numbapool import _checks
from numbapool._arrays import read_array
from numbapool._dispatch import Call
from numbapool._formulas.base import ForwardArrays
from numbapool._formulas.extreme import Extreme, Winner
from numbapool._labels import Labelling
from numbapool._operand import Operand
from numbapool._passes import check_per_window, find_winners, read_gradient, route
from numbapool._plans import Pass
from numbapool._stencil import Border
from numbapool._structure import Shaping, Structure, border_of, structure_on

Compound = Literal["opening", "closing", "white_tophat", "black_tophat", "gradient"]


def _forward_call(
    x: Any, shaping: Shaping, mode: Any, cval: Any, out: Any
) -> tuple[Call, Operand, Structure, Border]:
    source = read_array(x, "x")
    structure = structure_on(source.shape, shaping, source, "x")
    window, element = structure.window, structure.result_element(source.element)
    border = border_of(mode, cval, element)
    call = Call(window, {"x": source}, out, window.result_shape, element, structure.weights)
    return call, source, structure, border


def _extreme(
    call: Call,
    structure: Structure,
    border: Border,
    largest: bool,
    x: Operand,
    y: Operand,
    mirror: bool = False,
) -> Operand:
    """Dilate or erode a dense array into another, and return that."""
    window = (mirror and call.window.transposed) or call.window
    stencil = structure.stencil(call.weights, border, mirror)
    call.run(
        Pass(Extreme(x.element, y.element, largest), window, stencil=stencil), ForwardArrays(x, y)
    )
    return y


def _offsets(
    call: Call, structure: Structure, largest: bool, x: Operand, y: Operand, labelling: Labelling
) -> Operand:
    stencil = structure.stencil(call.weights, Border())
    return find_winners(call, Winner, largest, x, y, labelling, stencil)


def forward(
    largest: bool, x: Any, shaping: Shaping, mode: Any, cval: Any, offsets: Any, out: Any
) -> Any:
    """Dilation or erosion."""
    call, source, structure, border = _forward_call(x, shaping, mode, cval, out)
    if not _checks.flag(offsets, "return_offsets"):
        with call:
            return call.result(
                _extreme(call, structure, border, largest, call.dense(source), call.target())
            )
    if mode != "ignore":
        raise ValueError(
            f"return_offsets needs mode='ignore', not {mode!r}: gradients know no other border"
        )
    labelling = Labelling("offsets", call.window)
    with call:
        y = call.target()
        labels = _offsets(call, structure, largest, call.dense(source), y, labelling)
        return call.result(y), call.labels(labels, labelling)


def compound(name: Compound, x: Any, shaping: Shaping, mode: Any, cval: Any, out: Any) -> Any:
    """An operation of several steps, which need one array besides the result."""
    call, source, structure, border = _forward_call(x, shaping, mode, cval, out)
    with call:
        source, y = call.dense(source), call.target()
        spare = call.per_window(y.element)

        def step(largest: bool, x: Operand, y: Operand, mirror: bool = False) -> Operand:
            return _extreme(call, structure, border, largest, x, y, mirror)

        if name == "gradient":
            call.subtract(step(True, source, y), step(False, source, spare), y)
            return call.result(y)
        dilates_first = name in ("closing", "black_tophat")
        step(not dilates_first, step(dilates_first, source, spare), y, mirror=True)
        if name == "white_tophat":
            call.subtract(source, y, y)
        elif name == "black_tophat":
            call.subtract(y, source, y)
        return call.result(y)


def _backward_inputs(
    grad: Any, x: Any, shaping: Shaping, offsets: Any
) -> tuple[dict[str, Operand], Structure]:
    needs = "without offsets, its values tell which cells won" if offsets is None else ""
    inputs, shape = read_gradient(grad, x, needs)
    structure = structure_on(shape, shaping, inputs["grad"], "grad")
    inputs = check_per_window(structure.window, inputs, x, offsets=offsets)
    if offsets is not None:
        Labelling("offsets", structure.window).check(inputs["offsets"].element)
    return inputs, structure


def _winners(
    call: Call, inputs: dict[str, Operand], structure: Structure, largest: bool
) -> tuple[Operand, Labelling]:
    """Return the saved offsets, or else find the winners again."""
    if "offsets" in inputs:
        return call.dense(inputs["offsets"]), Labelling("offsets", call.window)
    labelling, x = Labelling.compact(call.window), call.dense(inputs["x"])
    y = call.per_window(structure.result_element(x.element))
    return _offsets(call, structure, largest, x, y, labelling), labelling


def backward(largest: bool, grad: Any, x: Any, shaping: Shaping, offsets: Any, out: Any) -> Any:
    """The gradient of a dilation or an erosion for its input."""
    inputs, structure = _backward_inputs(grad, x, shaping, offsets)
    window, element = structure.window, inputs["grad"].element
    with Call(window, inputs, out, window.shape, element, structure.weights) as call:
        return route(call, inputs["grad"], *_winners(call, inputs, structure, largest))


def backward_weights(
    largest: bool, grad: Any, x: Any, shaping: Shaping, offsets: Any, out: Any
) -> Any:
    """The gradient of a dilation or an erosion for its weights."""
    inputs, structure = _backward_inputs(grad, x, shaping, offsets)
    window, element, weights = structure.window, inputs["grad"].element, structure.weights
    if weights is None:
        raise TypeError("weights must be given, to have a gradient; for a flat element, give zeros")
    with Call(window, inputs, out, weights.shape, element, weights) as call:
        labels, labelling = _winners(call, inputs, structure, largest)
        bins = call.tally(
            call.dense(inputs["grad"]), labels, 1.0 if largest else -1.0, structure.channel_axis
        )
        strides = [
            labelling.weights(axis)[0] if axis in window.pooled else window.taps
            for axis in structure.weight_axes
        ]
        view = bins._replace(
            shape=weights.shape, strides=tuple(element.size * one for one in strides)
        )
        return call.copied_result(view)
