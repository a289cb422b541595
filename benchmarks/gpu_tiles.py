"""Measures the tiles in ocl4dnn/ops/convolution/gpu_tiles.yaml, and fits the costs that stand beside them.

python -m benchmarks.gpu_tiles measure FILE.json    on a GPU
python -m benchmarks.gpu_tiles fit FILE.json        anywhere; rewrites the YAML file

To try a new tile, add it with the costs of a similar one.
"""

import argparse
import dataclasses
import json
import multiprocessing
import re
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.cases import SHARED_CASES
from benchmarks.gpu_shapes import Shape, all_shapes
from benchmarks.gpu_stopwatch import BUFFER_BYTES, Stopwatch
from ocl4dnn.ops.convolution import gpu, gpu_gemm, gpu_winograd
from ocl4dnn.ops.convolution.gpu_costs import EXTRA_LAUNCH_TIME, KERNEL_TIME, Costs, Load
from ocl4dnn.ops.convolution.gpu_program import has_ptx
from ocl4dnn.ops.convolution.gpu_tiles import PORTABLE, TABLE, Tile, tiles
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.discovery import open_device

TOLERANCES = {PORTABLE: 2e-5, "fp32": 2e-5, "tf32": 2e-3, "fp16": 4e-3}
_HOPELESS = 3
"""Offers that are expected to take this many times as long as the best are not measured."""


def _setting(family: str, capabilities: Capabilities) -> tuple[str, Capabilities]:
    capabilities = dataclasses.replace(capabilities, chain_groups=0)  # each kernel is timed in a launch of its own
    return ("fp32", dataclasses.replace(capabilities, ptx_level=0)) if family == PORTABLE else (family, capabilities)


def _with_winograd(shapes: list[Shape], family: str, capabilities: Capabilities) -> list[Shape]:
    """The shapes, and for the larger ones the product inside Winograd's method."""
    precision, capabilities = _setting(family, capabilities)
    found = list(shapes)
    for op in (shape.op(precision) for shape in shapes):
        for block in gpu_winograd.block_sizes(op, capabilities)[: op.flops > 1e9]:
            inner = gpu_winograd.products(op, block)
            found.append(Shape(*inner.source.shape[:3], inner.target.shape[1], groups=inner.groups))
    ops = {shape: shape.op(precision) for shape in found}
    return [shape for shape, op in ops.items() if max(op.source.nbytes, op.target.nbytes) < BUFFER_BYTES * 0.95]


def _measure_share(family: str, share: int, shares: int, shapes: list[Shape], lock: Any, barrier: Any) -> list[Any]:
    """Builds run side by side in several processes, each with its share of the tiles."""
    precision, capabilities = _setting(family, open_device().capabilities)
    device = open_device().posing_as(**dataclasses.asdict(capabilities))
    own = {tile.name for tile in tiles(family)[share::shares]}
    work = []
    for shape in _with_winograd(shapes, family, capabilities):
        op = shape.op(precision)
        offers = [offer for offer in gpu.all_offers(op, capabilities) if not offer.name.startswith("winograd")]
        limit = _HOPELESS * min(offer.cost for offer in offers)
        if chosen := [offer for offer in offers if offer.cost <= limit and _split(offer.name)[0] in own]:
            work.append((shape, op, {offer.name: offer.launches() for offer in chosen}))
    device.programs.prepare(item.source for *_, named in work for launches in named.values() for item in launches)
    stopwatch = Stopwatch(device, work[0][1].target.dtype, lock)
    barrier.wait(600)
    records = []
    for shape, op, named in work:
        for name, (times, error) in zip(named, stopwatch.measure(op, list(named.values())), strict=True):
            if error <= TOLERANCES[family]:
                records.append([family, shape, name, times])
            else:
                print(f"{family} {name} is left out: it differs by {error:.1g} on {shape}")
    return records


def _split(name: str) -> tuple[str, int]:
    tile, _, cuts = name.partition("_cuts")
    return tile, int(cuts or 1)


def measure(options: argparse.Namespace) -> None:
    device = open_device()
    families = options.families if has_ptx(device.capabilities) else [PORTABLE]
    five, others = all_shapes(options.cases / "classics")
    context = multiprocessing.get_context("spawn")
    jobs = [(family, share, options.shares) for family in families for share in range(options.shares)]
    with context.Manager() as manager, ProcessPoolExecutor(len(jobs), context) as pool:
        shared = manager.Lock(), manager.Barrier(len(jobs))
        futures = [pool.submit(_measure_share, *job, five + others, *shared) for job in jobs]
        records = [record for future in futures for record in future.result()]
    described = {"device": device.name, "capabilities": dataclasses.asdict(device.capabilities), "others": others}
    options.file.write_text(json.dumps({**described, "records": records}), encoding="utf-8")


