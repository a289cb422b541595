"""The layer types that forks of Caffe added."""

from ocl4dnn.layers.forks import (  # noqa: F401
    bn,
    detection_output,
    nd_pooling,
    normalize,
    priors,
    proposal,
    rearrange,
    resize,
    sequences,
    smooth_l1_loss,
    yolo,
)
