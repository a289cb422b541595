"""Short ways to write layers and nets in tests."""

from types import SimpleNamespace

import numpy as np
import pytest

import ocl4dnn
from ocl4dnn.layers import from_prototxt
from ocl4dnn.ops.constant import Given, filled
from ocl4dnn.ops.convolution import Convolution, universal
from ocl4dnn.ops.tensor import Tensor
from tests.harness import input_layer, make_net


def text_of(kind, settings="", bottoms=(), tops=("out",), name="subject"):
    blobs = [f'bottom: "{blob}"' for blob in bottoms] + [f'top: "{blob}"' for blob in tops]
    return f'layer {{ name: "{name}" type: "{kind}" {" ".join(blobs)} {settings} }}\n'


def layer_of(kind, settings="", tops=1):
    return from_prototxt(text_of(kind, settings, tops=[f"top{index}" for index in range(tops)]))


def net_of(kind, settings, shapes, tops=1, **options):
    """One layer that reads `in0`, `in1`... and writes `out0`, `out1`..."""
    names = [f"in{index}" for index in range(len(shapes))]
    inputs = "".join(input_layer(name, *shape) for name, shape in zip(names, shapes, strict=True))
    return make_net(inputs + text_of(kind, settings, names, [f"out{index}" for index in range(tops)]), **options)


def assert_refused(kind, settings, shapes, message, tops=1):
    with pytest.raises(ocl4dnn.Error, match=rf'layer "subject" \({kind}\): .*{message}'):
        net_of(kind, settings, shapes, tops).forward()


def whole_numbers(*shape, below, seed=0):
    return np.random.default_rng([seed, *shape]).integers(below, size=shape).astype(np.float32)


class _PlainConvolution(Convolution):
    """Offers only the universal kernel, which is one program and leaves spare channels poisoned."""

    def candidates(self, device):
        yield universal.candidate(self, device)


def _with_ops(layer, ops):
    return SimpleNamespace(ops=ops, top_shapes=layer.top_shapes, top_dtypes=layer.top_dtypes, ends_on_host=False)


def plain(layer):
    """For `sweep`: the layer without the tuned convolution kernels, which have tests of their own."""

    def ops(bottom, top):
        return [_PlainConvolution(**vars(op)) if isinstance(op, Convolution) else op for op in layer.ops(bottom, top)]

    return _with_ops(layer, ops)


def after_convolution(layer):
    """For `sweep`: the layer on a channels-last bottom, as it usually is in a net."""

    def ops(bottom, top):
        channels, middle = bottom[0].shape[1], Tensor.new(bottom[0].shape)
        identity = Given(np.eye(channels, dtype=np.float32).reshape(channels, channels, 1, 1))
        return [_PlainConvolution(bottom[0], middle, identity, filled((channels,), 0.0)), *layer.ops([middle], top)]

    return _with_ops(layer, ops)
