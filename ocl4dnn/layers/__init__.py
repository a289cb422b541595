"""Caffe's layer types. Importing a family's module registers its types: see `families.py`."""

from ocl4dnn.layers.base import Layer
from ocl4dnn.layers.pooling import Pool
from ocl4dnn.layers.python import PythonLayer  # noqa: F401
from ocl4dnn.layers.registry import from_prototxt
from ocl4dnn.layers.roi import ROIAlign, ROIPool
from ocl4dnn.layers.softmax import Softmax
from ocl4dnn.layers.unpool import Unpool

__all__ = ["Layer", "Pool", "ROIAlign", "ROIPool", "Softmax", "Unpool", "from_prototxt"]
