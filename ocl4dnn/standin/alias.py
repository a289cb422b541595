"""Makes `import caffe` find this library in the modules of `Python` layers, and nowhere else."""

import contextlib
import importlib
import sys
import threading
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType

_lock = threading.RLock()
_PACKAGE = __name__.partition(".")[0]
_MODULES = ("caffe", "caffe.io", "caffe.proto", "caffe.proto.caffe_pb2")


class _Alias(ModuleType):
    """Stands in for one of our modules. Having no folder, it keeps Python from loading their files a second time."""

    def __getattr__(self, name: str) -> object:
        if name.startswith("__") and name not in ("__all__", "__version__", "__file__"):
            raise AttributeError(name)
        return getattr(importlib.import_module(self.__name__.replace("caffe", _PACKAGE, 1)), name)


class _Finder:
    """Asked last, so only where no real Caffe is installed."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in _MODULES:
            return None
        wanted = _importer_defines_layer() if name == "caffe" else isinstance(sys.modules.get("caffe"), _Alias)
        return ModuleSpec(name, self, is_package=True) if wanted else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Alias(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """An alias has no code of its own."""


def _importer_defines_layer() -> bool:
    frame: FrameType | None = sys._getframe(2)
    while frame and frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None and {"caffe", "Layer"} <= set(frame.f_code.co_names)


def serve_layer_modules() -> None:
    """From now on, a module that imports `caffe` and uses its `Layer` gets ours if there is no other."""
    sys.meta_path.append(_Finder())


_aliases = {name: _Alias(name) for name in _MODULES}
for _alias in _aliases.values():
    _alias.__path__ = []
_users = 0
_hidden: dict[str, ModuleType] = {}


@contextlib.contextmanager
def as_caffe() -> Iterator[None]:
    """While any thread is in such a block, `caffe` is this library, even if a real one is installed."""
    global _users, _hidden
    with _lock:
        _users += 1
        if _users == 1:
            _hidden = {name: sys.modules[name] for name in _MODULES if name in sys.modules}
            sys.modules.update(_aliases)
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                for name in _MODULES:
                    sys.modules.pop(name, None)
                sys.modules.update(_hidden)
