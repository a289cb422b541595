"""Random nets of the layers that the planner rearranges, each with its blobs computed in float64."""

import numpy as np

from tests.harness import input_layer
from tests.ops.convolutions import reference


class RandomNet:
    def __init__(self, seed, length=14):
        self.rng = np.random.default_rng(seed)
        shape = (int(self.rng.choice([1, 2])), int(self.rng.choice([3, 16, 20])), 6, int(self.rng.choice([1, 4, 6])))
        self.input = self.rng.uniform(-1, 1, shape).astype(np.float32)
        self.text = input_layer("data", *shape)
        self.blobs = {"data": self.input.astype(np.float64)}
        self.params = {}
        self.count = 0
        moves = [self.convolve] * 3 + [self.concat] * 2 + [self.add, self.relu, self.scale, self.slice, self.pool]
        moves += [self.split, self.reshape, self.permute, self.inner_product]
        for _ in range(length):
            names = list(self.blobs)[-4:]
            self.pick(moves)(self.pick(names))

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def layer(self, kind, bottoms, tops, param="", weights=(), in_place=False):
        self.count += 1
        name = f"{kind}{self.count}"
        names = bottoms[:1] if in_place else [f"{name}_{index}" for index in range(len(tops))]
        wires = " ".join([*(f'bottom: "{b}"' for b in bottoms), *(f'top: "{t}"' for t in names)])
        self.text += f'layer {{ name: "{name}" type: "{kind}" {wires} {param} }}\n'
        if in_place:  # the blobs that share its memory are views of it
            self.blobs[names[0]][...] = tops[0]
        else:
            shares = kind in ("Split", "Reshape")
            self.blobs.update(zip(names, tops if shares else [top.copy() for top in tops], strict=True))
        self.params[name] = weights

    def draw(self, *shape):
        return (self.rng.uniform(-1, 1, shape) * (3 / np.prod(shape[1:])) ** 0.5).astype(np.float32)

    def convolve(self, name):
        x, outputs = self.blobs[name], self.pick([16, 16, 10])
        if x.ndim == 4:
            weights, bias = self.draw(outputs, x.shape[1], 1, 1), self.draw(outputs)
            y = reference(x, weights, bias, (1, 1), (0, 0), (1, 1), 1, False)
            param = f"convolution_param {{ num_output: {outputs} kernel_size: 1 }}"
            self.layer("Convolution", [name], [y], param, [weights, bias])

    def inner_product(self, name):
        x = self.blobs[name].reshape(len(self.blobs[name]), -1)
        weights, bias = self.draw(16, x.shape[1]), self.draw(16)
        self.layer(
            "InnerProduct", [name], [x @ weights.T + bias], "inner_product_param { num_output: 16 }", [weights, bias]
        )

    def relu(self, name):
        self.layer("ReLU", [name], [np.maximum(self.blobs[name], 0)], in_place=name != "data" and self.pick([0, 1]))

    def scale(self, name):
        x = self.blobs[name]
        scale, bias = self.draw(x.shape[1]), self.draw(x.shape[1])
        y = np.moveaxis(np.moveaxis(x, 1, -1) * scale + bias, -1, 1)
        self.layer(
            "Scale", [name], [y], "scale_param { bias_term: true }", [scale, bias], name != "data" and self.pick([0, 1])
        )

    def add(self, name):
        other = self.pick([key for key, x in self.blobs.items() if x.shape == self.blobs[name].shape])
        self.layer("Eltwise", [other, name], [self.blobs[other] + self.blobs[name]])

    def concat(self, name):
        x = self.blobs[name]
        axis = self.pick([1, 1, 1, 0, x.ndim - 1])
        fitting = [
            k
            for k, y in self.blobs.items()
            if y.ndim == x.ndim and np.delete(np.subtract(y.shape, x.shape), axis).any() == 0
        ]
        names = [self.pick(fitting), name]
        self.layer(
            "Concat", names, [np.concatenate([self.blobs[n] for n in names], axis)], f"concat_param {{ axis: {axis} }}"
        )

    def slice(self, name):
        x = self.blobs[name]
        axis = self.pick([1, 1, x.ndim - 1])
        if x.shape[axis] > 1:
            point = 16 if x.shape[axis] > 16 else x.shape[axis] // 2
            self.layer(
                "Slice", [name], np.split(x, [point], axis), f"slice_param {{ axis: {axis} slice_point: {point} }}"
            )

    def split(self, name):
        self.layer("Split", [name], [self.blobs[name]] * 2)

    def pool(self, name):
        x = self.blobs[name]
        if x.ndim == 4:
            y = x.max(axis=(2, 3), keepdims=True)
            self.layer("Pooling", [name], [y], "pooling_param { global_pooling: true }")

    def reshape(self, name):
        x = self.blobs[name]
        shape = self.pick([(len(x), -1), (len(x), x.shape[1], 1, -1), (1, -1, 1, x.shape[-1])])
        dims = " ".join(f"dim: {size}" for size in shape)
        self.layer("Reshape", [name], [x.reshape(shape)], f"reshape_param {{ shape {{ {dims} }} }}")

    def permute(self, name):
        if self.blobs[name].ndim == 4:
            order = self.pick([[0, 2, 3, 1], [0, 3, 1, 2], [0, 1, 3, 2]])
            self.layer("Permute", [name], [self.blobs[name].transpose(order)], f"permute_param {{ order: {order} }}")
