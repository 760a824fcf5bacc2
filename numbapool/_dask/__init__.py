"""Public calls on Dask arrays: each block of the result is the same call on cells in memory."""

from __future__ import annotations

import copy
from functools import partial
from typing import Any

import numpy as np
from dask.array.core import Array, from_array

from numbapool._arrays.libraries import numpy_dtype
from numbapool._arrays.masks import is_masked
from numbapool._arrays.unwrapping import unwrapped
from numbapool._base.carried import carried_by
from numbapool._base.checks import is_lazy
from numbapool._dask.graph import empty_like
from numbapool._dask.rearranging import rearranged
from numbapool._dask.windows import pooled
from numbapool._engine.keys import Likeness
from numbapool._ops.function import Function
from numbapool._ops.record import Arguments, Restacked, specs_of


def _own_copy(array: Any) -> Any:
    """Copy an array in C order: Dask gives it and its transpose the same token."""
    return array.copy(order="C") if hasattr(array, "copy") else copy.deepcopy(array)


def _lined_up(other: Any, array: Array) -> Array:
    """Return what broadcasts to an array as a lazy one with as many axes."""
    if not is_lazy(other):
        other = other if hasattr(other, "strides") else np.asarray(other)
        other = other[(*(slice(None if step else 1) for step in other.strides), ...)]
        own = zip(other.shape, array.chunks[array.ndim - other.ndim :], strict=True)
        chunks = tuple((1,) if length == 1 else along for length, along in own)
        other = from_array(_own_copy(other), chunks)
    return other[(None,) * (array.ndim - other.ndim)]  # type: ignore[no-any-return]


def call(function: Function, args: tuple[Any, ...], kwargs: Arguments, _: Likeness | None) -> Any:
    """Return what a public function does, as a Dask array. Nothing is computed."""
    op, lead, (arrays, options, out) = function.op, function.op.lead, function.bind(args, kwargs)
    if not callable(op.reach):
        raise TypeError(
            f"{op.name} does not take Dask arrays, as pooling, morphology and rearranging do; "
            "compute them first, or call it in map_blocks on arrays whose pooled axes are whole"
        )
    cut_up = [lead, *(name for name in arrays if op.arrays[name].broadcasts)]
    for key, value in (arrays | options | {"out": out}).items():
        if key not in cut_up and is_lazy(value):
            names = " and ".join(cut_up)
            raise TypeError(f"only {names} may be a Dask array, but {key} is one; compute it first")
    if out is not None:
        raise TypeError("out cannot take a lazy result; write it with dask.array.store or to_zarr")
    array = arrays[lead]
    if not is_lazy(array):
        raise TypeError(
            f"{cut_up[-1]} is a Dask array, but {lead} is not; compute the first, "
            "or pass the second through dask.array.from_array"
        )
    for key in cut_up:
        if is_lazy(arrays[key]) and any(length != length for length in arrays[key].shape):
            raise ValueError(
                f"{key} has chunks of unknown sizes, as its shape {arrays[key].shape} shows; "
                f"call {key}.compute_chunk_sizes() first"
            )
    if not is_masked(array._meta) and any(one is not None for one in carried_by(array._meta, lead)):
        bare = partial(unwrapped, name=lead, takes_unit=True)
        array = array.map_blocks(bare, meta=bare(array._meta))
    lazy = {name: one for name, one in (arrays | {lead: array}).items() if is_lazy(one)}
    blanks = {name: empty_like(one._meta, (0,) * one.ndim) for name, one in lazy.items()}
    inputs: Any = op.read(arrays | blanks)
    specs = specs_of(inputs)
    specs |= {name: specs[name]._replace(shape=one.shape) for name, one in lazy.items()}
    parsed = function.parse(specs, options)
    dtypes = [numpy_dtype(result.dtype) for result in op.results(parsed, specs)]
    # The caller may change a list or an array before the result is computed.
    others = {name: _own_copy(one.array) for name, one in inputs.items() if name not in cut_up}
    arguments, reach = copy.deepcopy(options) | others, op.reach(parsed)
    if isinstance(reach, Restacked):
        return rearranged(op.name, array, arguments, reach, *dtypes)
    alike = {name: _lined_up(lazy.get(name, inputs[name].array), array) for name in cut_up[1:]}
    return pooled(op.name, array, alike, arguments, parsed, reach, dtypes)
