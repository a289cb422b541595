"""Run Caffe networks on any OpenCL device."""

import os as _os

# In a checkout, `kernels/` and `proto/` lie beside the package; an install maps them into it.
_root = _os.path.dirname(_os.path.dirname(__file__))
if _os.path.isfile(_os.path.join(_root, "kernels", "common.h")):
    __path__.append(_root)

from ocl4dnn.errors import Error  # noqa: E402

__all__ = ["Error"]
