"""Takes over `caffe` and `cv2` when a program imports them, so that one which does not pays nothing.

A starting process imports this file by itself, without the library around it.
"""

import importlib
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

_TAKEOVERS = {"caffe": ("ocl4dnn.standin.alias", "become_caffe"), "cv2": ("ocl4dnn.dnn.patch", "patch_opencv")}


def watch(names: set[str]) -> None:
    for name in names & _TAKEOVERS.keys():
        if sys.modules.get(name):
            _take_over(name)
        else:
            sys.meta_path.insert(0, _Watcher(name))


class _Watcher:
    def __init__(self, name: str) -> None:
        self._name = name
        self._is_waiting = True

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self._name or not self._is_waiting:
            return None
        self._is_waiting = False
        if name == "caffe":
            _take_over(name)
            return sys.modules[name].__spec__
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_waiting = True  # A program may only be asking whether the module exists.
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_take_over(module: ModuleType) -> None:
                self._is_waiting = False  # OpenCV's package imports its binary under the same name.
                load(module)
                _take_over(name)

            spec.loader.exec_module = load_and_take_over  # type: ignore[method-assign]
        return spec


def _take_over(name: str) -> None:
    if not importlib.util.find_spec("ocl4dnn"):  # The parent ran from a checkout.
        sys.path.append(os.path.abspath(os.path.join(__file__, *[os.pardir] * 4)))
    module, function = _TAKEOVERS[name]
    getattr(importlib.import_module(module), function)()
