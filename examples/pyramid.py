"""Writes a multiscale pyramid of a Zarr image or label volume, which may be larger than memory."""

import argparse
import tempfile
from pathlib import Path

import dask.array as da
import zarr
from dask.diagnostics import ProgressBar

import numbapool

FOR_IMAGES = "Each level holds means, which would invent labels. For labels, give --labels."


def halved(volume):
    """Return the means of pairs along the last three axes, in the same dtype. Odd ends are kept."""
    axes = range(volume.ndim)[-3:]
    return numbapool.avg_pool(volume, 2, axes=axes, ceil_mode=True, dtype=volume.dtype)


def halved_labels(volume):
    """Return the most frequent label of the same blocks."""
    return numbapool.majority_pool(volume, 2, axes=range(volume.ndim)[-3:], ceil_mode=True)


def write_pyramid(source, target, levels, halve=halved):
    """Write the arrays "1", "2" and so on to a new group, each from the one before it."""
    level, group = zarr.open_array(source, mode="r"), zarr.open_group(target, mode="w-")
    chunks = level.shards or level.chunks
    for number in range(1, levels + 1):
        # Twice the stored chunks go in, so that each task writes one whole chunk.
        smaller = halve(da.from_zarr(level, chunks=(*chunks[:-3], *(2 * n for n in chunks[-3:]))))
        level = group.create_array(
            str(number),
            shape=smaller.shape,
            dtype=smaller.dtype,
            chunks=chunks,
            fill_value=level.fill_value,
            compressors=level.compressors if level.metadata.zarr_format == 3 else "auto",
        )
        da.store(smaller, level, lock=False)
        yield level


def main():
    """Run the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", help="a Zarr array; by default, one of noise")
    parser.add_argument("target", nargs="?", help="a new Zarr group; by default, a temporary one")
    parser.add_argument("--levels", type=int, default=3)
    parser.add_argument("--labels", action="store_true", help="take majorities, and not means")
    options = parser.parse_args()
    if options.source and not options.target:
        parser.error("a source needs a target")
    if options.target and Path(options.target).exists():
        parser.error(f"{options.target} exists already")
    if not options.labels:
        print(FOR_IMAGES)
    with tempfile.TemporaryDirectory() as folder:
        source = options.source or str(Path(folder, "noise.zarr"))
        if not options.source:
            noise = da.random.default_rng(0).integers(4096, size=(100, 256, 256), chunks=50)
            noise.astype("uint16").to_zarr(source)
        with ProgressBar():
            target = options.target or str(Path(folder, "pyramid.zarr"))
            halve = halved_labels if options.labels else halved
            for level in write_pyramid(source, target, options.levels, halve):
                print(f"level {level.basename}: {level.shape} {level.dtype}")


if __name__ == "__main__":
    main()
