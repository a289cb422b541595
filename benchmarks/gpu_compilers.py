"""Compiles the default plans for Intel's and AMD's GPUs with their real compilers, and reports spills and waves.

python -m benchmarks.gpu_compilers --intel FOLDER --rocm FOLDER. `.ci/devices compilers` sets both up and runs this.
"""

import argparse
import itertools
import re
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import ocl4dnn
from benchmarks.cases import SHARED_CASES
from ocl4dnn.engine.lowering import Lowering, lower_alone
from ocl4dnn.layers import Pool, ROIPool, Softmax
from ocl4dnn.net import executor_of
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.host import Check
from ocl4dnn.ops.tensor import Storage, Tensor
from ocl4dnn.plan import plan
from ocl4dnn.plan.layout import Memory
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.gpu_families import gpu_traits
from ocl4dnn.runtime.source import Source

GPUS = {
    "tgllp": ("intel", 96, 16),
    "acm-g10": ("intel", 512, 16),
    "gfx906": ("amd", 60, 64),
    "gfx1030": ("amd", 80, 32),
    "gfx1100": ("amd", 96, 32),
}
"""The maker, and the compute units and the size of sub-groups that its driver reports."""
LAYERS = [
    (Pool(kernel_size=3, stride=2), [(16, 64, 112, 112)]),
    (Pool(kernel_size=2, stride=2, mask=True), [(16, 64, 112, 112)]),
    (Pool(pool="AVE", global_pooling=True), [(16, 2048, 7, 7)]),
    (Softmax(), [(256, 1000)]),
    (Softmax(), [(4, 21, 256, 256)]),
    (ROIPool(pooled_h=7, pooled_w=7), [(1, 512, 38, 50), (300, 5)]),
]
LEAST_WAVES = 3


def work(cases: Path) -> Iterator[tuple[list[Op], set[Storage]]]:
    for name in ("resnet50", "mobilenet_v1"):
        graph = executor_of(ocl4dnn.Net(cases / "classics" / name / "net.prototxt")).graph
        for batch in (1, 16):
            lowering = Lowering({"data": (batch, 3, 224, 224)}, graph.homes)
            tops = [node.lower(lowering).top for node in graph.nodes if not node.is_input]
            yield lowering.ops, {lowering.sources["data"].storage, tops[-1][0].storage}
    for layer, shapes in LAYERS:
        lowered = lower_alone(layer, list(map(Tensor.new, shapes)))
        yield (
            [op for op in lowered.ops if not isinstance(op, Check)],
            {x.storage for x in (*lowered.bottom, *lowered.top)},
        )


def programs(maker: str, units: int, lanes: int, cases: Path) -> dict[Source, tuple[str, set[str]]]:
    """Those of the default plans in fp32, and all with shuffles. Each has its candidate's name and its kernels."""
    traits = {"has_fitted_costs": False, "sub_groups": maker == "intel", **gpu_traits(maker, units)}
    traits |= {"sub_group_size": lanes, "half_arithmetic": True}
    device, found = (
        Capabilities(True, vector_width=4, vector_registers=16, max_group_size=256, local_memory=65536, **traits),
        {},
    )
    for (ops, external), memory in itertools.product(work(cases), (Memory(4), Memory(8, "fp16"))):
        for op in plan(ops, external, memory, optimize=True, device=device):
            default, *others = op.candidates(device)
            shuffles = [candidate for candidate in (default, *others) if candidate.name.startswith("shuffles")]
            for candidate in [default] * (memory.precision == "fp32") + shuffles:
                for launch in candidate.launches():
                    found.setdefault(launch.source, (candidate.name, set()))[1].add(launch.kernel)
    return found


def compiled(gpu: str, options: argparse.Namespace, source: Source, kernels: set[str]) -> tuple[int, int]:
    """The most bytes that a kernel keeps in memory, and the fewest waves, which Intel's compiler does not tell."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in.cl").write_text(source.text(), encoding="utf-8")
        run = partial(subprocess.run, cwd=folder, check=True, capture_output=True)
        if GPUS[gpu][0] == "amd":
            target = [
                "-target",
                "amdgcn-amd-amdhsa",
                f"-mcpu={gpu}",
                f"--rocm-device-lib-path={next(options.rocm.rglob('bitcode'))}",
            ]
            target += ["-cl-std=CL2.0"] * ("sub_group_" in source.text())
            text = run(["clang-19", "-x", "cl", "-O3", "-w", "-S", *target, "-o-", "in.cl"]).stdout.decode()
            parts = re.findall(r"(?s)\.amdhsa_kernel (\w+).*?; ScratchSize: (\d+).*?; Occupancy: (\d+)", text)
            own = [(int(scratch), int(waves)) for name, scratch, waves in parts if name in kernels]
            return max(scratch for scratch, _ in own), min(waves for _, waves in own)
        libraries = options.intel / "usr/lib/x86_64-linux-gnu"
        loader = [libraries / "ld-linux-x86-64.so.2", "--library-path", f"{libraries}:{options.intel / 'usr/lib'}"]
        ocloc = next(path for path in sorted((options.intel / "usr/bin").glob("ocloc*")) if not path.is_symlink())
        run([*loader, ocloc, "compile", "-file", "in.cl", "-device", gpu, "--format", "zebin", "-q"])
        text = next(Path(folder).glob("*.bin")).read_bytes().decode("latin-1")
        parts = re.findall(r"(?s)- name: +(\w+)\n +(?:user_attributes|execution_env)(.*?)payload_arguments", text)
        own = [
            sum(map(int, re.findall(r"(?:spill|private)_size: +(\d+)", part)))
            for name, part in parts
            if name in kernels
        ]
        return max(own), 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("gpus", nargs="*", default=list(GPUS))
    parser.add_argument("--intel", type=Path, required=True, help="Debian's intel-ocloc, unpacked with what it needs")
    parser.add_argument("--rocm", type=Path, required=True, help="a folder that holds ROCm's device libraries")
    parser.add_argument("--cases", type=Path, default=SHARED_CASES)
    options, faults = parser.parse_args(), 0
    print("| GPU | Programs | Most bytes spilled | Fewest waves |\n|---|---|---|---|")
    for gpu in options.gpus:
        found = programs(*GPUS[gpu], options.cases)
        with ThreadPoolExecutor(2) as pool:
            results = list(pool.map(partial(compiled, gpu, options), found, (own for _, own in found.values())))
        spilled, waves = max(own for own, _ in results), min(own for _, own in results)
        print(f"| {gpu} | {len(found)} | {spilled} | {waves or '–'} |", flush=True)
        for (source, (name, _)), (spilled, waves) in zip(found.items(), results, strict=True):
            if spilled or 0 < waves < LEAST_WAVES:
                faults += 1
                print(f"  {name} of {source.file}: {spilled} bytes, {waves} waves")
    raise SystemExit(bool(faults))


if __name__ == "__main__":
    main()
