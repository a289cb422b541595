import os

import numpy as np
import pytest

from ocl4dnn.export.model import to_onnx
from ocl4dnn.net import executor_of

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
onnx, onnxruntime = (pytest.importorskip(name, reason="needs the onnx extra") for name in ("onnx", "onnxruntime"))


def exported(net, blobs=(), **options):
    model = to_onnx(executor_of(net).graph, {name: net.blobs[name].shape for name in net.inputs}, blobs, **options)
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {""}
    return model


def run(model, inputs):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    results = session.run(None, {name: np.asarray(array, np.float32) for name, array in inputs.items()})
    return {item.name: array for item, array in zip(session.get_outputs(), results, strict=True)}


def input_axes(model):
    return [axis.dim_param or axis.dim_value for axis in model.graph.input[0].type.tensor_type.shape.dim]
