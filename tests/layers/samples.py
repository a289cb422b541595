"""One small net for each layer type."""

import numpy as np

from ocl4dnn.layers.registry import registered
from tests.harness import input_layer

INPUTS = {
    "x": (2, 8, 4, 6),
    "y": (2, 8, 4, 6),
    "small": (2, 8, 2, 3),
    "gates": (2, 8, 1, 1),
    "video": (1, 2, 3, 4, 4),
    "u": (2, 4),
    "v": (2, 4),
    "label": (2,),
    "matrix": (4, 4),
    "rois": (3, 5),
    "steps": (3, 2, 4),
    "cont": (3, 2),
    "offsets": (2, 16, 4, 6),
    "info": (1, 3),
    "flow": (2, 2, 4, 6),
    "moves": (3, 8),
    "loc": (2, 8),
    "priors": (1, 2, 8),
}
SPECIAL = {
    "label": lambda shape: np.arange(shape[0]) % 2,
    "cont": lambda shape: np.arange(np.prod(shape)).reshape(shape) % 3 > 0,
    "rois": lambda shape: np.resize([[0, 1, 0, 7, 5], [1, 2, 2, 11, 6.5], [0, 0, 0, 3, 3]], shape),
    "info": lambda shape: np.resize([64, 96, 1], shape),
    "priors": lambda shape: np.resize([0.1, 0.1, 0.5, 0.6, 0.3, 0.2, 0.9, 0.8] + [0.1] * 8, shape),
}
"""Values for the inputs that cannot be random."""
WINDOW = "num_output: 8 kernel_size: 3 pad: 1 stride: 2"
FILLED = 'weight_filler { type: "xavier" } bias_filler { type: "gaussian" std: 0.5 }'
IMAGES = "batch_size: 2 new_height: 4 new_width: 4"
CROPPED = "batch_size: 2 } transform_param { crop_size: 4"

