"""Reports what numbapool runs on."""

from __future__ import annotations

import platform
from importlib import metadata

from numbapool._jit.first_use import first_use

__version__ = "0.2.0"


def _version_of(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _gpu() -> str:
    try:
        from numbapool._arrays import gpu

        return gpu.describe()
    except Exception as error:  # Each layer of a broken CUDA setup has its own kind of error.
        return f"none ({' '.join(str(error).split())})"


def _rows() -> dict[str, object]:
    import llvmlite.binding
    import numba

    from numbapool._jit import source
    from numbapool._jit.cache import writable_folder
    from numbapool.cpu.runtime.threads import describe_threads

    threads, layer = describe_threads()
    processor = numba.config.CPU_NAME or llvmlite.binding.get_host_cpu_name()
    folder = source.is_known() and writable_folder()
    return {
        "numbapool": __version__,
        "Python": platform.python_version(),
        "NumPy": _version_of("numpy"),
        "Numba": numba.__version__,
        "numba-cuda": _version_of("numba-cuda"),
        "CPU": f"{platform.machine()}, {processor}",
        "threads": threads,
        "threading layer": layer,
        "GPU": _gpu(),
        "cache folder": folder or "none is writable; set NUMBA_CACHE_DIR",
    }


def show_config() -> None:
    """Print the versions, the threads, the GPU or why there is none, and the cache folder.

    Examples
    --------
    >>> show_config()  # doctest: +ELLIPSIS
    numbapool        ...
    Python           ...
    NumPy            ...
    Numba            ...
    numba-cuda       ...
    CPU              ...
    threads          ...
    threading layer  ...
    GPU              ...
    cache folder     ...
    """
    with first_use():  # It imports much.
        rows = _rows()
    for name, value in rows.items():
        print(f"{name:<16} {value}")
