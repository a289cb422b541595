"""Tries each family of kernels on a device: whether it builds, whether it is right, and how fast it is."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from ocl4dnn.engine import proofs
from ocl4dnn.engine.lowering import lower_alone
from ocl4dnn.engine.trial import Trial
from ocl4dnn.errors import Error
from ocl4dnn.layers import from_prototxt
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.host import Check, Host
from ocl4dnn.ops.tensor import Shape, Tensor
from ocl4dnn.plan import plan
from ocl4dnn.plan.layout import Memory
from ocl4dnn.plan.views import is_copy
from ocl4dnn.runtime.device import Device
from ocl4dnn.runtime.internals import cl

_MOST_CANDIDATES = 2
_IMAGES, _BOXES = (4, 64, 56, 56), (64, 5)
_WORK: list[tuple[str, str, str, list[Shape]]] = [
    ("3x3 convolution", "Convolution", "convolution_param { num_output: 64 kernel_size: 3 pad: 1 }", [_IMAGES]),
    ("1x1 convolution", "Convolution", "convolution_param { num_output: 256 kernel_size: 1 }", [_IMAGES]),
    (
        "First convolution",
        "Convolution",
        "convolution_param { num_output: 64 kernel_size: 7 stride: 2 }",
        [(1, 3, 224, 224)],
    ),
    ("Depthwise", "Convolution", "convolution_param { num_output: 64 group: 64 kernel_size: 3 pad: 1 }", [_IMAGES]),
    ("Deconvolution", "Deconvolution", "convolution_param { num_output: 16 kernel_size: 2 stride: 2 }", [_IMAGES]),
    ("Max pooling", "Pooling", "pooling_param { kernel_size: 3 stride: 2 }", [_IMAGES]),
    ("Global pooling", "Pooling", "pooling_param { pool: AVE global_pooling: true }", [_IMAGES]),
    ("Softmax of rows", "Softmax", "", [(512, 1000)]),
    ("Softmax of pixels", "Softmax", "", [_IMAGES]),
    ("ROI pooling", "ROIPooling", "roi_pooling_param { pooled_h: 7 pooled_w: 7 }", [_IMAGES, _BOXES]),
    ("ROI alignment", "ROIAlign", "roi_align_param { pooled_h: 7 pooled_w: 7 }", [_IMAGES, _BOXES]),
    ("Pointwise", "Sigmoid", "", [_IMAGES]),
    ("LRN", "LRN", "", [_IMAGES]),
    ("Normalize", "Normalize", "norm_param { across_spatial: false }", [_IMAGES]),
    ("Reduction", "Reduction", "reduction_param { axis: 2 }", [_IMAGES]),
    ("Largest values", "ArgMax", "argmax_param { top_k: 3 }", [(512, 1000)]),
    ("Interpolation", "Interp", "interp_param { zoom_factor: 2 }", [(1, 64, 56, 56)]),
    ("LSTM", "LSTM", "recurrent_param { num_output: 128 }", [(8, 4, 64), (8, 4)]),
    (
        "Detections",
        "DetectionOutput",
        "detection_output_param { num_classes: 2 nms_param { top_k: 200 } }",
        [(1, 8000), (1, 4000), (1, 2, 8000)],
    ),
]


class Finding(NamedTuple):
    work: str
    kernel: str
    fault: str = ""
    seconds: float = 0.0
    flops: int = 0
    nbytes: int = 0


def examine(device: Device) -> Iterator[Finding]:
    for op, answer in proofs.known_answers():
        try:
            fault = "" if proofs.gives(op, answer, device) else "WRONG"
        except (Error, cl.Error) as error:
            fault = str(error)
        yield Finding(f"Known answer: {type(op).__name__}", "universal", fault)
    for work, kind, settings, shapes in _WORK:
        op = _main_op(kind, settings, shapes, device)
        for candidate in islice(op.candidates(device.capabilities), _MOST_CANDIDATES):
            if candidate.name != "universal":
                yield _tried(work, op, candidate.name, device)


def _main_op(kind: str, settings: str, shapes: list[Shape], device: Device) -> Op:
    """The layer's last op that is no copy, laid out as in a net."""
    lowered = lower_alone(from_prototxt(f'layer {{ type: "{kind}" {settings} }}'), list(map(Tensor.new, shapes)))
    ops = [op for op in lowered.ops if not isinstance(op, Check | Host)]
    external = {tensor.storage for tensor in (*lowered.bottom, *ops[-1].outputs)}
    return [op for op in plan(ops, external, Memory.on(device.capabilities), optimize=True) if not is_copy(op)][-1]


def _tried(work: str, op: Op, name: str, device: Device) -> Finding:
    try:
        if not proofs.agrees(op, name, device):
            return Finding(work, name, "WRONG")
        trial = Trial(op, device, {})
        entrant = trial.enter(proofs.fitting(trial.op, name, device))
        seconds = min(trial.seconds(entrant) for _ in range(4))
    except (Error, cl.Error) as error:
        return Finding(work, name, str(error))
    return Finding(work, name, "", seconds, op.flops, sum(tensor.nbytes for tensor in (*op.inputs, *op.outputs)))
