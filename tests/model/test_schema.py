"""The shipped schema, and what plugins add to it."""

import csv

import pytest
from google.protobuf import text_format
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorSet

from ocl4dnn import Error
from ocl4dnn.model import layer_message, parse_layer, schema
from ocl4dnn.proto import build


@pytest.fixture(autouse=True)
def forget_plugins(monkeypatch):
    monkeypatch.setattr(schema, "_current", schema._current)


def test_the_descriptor_set_matches_the_proto(tmp_path):
    pytest.importorskip("grpc_tools")
    build.build(tmp_path / "fresh.desc")
    fresh, shipped = (
        FileDescriptorSet.FromString(path.read_bytes())
        for path in (tmp_path / "fresh.desc", build.FOLDER / "caffe.desc")
    )
    assert fresh == shipped, "run `python -m ocl4dnn.proto.build`"


def test_the_facts_of_caffe_and_its_forks_hold(shared):
    pool = schema.file_descriptor().pool
    with open(shared / "caffe" / "schema.tsv") as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    for row in rows:
        owner = row["message"].replace("NormalizeBBox", "Normalize")
        if row["label"] == "enum":
            enum = pool.FindEnumTypeByName("caffe.Engine" if owner.endswith(".Engine") else f"caffe.{owner}")
            found = enum.values_by_name[row["field"]]
        else:
            found = pool.FindMessageTypeByName(f"caffe.{owner}").fields_by_name[row["field"]]
            assert schema.is_repeated(found) == (row["label"] == "repeated"), row
            if row["type"][0].islower():
                assert found.type == FieldDescriptorProto.Type.Value(f"TYPE_{row['type'].upper()}"), row
            if row["default"] and (owner, row["field"], row["origin"]) != ("PriorBoxParameter", "clip", "opencv"):
                default = f'"{row["default"]}"' if row["type"] == "string" else row["default"]
                stated = text_format.Parse(f"{found.name}: {default}", schema.message_class(owner)())
                assert getattr(stated, found.name) == getattr(type(stated)(), found.name), row
        if row["origin"] == "bvlc":
            assert found.number == int(row["number"]), row


def test_a_plugin_may_come_after_its_file_was_read():
    early = parse_layer("""type: "Swirl" swirl_param {
        turns: 3 mode: FAST taps: [1, 2] centre { x: 2 } filler { value: 4 } corners { x: 1 } corners { } }""")
    plain = parse_layer('type: "Swirl"')
    with pytest.raises(Error, match='no field "swirl_param"'):
        early.message()
    definition = {
        "turns": 1,
        "gain": 0.5,
        "wrap": True,
        "label": "a\\b",
        "seed": int,
        "mode": ("EXACT", "FAST"),
        "fallback": ("FAST", "EXACT"),
        "taps": [float],
        "centre": {"x": 0.0, "y": -1.0},
        "corners": [{"x": 7}],
        "filler": schema.message_class("FillerParameter"),
    }
    schema.add_layer_param("swirl_param", definition)
    given = early.message().swirl_param
    assert (given.turns, given.mode, given.taps, given.centre.x, given.filler.value) == (3, 1, [1, 2], 2, 4)
    assert [corner.x for corner in given.corners] == [1, 7]
    unset = plain.message().swirl_param
    assert (unset.turns, unset.gain, unset.wrap, unset.label, unset.seed) == (1, 0.5, True, "a\\b", 0)
    assert layer_message("Swirl", "swirl_param", {"fallback": "EXACT"}).swirl_param.fallback == 1


def test_plugins_coexist_and_can_be_reloaded():
    schema.add_layer_param("one_param", {"a": 1})
    schema.add_layer_param("two_param", {"b": 2})
    schema.add_layer_param("one_param", {"a": 3})
    layer = schema.message_class("LayerParameter")()
    assert (layer.one_param.a, layer.two_param.b) == (3, 2)


@pytest.mark.parametrize(
    ("name", "definition", "expected"),
    [
        ("pooling_param", {}, "has this field already"),
        ("my param", {}, "not a name"),
        ("my_param", {"a-b": 1}, "not a name"),
        ("my_param", {"a": None}, r"my_param\.a: None defines no field"),
        ("my_param", {"a": [1.0, 2.0]}, "defines no field"),
        ("my_param", {"a": ("X", "X")}, "protobuf refuses"),
        ("my_param", "optional float a = 1;", "maps field names"),
    ],
)
def test_a_bad_definition_changes_nothing(name, definition, expected):
    before = schema.message_class("LayerParameter")
    with pytest.raises(Error, match=expected):
        schema.add_layer_param(name, definition)
    assert schema.message_class("LayerParameter") is before
