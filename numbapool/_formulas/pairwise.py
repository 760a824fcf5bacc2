"""Formulas that take two arrays element by element, between or after the passes over windows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from numbapool._base.dtypes import DType
from numbapool._formulas.missing import cleared, divided, is_missing
from numbapool._jit.lanes import Lanes


@dataclass(frozen=True)
class Pairwise(ABC):
    """A result for each pair of elements."""

    a: DType
    b: DType
    result: DType

    @property
    def dtypes(self) -> tuple[DType, DType, DType]:
        """The dtype of each array."""
        return self.a, self.b, self.result

    @abstractmethod
    def of(self, a: Lanes, b: Lanes) -> Lanes:
        """Turn stored lanes into those to store."""


class Difference(Pairwise):
    """``a - b``. Integers saturate, which for bool is ``a & ~b``."""

    def of(self, a: Lanes, b: Lanes) -> Lanes:
        result = self.result
        a, b = self.a.decode(a).astype(result.exact), self.b.decode(b).astype(result.exact)
        low, high = result.limits
        if result.kind == "i":
            a = np.minimum(np.maximum(a, np.maximum(b, 0) + low), np.minimum(b, 0) + high)
        elif result.kind != "f":
            a = np.maximum(a, b)
        return result.encode(a - b)


class Divided(Pairwise):
    """Gradients `a`, divided by the `Counts` of their windows."""

    def of(self, a: Lanes, b: Lanes) -> Lanes:
        return self.result.encode(divided(self.a.decode(a).astype(self.result.exact), b))


class Cleared(Pairwise):
    """`a`, but 0 where `b` says that a cell is missing."""

    def of(self, a: Lanes, b: Lanes) -> Lanes:
        return cleared(a, self.b, b)


@dataclass(frozen=True)
class Filled(Pairwise):
    """`a`, but a value where `b` says that it is missing."""

    #: As it is stored.
    value: bytes

    def of(self, a: Lanes, b: Lanes) -> Lanes:
        return np.where(is_missing(self.b, b), np.frombuffer(self.value, self.a.stored)[0], a)


class Added(Pairwise):
    """``a + b``, of floats."""

    def of(self, a: Lanes, b: Lanes) -> Lanes:
        return self.result.encode(self.a.decode(a) + self.b.decode(b))


@dataclass(frozen=True)
class Share(Pairwise):
    """What one of two cells gets of a gradient `a`, where `b` is the weight of the upper."""

    upper: bool

    def of(self, a: Lanes, b: Lanes) -> Lanes:
        weight = self.b.decode(b) if self.upper else 1 - self.b.decode(b)
        return self.result.encode(self.a.decode(a) * weight)


class Rescued(Pairwise):
    """`a`, but `b` where that is not finite."""

    def of(self, a: Lanes, b: Lanes) -> Lanes:
        return np.where(abs(self.a.decode(a)) < np.inf, a, b)
