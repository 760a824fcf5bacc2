"""What an object carries besides its numbers: a mask, a unit, a palette, or work still to be done.

`np.asarray` would drop or compute each of these in silence. Libraries declare them by the same
few attributes, so none is named here. An object is asked for those, and so is what it wraps.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

#: The attributes under which a wrapper keeps its array.
_CONTENTS = ("magnitude", "data")
#: The types that carry nothing.
BARE = frozenset({int, float, bool, np.ndarray, *np.sctypeDict.values()})


class Carried(NamedTuple):
    """What an object carries."""

    #: True for the cells that are missing. It may be one value for all.
    mask: Any = None
    unit: str | None = None


def has_graph(value: Any) -> bool:
    """Tell whether a value is any of Dask's lazy collections, or wraps one as xarray does."""
    return hasattr(value, "__dask_graph__") and value.__dask_graph__() is not None


def declared(value: Any, name: str) -> Any:
    """Return an attribute, unless it is made up on demand, as from a column's name or metadata."""
    own = hasattr(type(value), name) or name in getattr(value, "__dict__", ())
    return getattr(value, name, None) if own else None


def _layers(value: Any) -> list[Any]:
    """List an object, the array that it wraps, and so on."""
    layers, shape = [value], getattr(value, "shape", None)
    for layer in layers:
        for name in _CONTENTS:
            # An ndarray's own `data` is a buffer, which some dtypes cannot make.
            is_buffer = getattr(type(layer), name, None) is np.ndarray.data
            inner = None if is_buffer else declared(layer, name)
            if getattr(inner, "shape", ()) == shape and type(inner) not in map(type, layers):
                layers.append(inner)
    return layers


def _mask_of(layer: Any) -> Any:
    # A proxy may pass it on. The name is also that of methods, switches, coordinates and metadata.
    mask = None if "mask" in (declared(layer, "attrs") or ()) else getattr(layer, "mask", None)
    if not isinstance(mask, np.ndarray | np.bool_) or mask.dtype != bool:
        return None
    return mask if mask.shape in ((), getattr(layer, "shape", ())) else None


def _unit_of(layer: Any) -> str | None:
    names = (str(declared(layer, name)) for name in ("unit", "units"))
    return next((name for name in names if name not in ("None", "", "dimensionless")), None)


def carried_by(value: Any, name: str) -> Carried:
    """Return the mask and the unit of the argument `name`. Refuse what nothing can honour."""
    if type(value) in BARE:
        return Carried()
    if has_graph(value):
        raise TypeError(
            f"{name} is a lazy {type(value).__name__}, but only a dask.array.Array that has axes, "
            "without array.query-planning, can stay lazy, and only as the data; compute it first, "
            "or pass the array inside it, such as xarray's x.data or pint's x.magnitude"
        )
    if isinstance(mode := declared(value, "mode"), str) and mode in ("P", "PA"):
        raise TypeError(
            f"{name} is a palette image, whose numbers are indices and not colours; for the "
            "colours pass image.convert('RGB') or image.convert('L'), and for the indices "
            "np.asarray(image)"
        )
    layers = _layers(value)
    masks = (mask for mask in map(_mask_of, layers) if mask is not None)
    return Carried(next(masks, None), next(filter(None, map(_unit_of, layers)), None))


def unit_error(name: str, unit: str) -> TypeError:
    """Return the error for a unit on any argument but the data."""
    return TypeError(
        f"{name} has the unit {unit}, which would be dropped, as numbapool converts no units; "
        "convert it to the unit that the call needs, and pass its bare magnitudes"
    )


def check_bare(value: Any, name: str) -> None:
    """Refuse a number that is lazy, has a unit, or is masked."""
    mask, unit = carried_by(value, name)
    if unit:
        raise unit_error(name, unit)
    if mask is not None and mask.any():
        raise TypeError(f"{name} is masked, and so has no value")
