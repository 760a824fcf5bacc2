"""Times numbapool beside every installed peer and the memory floor, after checking each result."""

from __future__ import annotations

import argparse
import json
import os
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from benchmarks import (
    borders,
    busy,
    costs,
    distances,
    focal,
    labelled,
    linear,
    missing,
    morphology,
    ndimage,
    nuclei,
    order,
    pooling,
    rearranging,
    report,
    scaling,
    timing,
    training,
    views,
    xla,
)
from benchmarks.cliffs import search, summary
from benchmarks.contest import UnsupportedError
from benchmarks.rows import (
    MEDIANS,
    ROWS,
    SWEEP,
    Dilation,
    Distance,
    Pooling,
    Ranking,
    Rearranging,
    Row,
    Statistic,
    Weighted,
)

_KINDS = {
    Pooling: pooling,
    Dilation: morphology,
    Rearranging: rearranging,
    Statistic: focal,
    Ranking: order,
    Weighted: linear,
    Distance: distances,
}
_PEERS = sorted(
    {
        *pooling.CPU_PEERS,
        *morphology.CPU_PEERS,
        *morphology.GPU_PEERS,
        *focal.PEERS,
        *order.PEERS,
        *linear.PEERS,
        *distances.PEERS,
    }
)


def _progress(text: str) -> None:
    """Show one line that is rewritten on a terminal, and appended to a log."""
    if sys.stderr.isatty():
        print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)
    elif text:
        print(text, file=sys.stderr, flush=True)


def _check(name: str, result: Any, expected: Any) -> None:
    if callable(expected):
        expected(name, result)
        return
    tensor = torch.as_tensor(result, device=expected.device).to_dense()
    # A peer that only rounds worse, as running sums do, still has to be beaten.
    atol = 1e-5 if name == "numbapool" else 1e-3
    floating = expected.is_floating_point()
    tolerance = {"rtol": 1e-4, "atol": atol, "equal_nan": True} if floating else {}
    torch.testing.assert_close(tensor, expected, **tolerance, msg=lambda m: f"{name}: {m}")


def measure(row: Row, gpu: bool, peers: list[str], counter: str) -> dict[str, Any]:
    """Time one row."""
    contest = _KINDS[type(row)].contest(row, gpu)
    times = {}
    for name, prepare in contest.entrants.items():
        if name not in ("numbapool", *peers):
            continue
        _progress(f"{counter} {row.name}: {name}")
        try:
            call = prepare()
            _check(name, call(), contest.expected)
        except Exception as error:
            if name == "numbapool":
                raise
            if not isinstance(error, UnsupportedError | ModuleNotFoundError):
                print(f"\n{name} is left out of {row.name}: {error!r:.200}", file=sys.stderr)
            continue
        times[name] = timing.milliseconds(call, gpu)

    _progress(f"{counter} {row.name}: floor")
    ours, floor = times.pop("numbapool"), timing.floor(contest.traffic, gpu)
    speed_up = min(times.values()) / ours if times else None
    most_floors, least_speed_up = row.targets[gpu]
    return {
        "row": row.name,
        "shape": row.shape(gpu),
        "numbapool_ms": ours,
        "floor_ms": floor,
        "peers_ms": times,
        "floors": ours / floor,
        "speed_up": speed_up,
        # Without a peer, a target that asks for a speed-up can only be missed.
        "target_met": ours / floor <= most_floors
        and (not least_speed_up or (speed_up and speed_up >= least_speed_up)),
    }


