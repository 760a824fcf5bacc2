"""Public calls on JAX arrays. Each becomes a primitive, which XLA hands back to numbapool."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np

from numbapool._arrays.libraries import numpy_dtype
from numbapool._arrays.masks import mask_error
from numbapool._arrays.operand import Spec
from numbapool._engine.keys import Likeness
from numbapool._engine.workspace import host_values
from numbapool._ops.function import Function
from numbapool._ops.record import Arguments, Role

if jax.__version_info__ < (0, 10):
    raise ImportError(
        f"numbapool needs JAX 0.10 or later for JAX arrays, not {jax.__version__}; "
        "upgrade it, or pass np.asarray(x)"
    )

from numbapool._jax.gradients import make
from numbapool._jax.requests import held_as


def _is_traced(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return any(isinstance(one, jax.core.Tracer) for one in jax.tree.leaves(value))
    return isinstance(value, jax.core.Tracer)


def _traced_error(name: str) -> TypeError:
    return TypeError(
        f"{name} is traced, but decides which kernels run; make it of Python's or NumPy's numbers, "
        "and close over it or list it in static_argnames"
    )


def _array(value: Any, name: str, role: Role) -> Any:
    """Return a `Spec` for a shape, a NumPy array for a footprint, and else what JAX can take."""
    if isinstance(value, jax.Array) and not role.by_value:
        return value
    if _is_traced(value):
        if role.by_value:
            raise _traced_error(name)
        return jax.numpy.asarray(value)
    operand = role.read(value, name)
    if isinstance(operand, Spec):
        return operand
    if role.by_value:
        return operand.values
    if operand.mask:
        raise mask_error(name)
    if operand.device is not None and not role.shared:
        raise TypeError(f"{name} must be a JAX array or on the host; pass jnp.from_dlpack({name})")
    values = host_values(operand).view(numpy_dtype(operand.dtype))
    with np.errstate(over="ignore"):
        held = values.astype(held_as(operand.dtype))  # A copy, as JAX may read it only later.
    if operand.dtype.kind in "iu" and (held != values).any():
        raise ValueError(f"{name} has integers that do not fit in {held.dtype}; set jax_enable_x64")
    return held


def call(function: Function, args: tuple[Any, ...], kwargs: Arguments, _: Likeness | None) -> Any:
    """Do what a public function does."""
    op, (arrays, options, out) = function.op, function.bind(args, kwargs)
    for name, value in options.items():
        if _is_traced(value):
            raise _traced_error(name)
        options[name] = np.asarray(value) if isinstance(value, jax.Array) else value
    traced = any(map(_is_traced, arrays.values()))
    if isinstance(out, jax.Array) or (traced and out is not None):
        raise TypeError("out cannot take JAX's results, as its arrays never change; leave it out")
    if not traced and (out is not None or not isinstance(arrays[op.lead], jax.Array)):
        return function.call(args, kwargs)  # JAX has no part in such a result.
    arrays = {name: _array(value, name, op.arrays[name]) for name, value in arrays.items()}
    return make(function, arrays, options)
