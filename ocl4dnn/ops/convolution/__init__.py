"""Two-dimensional convolution and its transpose. InnerProduct is one too, on 1x1 planes."""

from ocl4dnn.ops.convolution.op import Convolution

__all__ = ["Convolution"]
