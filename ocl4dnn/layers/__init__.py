"""Caffe's layer types. Importing a family's module registers its types."""

from ocl4dnn.layers import (  # noqa: F401
    accuracy,
    activations,
    batch_norm,
    convolution,
    data,
    dropout,
    eltwise,
    forks,
    indexing,
    inputs,
    losses,
    lrn,
    parameter,
    pieces,
    recurrent,
    reduction,
    reshape,
    scale,
    spp,
)
from ocl4dnn.layers.base import Layer
from ocl4dnn.layers.pooling import Pool
from ocl4dnn.layers.python import PythonLayer  # noqa: F401
from ocl4dnn.layers.registry import from_prototxt
from ocl4dnn.layers.roi import ROIAlign, ROIPool
from ocl4dnn.layers.softmax import Softmax
from ocl4dnn.layers.unpool import Unpool

__all__ = ["Layer", "Pool", "ROIAlign", "ROIPool", "Softmax", "Unpool", "from_prototxt"]
