"""The program of a chain, which holds the kernels of many launches as functions. See kernels/chain_*.cl."""

import functools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ocl4dnn.ops.base import Launch, Op
from ocl4dnn.ops.tensor import ITEM_SIZES, Tensor
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.programs import FLUSH_DENORMALS, ONE_BUILD
from ocl4dnn.runtime.source import Source, specialise

GROUP = 256
MOST_LOCAL_BYTES = 100_000
GPU_FILES = frozenset(
    f"{name}.cl"
    for name in (
        *(f"convolution_gpu_{kind}" for kind in ("gemm", "cuts", "depthwise", "direct", "winograd")),
        *("pointwise", "pool", "pool_pixels", "pool_gpu_team", "pool_gradient", "lrn", "normalize", "softmax_gpu"),
        "decode_boxes",
    )
)
CPU_FILES = frozenset(
    f"{name}.cl"
    for name in (
        *(f"convolution_cpu{kind}" for kind in ("", "_depthwise", "_expanded", "_picture", "_sparse", "_winograd")),
        *("pointwise", "pool_pixels", "pool_cpu_large", "lrn", "normalize", "softmax_cpu", "interpolate"),
        *("transpose", "interleave", "decode_boxes", "suppress", "list_best", "reduce"),
        *("pool_gradient", "softmax_gradient"),
    )
)
"""In both sets, only the kernels ask for their group's number, and not the functions that they call."""

_BRIEF_FLOPS = {"fp32": 6e6, "tf32": 12e6, "fp16": 16e6}
_BRIEF_VALUES = 17e3
"""These two are for each compute unit. Longer work hides the cost of launching, and needs more groups at a time."""
_BRIEF_CPU_FLOPS, _BRIEF_CPU_VALUES = 100e6, 1e6
"""About half a millisecond of a core. Longer work gains a hundredth or two, and Ctrl-C cannot stop a chain."""

_DECLARED = re.compile(r"^(?:NO)?INLINE .*?\b([a-z]\w*)\(|^(?:typedef [^;\n]*|\}) (\w+);", re.MULTILINE)
_LISTED = re.compile(r"^DEFINE_\w+\((.*)\)|enum \{(.*)\}", re.MULTILINE)
_MACRO = re.compile(r"^#define (\w+)", re.MULTILINE)
_KERNEL = re.compile(r"^(?!.*INLINE)(.*\bvoid \w+)\(", re.MULTILINE)
_LOCAL_ARRAY = re.compile(r"^( +)local (\w+) (\w+)\[(.*)\].*;", re.MULTILINE)


class Callee(NamedTuple):
    """What the launches that share a function have in common."""

    source: Source
    kernel: str
    arguments: tuple[str, ...]
    """Expressions that read them from a launch's record."""


def is_brief(op: Op, device: Capabilities) -> bool:
    """Whether the GPU has chains, and the op gains by being in one."""
    if not device.chain_groups or op.flops > _BRIEF_FLOPS[getattr(op, "precision", "fp32")] * device.compute_units:
        return False
    return _values_moved(op) <= _BRIEF_VALUES * device.compute_units


def are_brief_on_average(ops: Sequence[Op], device: Capabilities) -> bool:
    """On a CPU a long op loses nothing by being in a chain, so all of a plan's join or none."""
    allowed = len(ops) * device.compute_units
    flops, values = sum(op.flops for op in ops), sum(map(_values_moved, ops))
    return flops <= _BRIEF_CPU_FLOPS * allowed and values <= _BRIEF_CPU_VALUES * allowed


def _values_moved(op: Op) -> int:
    return sum(tensor.size for tensor in op.inputs + op.outputs if not tensor.storage.constant)


def can_call(launch: Launch, device: Capabilities) -> bool:
    if not device.is_gpu:
        has_known_options = {FLUSH_DENORMALS, ONE_BUILD}.issuperset(launch.source.options)
        return math.prod(launch.group) == 1 and launch.source.file in CPU_FILES and has_known_options
    has_bytes = any(isinstance(item, Tensor) and ITEM_SIZES[item.dtype] == 1 for item in launch.arguments)
    fits = launch.group in ((GROUP,), (GROUP, 1))
    return fits and launch.source.file in GPU_FILES and not (launch.source.options or has_bytes)


def program(
    file: str, callees: Sequence[Callee], buffers: int, options: tuple[str, ...], defines: Mapping[str, int]
) -> Source:
    numbers = {source: number for number, source in enumerate(dict.fromkeys(callee.source for callee in callees))}
    lines = [_as_functions(source, number) for source, number in numbers.items()]
    calls = (f"DO({kind}, {_call(callee, numbers[callee.source])})" for kind, callee in enumerate(callees))
    lines.append(f"#define EACH_KERNEL(DO) {' '.join(calls)}")
    lines.append(f"#define EACH_BUFFER(DO) {' '.join(f'DO({index})' for index in range(buffers))}")
    return specialise(file, generated="\n".join(lines), options=options, BUFFERS=buffers, **defines)


def _call(callee: Callee, number: int) -> str:
    call = f"{callee.kernel}_{number}(chained, {', '.join(callee.arguments)})"
    return call if "    AWAIT_INPUTS();" in callee.source.text() else f"AWAIT_INPUTS(); {call}"


@functools.lru_cache(256)  # each size of a net asks for the same again
def _as_functions(source: Source, number: int) -> str:
    """The program with the number after each of its names. It leaves all macros as it found them."""
    text = source.text().replace(_common(), "")
    names = dict.fromkeys(_names_in(text))
    macros = dict.fromkeys([*names, *_MACRO.findall(text)])
    text = _KERNEL.sub(rf"\1_{number}(Chained chained, ", _LOCAL_ARRAY.sub(r"\1CARVE(\2, \3, \4);", text))
    before, after = (f"#define {name} {name}_{number}" for name in names), (f"#undef {name}" for name in macros)
    return "\n".join(["#undef PTX", *before, text, *after])


def _names_in(text: str) -> Iterator[str]:
    """Those of its functions, types and enumerators. A macro that defines functions must be given their whole names."""
    yield from map("".join, _DECLARED.findall(text))
    for arguments, enumerators in _LISTED.findall(text):
        yield from re.findall(r"\b[a-z]+_\w+", arguments) + re.findall(r"\w+", enumerators)


@functools.cache
def _common() -> str:
    return Source("common.h").text()
