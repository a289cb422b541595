"""Softmax along one axis, with its kernel candidates."""

from ocl4dnn.ops.softmax.op import Softmax

__all__ = ["Softmax"]