LAYERS = [  # Types, bottoms, tops and fields.
    ("Convolution DepthwiseConvolution ConvolutionDepthwise Deconvolution", "x", 1, f"{WINDOW} group: 2 {FILLED}"),
    ("NdConvolution", "video", 1, "num_output: 2 kernel_shape { dim: 2 dim: 3 dim: 1 }"),
    ("Im2col", "x", 1, "kernel_size: 2 dilation: 2"),
    ("InnerProduct", "x", 1, f"num_output: 3 {FILLED}"),
    ("Embed", "label", 1, "num_output: 3 input_dim: 4"),
    ("LSTM RNN", "steps cont", 1, f"num_output: 3 {FILLED}"),
    ("Lstm", "steps", 1, "num_output: 3"),
    ("ReLU ReLU6 PReLU ELU Sigmoid Swish TanH AbsVal BNLL Threshold Power Exp Log Dropout", "x", 1, ""),
    ("BatchNorm MVN LRN Scale Bias Normalize Softmax Flatten Reduction ArgMax Flip Reverse", "x", 1, ""),
    ("Clip", "x", 1, "min: 0 max: 1"),
    ("BN", "x", 1, "frozen: true"),
    ("Eltwise Concat", "x y", 1, ""),
    ("Scale Bias", "x y", 1, "axis: 0"),
    ("Axpy", "gates x y", 1, ""),
    ("Split Slice", "x", 2, ""),
    ("Silence", "x", 0, ""),
    ("Crop Interp", "x small", 1, ""),
    ("Tile", "x", 1, "tiles: 2"),
    ("Reshape", "x", 1, "shape { dim: 0 dim: -1 dim: 3 }"),
    ("Permute", "x", 1, "order: 0 order: 2"),
    ("Transpose", "u", 1, "dim: 1 dim: 0"),
    ("CropCenter", "x", 1, "crop_size: [0, 0, 1, 2]"),
    ("ShuffleChannel", "x", 1, "group: 2"),
    ("Reorg", "x", 1, "stride: 2"),
    ("Padding", "x", 1, "pad_beg: 1 pad_end: 2"),
    ("Interp", "x", 1, "zoom_factor: 2 pad_end: -1"),
    ("Upsample", "x", 1, "scale: 2"),
    ("Upsample", "x y", 1, "scale: 2"),
    ("BatchReindex Filter", "x label", 1, ""),
    ("Pooling", "x", 2, "kernel_size: 3 stride: 2 pad: 1"),
    ("Pooling", "x", 1, "pool: AVE kernel_h: 2 kernel_w: 3"),
    ("NdPooling", "video", 1, "kernel_shape { dim: 2 dim: 2 dim: 2 }"),
    ("Pooling", "video", 1, "pool: LP p: 3 kernel_size: 2 dilation: 2 pad_end: 1"),
    ("Unpool", "x y", 1, "kernel_size: 2 stride: 2"),
    ("SPP", "x", 1, "pyramid_height: 2"),
    ("ROIPooling ROIAlign", "x rois", 1, "pooled_h: 2 pooled_w: 3 spatial_scale: 0.5"),
    ("PSROIPooling", "x rois", 1, "output_dim: 2 group_size: 2 spatial_scale: 0.5"),
    ("PriorBox", "small x", 1, "min_size: 2 max_size: 3 aspect_ratio: 2"),
    ("PriorBoxClustered", "small x", 1, "width: 2 height: 3"),
    ("DetectionOutput", "loc u priors", 1, "num_classes: 2 keep_top_k: 5 nms_param { top_k: 4 nms_threshold: 0.5 }"),
    ("Proposal", "x offsets info", 2, "ratio: [1, 2] scale: [1, 2] min_size: 0"),
    ("YoloDetectionOutput", "x", 1, "num_classes: 3 num_box: 1 biases: [1, 2]"),
    (
        "Yolov3DetectionOutput",
        "x",
        1,
        "num_classes: 3 num_box: 1 biases: [1, 2] mask: 0 mask_group_num: 1 anchors_scale: 8",
    ),
    ("ContinuationIndicator", "steps", 1, "time_step: 3 axis: 1"),
    ("CTCGreedyDecoder", "steps cont", 2, ""),
    ("Accuracy SoftmaxWithLoss MultinomialLogisticLoss HingeLoss", "u label", 1, ""),
    ("SigmoidCrossEntropyLoss EuclideanLoss SmoothL1Loss", "u v", 1, ""),
    ("InfogainLoss", "u label matrix", 1, ""),
    ("ContrastiveLoss", "u v label", 1, ""),
    (
        "Identity Mish HardSwish Gelu GeluApproximation Softplus Softsign Sqrt Reciprocal Not Sign Ceil Floor",
        "x",
        1,
        "",
    ),
    ("Round Erf Sin Cos Tan Sinh Cosh Asin Acos Atan Asinh Acosh Atanh", "x", 1, ""),
    ("ChannelsPReLU HardSigmoid Selu Celu ThresholdedRelu Shrink ChannelNorm DataAugmentation", "x", 1, ""),
    ("Resample Accum", "x small", 1, ""),
    ("AutoCrop", "x small", 1, "offset: 1"),
    ("FlowWarp", "x flow", 1, ""),
    ("Correlation", "x y", 1, "kernel_size: 1 max_displacement: 1 pad: 1"),
    ("Unpooling", "x", 1, "unpool: TILE kernel_size: 2 stride: 2 unpool_size: 8"),
    ("DenseBlock", "x", 1, "numTransition: 2 growthRate: 4"),
    ("BoxOutput", "x", 2, "field_w: 4 field_h: 4 downsample_rate: 2 min_size: 1"),
    ("DecodeBBox", "moves rois", 1, ""),
    ("Input Parameter DummyData", "", 1, "shape { dim: 2 dim: 3 }"),
    ("MemoryData", "", 2, "batch_size: 2 channels: 3 height: 4 width: 4"),
    ("Data WindowData AnnotatedData VideoData", "", 2, CROPPED),
    ("ImageData ImageSegData ImageLabelmapData DenseImageData", "", 2, IMAGES),
]


def sample_net(kind, bottoms, tops, fields):
    lines = [f'layer {{ name: "it" type: "{kind}"']
    lines += [f'bottom: "{name}"' for name in bottoms.split()] + [f'top: "out{index}"' for index in range(tops)]
    if field := registered()[kind].param_field:
        lines.append(f"{field} {{ {fields} }}")
    return "".join(input_layer(name, *INPUTS[name]) for name in bottoms.split()) + "\n".join(lines) + " }\n"


SAMPLES = [(kind, sample_net(kind, *rest)) for kinds, *rest in LAYERS for kind in kinds.split()]
