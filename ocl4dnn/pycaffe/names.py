"""What `import caffe` gives. It differs from `ocl4dnn` in `layers`, which is NetSpec's, and in the version."""

from ocl4dnn import io
from ocl4dnn.errors import Error
from ocl4dnn.model import TEST, TRAIN
from ocl4dnn.pycaffe import native
from ocl4dnn.pycaffe.classifier import Classifier
from ocl4dnn.pycaffe.detector import Detector
from ocl4dnn.pycaffe.modes import set_phase_test, set_phase_train
from ocl4dnn.pycaffe.native import *  # noqa: F403
from ocl4dnn.pycaffe.net_spec import NetSpec, layers, params, to_proto

__version__ = native.__version__

__all__ = [
    "TEST",
    "TRAIN",
    "Classifier",
    "Detector",
    "Error",
    "NetSpec",
    "io",
    "layers",
    "params",
    "set_phase_test",
    "set_phase_train",
    "to_proto",
]
__all__ += native.__all__
