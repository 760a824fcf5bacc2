"""Pools a photograph, saves the results side by side, and times them beside scikit-image."""

import argparse
import timeit
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps
from skimage import data
from skimage.measure import block_reduce

import numbapool

BLOCK = 4
PANEL = 384


def compare(photo):
    """Pool blocks three ways, check each against scikit-image, and print both times."""
    print(f"{'':10}{'numbapool':>12}{'scikit-image':>15}{'speed-up':>10}")
    results = {}
    for name, pool, reducer in (
        ("max", numbapool.max_pool, np.max),
        ("min", numbapool.min_pool, np.min),
        ("mean", numbapool.avg_pool, np.mean),
    ):
        ours = partial(pool, photo, BLOCK, layout="HWC")
        theirs = partial(block_reduce, photo, (BLOCK, BLOCK, 1), reducer)
        results[f"{name}, {BLOCK} x {BLOCK} blocks"] = result = ours()
        np.testing.assert_allclose(result, theirs())
        fast, slow = (
            1000 * min(timeit.repeat(call, number=1, repeat=9)) for call in (ours, theirs)
        )
        print(f"{name:10}{fast:9.3f} ms{slow:12.3f} ms{slow / fast:9.1f}x")
    return results


def sliding(photo):
    """Use overlapping windows to find edges, and a gradient to show which pixels a max used."""
    box = {"window": 3, "stride": 1, "padding": "same", "layout": "HWC"}
    edges = numbapool.max_pool(photo, **box) - numbapool.min_pool(photo, **box)
    grey = photo.mean(axis=2)
    brightest, offsets = numbapool.max_pool(grey, BLOCK, return_offsets=True)
    winners = numbapool.max_pool_backward(brightest, grey.shape, BLOCK, offsets=offsets)
    return {"max - min, 3 x 3 at stride 1": edges, "max, sent back to the winners": winners}


def contact_sheet(panels):
    """Lay labelled pictures out in rows of three."""
    sheet = Image.new("RGB", (3 * PANEL, -(-len(panels) // 3) * (PANEL + 24)), "white")
    for place, (label, pixels) in enumerate(panels.items()):
        left, top = place % 3 * PANEL, place // 3 * (PANEL + 24)
        picture = Image.fromarray(np.rint(pixels).astype(np.uint8))
        # Enlarged pixels stay square, so that the blocks show.
        blend = Image.Resampling.NEAREST if max(picture.size) < PANEL else Image.Resampling.BOX
        sheet.paste(ImageOps.contain(picture, (PANEL, PANEL), blend), (left, top + 24))
        ImageDraw.Draw(sheet).text((left + 4, top + 4), label, "black", font_size=15)
    return sheet


def read_photo(path):
    """Return a photograph as 8-bit RGB."""
    image = ImageOps.exif_transpose(Image.open(path.expanduser()))
    if image.mode.startswith(("I", "F")):  # Converting deep greyscale directly would clip it.
        grey = np.asarray(image, np.float64)
        image = Image.fromarray((255 * (grey - grey.min()) / (np.ptp(grey) or 1)).astype(np.uint8))
    return np.asarray(image.convert("RGB"))


def main():
    """Run the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "photo", nargs="?", type=Path, help="default: a NASA portrait that scikit-image ships"
    )
    parser.add_argument("--output", type=Path, default=Path("demo.png"), help="default: demo.png")
    options = parser.parse_args()
    if options.photo and options.photo.expanduser().resolve() == options.output.resolve():
        parser.error("the picture would overwrite the photograph; choose another --output")
    try:
        photo = read_photo(options.photo) if options.photo else data.astronaut()
    except OSError as error:
        parser.error(f"cannot read the photograph: {error}")
    # scikit-image would pad a partial block with zeros.
    height, width = (length // BLOCK * BLOCK for length in photo.shape[:2])
    if not height or not width:
        parser.error(f"the photograph must be at least {BLOCK} pixels each way")
    photo = np.ascontiguousarray(photo[:height, :width])

    print(f"Pooling a {width} x {height} photograph. The first run compiles the kernels.\n")
    sheet = contact_sheet({"photograph": photo, **compare(photo), **sliding(photo)})
    try:
        sheet.save(options.output)
    except (OSError, ValueError) as error:
        parser.error(f"cannot write {options.output}: {error}")
    print(f"\nWrote {options.output}")


if __name__ == "__main__":
    main()
