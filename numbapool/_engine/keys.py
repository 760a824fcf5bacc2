"""Turns a call's arguments into a key, which is equal only for calls that are alike.

A plain tuple would not do: it could not hold a list, and would take 2.0 for 2 and True for 1.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Sequence, Set
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from numbapool._arrays.libraries import PYTORCH, plain_library
from numbapool._arrays.operand import Spec
from numbapool._base.checks import MOST_AXES

#: The size of the largest array that is compared by its contents.
_MOST_BYTES = 2**16
MOST_ENTRIES = 1024
#: Values of these types stand for themselves.
_PLAIN = frozenset({int, bool, str, type(None), Spec})
_INTEGERS = frozenset({int})


def _by_contents(array: Any) -> Any:
    # A broadcast array may stand for more bytes than the machine has.
    small = array.nbytes <= _MOST_BYTES and not array.dtype.hasobject
    return (array.dtype, array.shape, array.tobytes()) if small else None


def _tensor_by_contents(tensor: Any) -> Any:
    seen, address = PYTORCH.glance(tensor, False)
    if not (seen and tensor.is_cpu and tensor.is_contiguous() and tensor.nbytes <= _MOST_BYTES):
        return None
    return seen, ctypes.string_at(address, tensor.nbytes)


def _by_entries(value: Any, depth: int = 2) -> Any:
    """Describe a tuple or a list. Most hold only integers, which is quick to tell."""
    if _INTEGERS.issuperset(map(type, value)):
        return tuple(value)
    if len(value) > MOST_AXES or not depth:
        return None
    keys = []
    for one in value:
        kind: type = type(one)
        if kind not in _PLAIN:
            describe = _describer(kind)
            one = (
                _by_entries(one, depth - 1)
                if describe is _by_entries
                else describe and describe(one)
            )
            if one is None:
                return None
        keys.append((kind, one))
    return tuple(keys)


def _as_shape(value: Any) -> Any:
    return _by_entries(value) if 0 < len(value) <= MOST_AXES and type(value[0]) is int else None


@lru_cache(maxsize=256)
def _describer(kind: type) -> Callable[[Any], Any] | None:
    """Return a function that describes a value of some type fully, or else gives None."""
    if plain_library(kind) is PYTORCH:
        return _tensor_by_contents
    if kind is float:
        return repr  # For `==`, 0.0 is -0.0.
    if issubclass(kind, tuple | list):
        return _by_entries
    if kind is np.ndarray or issubclass(kind, np.generic):
        return _by_contents
    torch_dtype = getattr(sys.modules.get("torch"), "dtype", ())
    return (lambda value: value) if issubclass(kind, (np.dtype, type, torch_dtype)) else None


class Likeness(NamedTuple):
    """What a front end needs to leave a `Replay` for later calls that are alike."""

    key: Any
    #: The names of the arrays that it will be given, after the empty first slot.
    names: tuple[str, ...]


class Comparison:
    """How to compare the calls of a function whose arguments have the same names and types.

    The arrays that are `in_memory` are described by all but their addresses and contents.
    """

    def __init__(self, names: Sequence[str], kinds: Sequence[type], in_memory: Set[str]) -> None:
        #: The positions of the arguments that cannot stand for themselves, and what can.
        self.arrays: list[tuple[int, Callable[[Any, bool], tuple[Any, int]], bool]] = []
        self.others: list[tuple[int, Callable[[Any], Any]]] = []
        self.possible = len(names) == len(kinds)
        for at, (name, kind) in enumerate(zip(names, kinds, strict=False)):
            if kind in _PLAIN:
                continue
            if name in in_memory and (library := plain_library(kind)):
                self.arrays.append((at, library.glance, name == "out"))
            elif name in in_memory and issubclass(kind, tuple):
                self.others.append((at, _as_shape))
            elif name not in in_memory and (describe := _describer(kind)):
                self.others.append((at, describe))
            else:
                self.possible = False
        self.in_slots = tuple(names[at] for at, _, _ in self.arrays)

    def key(self, values: list[Any], arrays: list[Any], addresses: list[int], more: Any) -> Any:
        """Return a key with `more` in it, or None. Also list the arrays and their addresses."""
        for at, glance, as_out in self.arrays:
            arrays.append(values[at])
            values[at], address = glance(values[at], as_out)
            if values[at] is None:
                return None
            addresses.append(address)
        for at, describe in self.others:
            values[at] = describe(values[at])
            if values[at] is None:
                return None
        return self, more, *values


def remember(table: dict[Any, Any], key: Any, value: Any) -> None:
    """Add to a table, which starts afresh once it is full."""
    if len(table) >= MOST_ENTRIES:
        table.clear()
    table[key] = value
