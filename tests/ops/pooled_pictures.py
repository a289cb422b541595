"""Nets of a picture's convolution and a pooling, with their reference."""

import numpy as np

from ocl4dnn.net import executor_of
from ocl4dnn.ops.convolution.joined import Joined
from tests.harness import assert_close, input_layer, make_net, random
from tests.layers import pooling_reference
from tests.ops.convolutions import reference

OVERLAPPING = {"kernel_size": 3, "stride": 2}
RELU = 'layer { name: "r" type: "ReLU" bottom: "p" top: "p" }'
# The channels and height of the picture; the outputs, window, stride and pad; the pooling; and what follows it.
FORMS = {
    "odd values": (3, 35, 40, (3, 3), (2, 2), (1, 1), OVERLAPPING, ""),
    "spare values": (3, 33, 70, (2, 3), (2, 1), (0, 2), OVERLAPPING | {"pad": 1}, RELU),
    "grey": (1, 15, 5, (1, 5), (1, 1), (0, 2), {"kernel_size": 2, "stride": 3, "round_mode": "FLOOR"}, ""),
    "residual network": (3, 55, 64, (7, 7), (2, 2), (3, 3), OVERLAPPING, ""),
}


class Pair:
    def __init__(self, device, precision, channels, height, outputs, window, stride, pad, pool, after, **options):
        self.shape, self._geometry, self._pool = (
            (2, channels, height, 53),
            (stride, pad, (1, 1)),
            {"pool": "MAX"} | pool,
        )
        sides = zip(("kernel", "stride", "pad"), (window, stride, pad), strict=True)
        settings = " ".join(f"{name}_h: {y} {name}_w: {x}" for name, (y, x) in sides)
        text = input_layer("data", *self.shape) + 'layer { name: "c" type: "Convolution" bottom: "data" top: "c"'
        text += f" convolution_param {{ num_output: {outputs} {settings} }} }}"
        text += 'layer { name: "slopes" type: "PReLU" bottom: "c" top: "c" }'
        settings = " ".join(
            f"{key}_h: {value[0]} {key}_w: {value[1]}" if isinstance(value, list) else f"{key}: {value}"
            for key, value in pool.items()
        )
        text += f'layer {{ name: "p" type: "Pooling" bottom: "c" top: "p" pooling_param {{ {settings} }} }}{after}'
        self.net = make_net(f"force_backward: true {text}", device=device, precision=precision, strict=False, **options)
        self._joined = "mma_picture" if device.capabilities.is_gpu else "cpu_pooled"
        self._least = 0 if after else -1e9
        for seed, blob in enumerate([*self.net.params["c"], *self.net.params["slopes"]]):
            blob.data[...] = random(*blob.shape, seed=seed)

    def convolved(self, x):
        y = reference(x, *(blob.data for blob in self.net.params["c"]), *self._geometry, 1, False)
        return np.where(y < 0, y * self.net.params["slopes"][0].data[:, None, None], y)

    def pooled(self, x):
        (y,) = pooling_reference.by_options(np.nan_to_num(self.convolved(x), nan=-1e9), self._pool)
        return np.maximum(y, self._least)

    @property
    def is_joined(self):
        return self._joined in [bound.candidate for bound in executor_of(self.net).last_ops()]


def joined_op(pair):
    pair.net.forward()
    (op,) = (bound.op for bound in executor_of(pair.net).last_ops() if isinstance(bound.op, Joined))
    return op


def check_backward_loop(device, precision, tolerance):
    """The joined kernel stores no convolution's result, which the gradient needs."""
    joined, apart = (Pair(device, precision, *FORMS["odd values"], optimize=optimize) for optimize in (True, False))
    for seed in range(3):
        x = random(*joined.shape, seed=seed)
        seeds = random(*apart.net.forward(data=x)["p"].shape)
        joined.net.forward(data=x)
        assert joined.is_joined
        assert_close(joined.net.backward(p=seeds)["data"], apart.net.backward(p=seeds)["data"], tolerance)
