"""Turns arguments into keys for caches."""

from __future__ import annotations

import io
import pickle
from typing import Any

#: The size of the largest array that is compared by its contents.
MOST_BYTES = 2**16


class _SmallPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # A broadcast array may stand for more bytes than the machine has.
        if isinstance(size := getattr(value, "nbytes", 0), int) and size > MOST_BYTES:
            raise pickle.PicklingError
        return NotImplemented


def fingerprint(value: Any) -> bytes | None:
    """Return what is equal only for equal values of the same types, or None for a large one.

    A tuple as the key could not hold a list, and would take 2.0 for 2 and True for 1.
    """
    try:
        _SmallPickler(file := io.BytesIO()).dump(value)
    except Exception:
        return None
    return file.getvalue()
