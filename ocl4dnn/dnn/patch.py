"""Puts the Caffe importer back into `cv2`."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

from ocl4dnn.dnn import constants
from ocl4dnn.dnn.custom import registerLayer, unregisterLayer
from ocl4dnn.dnn.reading import names_caffe, readNet, readNetFromCaffe
from ocl4dnn.errors import Error


def install() -> None:
    """From now on `cv2.dnn` loads Caffe models with this library. Other formats stay with OpenCV."""
    try:
        cv2: Any = importlib.import_module("cv2")
    except ImportError as error:
        raise Error(f"install() changes OpenCV, which cannot be imported ({error}); use ocl4dnn.dnn itself") from error
    if getattr(cv2.dnn, "readNetFromCaffe", None) is readNetFromCaffe:
        return
    cv2.dnn.readNetFromCaffe = readNetFromCaffe
    cv2.dnn.readNet = _by_format(getattr(cv2.dnn, "readNet", readNet))
    for ours in registerLayer, unregisterLayer:
        name = f"dnn_{ours.__name__}"
        setattr(cv2, name, _both(ours, getattr(cv2, name)) if hasattr(cv2, name) else ours)
    for name, number in vars(constants).items():
        if name.startswith("DNN_") and not hasattr(cv2.dnn, name):
            setattr(cv2.dnn, name, number)


def _by_format(theirs: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(theirs)
    def read(*args: Any, **kwargs: Any) -> Any:
        return (readNet if names_caffe(*args, *kwargs.values()) else theirs)(*args, **kwargs)

    return read


def _both(ours: Callable[..., None], theirs: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(theirs)
    def call(*args: Any, **kwargs: Any) -> None:
        theirs(*args, **kwargs)
        ours(*args, *kwargs.values())

    return call
