"""Puts the Caffe importer back into `cv2`."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

from ocl4dnn.dnn import constants, models
from ocl4dnn.dnn.custom import registerLayer, unregisterLayer
from ocl4dnn.dnn.net import Net
from ocl4dnn.dnn.reading import names_caffe, readNet, readNetFromCaffe
from ocl4dnn.errors import Error
from ocl4dnn.standin.installing import pass_on

_UNSPECIFIED_ERROR = -2


def install() -> None:
    """From now on `cv2.dnn` loads Caffe models with this library, also in child processes."""
    try:
        importlib.import_module("cv2")
    except ImportError as error:
        raise Error(f"install() changes OpenCV, which cannot be imported ({error}); use ocl4dnn.dnn itself") from error
    patch_opencv()
    pass_on("cv2")


def patch_opencv() -> None:
    """Models of other formats stay with OpenCV."""
    cv2: Any = importlib.import_module("cv2")
    if not hasattr(cv2, "dnn") or getattr(cv2.dnn, "readNetFromCaffe", None) is readNetFromCaffe:
        return
    cv2.dnn.readNetFromCaffe = readNetFromCaffe
    cv2.dnn.readNet = _by_format(getattr(cv2.dnn, "readNet", readNet))
    for ours in registerLayer, unregisterLayer:
        name = f"dnn_{ours.__name__}"
        setattr(cv2, name, _both(ours, getattr(cv2, name)) if hasattr(cv2, name) else ours)
    for name, number in vars(constants).items():
        if name.startswith("DNN_") and not hasattr(cv2.dnn, name):
            setattr(cv2.dnn, name, number)
    if hasattr(cv2, "dnn_Model"):
        _replace_classes(cv2)
    if hasattr(cv2, "error"):
        _derive_errors_from(cv2.error)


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


def _derive_errors_from(theirs: type) -> None:
    """Programs fall back on something else in `except cv2.error`, and read its fields there."""
    fields = {"msg": property(str), "err": property(str), "code": _UNSPECIFIED_ERROR, "file": "", "func": "", "line": 0}
    Error.__bases__ = (type("error", (theirs,), fields),)


def _replace_classes(cv2: Any) -> None:
    net = _net_class(cv2.dnn_Net)
    model = _model_class(models.Model, cv2.dnn_Model)
    kinds = models.ClassificationModel, models.DetectionModel, models.KeypointsModel, models.SegmentationModel
    for cls in net, model, *(_model_class(ours, getattr(cv2, f"dnn_{ours.__name__}"), model) for ours in kinds):
        setattr(cv2, f"dnn_{cls.__name__}", cls)
        setattr(cv2.dnn, cls.__name__, cls)


# The classes below do not derive from OpenCV's, because freeing an instance of such a subclass corrupts the heap.


def _net_class(theirs: type) -> type:
    """Makes a class that behaves as OpenCV's Net, but of which our nets count as instances too."""

    class Either(type):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return theirs(*args, **kwargs)

        def __getattr__(cls, name: str) -> Any:
            return getattr(theirs, name)

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, (theirs, Net))

    return Either("Net", (), {"__module__": "cv2.dnn"})


def _model_class(ours: type, theirs: type, *bases: type) -> type:
    """Makes a class that hands each call to our model if it was made from a Caffe net, and otherwise to OpenCV's."""

    def start(self: Any, *args: Any, **kwargs: Any) -> None:
        given = (*args, *kwargs.values())
        is_caffe = names_caffe(*given) or any(isinstance(argument, Net) for argument in given)
        self._wrapped_model = (ours if is_caffe else theirs)(*args, **kwargs)

    def method(name: str) -> Callable[..., Any]:
        @functools.wraps(getattr(theirs, name))
        def call(self: Any, *args: Any, **kwargs: Any) -> Any:
            result = getattr(self._wrapped_model, name)(*args, **kwargs)
            return self if result is self._wrapped_model else result

        return call

    members = {name: method(name) for name in dir(theirs) if not name.startswith("_")}
    return type(ours.__name__, bases, {**members, "__init__": start, "__module__": "cv2.dnn"})
