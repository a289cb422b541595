"""The contestants of the CPU benchmark. Each runs in a process of its own, from host arrays to host arrays."""

import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

Inputs = dict[str, Any]
Forward = Callable[[Inputs], list[Any]]


@dataclass(frozen=True)
class Files:
    prototxt: Path
    weights: Path
    onnx: Path
    outputs: list[str]
    output_layers: list[str]


def _ocl4dnn(files: Files, device: str = "cpu", chained: bool = True) -> Forward:
    import ocl4dnn
    from ocl4dnn.engine import compiled
    from ocl4dnn.net import executor_of

    net = ocl4dnn.Net(files.prototxt, files.weights, device=device)
    executor_of(net).stream.is_eager = chained  # or a chain would be built meanwhile, on a peer's time
    compiled.PLAIN_CPU_LAUNCHES = sys.maxsize
    return lambda inputs: list(net.forward(files.outputs, **inputs).values())


def _opencv(files: Files) -> Forward:
    import cv2

    net = cv2.dnn.readNetFromCaffe(str(files.prototxt), str(files.weights))
    known = net.getLayerNames()  # it names some layers after their tops
    names = [layer if layer in known else blob for layer, blob in zip(files.output_layers, files.outputs, strict=True)]

    def forward(inputs: Inputs) -> list[Any]:
        for name, array in inputs.items():
            net.setInput(array, name)
        return list(net.forward(names))

    return forward


def _openvino(files: Files) -> Forward:
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    request = openvino.Core().compile_model(str(files.onnx), "CPU", settings).create_infer_request()
    return lambda inputs: list(request.infer(inputs, share_inputs=True, share_outputs=True).values())


def _onnxruntime(files: Files) -> Forward:
    import onnxruntime

    session = onnxruntime.InferenceSession(str(files.onnx), providers=["CPUExecutionProvider"])
    return lambda inputs: list(session.run(None, inputs))


CONTESTANTS: dict[str, Callable[[Files], Forward]] = {
    "ocl4dnn": _ocl4dnn,
    "Unchained": lambda files: _ocl4dnn(files, chained=False),
    "PoCL": lambda files: _ocl4dnn(files, "pocl"),
    "OpenCV": _opencv,
    "OpenVINO": _openvino,
    "ORT": _onnxruntime,
}
NEED_ONNX = ("OpenVINO", "ORT")


def serve(name: str, files: Files, feeds: list[Inputs], pipe: Connection) -> None:
    """Send the outputs for the last of `feeds`. Then, for each duration received, the times of passes over them all."""
    os.environ.update(CI="true", ORT_DISABLE_TELEMETRY="1")  # no telemetry
    try:
        forward = CONTESTANTS[name](files)
        pipe.send([forward(inputs) for inputs in feeds][-1])
    except Exception as error:
        pipe.send(f"{type(error).__name__}: {error}")
        return
    while seconds := pipe.recv():
        times: list[float] = []
        while sum(times) < seconds:
            start = time.perf_counter()
            for inputs in feeds:
                forward(inputs)
            times.append(time.perf_counter() - start)
        pipe.send(times)
