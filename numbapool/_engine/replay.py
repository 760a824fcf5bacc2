"""Remembers what a call allocated and launched, so that the next one like it does only that.

Two calls are alike if their arrays differ in nothing but addresses and contents, and
their other arguments are equal. The first has passed every check, so the second would.
"""

from __future__ import annotations

from collections.abc import Callable, MutableMapping, Sequence
from contextvars import ContextVar, copy_context
from operator import itemgetter
from typing import Any, NamedTuple, Protocol
from weakref import WeakValueDictionary

from numbapool._arrays.operand import Launch, Library, Operand, SumOverflowError, shifted
from numbapool._arrays.overlap import may_alias
from numbapool._arrays.reading import read_array


class Replay(Protocol):
    """What repeats a call: a script, or what a front end has put around some."""

    def play(self, arrays: list[Any], addresses: list[int]) -> Any:
        """Do it again and return its result, or None if these arrays need a closer look."""


class _Step(NamedTuple):
    """One launch. Arrays are in *slots*: none, then the arguments, then what is allocated."""

    allocators: tuple[Callable[[], Any], ...]
    launch: Callable[..., Any]
    #: Picks its addresses from those of all slots.
    pick: Callable[[list[Any]], Sequence[Any]]
    #: The slots that no later step needs.
    spent: list[int]
    #: If so, it is no kernel: it takes the arrays themselves, and returns that of the next slot.
    computes: bool = False


class _Script(NamedTuple):
    """All that a call does."""

    steps: list[_Step]
    library: Library
    device: int | None
    #: Picks the result, or a tuple of results, from all slots.
    results: Callable[[list[Any]], Any]
    #: The slot of `out` or else 0; and for each input, its slot, its library and the distances
    #: from it at which `out` would overlap it.
    out: int
    clashes: list[tuple[int, Library, range]]
    #: Launches hold their addresses.
    constants: list[Any]

    def fits(self, arrays: Sequence[Any], addresses: Sequence[int]) -> bool:
        """Tell whether `out` is clear of the inputs, as `may_overlap` would."""
        for slot, _, near in self.clashes:
            if addresses[self.out] - addresses[slot] in near:
                return False
        others = (library.mapping(arrays[slot]) for slot, library, _ in self.clashes)
        return not may_alias(self.library.mapping(arrays[self.out]), others)

    def play(self, arrays: list[Any], addresses: list[int]) -> Any:
        """Do as `Replay.play`, given the first slots."""
        steps, library, device, results, out, _, _ = self
        if out and not self.fits(arrays, addresses):
            return None
        stream = None if device is None else library.stream(None, device)
        try:
            for allocators, launch, pick, spent, computes in steps:
                for allocate in allocators:
                    arrays.append(allocate())
                    addresses.append(library.address(arrays[-1]))
                if computes:
                    arrays.append(launch(*pick(arrays)))
                    addresses.append(library.address(arrays[-1]))
                else:
                    launch(pick(addresses), stream)
                for slot in spent:
                    arrays[slot] = None
        except SumOverflowError:  # The inputs are as they were.
            arrays.clear()
            return None
        if out:
            library.written(arrays[out])
        return results(arrays)


