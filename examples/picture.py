"""Draws the README's picture: a few calls on a made-up micrograph. It needs Matplotlib."""

import sys

import numpy as np
from matplotlib.figure import Figure

from numbapool import avg_pool, dilate, disk, max_pool, opening, white_tophat


def micrograph(length=192):
    """Return bright spots of many sizes, with noise, in uneven light."""
    rng, (rows, columns) = np.random.default_rng(3), np.indices((length, length))
    image = 0.5 * (rows + columns) / (2 * length) + 0.015 * rng.standard_normal(rows.shape)
    for radius in [*rng.uniform(1, 3, 45), *rng.uniform(9, 16, 6)]:
        row, column = rng.uniform(0, length, 2)
        image += 0.4 * np.clip(radius + 0.5 - np.hypot(rows - row, columns - column), 0, 1)
    return image.astype(np.float32)


def main(path="picture.png"):
    """Write the picture."""
    x = micrograph()
    panels = {
        "x": x,
        "max_pool(x, 8)": max_pool(x, 8),
        "avg_pool(x, 8)": avg_pool(x, 8),
        "dilate(x, disk(4))": dilate(x, disk(4)),
        "opening(x, disk(6))": opening(x, disk(6)),
        "white_tophat(x, disk(6))": white_tophat(x, disk(6)),
    }
    figure = Figure((12, 2.2), layout="constrained")
    for axes, (call, image) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        axes.imshow(image, "magma", vmin=0, vmax=0.9, interpolation="nearest")
        axes.set_title(call, family="monospace", size=9)
        axes.set_axis_off()
    figure.savefig(path)


if __name__ == "__main__":
    main(*sys.argv[1:2])
