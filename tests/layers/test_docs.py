"""docs/layers.md lists what the library has."""

import re

from ocl4dnn.layers import registry
from ocl4dnn.model import schema
from tests.conftest import ROOT

PAGE = (ROOT / "docs" / "layers.md").read_text(encoding="utf-8")
OURS = range(80001, 90000)


def rows(*headings):
    """The cells of each row, from all tables whose columns begin with these."""
    tables = re.findall(rf"^\| {re.escape(' | '.join(headings))} \|.*\n.*\n((?:\|.*\n)+)", PAGE, re.MULTILINE)
    return [[cell.strip() for cell in line.split("|")[1:]] for table in tables for line in table.splitlines()]


def built_in():
    return {name: cls for name, cls in registry.registered().items() if cls.__module__.startswith("ocl4dnn.layers.")}


def test_each_type_is_listed_once():
    assert sorted(name for row in rows("Type", "Notes") for name in re.findall(r"`(\w+)`", row[0])) == sorted(
        built_in()
    )


def test_each_built_in_python_layer_is_listed():
    assert {(row[0].strip("`"), row[1]) for row in rows("Module", "Layer")} == set(registry.stand_ins())


def test_each_extension_is_listed():
    layer_fields = schema.message_class("LayerParameter").DESCRIPTOR.fields_by_name
    extensions = set()
    for name, cls in built_in().items():
        if cls.param_field and name not in ("NdPooling", "Unpool"):  # they share Pooling's message
            param = layer_fields[cls.param_field]
            extensions |= {(name, field.name) for field in (param, *param.message_type.fields) if field.number in OURS}
            for field in param.message_type.fields:
                values = field.enum_type.values if field.enum_type else []
                extensions |= {(name, f"{field.name}: {value.name}") for value in values if value.number in OURS}
    assert {(row[0], item) for row in rows("Type", "Extension") for item in re.findall("`(.+?)`", row[1])} == extensions
