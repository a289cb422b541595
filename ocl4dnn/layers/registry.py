"""Layer classes by the type names that prototxt files use."""

import warnings
from collections.abc import Callable, Mapping

from ocl4dnn.errors import Error
from ocl4dnn.layers.base import AnyLayer, Layer
from ocl4dnn.layers.families import import_families
from ocl4dnn.layers.installed import load_installed
from ocl4dnn.model import LayerSpec, parse_layer, quoted, spelling
from ocl4dnn.runtime.discovery import DeviceChoice

_classes: dict[str, type[Layer]] = {}
_yielding: dict[str, type[Layer]] = {}
_stand_ins: dict[tuple[str, str], type[Layer]] = {}


def register(name: str, *other_names: str) -> Callable[[type[AnyLayer]], type[AnyLayer]]:
    """A class decorator. The other names are further spellings of the same type."""

    def add(cls: type[AnyLayer]) -> type[AnyLayer]:
        cls.type = name
        _classes.update(dict.fromkeys((name, *other_names), cls))
        return cls

    return add


def register_yielding(*names: str) -> Callable[[type[AnyLayer]], type[AnyLayer]]:
    """Like `register`, for types that users may have written as plugins before the library had them. A plugin wins."""

    def add(cls: type[AnyLayer]) -> type[AnyLayer]:
        cls.type = names[0]
        _yielding.update(dict.fromkeys(names, cls))
        return cls

    return add


def stands_in_for(module: str, layer: str) -> Callable[[type[AnyLayer]], type[AnyLayer]]:
    """A class decorator. The class computes the `Python` layers that name this module, which is never imported."""

    def add(cls: type[AnyLayer]) -> type[AnyLayer]:
        _stand_ins[module, layer] = cls
        return cls

    return add


def stand_ins() -> Mapping[tuple[str, str], type[Layer]]:
    import_families()
    return _stand_ins


def registered() -> Mapping[str, type[Layer]]:
    import_families()
    return _yielding | _classes


def holder(name: str) -> type[Layer] | None:
    """The class that a plugin of this name could only replace on purpose."""
    import_families()
    return _classes.get(name)


def class_for(spec: LayerSpec) -> type[Layer] | None:
    if spec.type == "Python":
        param = spec.message().python_param
        if stand_in := stand_ins().get((param.module, param.layer)):
            return stand_in
    import_families(until=lambda: spec.type in _classes)
    if spec.type not in _classes:
        load_installed()
    return _classes.get(spec.type) or _yielding.get(spec.type)


def require_supported(specs: list[LayerSpec]) -> None:
    """Name every unsupported type at once, each with its first layer."""
    firsts = {spec.type: spec for spec in reversed(specs) if class_for(spec) is None}
    faults = [
        f"{spec.where}: the type {quoted(spec.type)} is not supported{spelling(spec.type, registered())}"
        for spec in specs
        if firsts.get(spec.type) is spec
    ]
    if faults:
        raise Error("; ".join(faults) + load_installed())


def create(spec: LayerSpec, device: DeviceChoice = None) -> Layer:
    try:
        spec.message()
    except Error:
        load_installed()  # a plugin may define the field that is unknown
    require_supported([spec])
    cls = class_for(spec)
    assert cls
    layer = cls.from_spec(spec, device=device)
    if spec.remark:
        warnings.warn(f"{spec.where}: {spec.remark}", stacklevel=1)
    return layer


def from_prototxt(text: str, *, device: DeviceChoice = None) -> Layer:
    """The layer that `layer { ... }` describes. If it names no tops it has the usual one."""
    return create(parse_layer(text), device)
