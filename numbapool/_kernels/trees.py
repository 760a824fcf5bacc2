"""Nested tuples, which is how kernels hold the flat list of numbers that they are passed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from numbapool._jit.lanes import Lanes

Tree = TypeVar("Tree")


def leaves(tree: Any) -> list[Any]:
    """List what nested tuples hold."""
    return [leaf for one in tree for leaf in leaves(one)] if isinstance(tree, tuple) else [tree]


def refill(tree: Tree, values: Iterator[Any]) -> Tree:
    """Return nested tuples like `tree` that hold the next `values`."""
    if not isinstance(tree, tuple):
        return next(values)  # type: ignore[no-any-return]
    members = [refill(one, values) for one in tree]
    return type(tree)(members) if type(tree) is tuple else type(tree)(*members)


def converted(tree: Tree, dtype: np.dtype[Any]) -> Tree:
    """Give all numbers in nested tuples one dtype."""
    return refill(tree, (number.astype(dtype) for number in leaves(tree)))


def unbaked(baked: Tree, whole: Tree) -> list[int]:
    """Pick the numbers that are passed at run time: those for which `baked` has None."""
    pairs = zip(leaves(baked), leaves(whole), strict=True)
    return [int(given) for constant, given in pairs if constant is None]


def bind(baked: Tree, numbers: Iterable[Lanes], index: np.dtype[Any]) -> Tree:
    """Undo `unbaked`, inside a kernel."""
    given = (number.astype(index) for number in numbers)
    return refill(baked, (next(given) if one is None else index.type(one) for one in leaves(baked)))
