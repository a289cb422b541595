"""A net as an equal PyTorch function, with BatchNorm and Scale folded into the convolutions before them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import ocl4dnn

Place = Callable[[Any], torch.Tensor]
"""Puts an array on the device, in the type and layout of the run."""


@dataclass
class Node:
    kind: str
    param: Any
    params: list[Any]
    bottoms: list[str]
    top: str


def folded_nodes(net: ocl4dnn.Net) -> list[Node]:
    """BatchNorm and Scale join the convolution before them, or else become one node of a scale and a shift."""
    nodes: list[Node] = []
    for layer in (layer for layer in net.layers if layer.message.bottom):
        params, blobs = [blob.data.astype(np.float64) for blob in layer.blobs], layer.message
        if layer.type == "Convolution" and len(params) == 1:
            params.append(np.zeros(len(params[0])))
        if layer.type not in ("BatchNorm", "Scale"):
            nodes.append(Node(layer.type, layer.param, params, list(blobs.bottom), blobs.top[0]))
            continue
        scale, shift = _affine(layer, params)
        if not nodes or nodes[-1].kind not in ("Convolution", "Affine") or nodes[-1].top != blobs.bottom[0]:
            nodes.append(Node("Affine", None, [np.ones_like(scale), np.zeros_like(scale)], list(blobs.bottom), ""))
        weights, bias = nodes[-1].params
        nodes[-1].params = [(weights.T * scale).T, bias * scale + shift]
        nodes[-1].top = blobs.top[0]
    return nodes


def _affine(layer: Any, params: list[Any]) -> tuple[Any, Any]:
    if layer.type == "Scale":
        return params[0], params[1] if layer.param.bias_term else 0.0
    mean, variance = (values / params[2][0] for values in params[:2])
    scale = 1 / np.sqrt(variance + layer.param.eps)
    return scale, -mean * scale


def cudnn_fused(nodes: list[Node]) -> list[Node]:
    """A convolution takes in the ReLU after it, or the sum and the ReLU, as cuDNN can."""
    fused: list[Node] = []
    for node in nodes:
        kinds = [earlier.kind for earlier in fused[-2:]]
        if node.kind == "ReLU" and kinds[-1:] == ["Convolution"] and node.bottoms == [fused[-1].top]:
            fused[-1] = replace(fused[-1], kind="ConvolutionReLU", top=node.top)
        elif node.kind == "ReLU" and kinds == ["Convolution", "Eltwise"] and fused[-2].top in fused[-1].bottoms:
            others, last = fused.pop().bottoms, fused[-1]
            bottoms = last.bottoms + [name for name in others if name != last.top]
            fused[-1] = replace(last, kind="ConvolutionAddReLU", bottoms=bottoms, top=node.top)
        else:
            fused.append(node)
    return fused


def _operation(node: Node, place: Place) -> Callable[..., torch.Tensor]:
    param, params = node.param, list(map(place, node.params))
    if node.kind.startswith("Convolution"):
        steps = (param.stride or [1], param.pad or [0], param.dilation or [1])
        window = *([own[0]] * 2 for own in steps), param.group
        return {
            "Convolution": lambda x: functional.conv2d(x, *params, *window),
            "ConvolutionReLU": lambda x: torch.cudnn_convolution_relu(x, *params, *window),
            "ConvolutionAddReLU": lambda x, z: torch.cudnn_convolution_add_relu(
                x, params[0], z, 1.0, params[1], *window
            ),
        }[node.kind]
    # Plain values, since `torch.compile` cannot trace a protobuf message.
    values = {field.name: getattr(param, field.name) for field in param.DESCRIPTOR.fields} if param else {}
    param = SimpleNamespace(**{name: value for name, value in values.items() if isinstance(value, int | float)})
    shape = list(values["shape"].dim) if node.kind == "Reshape" else []
    operations: dict[str, Callable[..., torch.Tensor]] = {
        "Affine": lambda x: torch.addcmul(params[1][:, None, None], x, params[0][:, None, None]),
        "Concat": lambda *xs: torch.cat(xs, 1),
        "Dropout": lambda x: x,
        "Eltwise": torch.add,
        "InnerProduct": lambda x: functional.linear(x.flatten(1), *params),
        "LRN": lambda x: _normalise(x, param),
        "Pooling": lambda x: _pool(x, param),
        "ReLU": torch.relu_,
        "Reshape": lambda x: x.reshape([size or x.shape[axis] for axis, size in enumerate(shape)]),
        "Softmax": lambda x: torch.softmax(x, param.axis),
    }
    return operations[node.kind]


def _normalise(x: torch.Tensor, param: Any) -> torch.Tensor:
    """`local_response_norm` with alpha applied first, since its own squares overflow in half precision."""
    squares = (x * param.alpha**0.5).square_().unsqueeze(1)
    means = functional.avg_pool3d(squares, (param.local_size, 1, 1), 1, (param.local_size // 2, 0, 0))
    return x * means.squeeze(1).add_(param.k).pow_(-param.beta)


def _pool(x: torch.Tensor, param: Any) -> torch.Tensor:
    if param.pool == 0:
        return functional.max_pool2d(x, param.kernel_size, param.stride, param.pad, ceil_mode=param.ceil_mode)
    if param.global_pooling or x.shape[2:] == (param.kernel_size,) * 2:
        return functional.adaptive_avg_pool2d(x, 1)
    return functional.avg_pool2d(x, param.kernel_size, param.stride, param.pad, ceil_mode=param.ceil_mode)


def to_torch(net: ocl4dnn.Net, nodes: list[Node], place: Place) -> Callable[[torch.Tensor], torch.Tensor]:
    """For a classifier with one input. Several outputs come back side by side."""
    steps = [(_operation(node, place), node.bottoms, node.top) for node in nodes]
    source, outputs = net.inputs[0], list(net.outputs)

    def forward(x: torch.Tensor) -> torch.Tensor:
        blobs = {source: x}
        for operation, bottoms, top in steps:
            blobs[top] = operation(*[blobs[name] for name in bottoms])
        return torch.cat([blobs[name].flatten(1) for name in outputs], 1) if outputs[1:] else blobs[outputs[0]]

    return forward
