"""OpenCV 4's `cv2.dnn` for Caffe models. Only `install` needs OpenCV."""

import importlib as _importlib
import typing as _typing

from ocl4dnn.dnn.blobs import CV_8U, CV_32F, blobFromImage, blobFromImages
from ocl4dnn.dnn.constants import (
    DNN_BACKEND_CUDA,
    DNN_BACKEND_DEFAULT,
    DNN_BACKEND_HALIDE,
    DNN_BACKEND_INFERENCE_ENGINE,
    DNN_BACKEND_OPENCV,
    DNN_BACKEND_VKCOM,
    DNN_TARGET_CPU,
    DNN_TARGET_CPU_FP16,
    DNN_TARGET_CUDA,
    DNN_TARGET_CUDA_FP16,
    DNN_TARGET_MYRIAD,
    DNN_TARGET_OPENCL,
    DNN_TARGET_OPENCL_FP16,
    DNN_TARGET_VULKAN,
)
from ocl4dnn.dnn.custom import registerLayer, unregisterLayer
from ocl4dnn.dnn.net import Net
from ocl4dnn.dnn.reading import readNet, readNetFromCaffe

if _typing.TYPE_CHECKING:
    from ocl4dnn.dnn.models import ClassificationModel, DetectionModel, KeypointsModel, Model, SegmentationModel
    from ocl4dnn.dnn.patch import install
else:

    def __getattr__(name):
        """What not every program needs is imported at its first use."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(_importlib.import_module(f"{__name__}.{'patch' if name == 'install' else 'models'}"), name)


__all__ = [
    "CV_8U",
    "CV_32F",
    "DNN_BACKEND_CUDA",
    "DNN_BACKEND_DEFAULT",
    "DNN_BACKEND_HALIDE",
    "DNN_BACKEND_INFERENCE_ENGINE",
    "DNN_BACKEND_OPENCV",
    "DNN_BACKEND_VKCOM",
    "DNN_TARGET_CPU",
    "DNN_TARGET_CPU_FP16",
    "DNN_TARGET_CUDA",
    "DNN_TARGET_CUDA_FP16",
    "DNN_TARGET_MYRIAD",
    "DNN_TARGET_OPENCL",
    "DNN_TARGET_OPENCL_FP16",
    "DNN_TARGET_VULKAN",
    "ClassificationModel",
    "DetectionModel",
    "KeypointsModel",
    "Model",
    "Net",
    "SegmentationModel",
    "blobFromImage",
    "blobFromImages",
    "install",
    "readNet",
    "readNetFromCaffe",
    "registerLayer",
    "unregisterLayer",
]
