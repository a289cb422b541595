"""A net as an equal PyTorch function, with BatchNorm and Scale folded into the convolutions before them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import ocl4dnn

Place = Callable[[Any], torch.Tensor]
"""Puts an array on the device, in the type and layout of the run."""


@dataclass
class Node:
    layer: Any
    params: list[Any]


def folded_nodes(net: ocl4dnn.Net) -> list[Node]:
    nodes: list[Node] = []
    for layer in net.layers:
        params = [blob.data.astype(np.float64) for blob in layer.blobs]
        if layer.type == "Convolution" and len(params) == 1:
            params.append(np.zeros(len(params[0])))
        if layer.type in ("BatchNorm", "Scale"):
            _fold(nodes[-1], layer, params)
        elif layer.message.bottom:
            nodes.append(Node(layer, params))
    return nodes


def _fold(node: Node, layer: Any, params: list[Any]) -> None:
    if node.layer.type != "Convolution":
        raise ValueError(f"{layer.name} follows no convolution")
    if layer.type == "BatchNorm":
        mean, variance = (values / params[2][0] for values in params[:2])
        scale = 1 / np.sqrt(variance + layer.param.eps)
        shift = -mean * scale
    else:
        scale, shift = params[0], params[1] if layer.param.bias_term else 0.0
    weights, bias = node.params
    node.params = [weights * scale[:, None, None, None], bias * scale + shift]


def _operation(node: Node, place: Place) -> Callable[..., torch.Tensor]:
    kind, param, params = node.layer.type, node.layer.param, list(map(place, node.params))
    if kind == "Convolution":
        geometry = (param.stride or [1])[0], (param.pad or [0])[0], (param.dilation or [1])[0], param.group
        return lambda x: functional.conv2d(x, params[0], params[1], *geometry)
    if kind == "Pooling":
        return lambda x: _pool(x, param)
    operations: dict[str, Callable[..., torch.Tensor]] = {
        "Concat": lambda *xs: torch.cat(xs, param.axis),
        "Dropout": lambda x: x,
        "Eltwise": torch.add,
        "InnerProduct": lambda x: functional.linear(x.flatten(1), *params),
        "LRN": lambda x: _normalise(x, param),
        "ReLU": torch.relu_,
        "Softmax": lambda x: torch.softmax(x, param.axis),
    }
    return operations[kind]


def _normalise(x: torch.Tensor, param: Any) -> torch.Tensor:
    """`local_response_norm` with alpha applied first, since its own squares overflow in half precision."""
    squares = (x * param.alpha**0.5).square_().unsqueeze(1)
    means = functional.avg_pool3d(squares, (param.local_size, 1, 1), 1, (param.local_size // 2, 0, 0))
    return x * means.squeeze(1).add_(param.k).pow_(-param.beta)


def _pool(x: torch.Tensor, param: Any) -> torch.Tensor:
    if param.pool == param.MAX:
        return functional.max_pool2d(x, param.kernel_size, param.stride, param.pad, ceil_mode=True)
    if param.global_pooling or x.shape[2:] == (param.kernel_size,) * 2:
        return functional.adaptive_avg_pool2d(x, 1)
    return functional.avg_pool2d(x, param.kernel_size, param.stride, param.pad, ceil_mode=True)


def to_torch(net: ocl4dnn.Net, nodes: list[Node], place: Place) -> Callable[[torch.Tensor], torch.Tensor]:
    """For a classifier with one input and one output."""
    unfolded: dict[str, str] = {}  # the convolution's top, for that of a folded layer
    for layer in net.layers:
        if layer.type in ("BatchNorm", "Scale"):
            unfolded[layer.message.top[0]] = unfolded.get(layer.message.bottom[0], layer.message.bottom[0])
    steps = []
    for node in nodes:
        bottoms, tops = (
            [unfolded.get(x, x) for x in names] for names in (node.layer.message.bottom, node.layer.message.top)
        )
        steps.append((_operation(node, place), bottoms, tops))

    def forward(x: torch.Tensor) -> torch.Tensor:
        blobs = {net.inputs[0]: x}
        for operation, bottoms, (top,) in steps:
            blobs[top] = operation(*(blobs[name] for name in bottoms))
        return blobs[net.outputs[0]]

    return forward
