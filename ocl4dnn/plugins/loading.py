"""How a plugin's types become known."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from ocl4dnn.errors import Error
from ocl4dnn.layers import registry
from ocl4dnn.layers.base import AnyLayer, Layer
from ocl4dnn.model import schema
from ocl4dnn.standin.alias import as_caffe

_files: dict[Path, ModuleType] = {}


def register(
    name: str, *, fields: Mapping[str, Any] | None = None, replace: bool = False
) -> Callable[[type[AnyLayer]], type[AnyLayer]]:
    """A class decorator that makes `type: "name"` usable in a prototxt.

    `fields` defines the message that the class names in `param_field`. A name that is taken needs `replace=True`.
    """
    if not isinstance(name, str) or not name:
        raise Error('register takes the name of the type, as in @register("Swirl")')

    def add(cls: type[AnyLayer]) -> type[AnyLayer]:
        if not (isinstance(cls, type) and issubclass(cls, Layer)):
            raise Error(f"{name}: a plugin must subclass ocl4dnn.plugins.Layer or Activation")
        owner = registry.holder(name)
        if owner and _full_name(owner) != _full_name(cls) and not replace:  # the same name again is a reload
            raise Error(f"{name}: this type is {_full_name(owner)} already; pass replace=True to take its place")
        if fields is not None:
            if not cls.param_field:
                raise Error(f'{name}: fields need a message; give the class a param_field, such as "swirl_param"')
            schema.add_layer_param(cls.param_field, fields)
        elif cls.param_field and not hasattr(schema.message_class("LayerParameter")(), cls.param_field):
            raise Error(f"{name}: the schema has no {cls.param_field}; define it with register(..., fields={{...}})")
        return registry.register(name)(cls)

    return add


def load(plugin: str | os.PathLike[str]) -> ModuleType:
    """Imports a plugin, or a module of `Python` layers, from the path of its `.py` file or by its dotted name."""
    text = os.fspath(plugin)
    is_file = not isinstance(plugin, str) or text.endswith(".py") or os.path.basename(text) != text
    try:
        with as_caffe():
            return _load_file(Path(text).resolve()) if is_file else importlib.import_module(text)
    except Exception as error:
        cause = error if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        raise Error(f"the plugin {text} cannot be loaded: {cause}") from error


def _full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def _load_file(path: Path) -> ModuleType:
    if path not in _files:
        name = _module_name(path)
        _files[path] = sys.modules.get(name) or _execute(name, path)
    return _files[path]


def _module_name(path: Path) -> str:
    """The name that an import would give the file, unless that means another module."""
    name = path.stem
    if name.isidentifier():
        known = sys.modules.get(name) or importlib.util.find_spec(name)
        origin = getattr(known, "__file__", None) or getattr(known, "origin", None)
        if known is None or (origin and Path(origin).resolve() == path):
            return name
    return f"_ocl4dnn_plugin_{len(_files)}"


def _execute(name: str, path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path)
    if not path.is_file() or not spec or not spec.loader:
        raise Error("it is not a .py file" if path.exists() else "no such file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))  # as a script does, it finds the modules beside it
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    finally:
        sys.path.remove(str(path.parent))
    return module
