"""Where every call enters: it is replayed, or else handed to a front end, or else run.

A front end is imported by its name, and not before a call needs it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np

from numbapool._arrays import torch_internals
from numbapool._arrays.libraries import is_tensor_subclass
from numbapool._arrays.torch_internals import (
    is_compiled,
    is_loaded,
    is_profiled,
    is_traced,
    profiled,
    uncompiled,
)
from numbapool._base.checks import is_instance, is_lazy, is_sequence, show
from numbapool._jit.first_use import imported
from numbapool._ops.function import FUNCTIONS, Function
from numbapool._ops.record import Op

Declared = TypeVar("Declared", bound=Callable[..., Any])

_ORDINARY = frozenset({np.ndarray, int, float, bool, str, tuple, list, type(None)})
_LABELLED = "DataArray", "Dataset", "Variable"


def front_end_for(values: Iterable[Any], subclasses: bool = True) -> Callable[..., Any] | None:
    """Return what takes a function and its arguments, if one of these needs that."""
    for value in values:
        if type(value) in _ORDINARY:
            continue
        if is_instance(value, "torch", "Tensor"):
            if subclasses and is_tensor_subclass(value):
                return imported("numbapool.torch._subclasses").call  # type: ignore[no-any-return]
            if torch_internals.must_see(value):
                return imported("numbapool.torch._calls").call  # type: ignore[no-any-return]
        elif is_lazy(value) and value.ndim:
            return imported("numbapool._dask").call  # type: ignore[no-any-return]
        elif any(is_instance(value, "xarray", name) for name in _LABELLED):
            return imported("numbapool._xarray").call  # type: ignore[no-any-return]
        elif is_instance(value, "jax", "Array"):
            return imported("numbapool._jax").call  # type: ignore[no-any-return]
        elif is_instance(value, "torch.fx", "Proxy"):
            proxy = partial(value.tracer.create_proxy, "call_function")
            return lambda function, args, kwargs, _: proxy(function.public, args, kwargs)
    return None


def _unlisted(kwargs: dict[str, Any], name: str, entries: tuple[str, ...]) -> dict[str, Any]:
    """Make an argument of each array in a list, so that all that follows sees it as any other."""
    listed = kwargs[name]
    if isinstance(listed, dict):
        axes = tuple(listed) if kwargs.get("axes") is None else kwargs["axes"]
        axes = axes if is_sequence(axes) else [axes]
        if set(axes) != set(listed):
            raise ValueError(f"{name} names the axes {tuple(listed)}, but axes is {show(axes)}")
        kwargs, listed = kwargs | {"axes": axes}, [listed[axis] for axis in axes]
    if not isinstance(listed, (tuple, list)) or any(one is None for one in listed):
        raise TypeError(
            f"{name} must be a tuple or a list with an array for each pooled axis, "
            f"not {show(listed)}"
        )
    if not 0 < len(listed) <= len(entries):
        raise ValueError(f"{name} must have from 1 to {len(entries)} arrays, not {len(listed)}")
    others = {key: value for key, value in kwargs.items() if key != name}
    return others | {entries[at]: one for at, one in enumerate(listed)}


def public(op: Op[Any]) -> Callable[[Declared], Declared]:
    """Make a public function of an operation, given its signature and its docstring."""

    def decorate(declared: Declared) -> Declared:
        name, lead, entries = op.name, op.lead, op.entries
        listing = op.arrays[entries[0]].entry_of if entries else ""

        def entry(*args: Any, **kwargs: Any) -> Any:
            if listing and kwargs.get(listing) is not None:
                kwargs = _unlisted(kwargs, listing, entries)
            if not is_loaded("torch") or not (is_compiled() or is_profiled()):
                return call(args, kwargs, front_end_for)
            if is_traced():
                from numbapool.torch import _compiling  # Dynamo imports only by a statement.

                return _compiling.call(name, lead, args, kwargs)
            return uncompiled(profiled)(name, call, args, kwargs, front_end_for)

        if name in FUNCTIONS:
            raise ValueError(f"there is an operation named {name} already")
        # Profilers and torch.compile tell functions apart by their code objects.
        entry.__code__ = entry.__code__.replace(co_name=declared.__name__)
        FUNCTIONS[name] = Function(op, functools.update_wrapper(entry, declared), declared)
        call = FUNCTIONS[name].call
        return cast(Declared, entry)

    return decorate
