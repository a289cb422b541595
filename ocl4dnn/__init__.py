"""Run Caffe networks on any OpenCL device."""

import os as _os

# In a checkout, `kernels/` and `proto/` lie beside the package; an install maps them into it.
_root = _os.path.dirname(_os.path.dirname(__file__))
if _os.path.isfile(_os.path.join(_root, "kernels", "common.h")):
    __path__.append(_root)

from ocl4dnn.runtime.drivers import register_bundled_driver as _register_bundled_driver  # noqa: E402

_register_bundled_driver()

from ocl4dnn import layers  # noqa: E402
from ocl4dnn.blob import Blob  # noqa: E402
from ocl4dnn.errors import Error  # noqa: E402
from ocl4dnn.model import TEST, TRAIN  # noqa: E402
from ocl4dnn.net import Net  # noqa: E402

__all__ = ["TEST", "TRAIN", "Blob", "Error", "Net", "layers"]
