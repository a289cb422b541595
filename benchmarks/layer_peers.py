"""Other libraries' versions of each layer, each set up to copy as little as it can."""

import importlib
import os
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.layer_work import BINS, SAMPLES, SCALE, Work

os.environ.update(CI="true", ORT_DISABLE_TELEMETRY="1")  # no telemetry


class Contestant(NamedTuple):
    run: Callable[[], Any]
    values: Callable[[], Any]
    """Runs, and gives the first top as a NumPy array."""
    wait: Callable[[], Any] = lambda: None


def _onnx_model(work: Work, inputs: list[Any]) -> tuple[bytes, dict[str, Any]]:
    from onnx import TensorProto, helper

    feeds, outputs = dict(zip(("x", "rois"), inputs, strict=False)), ["y", "mask"][: 1 + work.mask]
    if work.bins:
        raise NotImplementedError("ONNX has no adaptive pooling")
    axes = len(work.shape) - 2
    window = {"kernel_shape": [work.kernel] * axes, "strides": [work.stride] * axes, "pads": [work.pad] * 2 * axes}
    window |= {"dilations": [work.dilation] * axes} if work.dilation > 1 else {}
    window["ceil_mode"] = any((size + 2 * work.pad - work.kernel) % work.stride for size in work.shape[2:])
    bins = {"output_height": BINS, "output_width": BINS, "sampling_ratio": SAMPLES, "spatial_scale": SCALE}
    kind, attributes = {
        "MAX": ("MaxPool", window),
        "AVE": ("AveragePool", window | {"count_include_pad": 1}) if work.kernel else ("GlobalAveragePool", {}),
        "Softmax": ("Softmax", {"axis": 1}),
        "ROI MAX": ("MaxRoiPool", {"pooled_shape": [BINS, BINS], "spatial_scale": SCALE}),
        "ROIAlign": ("RoiAlign", bins),
    }[work.kind]
    if kind == "RoiAlign":
        feeds |= {"rois": inputs[1][:, 1:].copy(), "images": inputs[1][:, 0].astype(np.int64)}
    graph_type = helper.np_dtype_to_tensor_dtype(inputs[0].dtype)
    describe = helper.make_tensor_value_info
    graph = helper.make_graph(
        [helper.make_node(kind, list(feeds), outputs, **attributes)],
        "layer",
        [describe(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape) for name, array in feeds.items()],
        [describe(name, graph_type if name == "y" else TensorProto.INT64, None) for name in outputs],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    return model.SerializeToString(), feeds


def onnxruntime(work: Work, inputs: list[Any]) -> Contestant:
    from onnxruntime import InferenceSession

    model, feeds = _onnx_model(work, inputs)
    session = InferenceSession(model, providers=["CPUExecutionProvider"])
    binding, results = session.io_binding(), session.run(None, feeds)
    for name, array in feeds.items():
        binding.bind_cpu_input(name, array)
    for output, array in zip(session.get_outputs(), results, strict=True):
        binding.bind_output(output.name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
    return Contestant(lambda: session.run_with_iobinding(binding), lambda: results[0])


def openvino(work: Work, inputs: list[Any]) -> Contestant:
    import openvino as ov

    core, settings = ov.Core(), {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    if work.bins:
        source, feeds = ov.opset8.parameter(work.shape, np.float32), inputs
        model = ov.Model([ov.opset8.adaptive_avg_pool(source, np.array([work.bins] * 2))], [source])
    else:
        content, feeds = _onnx_model(work, inputs)
        model = core.read_model(content)
    request = core.compile_model(model, "CPU", settings).create_infer_request()

    def run() -> Any:
        return request.infer(feeds, share_inputs=True, share_outputs=True)[0]

    return Contestant(run, run)


def opencv(work: Work, inputs: list[Any]) -> Contestant:
    import cv2

    if work.kind == "ROIAlign" or not work.is_plain:
        raise NotImplementedError("it has no such layer")
    net = cv2.dnn.readNetFromCaffe(np.frombuffer(work.prototxt(), np.uint8))
    for name, array in zip(work.bottoms, inputs, strict=True):
        net.setInput(array, name)
    return Contestant(net.forward, net.forward)


def pytorch(work: Work, inputs: list[Any], device: str = "cuda") -> Contestant:
    import torch
    from torch.nn import functional

    x, *rois = (torch.from_numpy(array).to(device) for array in inputs)
    window, largest = (work.kernel, work.stride, work.pad), getattr(functional, f"max_pool{max(x.ndim - 2, 1)}d")
    ops = importlib.import_module("torchvision.ops") if rois else None
    run = {
        "MAX": lambda: largest(x, *window, work.dilation, ceil_mode=True, return_indices=work.mask),
        "AVE": lambda: functional.avg_pool2d(x, *window, ceil_mode=True),
        "whole AVE": lambda: functional.adaptive_avg_pool2d(x, work.bins) if work.bins else x.mean((2, 3), True),
        "Softmax": lambda: torch.softmax(x, 1),
        "ROI MAX": lambda: ops.roi_pool(x, rois[0], BINS, SCALE),
        "ROIAlign": lambda: ops.roi_align(x, rois[0], BINS, SCALE, SAMPLES),
    }["whole AVE" if work.is_pooling and not work.kernel else work.kind]
    run()
    wait = torch.cuda.synchronize if device == "cuda" else torch.cpu.synchronize
    return Contestant(run, lambda: (run()[0] if work.mask else run()).cpu().numpy(), wait)


CPU_PEERS = {"OpenCV": opencv, "OpenVINO": openvino, "ORT": onnxruntime, "PyTorch": partial(pytorch, device="cpu")}
GPU_PEERS = {"PyTorch": pytorch}
