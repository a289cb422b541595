"""A small net and a caffemodel encoder that owes nothing to the code under test."""

import numpy as np

from ocl4dnn.model import read_net

NET = """name: "small"
layer {
  name: "data"
  type: "Input"
  top: "data"
  input_param { shape { dim: 1 dim: 3 dim: 8 dim: 8 } }
}
layer {
  name: "conv"
  type: "Convolution"
  bottom: "data"
  top: "conv"
  param { lr_mult: 0.25 }
  param { lr_mult: 2 }
  convolution_param {
    num_output: 4
    kernel_size: 3
    bias_term: true
  }
}
layer {
  name: "pool"
  type: "Pooling"
  bottom: "conv"
  top: "pool"
  pooling_param {
    pool: AVE
    kernel_size: 2
    stride: 2
  }
}
"""


def edited(old, new):
    assert old in NET
    return NET.replace(old, new)


def messages(text, **state):
    """The message of each layer that is kept."""
    return [layer.message() for layer in read_net(text.encode() if isinstance(text, str) else text, **state).layers]


def varint(value):
    value %= 1 << 64
    return bytes([value]) if value < 128 else bytes([value % 128 + 128]) + varint(value // 128)


def field(number, value):
    """One encoded field: a varint for an int, and a run of bytes otherwise."""
    if isinstance(value, int):
        return varint(number * 8) + varint(value)
    data = value.encode() if isinstance(value, str) else value.tobytes() if isinstance(value, np.ndarray) else value
    return varint(number * 8 + 2) + varint(len(data)) + data


def shape(*dims):
    return field(7, field(1, b"".join(map(varint, dims))))


def legacy_shape(*dims):
    return b"".join(field(number, dim) for number, dim in enumerate(dims, 1))


def blob(array):
    return shape(*array.shape) + field(5, array.astype("<f4"))


def layer(name, *blobs, extra=b""):
    return field(100, field(1, name) + extra + b"".join(field(7, encoded) for encoded in blobs))
