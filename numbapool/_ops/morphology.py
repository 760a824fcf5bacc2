"""Dilation, erosion, and the operations that are made of them."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from numbapool._arrays.operand import Operand
from numbapool._engine.call import Call
from numbapool._formulas.pairwise import Difference
from numbapool._ops.element import ELEMENT, Morphology
from numbapool._ops.extremes import Extremes, extreme_ops, extremes, results
from numbapool._ops.missing import cells_of
from numbapool._ops.record import Arguments, Chain, Local, Op, Saved, Schema, Standard, Tape
from numbapool._ops.roles import DATA


def _reach(parsed: Extremes, steps: int = 0) -> Local:
    varying = None if parsed.channel_axis is None else ("weights", parsed.channel_axis)
    return Local(None if steps else "padding", None, steps, parsed.border.mode == "wrap", varying)


def _without_idle_cval(given: Arguments) -> Arguments:
    """Version 0.1.0 took any `cval` under the mode "ignore"."""
    return given | {"cval": 0} if given.get("mode", "ignore") == "ignore" else given


_SCHEMA = Schema(
    "Tensor x, Tensor? footprint, Tensor? weights, str options", migrate=_without_idle_cval
)
_SCHEMAS = (
    _SCHEMA._replace(with_winners=True),
    Schema(
        "Tensor grad, Tensor? x, Tensor? footprint, Tensor? weights, Tensor? offsets, "
        "SymInt[]? shape, int[]? order, str options"
    ),
)
DILATE, DILATE_BACKWARD, DILATE_BACKWARD_WEIGHTS = extreme_ops(
    "dilate", True, Morphology, _reach, ("offsets",), ELEMENT, _SCHEMAS
)
ERODE, ERODE_BACKWARD, ERODE_BACKWARD_WEIGHTS = extreme_ops(
    "erode", False, Morphology, _reach, ("offsets",), ELEMENT, _SCHEMAS
)


class _InMemory:
    """Steps on dense arrays. Of two extremes, the first needs an array besides the result."""

    def __init__(self, parsed: Extremes, call: Call) -> None:
        self._parsed, self._call, self._y = parsed, call, call.target()
        self._free = [self._y, call.per_window(self._y.dtype)]

    def extreme(self, largest: bool, x: Operand, mirrored: bool = False) -> Operand:
        self._y = extremes(largest, self._parsed, self._call, x, self._free.pop(), mirrored)
        return self._y

    def subtract(self, a: Operand, b: Operand) -> Operand:
        self._call.pairwise(Difference, a, b, self._y)
        if a.mask and b.mask and self._y.mask:
            self._y.mask.array[...] = a.mask.array | b.mask.array
        return self._y


class _OnTape:
    """Steps that a front end records."""

    def __init__(self, tape: Tape) -> None:
        self._tape, self.subtract = tape, tape.subtract

    def extreme(self, largest: bool, x: Any, mirrored: bool = False) -> Any:
        tape, op = self._tape, DILATE if largest else ERODE
        if not mirrored:
            return tape.apply(op, x)
        pooled, weight_axes = tape.parsed.window.pooled, tape.parsed.weight_axes
        axes = {
            "footprint": range(len(pooled)),
            "weights": [at for at, axis in enumerate(weight_axes) if axis in pooled],
        }
        element = {
            key: tape.flip(tape.arrays[key], axes[key]) for key in axes if key in tape.arrays
        }
        return tape.call(op, x, padding="same", **element)


class _Restated:
    """Steps for export."""

    subtract = staticmethod(operator.sub)

    def __init__(self, standard: Standard, parsed: Extremes) -> None:
        self._standard, self._parsed = standard, parsed

    def extreme(self, largest: bool, x: Any, mirrored: bool = False) -> Any:
        window = (mirrored and self._parsed.window.transposed) or self._parsed.window
        return self._standard.extreme(x, window, largest, self._parsed.border)


#: What a compound operation is written in. It has two extremes, and then perhaps a difference.
_Steps: TypeAlias = _InMemory | _OnTape | _Restated


def _opening(steps: _Steps, x: Any) -> Any:
    return steps.extreme(True, steps.extreme(False, x), mirrored=True)


def _closing(steps: _Steps, x: Any) -> Any:
    return steps.extreme(False, steps.extreme(True, x), mirrored=True)


def _compound(name: str, compute: Callable[[_Steps, Any], Any]) -> Op[Extremes]:
    def run(parsed: Extremes, call: Call) -> Any:
        x = call.dense(cells_of(call, parsed.omit))
        return call.result(compute(_InMemory(parsed, call), x))

    return Op(
        name=name,
        arrays={"x": DATA, **ELEMENT},
        parse=Morphology,
        results=results,
        run=run,
        saves=lambda parsed: Saved(),
        gradient=Chain(lambda tape: compute(_OnTape(tape), tape.arrays["x"])),
        reach=partial(_reach, steps=2),
        restated=lambda standard, parsed, x: compute(_Restated(standard, parsed), x),
        schema=_SCHEMA,
    )


OPENING, CLOSING = _compound("opening", _opening), _compound("closing", _closing)
WHITE_TOPHAT = _compound("white_tophat", lambda steps, x: steps.subtract(x, _opening(steps, x)))
BLACK_TOPHAT = _compound("black_tophat", lambda steps, x: steps.subtract(_closing(steps, x), x))
MORPHOLOGICAL_GRADIENT = _compound(
    "morphological_gradient",
    lambda steps, x: steps.subtract(steps.extreme(True, x), steps.extreme(False, x)),
)
