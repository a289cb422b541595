"""Pooling of regions of interest into a fixed grid of bins."""

from ocl4dnn.ops.roi.bins import Binning, Geometry
from ocl4dnn.ops.roi.op import ROIPooling

__all__ = ["Binning", "Geometry", "ROIPooling"]
