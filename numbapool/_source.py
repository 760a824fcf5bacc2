"""Identifies the package's source, for the disk cache. Imported first, to see what gets loaded."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path


def digest() -> bytes:
    """Hash every file: Numba watches only the one that holds a kernel's loops."""
    files = []
    for folder, inner, names in os.walk(os.path.dirname(__file__)):
        inner[:] = set(inner) - {"__pycache__"}  # It may hold thousands of kernels.
        files += [os.path.join(folder, name) for name in names if name.endswith(".py")]
    try:
        return hashlib.sha256(b"".join(Path(path).read_bytes() for path in sorted(files))).digest()
    except OSError:  # The package is being replaced.
        return b""


AT_IMPORT = digest()
