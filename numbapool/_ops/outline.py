"""What a public call does, worked out from its arguments' shapes alone, for the integrations."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from functools import cache
from typing import Any, TypeAlias

from numbapool._arrays.reading import LABELS
from numbapool._base.checks import flag
from numbapool._entry import DIRECT
from numbapool._geometry.blocks import Blocking, batch_blocking, depth_blocking
from numbapool._geometry.layout import Shape
from numbapool._geometry.parsing import Adaptive, Sliding
from numbapool._geometry.window import Window
from numbapool._ops.element import Shaping, Structure, box_on

#: A call's arguments by their names.
Arguments: TypeAlias = dict[str, Any]

COMPOUNDS = ("opening", "closing", "white_tophat", "black_tophat", "morphological_gradient")
#: Each rearrangement's inverse.
INVERSES = {
    "space_to_batch": "batch_to_space",
    "batch_to_space": "space_to_batch",
    "space_to_depth": "depth_to_space",
    "depth_to_space": "space_to_depth",
}


@cache
def parameters(name: str) -> Mapping[str, inspect.Parameter]:
    """Return the parameters of a public function."""
    return inspect.signature(DIRECT[name]).parameters


@cache
def lead_of(name: str) -> str:
    """Return the parameter whose array decides where a call runs."""
    return next(iter(parameters(name)))


@cache
def _names_of(name: str, positional: int, keywords: tuple[str, ...]) -> tuple[str, ...]:
    try:
        inspect.signature(DIRECT[name]).bind(*range(positional), **dict.fromkeys(keywords))
    except TypeError as error:
        raise TypeError(f"{name}() {error}") from None
    return (*tuple(parameters(name))[:positional], *keywords)


def bound(name: str, args: tuple[Any, ...], kwargs: Arguments) -> Arguments:
    """Name the arguments that a call was given."""
    names = _names_of(name, len(args), tuple(kwargs))
    return dict(zip(names, (*args, *kwargs.values()), strict=True))


def with_defaults(name: str, given: Arguments) -> Arguments:
    """Add the arguments that a call left out."""
    return {key: one.default for key, one in parameters(name).items()} | given


def taken_by(name: str, arguments: Arguments) -> Arguments:
    """Return those of another call's arguments that a function has parameters for."""
    known = parameters(name)
    return {key: value for key, value in arguments.items() if key in known}


def labels_asked(given: Arguments) -> list[str]:
    """Return the kinds of labels that a call returns after its result, in their order."""
    return [kind for kind in LABELS if flag(given.get(f"return_{kind}", False), f"return_{kind}")]


def smallest_labels(name: str) -> str | None:
    """Return the kind of a function's labels that takes the least memory, if it has any."""
    return next((kind for kind in reversed(LABELS) if f"return_{kind}" in parameters(name)), None)


def _fields(kind: Any, arguments: Arguments) -> Any:
    return kind(**{field: arguments[field] for field in kind._fields if field in arguments})


def shaping_of(name: str, given: Arguments) -> Shaping:
    """Pick out the arguments that describe an element."""
    shaping: Shaping = _fields(Shaping, with_defaults(name, given))
    return shaping


def box_of(name: str, shape: Shape, given: Arguments) -> Structure:
    """Validate the element of a morphological function. Its arrays need only have a `shape`."""
    shaping = shaping_of(name, given)
    footprint, weights = (
        None if array is None else tuple(map(int, array.shape))
        for array in (shaping.footprint, shaping.weights)
    )
    return box_on(shape, shaping, footprint, weights)


def window_of(name: str, shape: Shape, given: Arguments) -> Window:
    """Validate the geometry of pooling or morphology, or of a gradient, for the shape of `x`."""
    if "footprint" in parameters(name):
        return box_of(name, shape, given).window
    kind = Sliding if "window" in parameters(name) else Adaptive
    geometry: Sliding | Adaptive = _fields(kind, with_defaults(name, given))
    return geometry.on(shape)


def packs(name: str) -> bool:
    """Tell whether a rearrangement cuts into blocks, rather than joining them."""
    return name.startswith("space")


def edges_of(name: str) -> str:
    """Return what a function calls the cells that it adds or drops at the ends of an axis."""
    return "crops" if name == "batch_to_space" else "padding"


def blocking_of(name: str, shape: Shape, given: Arguments) -> Blocking:
    """Validate the arguments of a rearrangement for the shape of its input."""
    arguments = with_defaults(name, given)
    block, layout = arguments["block"], arguments["layout"]
    if "order" in arguments:
        return depth_blocking(packs(name), shape, block, layout, arguments["order"])
    edges = arguments[edges_of(name)]
    return batch_blocking(packs(name), shape, block, edges, arguments["axes"], layout)


def from_the_end(axes: tuple[int, ...], rank: int) -> Arguments:
    """Return arguments that name the same axes when the array gets more in front."""
    return {"axes": tuple(axis - rank for axis in axes), "layout": None}
