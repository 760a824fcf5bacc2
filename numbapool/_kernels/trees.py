"""Nested tuples, which is how kernels hold the flat list of numbers that they are passed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from numbapool._jit.lanes import Lanes

Tree = TypeVar("Tree")


def leaves(tree: Any) -> list[Any]:
    """List what nested tuples hold."""
    if not isinstance(tree, tuple):
        return [tree]
    found = []
    for one in tree:
        if isinstance(one, tuple):
            found += leaves(one)
        else:
            found.append(one)
    return found


def refill(tree: Tree, values: Iterator[Any]) -> Tree:
    """Return nested tuples like `tree` that hold the next `values`."""
    if not isinstance(tree, tuple):
        return next(values)  # type: ignore[no-any-return]
    members = [refill(one, values) if isinstance(one, tuple) else next(values) for one in tree]
    return tuple.__new__(type(tree), members)


def converted(tree: Tree, dtype: np.dtype[Any]) -> Tree:
    """Give all numbers in nested tuples one dtype."""
    return refill(tree, (number.astype(dtype) for number in leaves(tree)))


def unbaked(baked: tuple[Any, ...], whole: tuple[Any, ...]) -> list[int]:
    """Pick the numbers that are passed at run time: those for which `baked` has None."""
    if tuple.count(baked, None) == len(baked) == len(whole):  # A field may be named `count`.
        return [*map(int, whole)]
    numbers = []
    for constant, given in zip(baked, whole, strict=True):
        if constant is None:
            numbers.append(int(given))
        elif isinstance(constant, tuple):
            numbers += unbaked(constant, given)
    return numbers


def bind(baked: Tree, numbers: Iterable[Lanes], index: np.dtype[Any]) -> Tree:
    """Undo `unbaked`, inside a kernel."""
    given = (number.astype(index) for number in numbers)
    return refill(baked, (next(given) if one is None else index.type(one) for one in leaves(baked)))
