"""Public calls on Dask arrays: each block of the result is the same call on cells in memory."""

from __future__ import annotations

from functools import partial
from typing import Any

from numbapool._arrays.masks import is_masked
from numbapool._arrays.unwrapping import unwrapped
from numbapool._base.carried import carried_by
from numbapool._dask.rearranging import rearranged
from numbapool._dask.windows import pooled
from numbapool._entry import is_lazy
from numbapool._ops.outline import INVERSES, Arguments, bound, lead_of


def call(name: str, args: tuple[Any, ...], kwargs: Arguments) -> Any:
    """Return what the public function `name` does, as a Dask array. Nothing is computed."""
    given, lead = bound(name, args, kwargs), lead_of(name)
    if "_backward" in name or name == "max_unpool":
        raise TypeError(
            f"{name} does not take Dask arrays, as pooling, morphology and rearranging do; "
            "compute them first, or call it in map_blocks on arrays whose pooled axes are whole"
        )
    for key, value in given.items():
        if key != lead and is_lazy(value):
            raise TypeError(f"only {lead} may be a Dask array, but {key} is one; compute it first")
    array = given.pop(lead)
    if given.pop("out", None) is not None:
        raise TypeError("out cannot take a lazy result; write it with dask.array.store or to_zarr")
    if any(length != length for length in array.shape):
        raise ValueError(
            f"{lead} has chunks of unknown sizes, as its shape {array.shape} shows; "
            f"call {lead}.compute_chunk_sizes() first"
        )
    if not is_masked(array._meta) and any(one is not None for one in carried_by(array._meta, lead)):
        bare = partial(unwrapped, name=lead, takes_unit=True)
        array = array.map_blocks(bare, meta=bare(array._meta))
    return (rearranged if name in INVERSES else pooled)(name, array, given)
