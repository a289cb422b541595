"""Ways to run a layer on channels-last memory."""

from dataclasses import replace

import numpy as np
from google.protobuf import text_format

from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.tensor import Tensor
from ocl4dnn.runtime.discovery import open_device
from ocl4dnn.tuning.sweep import sweep_ops
from tests.harness import assert_close, input_layer, make_net


def sweep_channels_last(layer, x, want, dtype, tolerance):
    """Every candidate of a layer that is one `Following` op."""
    bottom, top = Tensor.new(x.shape), Tensor.new(layer.top_shapes([x.shape])[0])
    (op,) = layer.ops([bottom], [top])
    source, target = (Tensor.new_channels_last(tensor.shape, 16, dtype) for tensor in (bottom, top))
    ops = [Pointwise(bottom, source), replace(op, source=source, target=target), Pointwise(target, top)]
    for label, (got,) in sweep_ops(ops, {bottom: x}, [top], open_device()):
        assert_close(got, want, tolerance, label)


def after_convolution(layer, x):
    """The top of a layer in a net, behind a convolution that changes nothing."""
    net = make_net(
        f"""{input_layer("x", *x.shape)}
        layer {{ name: "same" type: "Convolution" bottom: "x" top: "same"
                 convolution_param {{ num_output: {x.shape[1]} kernel_size: 1 bias_term: false }} }}
        layer {{ bottom: "same" top: "out" {text_format.MessageToString(layer.message)} }}"""
    )
    net.params["same"][0].data[..., 0, 0] = np.eye(x.shape[1])
    return net.forward(x=x)["out"]
