"""Tiny pieces of work that between them reach every kernel. Sizes are odd, so that edges and tails are reached too."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from unittest import mock

import numpy as np

from ocl4dnn.engine.lowering import Lowered
from ocl4dnn.gradients.derivation import Derivation
from ocl4dnn.layers import from_prototxt
from ocl4dnn.ops.base import Candidate
from ocl4dnn.ops.convolution import gpu
from ocl4dnn.ops.tensor import Tensor
from ocl4dnn.pictures.converter import Conversion, per_channel, picture_op
from ocl4dnn.plugins import launch
from tests.harness import random, set_params


@dataclass(frozen=True)
class Sample:
    layers: tuple[str, ...]
    """In sequence. The first reads the bottoms, and each later one the top before it."""
    bottoms: tuple
    """Shapes to fill at random, or arrays."""
    precision: str = "fp32"
    hardware: tuple[str, ...] = ("gpu", "avx512")
    layout: str = "NCHW"
    """Of a pooling layer."""
    unlock: Callable = contextlib.nullcontext
    """Gives a context in which candidates are offered that so little work would not get."""
    backward: bool = False
    """The result is the gradient of the first bottom."""
    chained: bool = False
    """It also runs as a chain, in one work-group, since the simulator knows no order between groups."""

    def lowered(self):
        """The ops, the values of their inputs, and their results."""
        arrays = [
            random(*item, seed=seed) if isinstance(item, tuple) else item for seed, item in enumerate(self.bottoms)
        ]
        inputs = {Tensor.new(array.shape, array.dtype.name): array for array in arrays}
        ops, tensors, derivation = [], list(inputs), Derivation()
        for text in self.layers:
            layer = from_prototxt(f"layer {{ {text} }}")
            layer.layout = self.layout
            set_params(layer, tensors)
            shapes = layer.top_shapes([tensor.shape for tensor in tensors])
            top = list(map(Tensor.new, shapes, layer.top_dtypes([tensor.dtype for tensor in tensors])))
            ops += (own := layer.ops(tensors, top))
            derivation.add(layer, Lowered(tensors, top, own))
            tensors = [] if layer.ends_on_host else top
        if self.backward:
            first, result = next(iter(inputs)), Tensor.new(arrays[0].shape)
            derivation.tape.add(tensors[0], seed := Tensor.new(tensors[0].shape))
            derivation.differentiate()
            return derivation.ops([(first, result)]), inputs | {seed: random(*seed.shape)}, [result]
        return ops, inputs, tensors


class Pictures(Sample):
    """Two pictures of bytes are resized."""

    def lowered(self):
        (shape,) = self.bottoms
        source, target = Tensor.new(shape, "uint8"), Tensor.new((2, shape[3], 3, 19))
        factors = per_channel([1.0] * shape[3])
        op = picture_op(source, target, Conversion((3, 19), False, True, factors, factors))
        return [op], {source: random(*shape, low=0, high=255, dtype=np.uint8)}, [target]


@dataclass(frozen=True)
class Kernel(Sample):
    """The body of a plugin's kernel, which 8 work-items of one group run."""

    def lowered(self):
        source, target = Tensor.new((32,)), Tensor.new((8,))
        text = (
            "kernel void k(global const float *x, global float *y, local float *near) { int i = get_local_id(0); %s }"
        )
        op = launch(text % self.layers, "k", reads=[source], writes=[target], group=8, local_floats=8)
        return [op], {source: random(32)}, [target]


def every_tile():
    """Each tile alone, and each way of cutting or transforming with the cheapest tile."""

    def candidates(op, device):
        kinds = {}
        for offer in sorted(gpu.all_offers(op, device), key=lambda offer: offer.cost):
            is_variant = "_cuts" in offer.name or "winograd" in offer.name
            kinds.setdefault((offer.name.split("_")[0], "_cuts" in offer.name) if is_variant else offer.name, offer)
        return (Candidate(offer.name, offer.launches) for offer in kinds.values())

    return mock.patch.object(gpu, "candidates", candidates)


def sideways():
    return mock.patch("ocl4dnn.ops.softmax.gpu._LEAST_SIDEWAYS_SIZE", 0)


def by_columns():
    return mock.patch("ocl4dnn.ops.pool.gpu._BUSY_COLUMNS", 0)


