"""Identifies the package's source, for the disk cache. Imported first, to see what gets loaded."""

from __future__ import annotations

import hashlib
from pathlib import Path


def digest() -> bytes:
    """Hash every file: Numba watches only the one that holds a kernel's loops."""
    files = sorted(Path(__file__).parent.rglob("*.py"))
    try:
        return hashlib.sha256(b"".join(path.read_bytes() for path in files)).digest()
    except OSError:  # The package is being replaced.
        return b""


AT_IMPORT = digest()
