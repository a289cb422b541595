"""Imports the modules that register layer types, as far as a model needs them."""

import importlib
import threading
from collections.abc import Callable

_waiting = [
    *("inputs", "convolution", "activations", "batch_norm", "scale", "eltwise", "pieces", "reshape", "softmax"),
    *("forks.rearrange", "forks.priors", "pooling", "forks.normalize", "forks.detection_output", "dropout", "lrn"),
    *("forks.resize", "roi", "unpool"),
    *("accuracy", "data", "indexing", "losses", "parameter", "recurrent", "reduction", "spp"),
    *("forks.auto_crop", "forks.bn", "forks.box_output", "forks.dense_block", "forks.flow", "forks.nd_pooling"),
    *("forks.opencv_activations", "forks.proposal", "forks.resample", "forks.sequences", "forks.smooth_l1_loss"),
    *("forks.unpooling", "forks.yolo"),
]
"""The modules not yet imported, common ones first."""

_lock = threading.RLock()  # a type is registered before the rest of its module has run


def import_families(until: Callable[[], bool] = lambda: False) -> None:
    with _lock:
        while _waiting and not until():
            importlib.import_module(f"ocl4dnn.layers.{_waiting[0]}")
            del _waiting[0]
