"""A net as an equal ONNX graph, for the peers that no longer read Caffe files."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

import ocl4dnn


class Unsupported(Exception):
    """The net has a layer without a plain ONNX counterpart."""


class _Builder:
    def __init__(self, net: ocl4dnn.Net) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.names = {name: name for name in net.inputs}
        self._net = net

    def add(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        output = f"node{len(self.nodes)}"
        names = [item if isinstance(item, str) else self._constant(item) for item in inputs]
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def _constant(self, values: Any) -> str:
        array = np.asarray(values)
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array.astype("f4" if array.dtype.kind == "f" else "i8"), name))
        return name

    def shape(self, name: str) -> tuple[int, ...]:
        return self._net.blobs[name].shape


def _pair(param: Any, short: str, long: str, default: int) -> list[int]:
    if short and param.HasField(f"{short}_h"):
        return [getattr(param, f"{short}_h"), getattr(param, f"{short}_w")]
    values = np.ravel(getattr(param, long)).tolist() or [default]
    return [values[0], values[-1]]


def _convolution(graph: _Builder, layer: Any, x: str) -> str:
    param = layer.param
    return graph.add(
        "ConvTranspose" if layer.type == "Deconvolution" else "Conv",
        x,
        *(blob.data for blob in layer.blobs),
        strides=_pair(param, "stride", "stride", 1),
        pads=_pair(param, "pad", "pad", 0) * 2,
        dilations=_pair(param, "", "dilation", 1),
        group=param.group,
    )


def _pooling(graph: _Builder, layer: Any, x: str) -> str:
    param, kind = layer.param, ("MaxPool", "AveragePool")[layer.param.pool]
    if param.global_pooling:
        return graph.add(f"Global{kind}", x)
    window, stride = _pair(param, "kernel", "kernel_size", 0), _pair(param, "stride", "stride", 1)
    pad = _pair(param, "pad", "pad", 0)
    sizes = zip(graph.shape(layer.message.bottom[0])[2:], graph.shape(layer.message.top[0])[2:], strict=True)
    after = [max((m - 1) * s + k - p - n, 0) for (n, m), s, k, p in zip(sizes, stride, window, pad, strict=True)]
    divisor = {"count_include_pad": int(any(pad))} if param.pool else {}
    return graph.add(kind, x, kernel_shape=window, strides=stride, pads=pad + after, **divisor)


def _batch_norm(graph: _Builder, layer: Any, x: str) -> str:
    mean, variance, factor = (blob.data.ravel() for blob in layer.blobs)
    scale = 1 / factor[0] if factor[0] else 0.0
    ones = np.ones_like(mean)
    return graph.add("BatchNormalization", x, ones, 0 * ones, mean * scale, variance * scale, epsilon=layer.param.eps)


def _per_channel(graph: _Builder, layer: Any, index: int) -> Any:
    return layer.blobs[index].data.reshape(-1, *[1] * (len(graph.shape(layer.message.bottom[0])) - 2))


def _scale(graph: _Builder, layer: Any, x: str, *others: str) -> str:
    if others:
        raise Unsupported("Scale with two bottoms")
    x = graph.add("Mul", x, _per_channel(graph, layer, 0))
    return graph.add("Add", x, _per_channel(graph, layer, 1)) if layer.param.bias_term else x


def _lrn(graph: _Builder, layer: Any, x: str) -> str:
    param = layer.param
    if param.norm_region:
        raise Unsupported("LRN within channels")
    return graph.add("LRN", x, size=param.local_size, alpha=param.alpha, beta=param.beta, bias=param.k)


def _crop(graph: _Builder, layer: Any, x: str, _: str) -> str:
    shape, axis = graph.shape(layer.message.top[0]), layer.param.axis
    starts = np.zeros(len(shape), int)
    starts[axis:] = list(layer.param.offset) or 0
    return graph.add("Slice", x, starts, starts + shape)


def _reshape(graph: _Builder, layer: Any, x: str) -> str:
    return graph.add("Reshape", x, graph.shape(layer.message.top[0]))


def _relu(graph: _Builder, layer: Any, x: str) -> str:
    slope = layer.param.negative_slope
    return graph.add("LeakyRelu", x, alpha=slope) if slope else graph.add("Relu", x)


_TYPES: dict[str, Callable[..., str]] = {
    "Axpy": lambda graph, layer, a, x, y: graph.add("Add", graph.add("Mul", x, a), y),
    "BatchNorm": _batch_norm,
    "Concat": lambda graph, layer, *xs: graph.add("Concat", *xs, axis=layer.param.axis),
    "Convolution": _convolution,
    "Crop": _crop,
    "Deconvolution": _convolution,
    "Dropout": lambda graph, layer, x: x,
    "ELU": lambda graph, layer, x: graph.add("Elu", x, alpha=layer.param.alpha),
    "Eltwise": lambda graph, layer, *xs: graph.add(
        ("Mul", "Add" if len(xs) == 2 else "Sum", "Max")[layer.param.operation], *xs
    ),
    "Flatten": _reshape,
    "InnerProduct": lambda graph, layer, x: graph.add(
        "Gemm", graph.add("Flatten", x), *(blob.data for blob in layer.blobs), transB=1
    ),
    "LRN": _lrn,
    "Permute": lambda graph, layer, x: graph.add("Transpose", x, perm=list(layer.param.order)),
    "Pooling": _pooling,
    "PReLU": lambda graph, layer, x: graph.add("PRelu", x, _per_channel(graph, layer, 0)),
    "ReLU": _relu,
    "Reshape": _reshape,
    "Scale": _scale,
    "Sigmoid": lambda graph, layer, x: graph.add("Sigmoid", x),
    "Softmax": lambda graph, layer, x: graph.add("Softmax", x, axis=layer.param.axis),
}


def to_onnx(net: ocl4dnn.Net, inputs: Mapping[str, Any], outputs: list[str]) -> Any:
    """The model, for the shapes of the net's last forward pass."""
    graph = _Builder(net)
    for layer in net.layers:
        bottoms, tops = layer.message.bottom, layer.message.top
        if bottoms and tops:
            if layer.type not in _TYPES:
                raise Unsupported(layer.type)
            graph.names[tops[0]] = _TYPES[layer.type](graph, layer, *(graph.names[name] for name in bottoms))

    def declare(name: str, shape: tuple[int, ...]) -> Any:
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

    sources = [declare(name, array.shape) for name, array in inputs.items()]
    results = [declare(graph.names[name], graph.shape(name)) for name in outputs]
    body = helper.make_graph(graph.nodes, "net", sources, results, graph.constants)
    return helper.make_model(body, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
