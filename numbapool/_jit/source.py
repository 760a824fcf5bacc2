"""Identifies the package's source, for the disk cache. Imported first, to see what gets loaded."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path


def _digest() -> bytes | None:
    """Hash every file: Numba watches only the one that holds a kernel's loops."""
    files = []
    for folder, inner, names in os.walk(os.path.dirname(__file__)):
        inner[:] = set(inner) - {"__pycache__"}  # It may hold thousands of kernels.
        files += [os.path.join(folder, name) for name in names if name.endswith(".py")]
    try:
        contents = b"".join(Path(path).read_bytes() for path in sorted(files))
    except OSError:  # The package is being replaced.
        return None
    # A package in a zip file, or one that is only bytecode, shows no source.
    return hashlib.sha256(contents).digest() if contents else None


AT_IMPORT = _digest()


def is_known() -> bool:
    """Tell whether `AT_IMPORT` names the code that is running, some of which is imported later."""
    return AT_IMPORT is not None and _digest() == AT_IMPORT