class _Recording:
    """A script in the making. It is `spoilt` by any work that the script would not repeat."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        self._arguments, self._slots = arguments, {id(one): n for n, one in enumerate(arguments)}
        # Of an array that is given twice, nothing says which argument a kernel was meant to get.
        self.spoilt = len(self._slots) < len(arguments)
        self._count, self._steps = len(arguments), list[_Step]()
        self._allocators: list[Callable[[], Any]] = []
        self._last_uses: dict[int, _Step] = {}
        self._homes: set[tuple[Library, int | None]] = set()
        #: By their slots.
        self._allocated: MutableMapping[int, Any] = WeakValueDictionary()
        #: By their identities: host arrays that every call has alike, and views with their arrays.
        self._constants: dict[int, Any] = {}
        self._views: dict[int, tuple[Any, Any]] = {}

    @property
    def length(self) -> int:
        """How many arrays and steps it has so far."""
        return self._count + len(self._steps)

    def constant(self, array: Any) -> Any:
        """Return a copy of a host array that calls are compared by, for the script to keep."""
        kept = array.copy()
        self._constants[id(kept)] = kept
        return kept

    def viewed(self, view: Any, array: Any) -> None:
        """Note a view that every call would take of an array."""
        self._views[id(view)] = view, array

    def allocated(self, operand: Operand, allocator: Callable[[], Any]) -> Operand:
        """Note a new array, and return it with its slot."""
        self._allocators.append(allocator)
        self._homes.add((operand.library, operand.device))
        slot, self._count = self._count, self._count + 1
        self._allocated[slot] = operand.array
        return operand._replace(slot=slot)

    def _slots_by_id(self) -> dict[int, int]:
        return {id(array): slot for slot, array in self._allocated.items()} | self._slots

    def _place(self, operand: Operand) -> tuple[int, int]:
        """Return a slot, and the bytes from its address to an operand's. The empty slot's is 0."""
        if id(operand.array) in self._constants:
            return 0, operand.address
        if operand.device is not None:  # Another library's arrays may be on another stream.
            self._homes.add((operand.library, operand.device))
        array, skipped = operand.array, operand.skipped
        if id(array) in self._views:
            array = self._views[id(array)][1]
            skipped = operand.address - operand.library.address(array)
        slot = operand.slot or self._slots_by_id().get(id(array), 0)
        self.spoilt |= not slot
        return slot, skipped

    def launched(self, launch: Launch, operands: Sequence[Operand | None]) -> None:
        """Note a launch. If it fills the newest array on the host from constants, keep that."""
        *read, last = operands
        fixed = read and all(one and id(one.array) in self._constants for one in read)
        if fixed and last and (last.slot, last.device) == (self._count - 1, None):
            self._allocators[-1] = lambda: last.array
            return
        places = (self._place(operand) if operand else (0, 0) for operand in operands)
        slots, shifts = zip(*places, strict=True)
        self._add(shifted(launch, shifts), itemgetter(*slots), slots)

    def computed(self, function: Callable[..., Any], arrays: Sequence[Any], result: Any) -> None:
        """Note a new array that the arrays' own library has made of them."""
        known = self._slots_by_id()
        slots = [known.get(id(array), 0) for array in arrays]
        self.spoilt |= not all(slots)
        self._add(function, lambda every: [every[slot] for slot in slots], slots, computes=True)
        self._allocated[self._count], self._count = result, self._count + 1

    def _add(self, launch: Any, pick: Any, slots: Sequence[int], computes: bool = False) -> None:
        self._steps.append(_Step(tuple(self._allocators), launch, pick, [], computes))
        self._last_uses |= dict.fromkeys(slots, self._steps[-1])
        self._allocators.clear()

    def script(self, result: Any, out: Any) -> _Script | None:
        """Return the script of a call that has ended, if there can be one."""
        returned = result if type(result) is tuple else [result]
        slots = self._slots_by_id()
        results = [slots.get(id(array), 0) for array in returned]
        unknown = any(
            not slot and one is not None for slot, one in zip(results, returned, strict=True)
        )
        if self.spoilt or self._allocators or not self._steps or unknown:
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
            if slot not in (0, *results) and step is not self._steps[-1]:
                step.spent.append(slot)
        ((library, device),) = self._homes
        chosen, kept = itemgetter(*results), list(self._constants.values())
        return _Script(self._steps, library, device, chosen, self._slots[id(out)], clashes, kept)


#: That of the call which this thread is in, if it is being recorded.
recording: ContextVar[_Recording | None] = ContextVar("recording", default=None)
scripts: dict[Any, Replay] = {}


def never_replay() -> None:
    """Say that another call with arguments like this one's may have to do something else."""
    if made := recording.get():
        made.spoilt = True


def attempt(run: Callable[[], None]) -> None:
    """Call a function whose failure may be caught. No script may repeat what it did until then."""
    made = recording.get()
    length = made and made.length
    try:
        run()
    except Exception:
        if made and made.length != length:
            never_replay()
        raise


def recorded(
    run: Callable[[], Any], arrays: list[Any], out: Any = None
) -> tuple[Any, _Script | None]:
    """Make a call, and return its result and its script, if it can have one."""
    # In a context of its own, not even an interrupt can leave the recording switched on.
    context, made = copy_context(), _Recording(arrays)
    context.run(recording.set, made)
    result = context.run(run)
    return result, made.script(result, out)
