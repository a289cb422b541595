"""Run Caffe networks on any OpenCL device. `import ocl4dnn as caffe` runs pycaffe's inference scripts."""

# ruff: noqa: E402
import gc as _gc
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

# Imports make many objects and no garbage. Collecting meanwhile would cost a short script a twentieth of its time.
_collects = _gc.isenabled()
_gc.disable()
try:
    from ocl4dnn import layers
    from ocl4dnn.blob import Blob
    from ocl4dnn.errors import Error
    from ocl4dnn.layers.python import PythonLayer as Layer
    from ocl4dnn.model import TEST, TRAIN
    from ocl4dnn.pycaffe.modes import get_solver, set_device, set_mode_cpu, set_mode_gpu, set_random_seed
    from ocl4dnn.pycaffe.net import Net
    from ocl4dnn.standin.installing import install
finally:
    if not _gc.get_freeze_count():  # this pair makes the new objects old without looking at them
        _gc.freeze()
        _gc.unfreeze()
    if _collects:
        _gc.enable()

if _typing.TYPE_CHECKING:
    from ocl4dnn import dnn, io, plugins
    from ocl4dnn.pycaffe.names import Classifier, Detector, init_log, layer_type_list, log, set_phase_test

SGDSolver = NesterovSolver = AdaGradSolver = RMSPropSolver = AdaDeltaSolver = AdamSolver = get_solver

__all__ = [
    "TEST",
    "TRAIN",
    "Blob",
    "Classifier",
    "Detector",
    "Error",
    "Layer",
    "Net",
    "dnn",
    "get_solver",
    "init_log",
    "install",
    "io",
    "layer_type_list",
    "layers",
    "log",
    "plugins",
    "set_device",
    "set_mode_cpu",
    "set_mode_gpu",
    "set_phase_test",
    "set_random_seed",
]

# `import ocl4dnn as caffe` has these too. NetSpec is left to `install()`, since its `layers` is another than ours.
_REST_OF_PYCAFFE = ("Classifier", "Detector", "init_log", "layer_type_list", "log", "set_phase_test")
_ONLY_IN_CAFFE = ("NetSpec", "_caffe", "coord_map", "draw", "params", "to_proto")

if not _typing.TYPE_CHECKING:

    def __getattr__(name):
        """What not every program needs is imported at its first use."""
        if name in ("batch", "dnn", "io", "plugins", "regression", "testing"):
            return _importlib.import_module(f"ocl4dnn.{name}")
        if name in _REST_OF_PYCAFFE:
            return getattr(_importlib.import_module("ocl4dnn.pycaffe.names"), name)
        advice = "; call ocl4dnn.install(), and then import caffe" * (name in _ONLY_IN_CAFFE)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}{advice}")
