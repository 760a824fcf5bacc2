"""Space-to-batch and its inverse, by numbapool and by the obvious composition in PyTorch."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch.nn import functional

import numbapool
from benchmarks.contest import Call, Contest
from benchmarks.rows import Rearranging


def _packed(row: Rearranging, x: Any) -> Any:
    padded, block = functional.pad(x, [row.padding] * 4), row.block
    items, channels, height, width = padded.shape
    blocks = padded.view(items, channels, height // block, block, width // block, block)
    return blocks.permute(3, 5, 0, 1, 2, 4).reshape(-1, channels, height // block, width // block)


def _unpacked(row: Rearranging, y: Any) -> Any:
    (_, channels, height, width), block = y.shape, row.block
    blocks = y.view(block, block, -1, channels, height, width).permute(2, 3, 4, 0, 5, 1)
    padded = blocks.reshape(-1, channels, height * block, width * block)
    return functional.pad(padded, [-row.padding] * 4)


def _ours(row: Rearranging, source: Any) -> Call:
    function = numbapool.batch_to_space if row.inverse else numbapool.space_to_batch
    array = source if source.is_cuda else source.numpy()
    return lambda: function(array, row.block, row.padding, layout="NCHW")


def contest(row: Rearranging, gpu: bool) -> Contest:
    """Make a row's data."""
    torch.manual_seed(0)
    x = torch.randn(row.shape(gpu), device="cuda" if gpu else "cpu")
    source = _packed(row, x) if row.inverse else x
    eager = partial(_unpacked if row.inverse else _packed, row)
    expected = eager(source)

    def compiled() -> Call:
        torch.compiler.reset()
        return partial(torch.compile(eager, dynamic=False), source)

    entrants = {
        "numbapool": partial(_ours, row, source),
        "torch": lambda: partial(eager, source),
        "torch.compile": compiled,
    }
    return Contest(entrants, expected, [(source.nbytes, expected.nbytes)])
