"""Chooses among the convolution kernels for a CPU."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from ocl4dnn.ops.base import Candidate, Launch
from ocl4dnn.ops.convolution import cpu_depthwise, cpu_direct, cpu_picture, cpu_sparse, cpu_winograd
from ocl4dnn.ops.convolution.cpu_tiles import tiles_for
from ocl4dnn.ops.convolution.spec import ConvolutionSpec
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.tensor import Tensor
from ocl4dnn.runtime.capabilities import Capabilities

Builder = Callable[[ConvolutionSpec, Capabilities], Launch]


def candidates(op: ConvolutionSpec, device: Capabilities) -> Iterator[Candidate]:
    if cpu_picture.fits(op):
        yield Candidate("cpu_picture", lambda: [cpu_picture.launch(op, device)])
    for name, builder in _builders(op, device):
        yield Candidate(name, partial(_launches, op, device, builder))


def _builders(op: ConvolutionSpec, device: Capabilities) -> Iterator[tuple[str, Builder]]:
    if cpu_depthwise.fits(op):
        yield "cpu_depthwise", cpu_depthwise.launch
    tiles = tiles_for(op, device)[:2]
    direct: list[tuple[str, Builder]] = [(f"cpu_{tile}", partial(cpu_direct.launch, tile=tile)) for tile in tiles]
    rivals: list[tuple[float, str, Builder]] = [
        (cpu_winograd.relative_cost(op, size, device), f"cpu_winograd{size}", partial(cpu_winograd.launch, size=size))
        for size in (cpu_winograd.TILE_SIZES if device.winograd and cpu_winograd.fits(op) else ())
    ]
    if cpu_sparse.fits(op, device):
        rivals.append((cpu_sparse.relative_cost(op, device), "cpu_sparse", cpu_sparse.launch))
    for cost, name, builder in sorted(rivals):
        if cost >= 1:
            yield from direct
            direct = []
        yield name, builder
    yield from direct


def _launches(op: ConvolutionSpec, device: Capabilities, builder: Builder) -> list[Launch]:
    if op.source.dtype == "float32" and op.source.pitch:
        return [builder(op, device)]
    # These kernels read each input many times, so it is first made channels-last float32.
    wide = Tensor.new_channels_last(op.source.shape, device.vector_width)
    widen = next(Pointwise(op.source, wide).candidates(device))
    return [*widen.launches(), builder(replace(op, source=wide), device)]