def in_rows():
    return mock.patch("ocl4dnn.ops.pointwise._LEAST_IN_ROWS", 0)


def layer(kind, field="", settings="", tops=1):
    names = " ".join(f'top: "top{index}"' for index in range(tops))
    return f'type: "{kind}" {names} ' + (f"{field}_param {{ {settings} }}" if field else "")


def sample(layers, *bottoms, **options):
    return Sample((layers,) if isinstance(layers, str) else tuple(layers), bottoms, **options)


def convolution(settings, kind="Convolution"):
    return layer(kind, "convolution", settings)


def depthwise(channels, settings=""):
    return convolution(f"num_output: {channels} group: {channels} kernel_size: 3 pad: 1 {settings}")


def pool(settings, tops=1):
    return layer("Pooling", "pooling", settings, tops)


def whole(limit, *shape):
    return np.floor(random(*shape, low=0, high=limit))


def permute(*order):
    return layer("Permute", "permute", " ".join(f"order: {axis}" for axis in order))


RELU = layer("ReLU")
GPU = ("gpu",)
WIDEN = convolution("num_output: 20 kernel_size: 1")  # what follows it is channels-last
ROIS = np.float32([[0, 0, 0, 8, 6], [1, -3, 2, 20, 20], [1, 4, 4, 4, 4], [0, 30, 30, 40, 40], [0, 5, 5, 1, 1]])
SIZE = "pooled_h: 2 pooled_w: 3"
CORNERS = np.sort(random(37, 2, 2, low=0), axis=1).reshape(-1)
PRIORS = np.stack([CORNERS, np.full_like(CORNERS, 0.1)])[None]
OVERLAPPING = "kernel_size: 3 stride: 2 pad: 1"

