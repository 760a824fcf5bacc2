"""The record that says all about an operation. Front ends know operations only through it."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, NamedTuple, NoReturn, Protocol, TypeAlias, TypeVar

from numbapool._arrays.operand import Operand, Spec
from numbapool._base.memo import cached_property
from numbapool._engine.call import Call
from numbapool._engine.workspace import check_place
from numbapool._geometry.blocks import Blocking
from numbapool._geometry.labels import Kind
from numbapool._geometry.window import Window

#: A call's arguments by their names.
Arguments: TypeAlias = dict[str, Any]
#: What is known of a call's arrays without their contents. Those that were left out are absent.
Specs: TypeAlias = Mapping[str, Spec]
Keeps: TypeAlias = Literal["range", "unit", "nothing"]


class Role(NamedTuple):
    """What an array is to its operation."""

    #: Takes the value and the parameter's name. It returns a `Spec` for a shape that stands in.
    read: Callable[[Any, str], Operand | Spec]
    takes_shape: bool = False
    #: Whether all planes share it. Then it has no batch axes, and may be on the host in any call.
    shared: bool = False
    #: Whether its contents decide which kernels run, so that calls are compared by them.
    by_value: bool = False
    #: If it can have no gradient: what to do instead.
    instead: str = ""
    #: Whether it has an element for each cell of the lead, once it is broadcast.
    broadcasts: bool = False
    #: For a parameter that also takes plain numbers: tells whether a value is an array.
    is_array: Callable[[Any], bool] | None = None
    #: The parameter that lists it among other arrays, if it has none of its own.
    entry_of: str = ""


class Parsed:
    """A call's checked arguments. A forward pass hands them on to its gradient."""

    #: The unpooled axis along which a shared array varies.
    channel_axis: int | None = None
    #: Whether a result stands for an equal share of each axis, which may begin within a cell.
    splits_cells = False

    def __init__(self, window: Window, labels: tuple[Kind, ...] = ()) -> None:
        #: The windows on the input, and the kinds of labels that are returned after the result.
        self.window, self.labels = window, labels
        self._variants: dict[tuple[Kind, ...], Any] = {labels: self}

    def returning(self, labels: tuple[Kind, ...]) -> Any:
        """Return the same call with other labels. Replays know it by its identity."""
        if labels not in self._variants:
            other = copy.copy(self)
            other.labels = labels
            self._variants[labels] = other
        return self._variants[labels]


P = TypeVar("P", bound=Parsed)


class Saved(NamedTuple):
    """What a gradient needs of a call. Of the other arrays, it gets a `Spec`."""

    arrays: tuple[str, ...] = ()
    #: The kind of labels, which the call must then return last.
    labels: Kind | None = None
    #: A name under which it can use the result, from a front end whose results never change.
    result: str | None = None


class Tape(Protocol):
    """What a front end that differentiates lends to a gradient: a call, and ways to make others."""

    #: The call's arrays and labels by their names, its other arguments as given, and all of them.
    arrays: Arguments
    options: Arguments
    parsed: Any

    def apply(self, op: Op[Any], lead: Any, **more: Any) -> Any:
        """Run an operation that shares the parsed arguments, and those arrays that it takes."""

    def call(self, op: Op[Any], lead: Any, **changes: Any) -> Any:
        """Do the same with changes to the arguments, which are parsed afresh."""

    def at_winners(self, values: Any, kind: Kind, labels: Any, taps: Mapping[int, bool]) -> Any:
        """Return the value at each window's winner, or 0 if it has none.

        `taps` has the input's axis for each of the values', and whether it counts taps or cells.
        """

    def flip(self, array: Any, axes: Sequence[int]) -> Any:
        """Mirror an array."""

    def subtract(self, a: Any, b: Any) -> Any:
        """Subtract in the dtype of the one that is floating."""

    def expand(self, array: Any, like: Any) -> Any:
        """Broadcast an array to the shape of another."""

    def kept(self, values: Any, where: Any) -> Any:
        """Return NaN, and pass no gradient, wherever a bool array is false."""


