"""Runs a layer on channels-last memory, as it runs between two convolutions."""

import numpy as np

from ocl4dnn.engine.sweep import sweep_ops
from ocl4dnn.ops.constant import Given, filled
from ocl4dnn.ops.convolution import Convolution
from ocl4dnn.ops.tensor import Tensor
from ocl4dnn.runtime.discovery import open_device
from tests.harness import assert_close


def sweep_channels_last(layer, x, want, tolerance=1e-5, precision="fp32"):
    channels = x.shape[1]
    identity = Given(np.eye(channels, dtype=np.float32)[..., None, None])
    source, bottom, top = Tensor.new(x.shape), Tensor.new(x.shape), Tensor.new(layer.top_shapes([x.shape])[0])
    ops = [Convolution(source, bottom, identity, filled((channels,), 0.0)), *layer.ops([bottom], [top])]
    for label, (got,) in sweep_ops(ops, {source: x}, [top], open_device(), precision=precision):
        assert_close(got, want, tolerance, label)
