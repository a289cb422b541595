"""Trains shapes.prototxt, and writes shapes.caffemodel, shapes.labels and star.png beside it.

The library only runs forward, so the net is restated here in NumPy with its gradients. Blobs are NHWC until they are
saved. Each layer's `backward` takes the gradient of its output, and returns that of its input.
"""

from pathlib import Path

import numpy as np
from draw_shapes import CLASSES, data_set, draw
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ocl4dnn.model import write_weights

Array = NDArray[np.float32]
Pictures = NDArray[np.uint8]
Labels = NDArray[np.intp]

FOLDER = Path(__file__).parent
TRAINING_SEED, HELD_OUT_SEED, SAMPLE_SEED = 0, 1, 4
TRAINING_PICTURES, HELD_OUT_PICTURES = 18_000, 6_000
STEPS, BATCH, PEAK_RATE = 3_000, 32, 3e-3
MEAN, SCALE = 127.5, 1 / 64


class Parameter:
    """An array that learns by Adam."""

    def __init__(self, value: Array) -> None:
        self.value = value
        self.gradient, self.momentum, self.energy = (np.zeros_like(value) for _ in range(3))

    def update(self, rate: float) -> None:
        self.momentum += 0.1 * (self.gradient - self.momentum)
        self.energy += 0.01 * (self.gradient**2 - self.energy)
        self.value -= rate * self.momentum / (np.sqrt(self.energy) + 1e-8)


class Convolution:
    """Stride 1 and no padding. On a 1x1 plane with a kernel of 1, it is an inner product."""

    def __init__(self, inputs: int, outputs: int, kernel: int, rng: np.random.Generator) -> None:
        spread = (kernel * kernel * inputs) ** -0.5
        self.kernel = kernel
        self.weight = Parameter(rng.normal(0, spread, (kernel, kernel, inputs, outputs)).astype(np.float32))
        self.bias = Parameter(np.zeros(outputs, np.float32))

    def forward(self, x: Array) -> Array:
        windows = sliding_window_view(x, (1, self.kernel, self.kernel, x.shape[3]))
        self.input_shape = x.shape
        self.patches = windows.reshape(*windows.shape[:3], self.kernel, self.kernel, -1)
        return np.tensordot(self.patches, self.weight.value, 3) + self.bias.value

    def find_gradients(self, gradient: Array) -> None:
        rows = gradient.reshape(-1, gradient.shape[3])
        self.weight.gradient = (self.patches.reshape(len(rows), -1).T @ rows).reshape(self.weight.value.shape)
        self.bias.gradient = rows.sum(axis=0)

    def backward(self, gradient: Array) -> Array:
        self.find_gradients(gradient)
        _, height, width, _ = gradient.shape
        result = np.zeros(self.input_shape, np.float32)
        for y, x in np.ndindex(self.kernel, self.kernel):
            result[:, y : y + height, x : x + width] += np.tensordot(gradient, self.weight.value[y, x].T, 1)
        return result

    def caffe_blobs(self) -> list[Array]:
        return [self.weight.value.transpose(3, 2, 0, 1), self.bias.value]


