"""Draws windows for the tests that compare one of the CPU's statistics with selection."""

MODES = "ignore", "reflect", "constant", "wrap", "nearest", "mirror"


def random_windows(rng, turn, cells, steps):
    """Return an array from `cells`, the window and its placing, and the axes and their borders.

    The turn says the rank, and whether the window is a footprint. Strides and dilations are drawn
    from the `steps`.
    """
    rank = 1 + turn % 3
    shape = 2, *rng.integers(1, (7, 12, 70)[-rank:]), rng.choice([1, 1, 3])
    x, modes = cells(shape), tuple(rng.choice(MODES, rank).tolist())
    box = rng.integers(1, 8, rank)
    footprint = rng.random(box) < 0.7
    footprint.flat[[0, -1]] = True
    stride, dilation = (rng.choice(steps, rank).tolist() for _ in range(2))
    placing = (box.tolist() if turn % 4 else footprint), stride, "same", dilation
    return x, placing, {"axes": range(1, rank + 1), "mode": modes, "cval": int("constant" in modes)}
