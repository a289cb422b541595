"""Everything needed to add a layer type from outside this package. See docs/plugins.md."""

from ocl4dnn.layers.base import Count, Param
from ocl4dnn.plugins.activation import Activation
from ocl4dnn.plugins.kernels import launch, scratch
from ocl4dnn.plugins.layer import Layer
from ocl4dnn.plugins.loading import load, register

__all__ = ["Activation", "Count", "Layer", "Param", "launch", "load", "register", "scratch"]
