"""The convolutions that the GPU's tiles are measured on: those of the classic nets, as bare shapes."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import ocl4dnn
from ocl4dnn.ops.constant import Derived
from ocl4dnn.ops.convolution import Convolution
from ocl4dnn.ops.functions import ADD
from ocl4dnn.ops.steps import Step
from ocl4dnn.ops.tensor import Tensor, round_up
from ocl4dnn.plan.layout import Memory

FIVE_NETS = ("resnet50", "googlenet", "squeezenet_1_1", "mobilenet_v1", "mobilenet_v2")
UNFITTED = ("vgg16", "densenet121", "alexnet", "age_gender")
"""These stay out of any fit, and the benchmark reports them apart."""
_MOST_WEIGHTS = 17e6


class Shape(NamedTuple):
    """With square planes and windows."""

    batch: int
    inputs: int
    size: int
    outputs: int
    window: int = 1
    stride: int = 1
    pad: int = 0
    groups: int = 1
    residual: bool = False

    def op(self, precision: str) -> Convolution:
        memory = Memory(8 if precision == "fp16" else 4, precision)
        size = (self.size + 2 * self.pad - self.window) // self.stride + 1
        source = (Tensor.new if self.inputs <= 4 else memory.new)((self.batch, self.inputs, self.size, self.size))
        target = memory.new((self.batch, self.outputs, size, size))
        shapes = (self.outputs, self.inputs // self.groups, self.window, self.window), (self.outputs,)
        weights, bias = (Derived(shape, _draw, (shape,)) for shape in shapes)
        steps = (Step(ADD, (memory.new(target.shape),)),) if self.residual else ()
        geometry = (self.stride,) * 2, (self.pad,) * 2, (1, 1), self.groups
        return Convolution(source, target, weights, bias, *geometry, steps=steps, precision=precision)


def _draw(shape: tuple[int, ...]) -> Any:
    values = np.resize(np.random.default_rng(0).random(10007, np.float32) - 0.5, shape)
    return values * np.float32(2 / math.sqrt(math.prod(shape[1:])))


def shapes_of(folder: Path) -> list[Shape]:
    """At batch 1. Inputs are rounded to whole vectors, so that fewer programs are built."""
    net = ocl4dnn.Net(folder / "net.prototxt", strict=False)
    shapes = []
    for layer in net.layers:
        if layer.type not in ("Convolution", "InnerProduct") or layer.blobs[0].count > _MOST_WEIGHTS:
            continue
        outputs, inputs, *window = layer.blobs[0].shape
        if not window:
            shapes.append(Shape(1, round_up(inputs, 8), 1, outputs))
            continue
        _, inputs, *plane = net.blobs[layer.message.bottom[0]].shape
        param, inputs = layer.param, inputs if inputs <= 4 else round_up(inputs, 8)
        size, pad = max(round(math.sqrt(math.prod(plane))), window[0]), min((param.pad or [0])[0], window[0] // 2)
        shapes.append(Shape(1, inputs, size, outputs, window[0], (param.stride or [1])[0], pad, param.group))
    return list(dict.fromkeys(shapes))


def all_shapes(classics: Path) -> tuple[list[Shape], list[Shape]]:
    """Those of the five nets at batch 1 and 64, and a sample of the other nets' at batches from 1 to 16."""
    five = list(dict.fromkeys(shape for name in FIVE_NETS for shape in shapes_of(classics / name)))
    others = (
        shape
        for path in sorted(classics.iterdir())
        if path.name not in FIVE_NETS + UNFITTED
        for shape in shapes_of(path)
    )
    sample = [shape for shape in dict.fromkeys(others) if shape not in five][::2]
    large = [shape._replace(batch=64) for shape in five]
    widening = [
        shape._replace(residual=True, batch=batch)
        for shape in five
        for batch in (16, 32, 64)
        if shape.outputs == 4 * shape.inputs and shape.window == 1
    ]
    batches = (1, 4, 1, 16)
    return five + large + widening, [shape._replace(batch=batches[i % 4]) for i, shape in enumerate(sample)]