def main() -> None:
    """Run the command line."""
    names = [row.name for row in ROWS]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--sweep", action="store_true", help="time boxes and disks of growing size")
    choice.add_argument("--medians", action="store_true", help="time medians of growing size")
    choice.add_argument(
        "--cliffs",
        type=int,
        nargs="?",
        const=200,
        metavar="CALLS",
        help="time random calls, 200 by default, and list the worst",
    )
    choice.add_argument(
        "--draws", nargs="+", type=search.label, help="repeat calls of --cliffs, such as median-7"
    )
    choice.add_argument("--costs", action="store_true", help="time tiny calls and starting up")
    choice.add_argument(
        "--scaling", action="store_true", help="time each kernel family by its cells and threads"
    )
    choice.add_argument(
        "--busy", action="store_true", help="time short calls while other processes spin"
    )
    choice.add_argument(
        "--missing", action="store_true", help="time NaN and masks beside plain calls"
    )
    choice.add_argument("--borders", action="store_true", help="time each mode beside the default")
    choice.add_argument("--views", action="store_true", help="time crops beside dense arrays")
    choice.add_argument(
        "--ndimage", action="store_true", help="time common calls beside SciPy's or CuPy's"
    )
    choice.add_argument("--jax", action="store_true", help="time rows under jit beside XLA's own")
    choice.add_argument("--xarray", action="store_true", help="time calls beside xarray's own")
    choice.add_argument(
        "--training", action="store_true", help="time real models before and after the switch"
    )
    choice.add_argument(
        "--nuclei", action="store_true", help="time the steps of examples/nuclei.py beside peers"
    )
    choice.add_argument(
        "--pyramid", action="store_true", help="time a pyramid in Dask; needs 13 GiB of disk"
    )
    choice.add_argument(
        "--rows",
        nargs="+",
        choices=names,
        default=names,
        metavar="ROW",
        help=f"any of: {' '.join(names)}",
    )
    parser.add_argument(
        "--peers", nargs="*", choices=_PEERS, default=_PEERS, help="default: all that are installed"
    )
    parser.add_argument(
        "--kinds", nargs="+", choices=search.KINDS, default=search.KINDS, help="of --cliffs"
    )
    parser.add_argument("--seed", type=int, default=0, help="of --cliffs and --draws; default: 0")
    parser.add_argument("--gpu", action="store_true", help="time the CUDA backend")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    options = parser.parse_args()
    if options.cliffs is not None and options.cliffs < 1:
        parser.error(f"--cliffs needs at least one call, not {options.cliffs}")
    if options.gpu and (options.pyramid or options.busy or options.xarray):
        parser.error("--pyramid, --busy and --xarray run on the CPU only")
    if options.gpu and not torch.cuda.is_available():
        parser.error("--gpu needs a GPU and a CUDA build of PyTorch")
    if options.gpu and options.training and not find_spec("torchvision"):
        parser.error("--gpu --training needs torchvision")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"--json: there is no folder {options.json.parent}")

    os.environ["NUMBAPOOL_POSTPONE"] = "0"  # So one call is enough to warm any up.
    suites = {
        "missing": missing,
        "borders": borders,
        "views": views,
        "ndimage": ndimage,
        "jax": xla,
        "xarray": labelled,
        "training": training,
    }
    if suite := next((suites[name] for name in suites if getattr(options, name)), None):
        results = []
        cases = training.cases(options.gpu) if options.training else suite.CASES
        for at, case in enumerate(cases, 1):
            _progress(f"[{at}/{len(cases)}] {case.name}")
            results.append(suite.measure(case, options.gpu))
        means = [training.mean_of(results)] if options.training else []
        legend, table = suite.LEGEND, report.figures(results + means)
    elif options.cliffs or options.draws:
        wanted = options.draws or search.labels(options.cliffs, options.kinds)
        results = search.run(
            search.drawn(wanted, options.seed, options.gpu), options.gpu, _progress
        )
        legend, table = summary.LEGEND, summary.summary(results)
    elif options.scaling:
        results = scaling.measure(options.gpu, _progress)
        legend, table = scaling.LEGEND, report.figures(results)
    elif options.costs:
        results = costs.measure(options.gpu, _progress)
        legend, table = costs.LEGEND, report.figures(results)
    elif options.busy:
        results = busy.measure(_progress)
        legend, table = busy.LEGEND, report.figures(results)
    elif options.nuclei:
        results, verdict = nuclei.measure(options.gpu, _progress)
        legend, table = nuclei.LEGEND, f"{report.figures(results)}\n\n{verdict}"
    elif options.pyramid:
        from benchmarks import pyramid  # Only this needs Dask.

        results = pyramid.measure(_progress)
        legend, table = pyramid.LEGEND, report.figures(results)
    else:
        chosen = [row for row in ROWS if row.name in options.rows]
        rows = SWEEP if options.sweep else MEDIANS if options.medians else chosen
        results = [
            measure(row, options.gpu, options.peers, f"[{at}/{len(rows)}]")
            for at, row in enumerate(rows, 1)
        ]
        legend = "Times in ms. floors: numbapool / floor. speed-up: fastest peer / numbapool."
        table = report.table(results)
    _progress("")
    machine = report.machine(options.gpu)
    print(", ".join(f"{name} {value}" for name, value in machine.items()))
    print(f"{legend}\n\n{table}")
    if options.json:
        options.json.write_text(
            json.dumps({"machine": machine, "results": results}, indent=2) + "\n"
        )


if __name__ == "__main__":
    main()
