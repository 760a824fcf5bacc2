"""Tells whether writing to `out` could change an input."""

from __future__ import annotations

import mmap
import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from numbapool._arrays.operand import Operand


def mapping_of(array: Any) -> Any:
    """Do as `Library.mapping` for an ndarray, by following its bases."""
    while array.base is not None:
        base = array.base.obj if isinstance(array.base, memoryview) else array.base
        if not isinstance(base, np.ndarray):
            if isinstance(base, bytes | bytearray):
                return None
            return array if isinstance(array, np.memmap) and isinstance(base, mmap.mmap) else base
        array = base
    return None if array.flags.owndata else array


def _are_other_files(a: Any, b: Any) -> bool:
    try:
        return not os.path.samefile(a.filename, b.filename)
    except (OSError, TypeError):  # A file that has no name, or none any more, could be any.
        return False


def may_alias(mapping: Any, others: Iterable[Any]) -> bool:
    """Tell whether a mapping could show the memory of one of some others, at another address."""
    for other in () if mapping is None else others:
        files = type(mapping) is type(other) is np.memmap
        if not (other is None or other is mapping or (files and _are_other_files(mapping, other))):
            return True
    return False


def may_overlap(out: Operand, other: Operand) -> bool:
    """Tell whether two arrays could share memory, even at other addresses as two maps of a file."""
    return out.address - other.address in out.overlapping_from(other) or may_alias(
        out.library.mapping(out.array), map(other.library.mapping, [other.array])
    )