class Standard(Protocol):
    """The reductions over boxes that an exchange format such as ONNX has, on floating arrays."""

    def extended(self, x: Any, window: Window, cval: float) -> Any:
        """Return the array with the padding that is data. The others know no such padding."""

    def extreme(self, x: Any, window: Window, largest: bool) -> Any:
        """Return each window's max or min."""

    def winners(self, x: Any, window: Window, largest: bool) -> Any:
        """Return that and its index."""

    def total(self, x: Any, window: Window) -> Any:
        """Return each window's sum."""

    def counts(self, like: Any, window: Window, with_padding: bool) -> Any:
        """Return each window's cells, or else 1, in a shape that broadcasts to the result."""

    def refuse(self, what: str) -> NoReturn:
        """Say that the format cannot express something."""


class Chain(NamedTuple):
    """In place of what is `Saved`: does a call in steps, which have gradients of their own."""

    run: Callable[[Tape], Any]


class Local(NamedTuple):
    """The reach of results that each read one window, and how a call on a block differs."""

    #: The parameter that takes a block's padding, and the one that takes its result's lengths.
    edges: str | None = None
    lengths: str | None = None
    #: Without either, a block pads itself, and its halo is this many windows deep.
    steps: int = 0
    #: A shared array that varies along an unpooled axis, and that axis.
    varying: tuple[str, int] | None = None


class Restacked(NamedTuple):
    """The reach of a rearrangement. `edges` is the parameter for a block's padding or crops."""

    blocking: Blocking
    packs: bool
    edges: str | None


class Schema(NamedTuple):
    """An operation in `torch.library`. Exported programs hold this: it may only gain defaults."""

    #: `shape` and `order` are for the array that takes a shape, and `options` for all but arrays.
    arguments: str
    #: Whether a second operator, ``<name>_with_winners``, also returns labels.
    with_winners: bool = False
    #: Keeps the meaning of arguments that a released version could save, and a call may not give.
    migrate: Callable[[Arguments], Arguments] = dict


@dataclass(frozen=True, eq=False, repr=False)
class Op(Generic[P]):
    """An operation. No field has a default, so none can be inherited by accident."""

    #: No two operations share it. It is also the name of the operator in PyTorch.
    name: str
    #: The first, the *lead*, is the first parameter, and decides where a call runs.
    arrays: Mapping[str, Role]
    #: Checks all arguments, with a `Spec` for each array. Lengths may be a compiler's symbols.
    parse: Callable[[Arguments], P]
    #: Describes the result and any labels, after refusing arrays that do not fit the arguments.
    results: Callable[[P, Specs], Sequence[Spec]]
    run: Callable[[P, Call], Any]
    #: Says what the gradient needs, or raises if the result cannot have one.
    saves: Callable[[P], Saved | Chain]
    #: Takes a tape, the name of an array, and the gradient for the result. A `Chain` needs none.
    gradient: Callable[[Tape, str, Any], Any] | None
    #: The cells that a result may read, if that is not all of its "plane", or of the "array".
    reach: Callable[[P], Local | Restacked] | Literal["plane", "array"]
    #: Whether its values keep the "range" and the unit of the cells, their "unit", or "nothing".
    #: It is None if the result is not one value for each window, along the axes of the lead.
    keeps: Callable[[P], Keeps] | None
    #: Computes it from the lead alone, for export. A rearrangement's `reach` says enough.
    restated: Callable[[Standard, P, Any], Any] | None
    schema: Schema

    @cached_property
    def lead(self) -> str:
        """The name of the first array."""
        return next(iter(self.arrays))

    @cached_property
    def entries(self) -> tuple[str, ...]:
        """The arrays that are the entries of a list. One keyword at most takes such a list."""
        return tuple(name for name, role in self.arrays.items() if role.entry_of)

    def reach_of(self, parsed: P) -> Local | Restacked | Literal["plane", "array"]:
        """Return the `reach` of one call."""
        return self.reach(parsed) if callable(self.reach) else self.reach

    def read(self, arrays: Arguments) -> dict[str, Operand | Spec]:
        """Describe a call's arrays, which must all be in one place."""
        inputs: dict[str, Any] = {}
        for name, array in arrays.items():
            role = self.arrays[name]
            one = inputs[name] = role.read(array, name)
            if isinstance(one, Operand) and not (role.shared and one.device is None):
                check_place(name, one, self.lead, inputs[self.lead])
        return inputs


def detaching(name: str) -> str:
    """Say in an error how to keep an array from requiring a gradient."""
    return f"pass {name}.detach(), or in JAX lax.stop_gradient({name})"


def specs_of(inputs: Mapping[str, Operand | Spec]) -> dict[str, Spec]:
    """Leave out where some arrays are."""
    return {name: one.spec if isinstance(one, Operand) else one for name, one in inputs.items()}
