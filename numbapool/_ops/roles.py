"""The roles that arrays have in several operations, and what is asked of each."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from numbapool._arrays.operand import Operand, Spec
from numbapool._arrays.reading import read_array
from numbapool._base import checks
from numbapool._engine.workspace import host_values
from numbapool._geometry.parsing import is_footprint
from numbapool._ops.record import Role


def _read_grad(grad: Any, name: str) -> Operand:
    operand = read_array(grad, name, masks="zero")  # A masked entry passes no gradient.
    if operand.dtype.kind != "f":
        raise TypeError(f"{name} must have a floating dtype, not {operand.dtype}")
    return operand


def _read_shape(shape: Any, name: str) -> Spec:
    """Describe a shape. A front end gives a `Spec`, which may have a memory order as well."""
    return shape if type(shape) is Spec else Spec(checks.shape_of(shape, name))


def _read_data_or_shape(x: Any, name: str) -> Operand | Spec:
    return _read_shape(x, f"the shape {name}") if isinstance(x, tuple) else DATA.read(x, name)


def _read_footprint(footprint: Any, name: str) -> Operand:
    operand, box = read_array(footprint, name), "size=" if name == "footprint" else "its lengths"
    values = operand.dtype.decode(host_values(operand))
    if not operand.shape or (
        len(operand.shape) == 1 and operand.dtype.kind != "b" and (values > 1).any()
    ):
        given = checks.show(values.tolist())
        raise (ValueError if operand.shape else TypeError)(
            f"{name} must be an array whose non-zero cells belong to the element, not {given}; "
            f"for a box, give size={given}"
        )
    if not values.any():
        raise ValueError(
            f"{name} must have a non-zero cell, but this one of shape {operand.shape} has none; "
            f"for a box, give {box}"
        )
    return operand._replace(values=values != 0)


FOOTPRINT = Role(_read_footprint, shared=True, by_value=True, instead="to learn one, give weights")
WINDOW = FOOTPRINT._replace(instead="pass window.detach()", is_array=is_footprint)
WHERE = Role(read_array, broadcasts=True)
DATA = Role(partial(read_array, masks="keep"))
GRAD = Role(_read_grad)
#: The input of a forward pass, in its gradient.
DATA_OR_SHAPE = Role(_read_data_or_shape, takes_shape=True)
SHAPE = Role(_read_shape, takes_shape=True, by_value=True)
LABELS = Role(read_array)


def differ(a: Sequence[Any], b: Sequence[Any]) -> bool:
    """Tell whether two shapes do. A compiler's symbols are checked when its program runs."""
    pairs = zip(a, b, strict=False)
    return len(a) != len(b) or any(type(m) is type(n) is int and m != n for m, n in pairs)
