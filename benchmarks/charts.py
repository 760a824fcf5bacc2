"""Draws the rows, or the sweep over sizes, from the files that `--json` wrote: one panel each."""

from __future__ import annotations

import argparse
import json
import math
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

_OURS = "#c2410c"
#: The colour and the marker of each peer.
_PEERS = {
    "torch": ("#1d4ed8", "o"),
    "torch.compile": ("#0891b2", "s"),
    "oneDNN": ("#7c3aed", "^"),
    "onnxruntime": ("#15803d", "v"),
    "openvino": ("#a16207", "P"),
    "opencv": ("#be185d", "D"),
    "scipy": ("#475569", "X"),
    "cupy": ("#4d7c0f", "D"),
    "diplib": ("#0f766e", "*"),
    "bottleneck": ("#9333ea", "<"),
    "numbagg": ("#0369a1", ">"),
    "tinybrain": ("#854d0e", "h"),
    "fastmorph": ("#9f1239", "p"),
}
_UNITS = {"box": "size", "disk": "radius", "float32": "median size", "uint8": "median size"}


def _hardware(machine: dict[str, Any]) -> str:
    return machine.get("gpu") or f"{machine['threads']} cores of {machine['cpu']}"


def _swept(run: dict[str, Any]) -> tuple[str, ...]:
    """Return what grows in a sweep, whose rows have names such as "box 3"."""
    names = (one["row"].split() for one in run["results"])
    return tuple(dict.fromkeys(words[0] for words in names if len(words) > 1))


def _label_plainly(axis: Any) -> None:
    axis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axis.set_minor_formatter(NullFormatter())


def _peers(axes: Any, results: list[dict[str, Any]]) -> None:
    """Show each peer's time and the floor, as multiples of numbapool's time."""
    axes.axvline(1, color=_OURS, label="numbapool")
    floors = [one["floor_ms"] / one["numbapool_ms"] for one in results]
    axes.scatter(floors, [one["row"] for one in results], c="black", marker="|", label="floor")
    for name, (colour, marker) in _PEERS.items():
        if timed := [one for one in results if name in one["peers_ms"]]:
            ratios = [one["peers_ms"][name] / one["numbapool_ms"] for one in timed]
            rows = [one["row"] for one in timed]
            axes.scatter(ratios, rows, 22, colour, marker=marker, label=name, zorder=2)
    axes.set(xscale="log", xlabel="time over numbapool's: further right is slower")
    axes.invert_yaxis()
    _label_plainly(axes.xaxis)


def _sizes(axes: Any, results: list[dict[str, Any]], element: str) -> None:
    """Show the times for one kind of element."""
    chosen = [one for one in results if one["row"].startswith(element)]
    sizes = [int(one["row"].split()[1]) for one in chosen]
    axes.plot(sizes, [one["numbapool_ms"] for one in chosen], "o-", c=_OURS, label="numbapool")
    for name, (colour, marker) in _PEERS.items():
        if any(name in one["peers_ms"] for one in chosen):
            times = [one["peers_ms"].get(name, math.nan) for one in chosen]
            axes.plot(sizes, times, c=colour, marker=marker, label=name)
    axes.plot(sizes, [one["floor_ms"] for one in chosen], ":", c="black", label="floor")
    axes.set(xscale="log", yscale="log", xlabel=f"{element} {_UNITS[element]}", ylabel="ms")
    axes.set_xticks(sizes)
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
    _label_plainly(axes.xaxis)
    _label_plainly(axes.yaxis)


def draw(runs: list[dict[str, Any]]) -> Figure:
    """Draw runs of the same kind side by side."""
    elements = _swept(runs[0])
    height = 6 if elements else 2 + 0.2 * len(runs[0]["results"])
    figure = Figure((5 * len(runs), height), layout="constrained")
    for run, panels in zip(
        runs, figure.subplots(len(elements) or 1, len(runs), squeeze=False).T, strict=True
    ):
        panels[0].set_title(_hardware(run["machine"]))
        for axes, element in zip(panels, elements or [None], strict=True):
            axes.grid(color="#e5e7eb")
            if element:
                _sizes(axes, run["results"], element)
            else:
                _peers(axes, run["results"])
        panels[-1].legend(
            loc="upper center",
            bbox_to_anchor=(0.5, -0.2 if elements else -0.1),
            ncols=3,
            frameon=False,
        )
    return figure


def main() -> None:
    """Run the command line."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.charts", description=__doc__)
    parser.add_argument("chart", type=Path, help="the file to write, such as rows.svg")
    parser.add_argument("runs", type=Path, nargs="+", metavar="JSON")
    options = parser.parse_args()
    if options.chart.suffix not in (".svg", ".png", ".pdf"):
        parser.error(f"the chart comes first, and must be .svg, .png or .pdf, not {options.chart}")
    try:
        runs = [json.loads(path.read_text()) for path in options.runs]
        kinds = set(map(_swept, runs))
    except (OSError, ValueError, LookupError, TypeError) as error:
        parser.error(f"each run must be what --json wrote for the rows or for a sweep: {error!r}")
    if len(kinds) > 1:
        parser.error("a chart shows either the rows or one sweep, not both")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "numbapool"}):
        draw(runs).savefig(options.chart)


if __name__ == "__main__":
    main()
