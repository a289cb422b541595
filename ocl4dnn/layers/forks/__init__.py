"""The layer types that forks of Caffe added."""

from ocl4dnn.layers.forks import (  # noqa: F401
    auto_crop,
    bn,
    box_output,
    dense_block,
    detection_output,
    flow,
    nd_pooling,
    normalize,
    opencv_activations,
    priors,
    proposal,
    rearrange,
    resample,
    resize,
    sequences,
    smooth_l1_loss,
    unpooling,
    yolo,
)
