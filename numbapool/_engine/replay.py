"""Remembers what a call allocated and launched, so that the next one like it does only that.

Two calls are alike if their arrays differ in nothing but addresses and contents, and
their other arguments are equal. The first has passed every check, so the second would.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar, copy_context
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from numbapool._arrays.libraries import plain_library
from numbapool._arrays.operand import Launch, Library, Operand, SumOverflowError, shifted
from numbapool._arrays.overlap import may_alias
from numbapool._arrays.reading import ARRAYS, read_array
from numbapool._base.fingerprint import MOST_BYTES, fingerprint

#: The parameters whose arrays kernels read or write. The contents of any other shape the work.
_IN_MEMORY = {*ARRAYS, "out"} - {"footprint"}
_MOST_SCRIPTS = 1024
_INTEGERS = frozenset({int})
_SMALL = (tuple, list, np.generic, np.dtype, type)
#: Makes a call, given its `args` and `kwargs`.
Caller: TypeAlias = Callable[[tuple[Any, ...], dict[str, Any]], Any]


class _Step(NamedTuple):
    """One launch. Arrays are in *slots*: none, then the arguments, then what is allocated."""

    allocators: tuple[Callable[[], Any], ...]
    launch: Launch
    #: Picks its addresses from those of all slots.
    pick: Callable[[list[int]], Sequence[int]]
    #: The slots that no later step needs.
    spent: list[int]


class _Script(NamedTuple):
    """All that a call does."""

    steps: list[_Step]
    library: Library
    device: int | None
    #: The slot of the result, or those of a tuple of results.
    results: int | list[int]
    #: The slot of `out` or else 0; and for each input, its slot, its library and the distances
    #: from it at which `out` would overlap it.
    out: int
    clashes: list[tuple[int, Library, range]]

    def fits(self, arrays: Sequence[Any], addresses: Sequence[int]) -> bool:
        """Tell whether `out` is clear of the inputs, as `may_overlap` would."""
        for slot, _, near in self.clashes:
            if addresses[self.out] - addresses[slot] in near:
                return False
        others = (library.mapping(arrays[slot]) for slot, library, _ in self.clashes)
        return not may_alias(self.library.mapping(arrays[self.out]), others)

    def play(self, arrays: list[Any], addresses: list[int]) -> Any:
        """Do it again, given the first slots."""
        steps, library, device, results, out, _ = self
        stream = None if device is None else library.stream(None, device)
        for allocators, launch, pick, spent in steps:
            for allocate in allocators:
                arrays.append(allocate())
                addresses.append(library.address(arrays[-1]))
            launch(pick(addresses), stream)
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
        self._last_uses: dict[int, _Step] = {}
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
        self._steps.append(_Step(tuple(self._allocators), launch, itemgetter(*slots), []))
        self._last_uses |= dict.fromkeys(slots, self._steps[-1])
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
            for slot, array in enumerate(self._arguments):
                if slot and array is not out:
                    other = read_array(array, "an input")
                    clashes.append((slot, other.library, target.overlapping_from(other)))
        if len(self._homes) != 1:
            return None
        for slot, step in self._last_uses.items():
            if slot not in results and step is not self._steps[-1]:
                step.spent.append(slot)
        ((library, device),) = self._homes
        chosen = results if type(result) is tuple else results[0]
        return _Script(self._steps, library, device, chosen, self._slots[id(out)], clashes)


#: That of the call which this thread is in, if it is being recorded.
recording: ContextVar[Recording | None] = ContextVar("recording", default=None)
scripts: dict[Any, _Script] = {}


def _by_contents(array: Any) -> Any:
    small = array.nbytes <= MOST_BYTES and not array.dtype.hasobject
    return (array.dtype, array.shape, array.tobytes()) if small else None


def _by_entries(value: Any) -> Any:
    """Describe a tuple or a list. Most hold only integers, which is quick to tell."""
    return tuple(value) if _INTEGERS.issuperset(map(type, value)) else fingerprint(value)


def _as_shape(value: Any) -> Any:
    if not (0 < len(value) <= 64 and type(value[0]) is int):
        return None
    return _by_entries(value) if type(value) is tuple else fingerprint(value)


def _describer(name: str, kind: type) -> Callable[[Any], Any] | None:
    """Return a function that describes an argument fully, or gives None where it cannot."""
    if name in _IN_MEMORY:
        return _as_shape if issubclass(kind, tuple) else None
    if kind is float:
        return repr  # For `==`, 0.0 is -0.0.
    if kind is tuple or kind is list:
        return _by_entries
    if kind is np.ndarray:
        return _by_contents
    torch_dtype = getattr(sys.modules.get("torch"), "dtype", ())
    return fingerprint if issubclass(kind, (*_SMALL, torch_dtype)) else None


class _Comparison:
    """How to compare the calls of a function whose arguments have the same names and types."""

    def __init__(self, names: Sequence[str], kinds: Sequence[type]) -> None:
        #: The positions of the arguments that cannot stand for themselves, and what can.
        self.arrays: list[tuple[int, Callable[[Any, bool], tuple[Any, int]], bool]] = []
        self.others: list[tuple[int, Callable[[Any], Any]]] = []
        self.possible = len(names) == len(kinds)
        for at, (name, kind) in enumerate(zip(names, kinds, strict=False)):
            if name in _IN_MEMORY and (library := plain_library(kind)):
                self.arrays.append((at, library.glance, name == "out"))
            elif describe := _describer(name, kind):
                self.others.append((at, describe))
            else:
                self.possible &= kind in (int, bool, str, type(None))

    def key(self, values: list[Any], arrays: list[Any], addresses: list[int]) -> Any:
        """Return what is equal only for calls that are alike, or None. Also list the arrays."""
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
        return self, *values


def replaying(
    function: Callable[..., Any], taker: Callable[[Iterable[Any]], Caller | None]
) -> Caller:
    """Let a function that takes arrays repeat its earlier calls.

    For any other call, `taker` may name something else to make it, given the arguments' values.
    """
    names = tuple(inspect.signature(function).parameters)

    @functools.lru_cache(maxsize=256)
    def comparison_of(keywords: tuple[str, ...], *kinds: type) -> _Comparison:
        return _Comparison(names[: len(kinds) - len(keywords)] + keywords, kinds)

    def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        values, arrays, addresses = [*args, *kwargs.values()], [None], [0]
        comparison = comparison_of(tuple(kwargs), *map(type, values))
        key = comparison.key(values, arrays, addresses) if comparison.possible else None
        script = scripts.get(key)
        if script and (not script.out or script.fits(arrays, addresses)):
            try:
                return script.play(arrays, addresses)
            except SumOverflowError:  # The inputs are as they were.
                key = None
        if other := taker((*args, *kwargs.values())):
            return other(args, kwargs)
        if key is None:
            return function(*args, **kwargs)
        # In a context of its own, not even an interrupt can leave the recording switched on.
        context, made = copy_context(), Recording(arrays)
        context.run(recording.set, made)
        result = context.run(function, *args, **kwargs)
        script = made.script(result, kwargs.get("out"))
        if script and (not script.out or script.fits(arrays, addresses)):
            if len(scripts) >= _MOST_SCRIPTS:
                scripts.clear()
            scripts[key] = script
        return result

    return call
