"""`ocl4dnn.install()`, and how it reaches the Python processes that a program starts."""

import os
import sys

from ocl4dnn.standin.startup import ocl4dnn_watcher

_VARIABLE = "OCL4DNN_INSTALLED"
_CONSENT = "python-layers"


def install(*, python_layers: bool = False) -> None:
    """From now on `import caffe` and the Caffe importer of `cv2.dnn` are this library, also in child processes.

    `python_layers=True` lets every net import the modules that its `Python` layers name, as Caffe does.
    """
    pass_on("caffe", "cv2", python_layers=python_layers)
    ocl4dnn_watcher.watch({"caffe", "cv2"})


def pass_on(*modules: str, python_layers: bool = False) -> None:
    """Sets the environment so that each child of this same Python runs `startup/sitecustomize.py`, which reads it."""
    words = {*_words(), *modules, *[_CONSENT] * python_layers}
    os.environ[_VARIABLE] = f"{','.join(sorted(words))}@{sys.prefix}"
    folder = os.path.dirname(ocl4dnn_watcher.__file__)
    others = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry != folder]
    os.environ["PYTHONPATH"] = os.pathsep.join([folder, *(others if any(others) else ())])


def allows_python_layers() -> bool:
    return _CONSENT in _words()


def _words() -> list[str]:
    words, _, prefix = os.environ.get(_VARIABLE, "").partition("@")
    return words.split(",") if prefix == sys.prefix else []
