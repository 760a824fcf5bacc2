"""The subtraction that ends a top-hat or a morphological gradient."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from numbapool._elements import Element
from numbapool._lanes import Lanes


@dataclass(frozen=True)
class Difference:
    """``a - b`` for each element. Integers saturate, which for bool is ``a & ~b``."""

    a: Element
    b: Element
    result: Element

    @property
    def elements(self) -> tuple[Element, Element, Element]:
        """The element type of each array."""
        return self.a, self.b, self.result

    def of(self, a: Lanes, b: Lanes) -> Lanes:
        """Subtract stored lanes."""
        result = self.result
        a, b = self.a.decode(a).astype(result.exact), self.b.decode(b).astype(result.exact)
        low, high = result.limits
        if result.kind == "i":
            a = np.minimum(np.maximum(a, np.maximum(b, 0) + low), np.minimum(b, 0) + high)
        elif result.kind != "f":
            a = np.maximum(a, b)
        return result.encode(a - b)
