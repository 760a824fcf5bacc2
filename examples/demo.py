"""Pools and despeckles a photograph and evens out a page's light, beside scikit-image and SciPy."""

import argparse
import timeit
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps
from scipy import ndimage
from skimage import data
from skimage.measure import block_reduce

import numbapool

BLOCK = 4
RADIUS = 12
PANEL = 384


def race(name, ours, theirs, peer):
    """Check one result against a peer's, print both times, and return it."""
    result = ours()
    np.testing.assert_allclose(result, theirs())
    fast, slow = (1000 * min(timeit.repeat(call, number=1, repeat=5)) for call in (ours, theirs))
    print(f"{name:10}{fast:9.3f} ms{slow:12.3f} ms{slow / fast:9.1f}x  {peer}")
    return result


def blocks(photo):
    """Pool blocks three ways."""
    return {
        f"{name}, {BLOCK} x {BLOCK} blocks": race(
            name,
            partial(pool, photo, BLOCK, layout="HWC"),
            partial(block_reduce, photo, (BLOCK, BLOCK, 1), reducer),
            "scikit-image",
        )
        for name, pool, reducer in (
            ("max", numbapool.max_pool, np.max),
            ("min", numbapool.min_pool, np.min),
            ("mean", numbapool.avg_pool, np.mean),
        )
    }


def even_lighting(page):
    """Find the paper's brightness with a disk that no letter can hold, and take it away."""
    footprint = numbapool.disk(RADIUS)
    ink = race(
        "top-hat",
        partial(numbapool.black_tophat, page, footprint, mode="reflect"),
        partial(ndimage.black_tophat, page, footprint=footprint),
        "SciPy",
    )
    return {
        "a page in uneven light": page,
        f"its closing by disk({RADIUS}): the light": numbapool.closing(page, footprint),
        "its black top-hat, inverted: the ink": 255 - ink,
    }


def despeckle(photo):
    """Turn a tenth of the pixels black or white. A mean smears them, and a median removes them."""
    rng, speckled = np.random.default_rng(0), photo.copy()
    spots = rng.random(photo.shape[:2]) < 0.1
    speckled[spots] = 255 * rng.integers(2, size=(spots.sum(), 1))
    how = {"stride": 1, "padding": "same", "mode": "reflect", "layout": "HWC"}
    median = race(
        "median",
        partial(numbapool.median_pool, speckled, 3, **how),
        partial(ndimage.median_filter, speckled, (3, 3, 1)),
        "SciPy",
    )
    return {
        "speckle in a tenth of the pixels": speckled,
        "its mean, 3 x 3": numbapool.avg_pool(speckled, 3, **how),
        "its median, 3 x 3": median,
    }


def sliding(photo):
    """Find edges, and use a backward pass to show which pixels a max used."""
    edges = numbapool.morphological_gradient(photo, size=3, layout="HWC")
    grey = photo.mean(axis=2)
    brightest, offsets = numbapool.max_pool(grey, BLOCK, return_offsets=True)
    winners = numbapool.max_pool_backward(brightest, grey.shape, BLOCK, offsets=offsets)
    return {"morphological gradient, 3 x 3": edges, "max, sent back to the winners": winners}


def contact_sheet(panels):
    """Lay labelled pictures out in rows of three."""
    pictures = []
    for pixels in panels.values():
        picture = Image.fromarray(np.rint(pixels).astype(np.uint8))
        # Enlarged pixels stay square, so that the blocks show.
        blend = Image.Resampling.NEAREST if max(picture.size) < PANEL else Image.Resampling.BOX
        pictures.append(ImageOps.contain(picture, (PANEL, PANEL), blend))
    tops = np.cumsum([0, *(picture.height + 24 for picture in pictures[::3])]).tolist()
    sheet = Image.new("RGB", (3 * PANEL, tops[-1]), "white")
    for place, (label, picture) in enumerate(zip(panels, pictures, strict=True)):
        left, top = place % 3 * PANEL, tops[place // 3]
        sheet.paste(picture, (left, top + 24))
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
    print(f"{'':10}{'numbapool':>12}{'peer':>15}{'speed-up':>10}")
    panels = {"photograph": photo, **blocks(photo), **sliding(photo), **even_lighting(data.page())}
    sheet = contact_sheet(panels | despeckle(photo))
    try:
        sheet.save(options.output)
    except (OSError, ValueError) as error:
        parser.error(f"cannot write {options.output}: {error}")
    print(f"\nWrote {options.output}")


if __name__ == "__main__":
    main()
