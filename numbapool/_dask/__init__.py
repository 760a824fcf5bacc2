"""Public calls on Dask arrays: each block of the result is the same call on cells in memory."""

from __future__ import annotations

import copy
from functools import partial
from typing import Any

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


def call(function: Function, args: tuple[Any, ...], kwargs: Arguments, _: Likeness | None) -> Any:
    """Return what a public function does, as a Dask array. Nothing is computed."""
    op, lead, (arrays, options, out) = function.op, function.op.lead, function.bind(args, kwargs)
    if not callable(op.reach):
        raise TypeError(
            f"{op.name} does not take Dask arrays, as pooling, morphology and rearranging do; "
            "compute them first, or call it in map_blocks on arrays whose pooled axes are whole"
        )
    for key, value in (arrays | options | {"out": out}).items():
        if key != lead and is_lazy(value):
            raise TypeError(f"only {lead} may be a Dask array, but {key} is one; compute it first")
    if out is not None:
        raise TypeError("out cannot take a lazy result; write it with dask.array.store or to_zarr")
    array = arrays[lead]
    if any(length != length for length in array.shape):
        raise ValueError(
            f"{lead} has chunks of unknown sizes, as its shape {array.shape} shows; "
            f"call {lead}.compute_chunk_sizes() first"
        )
    if not is_masked(array._meta) and any(one is not None for one in carried_by(array._meta, lead)):
        bare = partial(unwrapped, name=lead, takes_unit=True)
        array = array.map_blocks(bare, meta=bare(array._meta))
    inputs: Any = op.read(arrays | {lead: empty_like(array._meta, (0,) * array.ndim)})
    specs = specs_of(inputs)
    specs[lead] = specs[lead]._replace(shape=array.shape)
    parsed = function.parse(specs, options)
    dtypes = [numpy_dtype(result.dtype) for result in op.results(parsed, specs)]
    # The caller may change a list or an array before the result is computed.
    others = {name: _own_copy(one.array) for name, one in inputs.items() if name != lead}
    arguments, reach = copy.deepcopy(options) | others, op.reach(parsed)
    if isinstance(reach, Restacked):
        return rearranged(op.name, array, arguments, reach, *dtypes)
    return pooled(op.name, array, arguments, parsed, reach, dtypes)