class ReluMaxPool:
    """ReLU, then MAX pooling over windows that tile the plane."""

    def __init__(self, kernel: int) -> None:
        self.kernel = kernel

    def forward(self, x: Array) -> Array:
        count, height, width, channels = self.input_shape = x.shape
        self.tiles = x.reshape(count, height // self.kernel, self.kernel, width // self.kernel, self.kernel, channels)
        peaks: Array = self.tiles.max(axis=2).max(axis=3, initial=0)
        self.peaks = peaks[:, :, None, :, None]
        return peaks

    def backward(self, gradient: Array) -> Array:
        result: Array = (self.tiles == self.peaks) * gradient.reshape(self.peaks.shape)
        return result.reshape(self.input_shape)


class Classifier:
    """shapes.prototxt, up to the scores."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.conv1 = Convolution(3, 16, 5, rng)
        self.conv2 = Convolution(16, 32, 3, rng)
        self.conv3 = Convolution(32, 96, 3, rng)
        self.scores = Convolution(96, len(CLASSES), 1, rng)
        self.later_layers = (ReluMaxPool(2), self.conv2, ReluMaxPool(2), self.conv3, ReluMaxPool(4), self.scores)

    def forward(self, pictures: Pictures) -> Array:
        x = self.conv1.forward((pictures.astype(np.float32) - MEAN) * SCALE)
        for layer in self.later_layers:
            x = layer.forward(x)
        return x.squeeze((1, 2))

    def learn(self, pictures: Pictures, labels: Labels, rate: float) -> None:
        """One step down the gradient of the softmax loss."""
        scores = self.forward(pictures)
        gradient = np.exp(scores - scores.max(axis=1, keepdims=True))
        gradient /= gradient.sum(axis=1, keepdims=True)
        gradient[np.arange(len(labels)), labels] -= 1
        gradient = gradient[:, None, None, :] / len(labels)
        for layer in reversed(self.later_layers):
            gradient = layer.backward(gradient)
        self.conv1.find_gradients(gradient)
        for layer in (self.conv1, self.conv2, self.conv3, self.scores):
            layer.weight.update(rate)
            layer.bias.update(rate)

    def save(self, path: Path) -> None:
        # Folding in the mean is exact because conv1 has no padding.
        weight, bias = self.conv1.caffe_blobs()
        on_raw_pixels = [weight * SCALE, bias - MEAN * SCALE * weight.sum(axis=(1, 2, 3))]
        weight, bias = self.scores.caffe_blobs()
        layers = [
            ("conv1", "Convolution", ["data"], ["conv1"], on_raw_pixels),
            ("conv2", "Convolution", ["pool1"], ["conv2"], self.conv2.caffe_blobs()),
            ("conv3", "Convolution", ["pool2"], ["conv3"], self.conv3.caffe_blobs()),
            ("scores", "InnerProduct", ["pool3"], ["scores"], [weight.squeeze((2, 3)), bias]),
        ]
        write_weights(path, "shapes", layers)


def augment(pictures: Pictures, rng: np.random.Generator) -> Pictures:
    """Turns and recolours a batch, which changes no label."""
    turned = np.rot90(pictures, int(rng.integers(4)), axes=(1, 2))
    inverted_channels = rng.choice(np.array([0, 255], np.uint8), 3)
    return np.ascontiguousarray(turned[..., rng.permutation(3)] ^ inverted_channels)


def train(rng: np.random.Generator) -> Classifier:
    pictures, labels = data_set(TRAINING_PICTURES, rng)
    net = Classifier(rng)
    for rate in np.interp(range(STEPS), [0, STEPS / 10, STEPS], [0, PEAK_RATE, 0]).tolist():
        batch = rng.integers(len(labels), size=BATCH)
        net.learn(augment(pictures[batch], rng), labels[batch], rate)
    return net


def count_correct(net: Classifier, pictures: Pictures, labels: Labels) -> int:
    scores = np.concatenate([net.forward(pictures[start : start + BATCH]) for start in range(0, len(labels), BATCH)])
    return int((scores.argmax(axis=1) == labels).sum())


def main() -> None:
    net = train(np.random.default_rng(TRAINING_SEED))
    correct = count_correct(net, *data_set(HELD_OUT_PICTURES, np.random.default_rng(HELD_OUT_SEED)))
    print(f"held-out accuracy: {correct / HELD_OUT_PICTURES:.2%} ({correct} of {HELD_OUT_PICTURES})")
    net.save(FOLDER / "shapes.caffemodel")
    (FOLDER / "shapes.labels").write_text("\n".join(CLASSES) + "\n", encoding="utf-8")
    draw("star", 128, np.random.default_rng(SAMPLE_SEED)).save(FOLDER / "star.png")


if __name__ == "__main__":
    main()
