"""Run Caffe networks on any OpenCL device. `import ocl4dnn as caffe` runs pycaffe's inference scripts."""

# ruff: noqa: E402
import importlib as _importlib
import os as _os
import typing as _typing

__version__ = "0.1.0"

# In a checkout, `kernels/` and `proto/` lie beside the package; an install maps them into it.
_root = _os.path.dirname(_os.path.dirname(__file__))
if _os.path.isfile(_os.path.join(_root, "kernels", "common.h")):
    __path__.append(_root)

from ocl4dnn.runtime.drivers import register_bundled_driver as _register_bundled_driver
from ocl4dnn.standin.alias import serve_layer_modules as _serve_layer_modules

_register_bundled_driver()
_serve_layer_modules()

from ocl4dnn import layers
from ocl4dnn.blob import Blob
from ocl4dnn.errors import Error
from ocl4dnn.layers.python import PythonLayer as Layer
from ocl4dnn.model import TEST, TRAIN
from ocl4dnn.pycaffe.modes import get_solver, set_device, set_mode_cpu, set_mode_gpu, set_random_seed
from ocl4dnn.pycaffe.net import Net

if _typing.TYPE_CHECKING:
    from ocl4dnn import dnn, io, plugins
    from ocl4dnn.pycaffe.classifier import Classifier

SGDSolver = NesterovSolver = AdaGradSolver = RMSPropSolver = AdaDeltaSolver = AdamSolver = get_solver

__all__ = [
    "TEST",
    "TRAIN",
    "Blob",
    "Classifier",
    "Error",
    "Layer",
    "Net",
    "dnn",
    "get_solver",
    "io",
    "layers",
    "plugins",
    "set_device",
    "set_mode_cpu",
    "set_mode_gpu",
    "set_random_seed",
]

if not _typing.TYPE_CHECKING:

    def __getattr__(name):
        """What not every program needs is imported at its first use."""
        if name == "Classifier":
            return _importlib.import_module("ocl4dnn.pycaffe.classifier").Classifier
        if name in ("batch", "dnn", "io", "plugins", "regression", "testing"):
            return _importlib.import_module(f"ocl4dnn.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
