"""pycaffe's way to write a net as Python calls: `spec.pool = layers.Pooling(spec.data, kernel_size=2)`."""

import functools
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ocl4dnn.errors import BadValue, reworded
from ocl4dnn.layers import registry
from ocl4dnn.model import Message, quoted, schema, spelling


class Top:
    """Output number `n` of the layer `fn`."""

    def __init__(self, fn: "Function", n: int) -> None:
        self.fn, self.n = fn, n

    def to_proto(self) -> Message:
        return to_proto(self)


class Function:
    """A layer as it was written. `params` is read only when the net is made, so it may still be edited."""

    def __init__(self, type_name: str, inputs: Iterable[Top], params: Mapping[str, Any]) -> None:
        self.type_name, self.inputs, self.params = type_name, tuple(inputs), dict(params)
        self.ntop, self.in_place = self.params.pop("ntop", 1), self.params.pop("in_place", False)
        self.tops = tuple(Top(self, n) for n in range(self.ntop))
        for index, bottom in enumerate(self.inputs):
            if not isinstance(bottom, Top):
                raise _BadType(f"{type_name}: bottom {index} must be the top of a layer, not {type(bottom).__name__}")


class NetSpec:
    """Each top that is assigned, as an attribute or an item, gives its name to a blob and to its layer."""

    tops: "OrderedDict[str, Top | Function]"

    def __init__(self) -> None:
        vars(self)["tops"] = OrderedDict()

    def __setitem__(self, name: str, top: Top | Function) -> None:
        self.tops[name] = top

    def __getitem__(self, name: str) -> Top | Function:
        return self.tops[name]

    def __delitem__(self, name: str) -> None:
        del self.tops[name]

    def __setattr__(self, name: str, top: Top | Function) -> None:
        self[name] = top

    def __getattr__(self, name: str) -> Top | Function:
        if name not in vars(self).get("tops", ()):
            raise AttributeError(f"the NetSpec has no top {name!r}")
        return self[name]

    def keys(self) -> list[str]:
        """SSD's fork adds this, and its scripts find the latest top with it."""
        return list(self.tops)

    def to_proto(self) -> Message:
        return _net(self.tops.values(), {top: name for name, top in self.tops.items()})


def to_proto(*tops: Top | Function) -> Message:
    """Makes a NetParameter of all layers that these tops need, named by their types and a count."""
    return _net(tops, {})


def _net(ends: Iterable[Top | Function], names: dict[Top | Function, str]) -> Message:
    counts: Counter[str] = Counter()

    def name_of(item: Top | Function) -> str:
        if item not in names:
            kind = _writer(item).type_name
            counts[kind] += 1
            names[item] = f"{kind}{counts[kind]}"
        return names[item]

    net = schema.message_class("NetParameter")()
    made: dict[Function, Message] = {}
    for function in _in_order(ends):
        bottoms = [made[top.fn].top[top.n] for top in function.inputs]
        tops = bottoms if function.in_place else list(map(name_of, function.tops))
        name = name_of(function.tops[0] if function.tops else function)
        made[function] = net.layer.add(name=name, type=function.type_name, bottom=bottoms, top=tops)
        try:
            fill_layer(made[function], function)
        except BadValue as error:
            raise reworded(error, f"layer {quoted(name)} ({function.type_name}): ") from None
    return net


def _writer(item: Top | Function) -> Function:
    if not isinstance(item, Top | Function):
        raise _BadType(f"a net is made of tops, not of a {type(item).__name__}; give each top of a layer a name")
    return item.fn if isinstance(item, Top) else item


def _in_order(ends: Iterable[Top | Function]) -> Iterator[Function]:
    """Yields each layer after those that it reads. A deep net would overflow the stack of a recursive walk."""
    done: set[Function] = set()
    stack = list(map(_writer, ends))[::-1]
    while stack:
        if waiting := [top.fn for top in stack[-1].inputs if top.fn not in done]:
            stack += reversed(waiting)
        elif (function := stack.pop()) not in done:
            done.add(function)
            yield function


def fill_layer(layer: Message, function: Function) -> None:
    """A keyword goes to the type's own message if that has such a field, and otherwise to the layer."""
    field = _param_field(function.type_name)
    own = getattr(layer, field) if field else layer
    for name, value in function.params.items():
        is_layers = name in layer.DESCRIPTOR.fields_by_name and (
            name.endswith("param") or name not in own.DESCRIPTOR.fields_by_name
        )
        assign_proto(layer if is_layers else own, name, value)


def _param_field(type_name: str) -> str | None:
    for field in schema.message_class("LayerParameter").DESCRIPTOR.fields:
        if field.name.endswith("_param") and field.message_type.name == f"{type_name}Parameter":
            return str(field.name)
    return getattr(registry.registered().get(type_name), "param_field", None)


def assign_proto(proto: Message, name: str, val: Any) -> None:
    """Sets a field. A dict fills a message, a list fills a repeated field, and one value counts as a list of one."""
    fields = proto.DESCRIPTOR.fields_by_name
    if name not in fields:
        raise _NoField(f"{proto.DESCRIPTOR.name} has no field {quoted(name)}{spelling(name, fields)}")
    field, target = fields[name], getattr(proto, name)
    items = list(val) if isinstance(val, list | tuple | np.ndarray) else [val]
    try:
        if field.message_type:
            for item in items:
                _fill(target.add() if schema.is_repeated(field) else target, item)
        elif schema.is_repeated(field):
            target.extend(items)
        else:
            setattr(proto, name, val)
    except BadValue:
        raise
    except (TypeError, ValueError) as error:
        kind = _BadType if isinstance(error, TypeError) else BadValue
        raise kind(f"{name} cannot be {val!r:.80}: {error}") from None


def _fill(message: Message, content: Any) -> None:
    if isinstance(content, Mapping):
        for name, value in content.items():
            assign_proto(message, name, value)
    else:
        message.MergeFrom(content)


class _BadType(BadValue, TypeError):
    """pycaffe raises TypeError here."""


class _NoField(BadValue, AttributeError):
    """pycaffe raises AttributeError here, by which programs tell forks apart."""


class _Names:
    """An object whose every attribute comes from a function of its name."""

    def __init__(self, find: Callable[[str], Any]) -> None:
        self._find = find

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._find(name)


def _add_layer(type_name: str, /, *bottoms: Top, **fields: Any) -> Top | tuple[Top, ...] | Function:
    function = Function(type_name, bottoms, fields)
    return function.tops[0] if function.ntop == 1 else function.tops or function


def _constant(type_name: str, name: str) -> Any:
    if f"{type_name}Parameter" not in schema.file_descriptor().message_types_by_name:
        raise _NoField(f"the schema has no {type_name}Parameter")
    message = schema.message_class(f"{type_name}Parameter")
    if hasattr(message, name):
        return getattr(message, name)
    # Our schema has one Engine enum for all layers, where Caffe's has one inside each message.
    for field in message.DESCRIPTOR.fields:
        if field.enum_type and name in field.enum_type.values_by_name:
            return field.enum_type.values_by_name[name].number
    raise _NoField(f"{type_name}Parameter has no constant {quoted(name)}")


layers = _Names(lambda type_name: functools.partial(_add_layer, type_name))
params = _Names(lambda type_name: _Names(functools.partial(_constant, type_name)))
