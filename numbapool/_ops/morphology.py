"""Each morphological operation as passes over arrays."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from numbapool._arrays.operand import Operand
from numbapool._base import checks
from numbapool._engine.call import Call
from numbapool._formulas.base import ForwardArrays
from numbapool._formulas.extreme import Extreme
from numbapool._formulas.pairwise import Difference
from numbapool._geometry.labels import Labelling
from numbapool._geometry.layout import Shape
from numbapool._geometry.stencil import Border
from numbapool._kernels.task import Pass
from numbapool._ops.element import Shaping, Structure, border_of, required, structure_on
from numbapool._ops.gradients import check_per_window, read_grad, read_gradient, route
from numbapool._ops.missing import missing_in, read_cells, settled
from numbapool._ops.passes import find_winners

Compound = Literal["opening", "closing", "white_tophat", "black_tophat", "gradient"]


class _Morphing(NamedTuple):
    """What the steps of one call have in common. They take dense arrays."""

    call: Call
    structure: Structure
    omit: bool
    border: Border = Border()

    def _formula(self, largest: bool, x: Operand, y: Operand) -> Extreme:
        return Extreme(x.dtype, y.dtype, largest, missing=missing_in(x, self.omit, y.dtype))

    def extreme(self, largest: bool, x: Operand, y: Operand, mirror: bool = False) -> Operand:
        """Dilate or erode an array into another, and return that."""
        call, formula = self.call, self._formula(largest, x, y)
        window = (mirror and call.window.transposed) or call.window
        stencil = self.structure.stencil(call.weights, self.border, mirror)
        call.run(Pass(formula, window, stencil=stencil), ForwardArrays(x, y, mask=x.mask))
        return settled(call, formula, x, y, window, stencil)

    def winners(self, largest: bool, x: Operand, y: Operand, labelling: Labelling) -> Operand:
        """Write the extremes, which are not `settled` yet, and return their labels."""
        stencil = self.structure.stencil(self.call.weights, self.border)
        return find_winners(self.call, self._formula(largest, x, y), x, y, labelling, stencil)

    def with_offsets(self, largest: bool, x: Operand, y: Operand) -> tuple[Any, Any]:
        """Return the caller's arrays for the extremes and their offsets."""
        call, formula = self.call, self._formula(largest, x, y)
        labelling = Labelling("offsets", call.window)
        stencil = self.structure.stencil(call.weights, self.border)
        labels = self.winners(largest, x, y, labelling)
        y = settled(call, formula, x, y, call.window, stencil)
        return call.result(y), call.labels(labels, labelling)

    def subtract(self, a: Operand, b: Operand, result: Operand) -> Operand:
        """Subtract into one of two arrays, which is then masked where either of them is."""
        self.call.pairwise(Difference, a, b, result)
        if a.mask and b.mask and result.mask:
            result.mask.array[...] = a.mask.array | b.mask.array
        return result


def _forward_call(
    x: Any, shaping: Shaping, omit: bool, mode: Any, cval: Any, out: Any
) -> tuple[_Morphing, Operand]:
    source = read_cells(x, omit)
    structure = structure_on(source.shape, shaping, source, "x")
    window, dtype = structure.window, structure.result_dtype(source.dtype)
    border = border_of(mode, cval, dtype)
    call = Call(window, {"x": source}, out, window.result_shape, dtype, structure.weights)
    return _Morphing(call, structure, omit, border), source


def forward(
    largest: bool,
    x: Any,
    shaping: Shaping,
    omit: bool,
    mode: Any,
    cval: Any,
    offsets: Any,
    out: Any,
) -> Any:
    """Dilation or erosion."""
    steps, source = _forward_call(x, shaping, omit, mode, cval, out)
    labelled = checks.flag(offsets, "return_offsets")
    if labelled and mode != "ignore":
        raise ValueError(
            f"return_offsets needs mode='ignore', not {mode!r}: gradients know no other border"
        )
    with steps.call as call:
        source, y = call.dense(source), call.target()
        if labelled:
            return steps.with_offsets(largest, source, y)
        return call.result(steps.extreme(largest, source, y))


def compound(
    name: Compound, x: Any, shaping: Shaping, omit: bool, mode: Any, cval: Any, out: Any
) -> Any:
    """An operation of several steps, which need one array besides the result."""
    steps, source = _forward_call(x, shaping, omit, mode, cval, out)
    with steps.call as call:
        source, y = call.dense(source), call.target()
        spare = call.per_window(y.dtype)
        if name == "gradient":
            y = steps.extreme(True, source, y)
            return call.result(steps.subtract(y, steps.extreme(False, source, spare), y))
        dilates_first = name in ("closing", "black_tophat")
        spare = steps.extreme(dilates_first, source, spare)
        y = steps.extreme(not dilates_first, spare, y, mirror=True)
        if name == "white_tophat":
            steps.subtract(source, y, y)
        elif name == "black_tophat":
            steps.subtract(y, source, y)
        return call.result(y)


def _backward_inputs(
    grad: Any, x: Any, shaping: Shaping, omit: bool, offsets: Any
) -> tuple[dict[str, Operand], Shape, Structure]:
    needs = "without offsets, its values tell which cells won" if offsets is None else ""
    inputs, shape = read_gradient(read_grad(grad), x, omit, needs)
    structure = structure_on(tuple(shape), shaping, inputs["grad"], "grad")
    inputs = check_per_window(structure.window, inputs, x, offsets=offsets)
    if offsets is not None:
        Labelling("offsets", structure.window).check(inputs["offsets"].dtype)
    return inputs, shape, structure


def _winners(
    steps: _Morphing, inputs: dict[str, Operand], largest: bool, dx: Operand | None = None
) -> tuple[Operand, Labelling]:
    """Return the saved offsets, or else find the winners again."""
    call = steps.call
    if "offsets" in inputs:
        return call.dense(inputs["offsets"]), Labelling("offsets", call.window)
    labelling, x = Labelling.compact(call.window), call.dense(inputs["x"])
    y = call.per_window(steps.structure.result_dtype(x.dtype), unused=dx)
    return steps.winners(largest, x, y, labelling), labelling


def backward(
    largest: bool, grad: Any, x: Any, shaping: Shaping, omit: bool, offsets: Any, out: Any
) -> Any:
    """The gradient of a dilation or an erosion for its input."""
    inputs, shape, structure = _backward_inputs(grad, x, shaping, omit, offsets)
    window, dtype = structure.window, inputs["grad"].dtype
    with Call(window, inputs, out, shape, dtype, structure.weights) as call:
        dx = call.target()
        winners = _winners(_Morphing(call, structure, omit), inputs, largest, dx)
        return route(call, inputs["grad"], *winners, dx)


def backward_weights(
    largest: bool, grad: Any, x: Any, shaping: Shaping, omit: bool, offsets: Any, out: Any
) -> Any:
    """The gradient of a dilation or an erosion for its weights."""
    inputs, _, structure = _backward_inputs(grad, x, shaping, omit, offsets)
    window, dtype, weights = structure.window, inputs["grad"].dtype, required(structure.weights)
    with Call(window, inputs, out, weights.shape, dtype, weights, maskless=True) as call:
        labels, labelling = _winners(_Morphing(call, structure, omit), inputs, largest)
        bins = call.histogram(
            call.dense(inputs["grad"]), labels, 1.0 if largest else -1.0, structure.channel_axis
        )
        strides = [
            labelling.weights(axis)[0] if axis in window.pooled else window.taps
            for axis in structure.weight_axes
        ]
        view = bins._replace(
            shape=weights.shape, strides=tuple(dtype.size * one for one in strides)
        )
        return call.copied_result(view)
