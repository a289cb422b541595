"""Pooling over windows of an image, with its kernel candidates."""

from ocl4dnn.ops.pool.op import Pool

__all__ = ["Pool"]
