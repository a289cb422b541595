"""Caffe's layer types. Importing a family's module registers its types: see `families.py`."""

import importlib as _importlib
import typing as _typing

from ocl4dnn.layers.base import Layer
from ocl4dnn.layers.python import PythonLayer  # noqa: F401
from ocl4dnn.layers.registry import from_prototxt

__all__ = ["Layer", "Pool", "ROIAlign", "ROIPool", "Softmax", "Unpool", "from_prototxt"]

if _typing.TYPE_CHECKING:
    from ocl4dnn.layers.pooling import Pool
    from ocl4dnn.layers.roi import ROIAlign, ROIPool
    from ocl4dnn.layers.softmax import Softmax
    from ocl4dnn.layers.unpool import Unpool
else:
    _FAMILIES = {"Pool": "pooling", "ROIAlign": "roi", "ROIPool": "roi", "Softmax": "softmax", "Unpool": "unpool"}

    def __getattr__(name):
        """What not every program needs is imported at its first use."""
        if name not in _FAMILIES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(_importlib.import_module(f"{__name__}.{_FAMILIES[name]}"), name)

    def __dir__():
        return [*globals(), *_FAMILIES]