Times = dict[Shape, dict[str, list[float]]]


def _fit_tile(tile: Tile, times: Times, precision: str, capabilities: Capabilities) -> Tile:
    from scipy.optimize import least_squares

    loads, measured, weights = [], [], []
    for shape, named in times.items():
        op, best = shape.op(precision), min(map(_total, named.values()))
        family, product = gpu_gemm.family_of(op, capabilities)
        for name, kernels in named.items():
            if family == tile.family and _split(name)[0] == tile.name:
                cuts = _split(name)[1]
                loads.append(tile.load(product, cuts, gpu_gemm.traffic(op), shape.residual and cuts == 1, capabilities))
                measured.append(kernels[0])
                weights.append((best / _total(kernels)) ** 1.5 * best**0.25)  # contenders and long layers matter most
    columns = Load(*np.array(loads).T)

    def errors(values: Any) -> Any:
        return np.log(Costs(*values).of(columns) / measured) * weights

    # Shapes that fit into the cache say little of a small tile's streaming, but no tile is quicker than memory.
    least, most = (Costs(*[limit] * len(tile.costs)) for limit in (0.0, 10.0))
    bounds = least._replace(streaming=0.55), most._replace(streaming=0.75)
    start = np.clip(tile.costs, np.add(bounds[0], 0.01), np.subtract(bounds[1], 0.01))
    values = least_squares(errors, start, bounds=bounds, loss="soft_l1", f_scale=0.1).x
    return dataclasses.replace(tile, costs=Costs(*(float(f"{value:.3g}") if value > 1e-4 else 0.0 for value in values)))


def _total(kernels: list[float]) -> float:
    return sum(kernels) + (len(kernels) - 1) * (EXTRA_LAUNCH_TIME - KERNEL_TIME)


def _loss(times: Times, precision: str, capabilities: Capabilities) -> float:
    """The mean time of the tile that the costs choose, over that of the best one."""
    ratios = []
    for shape, named in times.items():
        offers = [offer for offer in gpu_gemm.offers(shape.op(precision), capabilities) if offer.name in named]
        if offers:
            ratios.append(
                _total(named[min(offers, key=lambda offer: offer.cost).name]) / min(map(_total, named.values()))
            )
    return float(np.mean(ratios))


def fit(options: argparse.Namespace) -> None:
    content = json.loads(options.file.read_text(encoding="utf-8"))
    by_family: dict[str, Times] = defaultdict(lambda: defaultdict(dict))
    for family, shape, name, kernels in content["records"]:
        by_family[family][Shape(*shape)][name] = kernels
    others = {Shape(*shape) for shape in content["others"]}
    for family, times in by_family.items():
        setting = _setting(family, Capabilities(**content["capabilities"]))
        seen, unseen = ({shape: times[shape] for shape in times if (shape in others) == out} for out in (False, True))
        tiles(family)[:] = [_fit_tile(tile, seen, *setting) for tile in tiles(family)]
        held_out = _loss(unseen, *setting)
        tiles(family)[:] = [_fit_tile(tile, times, *setting) for tile in tiles(family)]
        print(f"{family}: {_loss(times, *setting):.3f} of the best time; {held_out:.3f} on nets left out of the fit")
    _write_table()


def _fields(tile: Tile) -> list[int]:
    fields = list(dataclasses.fields(Tile)[1:-1])
    while getattr(tile, fields[-1].name) == fields[-1].default:
        fields.pop()
    return [getattr(tile, field.name) for field in fields]


def _write_table() -> None:
    lines = [re.split(r"^tiles:$", TABLE.read_text(encoding="utf-8"), flags=re.MULTILINE)[0] + "tiles:"]
    for family in TOLERANCES:
        lines += [f"  {family}:", *(f"  - [{_fields(tile)}, {list(tile.costs)}]" for tile in tiles(family))]
    TABLE.write_text("\n".join([*lines, ""]), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=("measure", "fit"))
    parser.add_argument("file", type=Path)
    parser.add_argument("--cases", type=Path, default=SHARED_CASES)
    parser.add_argument("--shares", type=int, default=4, help="processes for each family of tiles")
    parser.add_argument("--families", nargs="*", choices=TOLERANCES, default=list(TOLERANCES))
    options = parser.parse_args()
    (measure if options.action == "measure" else fit)(options)


if __name__ == "__main__":
    main()