CONVOLUTIONS = {
    "first": sample([convolution("num_output: 5 kernel_size: 3 stride: 2 pad: 1"), RELU], (1, 3, 7, 9)),
    "pooled": sample([convolution("num_output: 17 kernel_size: 2"), pool(OVERLAPPING)], (2, 1, 7, 5)),
    "3x3": sample(convolution("num_output: 17 kernel_size: 3 pad: 1"), (1, 17, 3, 5)),
    "5x5": sample(convolution("num_output: 16 kernel_size: 5 pad: 2"), (1, 16, 2, 3), hardware=GPU),
    "tiles": sample(
        [convolution("num_output: 17 kernel_size: 3 pad: 1"), RELU], (1, 30, 1, 3), unlock=every_tile, hardware=GPU
    ),
    "1x1": sample(
        [convolution("num_output: 9 kernel_size: 1"), layer("PReLU")], (2, 6, 3, 3), hardware=("gpu", "avx2")
    ),
    "after a ReLU": sample([RELU, convolution("num_output: 66 kernel_size: 2 pad: 1")], (1, 35, 1, 2)),
    "groups": sample(convolution("num_output: 6 group: 2 kernel_size: 2 dilation: 2 stride: 2"), (1, 6, 6, 5)),
    "depthwise": sample(depthwise(18), (1, 18, 4, 5)),
    "expanded": sample([WIDEN, RELU, depthwise(20, "stride: 2")], (2, 5, 3, 2), hardware=("avx2",)),
    "expanded and narrowed": sample([WIDEN, depthwise(20), convolution("num_output: 5 kernel_size: 1")], (1, 5, 2, 9)),
    "half": sample(convolution("num_output: 9 kernel_size: 3 pad: 1"), (1, 9, 3, 3), precision="fp16", hardware=GPU),
    "transposed": sample(convolution("num_output: 5 kernel_size: 4 stride: 2 pad: 1", "Deconvolution"), (1, 5, 2, 3)),
    "prologue": sample([WIDEN, pool("kernel_size: 1"), layer("Scale"), RELU, WIDEN], (1, 4, 2, 3), hardware=GPU),
    "chain": sample(
        [WIDEN, layer("LRN"), pool("global_pooling: true"), layer("Softmax")], (1, 5, 2, 3), hardware=GPU, chained=True
    ),
    "product": sample(layer("InnerProduct", "inner_product", "num_output: 7"), (3, 37)),
}
POOLS = {
    "mask": sample(pool(OVERLAPPING, tops=2), (1, 2, 7, 37)),
    "aligned": sample(pool("kernel_size: 2 stride: 2"), (1, 2, 6, 16)),
    "small planes": sample(pool("pool: AVE kernel_size: 3 pad: 1"), (2, 9, 5, 5)),
    "large": sample(pool("pool: AVE kernel_size: 9 stride: 5 pad: 2"), (1, 3, 12, 13)),
    "global": sample(pool("pool: AVE global_pooling: true"), (2, 3, 7, 7)),
    "channels-last": sample(pool(OVERLAPPING), (1, 5, 6, 19), layout="NHWC"),
    "channels-last, global": sample(pool("global_pooling: true"), (2, 7, 7, 19), layout="NHWC"),
    "after a convolution": sample([WIDEN, pool("pool: AVE kernel_size: 3 pad: 1")], (1, 4, 3, 5)),
    "volume": sample(pool(OVERLAPPING + " dilation: 2 mask_dtype: INT64", tops=2), (1, 2, 3, 4, 8)),
    "volume, channels-last": sample(pool("pool: AVE kernel_size: 2 pad: 1"), (1, 2, 3, 3, 5), layout="NHWC"),
    "adaptive": sample(pool("pool: AVE output_size: 4"), (1, 2, 7, 11)),
    "columns": sample(pool("pool: AVE output_size: 2"), (1, 2, 13, 15), unlock=by_columns, hardware=GPU),
    "bytes": sample(pool("dtype: UINT8 kernel_size: 2 stride: 2"), whole(256, 1, 2, 4, 32).astype(np.uint8)),
    "half": sample(pool(OVERLAPPING), random(1, 2, 5, 19, dtype=np.float16)),
}
SOFTMAXES = {
    "rows": sample(layer("Softmax"), (3, 301)),
    "short rows": sample(layer("Softmax"), (19, 5)),
    "columns": sample(layer("Softmax"), (1, 5, 37)),
    "aligned columns": sample(layer("Softmax"), (1, 3, 32)),
    "half columns": sample(layer("Softmax"), random(2, 3, 24, dtype=np.float16), unlock=sideways, hardware=GPU),
}
REGIONS = {
    "max": sample(layer("ROIPooling", "roi_pooling", SIZE), (2, 19, 7, 9), ROIS),
    "align": sample(layer("ROIAlign", "roi_align", SIZE), (2, 5, 7, 9), ROIS),
    "largest sample": sample(layer("ROIAlign", "roi_align", SIZE + " pool: MAX"), (2, 5, 7, 9), ROIS),
    "position-sensitive": sample(
        layer("PSROIPooling", "psroi_pooling", "spatial_scale: 1 output_dim: 3 group_size: 2"), (2, 12, 7, 9), ROIS
    ),
    "one image": sample(layer("ROIPooling", "roi_pooling", SIZE), (1, 17, 3, 4), ROIS * np.float32([0, 1, 1, 1, 1])),
    "one pixel": sample(layer("ROIPooling", "roi_pooling", SIZE), (2, 16, 1, 1), ROIS),
}
OTHERS = {
    "pointwise": sample(layer("Eltwise"), (2, 3, 12), (2, 3, 12)),
    "broadcast": sample(layer("Scale"), (2, 3, 19)),
    "transpose": sample(permute(0, 2, 1), (2, 19, 37)),
    "rows": sample(permute(0, 2, 1), (1, 3, 19), unlock=in_rows, hardware=GPU),
    "interleave": sample(layer("Upsample", "upsample", "scale: 2"), (1, 2, 3, 19)),
    "lrn": sample(layer("LRN"), (1, 7, 3, 7)),
    "lrn within": sample(layer("LRN", "lrn", "norm_region: WITHIN_CHANNEL local_size: 3"), (1, 2, 4, 5)),
    "lrn, channels-last": sample([WIDEN, layer("LRN")], (1, 4, 2, 3)),
    "normalize": sample(layer("Normalize", "norm", "across_spatial: false"), (1, 5, 3, 7)),
    "normalize, channels-last": sample([WIDEN, layer("Normalize", "norm", "across_spatial: false")], (1, 4, 2, 3)),
    "reduce rows": sample(layer("Reduction", "reduction", "axis: 1"), (3, 37)),
    "reduce columns": sample(layer("BatchNorm", "batch_norm", "use_global_stats: false"), (5, 19)),
    "top k rows": sample(layer("ArgMax", "argmax", "top_k: 3"), (2, 131)),
    "top k columns": sample(layer("ArgMax", "argmax", "top_k: 2 axis: 1"), (1, 5, 19)),
    "gather": sample(layer("BatchReindex"), (4, 19), whole(4, 5)),
    "interpolate": sample(layer("Interp", "interp", "height: 5 width: 19"), (1, 2, 3, 7)),
    "unpool": sample(layer("Upsample", "upsample", "scale: 2"), (1, 2, 3, 5), whole(60, 1, 2, 3, 5)),
    "lstm": sample(layer("LSTM", "recurrent", "num_output: 5"), (2, 3, 4), whole(2, 2, 3), hardware=GPU),
    "ctc": sample(layer("CTCGreedyDecoder"), (5, 2, 4), np.float32([[0, 0]] + [[1, 1]] * 4)),
    "ssd": sample(
        layer("DetectionOutput", "detection_output", "num_classes: 2 nms_param { nms_threshold: 0.3 top_k: 20 }"),
        *((2, 148), (2, 74), PRIORS),
    ),
    "yolo": sample(
        layer("YoloDetectionOutput", "yolo_detection_output", "num_classes: 2 num_box: 1 biases: 1 biases: 2"),
        (1, 7, 3, 3),
    ),
    "warp": sample(layer("FlowWarp"), (1, 3, 4, 5), 3 * random(1, 2, 4, 5)),
    "correlate": sample(
        layer("Correlation", "correlation", "kernel_size: 3 max_displacement: 2 pad: 3"), (1, 19, 3, 4), (1, 19, 3, 4)
    ),
    "dropout": sample(layer("Dropout", "dropout", "sample_weights_test: true"), (3, 37)),
    "picture": Pictures((), ((2, 5, 7, 3),)),
    "plugin": Kernel(("near[i] = x[i]; barrier(CLK_LOCAL_MEM_FENCE); y[i] = near[7 - i];",), ()),
}
BOXES = np.float32([[0, 1, 0, 5, 3], [0, -2, 1, 9, 9]])
GRADIENTS = {
    "pool planes": sample(pool("kernel_size: 3 stride: 2"), (1, 2, 5, 6), backward=True),
    "pool tiles": sample(pool("kernel_size: 3 stride: 2 pad: 1"), (1, 2, 5, 8), backward=True),
    "pool repeated": sample(pool("pool: AVE kernel_size: 2 stride: 2 pad: 1"), (1, 2, 3, 6), backward=True),
    "pool pixels": sample(pool("kernel_size: 3 stride: 2"), (1, 4, 5, 16), layout="NHWC", backward=True),
    "softmax rows": sample(layer("Softmax"), (3, 37), backward=True),
    "softmax columns": sample(layer("Softmax"), (1, 3, 19), backward=True),
    "roi": sample(layer("ROIPooling", "roi_pooling", "pooled_h: 2 pooled_w: 2"), (1, 2, 4, 5), BOXES, backward=True),
    "roi align": sample(layer("ROIAlign", "roi_align", "pooled_h: 2 pooled_w: 2"), (1, 2, 4, 5), BOXES, backward=True),
    "gather": sample(layer("BatchReindex"), (4, 3), whole(4, 5), backward=True),
}
_FAMILIES = {
    "gradient ": GRADIENTS,
    "convolution ": CONVOLUTIONS,
    "pool ": POOLS,
    "softmax ": SOFTMAXES,
    "roi ": REGIONS,
    "": OTHERS,
}
SAMPLES = {family + name: item for family, own in _FAMILIES.items() for name, item in own.items()}

PLANTED = {
    "Invalid read": Kernel(("y[i] = x[i + 25];",), ()),
    "Invalid write": Kernel(("y[i + 1000] = x[i];",), ()),
    "data race": Kernel(("near[i] = x[i]; y[i] = near[7 - i];",), ()),
    "divergence": Kernel(("if (i < 4) barrier(CLK_LOCAL_MEM_FENCE); y[i] = x[i];",), ()),
}
"""Faults, by the words that must be in their report. A check that misses one of them proves nothing."""
