"""Makes `import caffe` find this library: in the modules of `Python` layers, and everywhere after `install()`."""

import contextlib
import importlib
import itertools
import sys
import threading
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import CodeType, FrameType, ModuleType

MODULES = {
    "caffe": "ocl4dnn",
    "caffe._caffe": "ocl4dnn.pycaffe.native",
    "caffe.classifier": "ocl4dnn.pycaffe.classifier",
    "caffe.coord_map": "ocl4dnn.pycaffe.coord_map",
    "caffe.detector": "ocl4dnn.pycaffe.detector",
    "caffe.draw": "ocl4dnn.pycaffe.draw",
    "caffe.io": "ocl4dnn.io",
    "caffe.net_spec": "ocl4dnn.pycaffe.net_spec",
    "caffe.proto": "ocl4dnn.proto",
    "caffe.proto.caffe_pb2": "ocl4dnn.proto.caffe_pb2",
    "caffe.pycaffe": "ocl4dnn.pycaffe.native",
}
"""Each module of pycaffe, and the one of ours that has its names. `become_caffe` changes the first."""


class _Alias(ModuleType):
    """Stands in for one of our modules. Having no folder, it keeps Python from loading their files a second time."""

    def __getattr__(self, name: str) -> object:
        if name.startswith("__") and name not in ("__all__", "__version__", "__file__"):
            raise AttributeError(name)
        if (inner := f"{self.__name__}.{name}") in _aliases:
            return _aliases[inner]
        module = importlib.import_module(MODULES[self.__name__])
        try:
            return getattr(module, name)
        except AttributeError:
            if name == "__all__":  # Otherwise `import *` would take the alias's own names, which are none.
                return [public for public in dir(module) if not public.startswith("_")]
            raise AttributeError(f"module {self.__name__!r}, as ocl4dnn provides it, has no {name!r}") from None

    def __dir__(self) -> list[str]:
        return dir(importlib.import_module(MODULES[self.__name__]))


class _Finder:
    """It is asked last, and so only where no real Caffe is installed."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in MODULES:
            return None
        wanted = _importer_uses_layer() if name == "caffe" else isinstance(sys.modules.get("caffe"), _Alias)
        return _aliases[name].__spec__ if wanted or _users else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _aliases[spec.name]

    def exec_module(self, module: ModuleType) -> None:
        """An alias has no code of its own."""


def _importer_uses_layer() -> bool:
    frame: FrameType | None = sys._getframe(2)
    while frame and frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None and "Layer" in frame.f_code.co_names and _takes_layer_from_caffe(frame.f_code)


def _takes_layer_from_caffe(code: CodeType) -> bool:
    """A module that probes for Caffe may well use another library's `Layer`, so the name alone proves nothing."""
    import dis

    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    bound = {"caffe", "_caffe"}
    from_caffe = False
    for before, step in itertools.pairwise(steps):
        if step.opname == "IMPORT_NAME":
            from_caffe = step.argval.partition(".")[0] == "caffe"
            if from_caffe and before.argval == ("*",):
                return True
        elif before.opname == "IMPORT_NAME" and from_caffe and step.opname.startswith("STORE_"):
            bound.add(step.argval)
        elif step.argval == "Layer" and (
            from_caffe if step.opname == "IMPORT_FROM" else step.opname == "LOAD_ATTR" and before.argval in bound
        ):
            return True
    return False


_finder = _Finder()
_aliases = {name: _Alias(name) for name in MODULES}
for _name, _alias in _aliases.items():
    _alias.__path__ = []
    _alias.__spec__ = ModuleSpec(_name, _finder, is_package=True)  # type: ignore[arg-type]
_lock = threading.RLock()
_users = 0
_hidden: dict[str, ModuleType] = {}


def serve_layer_modules() -> None:
    """From now on, a module that imports `caffe` and uses its `Layer` gets ours if there is no other."""
    sys.meta_path.append(_finder)


def become_caffe() -> None:
    """From now on `caffe` is a module with pycaffe's own names, even if a real one is installed."""
    MODULES["caffe"] = "ocl4dnn.pycaffe.names"
    _enter()


def _enter() -> None:
    global _users, _hidden
    with _lock:
        _users += 1
        if _users == 1:
            _hidden = {name: sys.modules[name] for name in MODULES if name in sys.modules}
            sys.modules.update(_aliases)


@contextlib.contextmanager
def as_caffe() -> Iterator[None]:
    """`caffe` is this library while any thread is in such a block."""
    global _users
    _enter()
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                for name in MODULES:
                    sys.modules.pop(name, None)
                sys.modules.update(_hidden)
