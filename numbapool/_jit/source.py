"""Identifies the code that kernels are compiled from. Imported first, to see what gets loaded."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path

PACKAGE = Path(__file__).parent.parent
#: The backends, and all layers that they can import.
LAYERS = ("cpu", "cuda", "_kernels", "_formulas", "_arrays", "_geometry", "_jit", "_base")


def code_of(path: str | Path) -> bytes:
    """Return a file without its docstrings, which are all that stands in triple quotes."""
    with open(path, "rb", buffering=0) as file:
        return b"".join(file.read().split(b'"' * 3)[::2])


def _digest() -> bytes | None:
    """Hash every such file: Numba watches only the one that holds a kernel's loops."""
    files = []
    for layer in LAYERS:
        for folder, inner, names in os.walk(PACKAGE / layer):
            inner[:] = set(inner) - {"__pycache__"}
            files += [os.path.join(folder, name) for name in names if name.endswith(".py")]
    try:
        contents = b"".join(map(code_of, sorted(files)))
    except OSError:  # The package is being replaced.
        return None
    # A package in a zip file, or one that is only bytecode, shows no source.
    return hashlib.sha256(contents).digest() if contents else None


AT_IMPORT = _digest()


def is_known() -> bool:
    """Tell whether `AT_IMPORT` names the code that is running, some of which is imported later."""
    return AT_IMPORT is not None and _digest() == AT_IMPORT
