"""Remembers what a call allocated and launched, so that the next one like it does only that.

Two calls are alike if their arrays differ in nothing but addresses and contents, and
their other arguments are equal. The first has passed every check, so the second would.
"""

from __future__ import annotations

import functools
import inspect
import pickle
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from numbapool._arrays import read_array
from numbapool._checks import is_instance
from numbapool._libraries import plain_library
from numbapool._operand import Launch, Library, Operand, shifted

#: The parameters whose arrays kernels read or write. The contents of any other shape the work.
_IN_MEMORY = frozenset({"x", "y", "grad", "weights", "indices", "offsets", "out"})
_MOST_SCRIPTS = 1024
#: The size of the largest array that is compared by its contents.
_MOST_BYTES = 2**16
_SMALL = (tuple, list, np.generic, np.dtype, type)


class _Step(NamedTuple):
    """One launch. Arrays are in *slots*: none, then the arguments, then what is allocated."""

    allocators: tuple[Callable[[], Any], ...]
    launch: Launch
    slots: list[int]
    #: The slots that no later step needs.
    spent: list[int]


class _Script(NamedTuple):
    """All that a call does."""

    steps: list[_Step]
    library: Library
    device: int | None
    #: The slot of the result, or those of a tuple of results.
    results: int | list[int]
    #: The slot of `out` or else 0; and for each input, its slot and the distances from it at
    #: which `out` would overlap it.
    out: int
    clashes: list[tuple[int, range]]

    def fits(self, addresses: Sequence[int]) -> bool:
        """Tell whether `out` is clear of the inputs."""
        return not any(addresses[self.out] - addresses[slot] in near for slot, near in self.clashes)

    def play(self, arrays: list[Any], addresses: list[int]) -> Any:
        """Do it again, given the first slots."""
        steps, library, device, results, out, _ = self
        stream = None if device is None else library.stream(None, device)
        for allocators, launch, slots, spent in steps:
            for allocate in allocators:
                arrays.append(allocate())
                addresses.append(library.address(arrays[-1]))
            launch([addresses[slot] for slot in slots], stream)
            for slot in spent:
                arrays[slot] = None
        if out:
            library.written(arrays[out])
        return arrays[results] if isinstance(results, int) else tuple([arrays[n] for n in results])


class Recording:
    """A script in the making. It is `spoilt` by any work that the script would not repeat."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        self._arguments, self._slots = arguments, {id(one): n for n, one in enumerate(arguments)}
        # Of an array that is given twice, nothing says which argument a kernel was meant to get.
        self.spoilt = len(self._slots) < len(arguments)
        self._count, self._steps = len(arguments), list[_Step]()
        self._allocators: list[Callable[[], Any]] = []
        self._homes: set[tuple[Library, int | None]] = set()
        #: By `id`. If that of a freed array is used again, so is its entry.
        self._allocated: dict[int, int] = {}

    def allocated(self, operand: Operand, allocator: Callable[[], Any]) -> Operand:
        """Note a new array, and return it with its slot."""
        self._allocators.append(allocator)
        self._homes.add((operand.library, operand.device))
        self._allocated[id(operand.array)] = slot = self._count
        self._count += 1
        return operand._replace(slot=slot)

    def _slot(self, operand: Operand) -> int:
        if operand.device is not None:  # Another library's arrays may be on another stream.
            self._homes.add((operand.library, operand.device))
        slot = operand.slot or self._slots.get(id(operand.array), 0)
        self.spoilt |= not slot
        return slot

    def launched(self, launch: Launch, operands: Sequence[Operand | None]) -> None:
        """Note a launch."""
        slots = [self._slot(operand) if operand else 0 for operand in operands]
        launch = shifted(launch, [operand.skipped if operand else 0 for operand in operands])
        self._steps.append(_Step(tuple(self._allocators), launch, slots, []))
        self._allocators.clear()

    def script(self, result: Any, out: Any) -> _Script | None:
        """Return the script of a call that has ended, if there can be one."""
        returned = result if type(result) is tuple else [result]
        results = [(self._allocated | self._slots).get(id(array), 0) for array in returned]
        if self.spoilt or self._allocators or not self._steps or not all(results):
            return None
        clashes = []
        if out is not None:
            target = read_array(out, "out")
            self._homes.add((target.library, target.device))
            clashes = [
                (slot, target.overlapping_from(read_array(array, "an input")))
                for slot, array in enumerate(self._arguments)
                if slot and array is not out
            ]
        if len(self._homes) != 1:
            return None
        last_uses = {slot: step for step in self._steps[:-1] for slot in step.slots}
        for slot in last_uses.keys() - {*results, *self._steps[-1].slots}:
            last_uses[slot].spent.append(slot)
        ((library, device),) = self._homes
        chosen = results if type(result) is tuple else results[0]
        return _Script(self._steps, library, device, chosen, self._slots[id(out)], clashes)


#: That of the call which this thread is in, if it is being recorded.
recording: ContextVar[Recording | None] = ContextVar("recording", default=None)
scripts: dict[tuple[Any, ...], _Script] = {}


def _likeness(
    arguments: Iterable[tuple[str, Any]], arrays: list[Any], addresses: list[int]
) -> list[Any] | None:
    """Return what is equal only for calls that are alike, if anything is, and list the arrays."""
    likeness: list[Any] = []
    for name, value in arguments:
        kind: Any = type(value)
        if kind is int or kind is str or value is None:
            likeness.append(value)
        elif name in _IN_MEMORY and (library := plain_library(kind)):
            seen, address = library.glance(value, name == "out")
            if seen is None:
                return None
            likeness.append(seen)
            arrays.append(value)
            addresses.append(address)
        elif kind is bool or kind is float:
            likeness.append((kind, repr(value)))  # For `==`, True is 1.0 and 0.0 is -0.0.
        elif kind is np.ndarray and value.nbytes <= _MOST_BYTES and not value.dtype.hasobject:
            likeness.append((value.dtype, value.shape, value.tobytes()))
        elif _is_shape(value) if name in _IN_MEMORY else _is_small(value):
            try:
                likeness.append(pickle.dumps(value))
            except Exception:
                return None
        else:
            return None
    return likeness


def _is_shape(value: Any) -> bool:
    return isinstance(value, tuple) and 0 < len(value) <= 64 and type(value[0]) is int


def _is_small(value: Any) -> bool:
    """Tell whether a value is a sequence, a NumPy scalar or a dtype."""
    return isinstance(value, _SMALL) or is_instance(value, "torch", "dtype")


def replaying(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let a function that takes arrays repeat its earlier calls."""
    names = tuple(inspect.signature(function).parameters)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        arrays, addresses = [None], [0]
        named = *zip(names, args), *kwargs.items()  # noqa: B905 (a keyword would slow it down)
        likeness = _likeness(named, arrays, addresses)
        if likeness is None:
            return function(*args, **kwargs)
        key = function, len(args), *kwargs, *likeness
        script = scripts.get(key)
        if script and (not script.out or script.fits(addresses)):
            return script.play(arrays, addresses)
        token = recording.set(made := Recording(arrays))
        try:
            result = function(*args, **kwargs)
        finally:
            recording.reset(token)
        script = made.script(result, kwargs.get("out"))
        if script and script.fits(addresses):
            if len(scripts) >= _MOST_SCRIPTS:
                scripts.clear()
            scripts[key] = script
        return result

    return call
