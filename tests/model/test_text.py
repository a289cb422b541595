"""Prototxt as people write it, and as they get it wrong."""

import pytest

from ocl4dnn import Error
from ocl4dnn.model import limits, parse_layer, read_net
from tests.model.samples import NET, edited, messages

SAME_NET = {
    "utf8 mark": b"\xef\xbb\xbf" + NET.encode(),
    "utf16": NET.encode("utf-16"),
    "crlf and tabs": edited("\n", "\r\n").replace(" ", "\t") + "# the end",
    "cr": edited("\n", " # note\r"),
    "one line": edited("\n", " "),
    "gbk comments": NET.encode().replace(b"\n", b" # \x81{ \x81} \x81\\ \xbe\xed\n"),
    "brackets and quotes in comments": edited("\n", " # it's } \" < layer {\n"),
    "single quotes": edited('"', "'"),
    "adjacent strings": edited('"Pooling"', "\"Pool\" 'ing'"),
    "escapes": edited('"Pooling"', r'"\120oo\x6cing"'),
    "angle brackets": edited("{", "<").replace("}", ">"),
    "colons before brackets": edited(" {", ": {"),
    "brace on its own line": edited(" {", "\n{"),
    "commas": edited("}", "},").replace("stride: 2", "stride: 2,"),
    "semicolons": edited("}", "};").replace('"\n', '";\n'),
    "list of numbers": edited("dim: 1 dim: 3 dim: 8 dim: 8", "dim: [1, 3, 8, 8]"),
    "list of strings": edited('top: "conv"', 'top: ["conv"] include: []'),
    "list of messages": edited(
        "param { lr_mult: 0.25 }\n  param { lr_mult: 2 }", "param: [{lr_mult: .25}, <lr_mult: 2>]"
    ),
    "list of layers": edited("}\nlayer {", "}, {").replace("layer {", "layer: [{") + "]",
    "True": edited("true", "True"),
    "1 for true": edited("true", "1"),
    "float spellings": edited("lr_mult: 2", "lr_mult: 2.").replace("0.25", "25E-2f"),
    "enum by number": edited("AVE", "1"),
    "name last": edited('name: "small"', "") + 'name: "small"',
    "fork fields of the net": NET + 'engine: "MKLDNN" force_backward: true default_forward_type: FLOAT16',
}


@pytest.mark.parametrize("kind", SAME_NET)
def test_spelling_changes_nothing(kind):
    assert messages(SAME_NET[kind]) == messages(NET)


@pytest.mark.parametrize("kind", SAME_NET)
def test_spelling_does_not_hide_a_fault_in_each_layer(kind):
    """Layers that protobuf refuses take another path, which must know the same syntax."""
    text = SAME_NET[kind]
    data = text.encode() if isinstance(text, str) else text.decode("utf-16").encode() if kind == "utf16" else text
    layers = read_net(data.replace(b"type:", b"odd: 1 type:").replace(b"forward_odd: 1 ", b"forward_")).layers
    assert [(x.name, x.type, x.bottoms, x.tops) for x in layers] == [
        ("data", "Input", (), ("data",)),
        ("conv", "Convolution", ("data",), ("conv",)),
        ("pool", "Pooling", ("conv",), ("pool",)),
    ]
    for layer in layers:
        with pytest.raises(Error, match='no field "odd"'):
            layer.message()


def test_layers_know_their_place(tmp_path):
    path = tmp_path / "deploy.prototxt"
    path.write_text(NET)
    net = read_net(path)
    assert (net.name, net.file) == ("small", str(path))
    assert net.layers[2].where == f'{path}:21: layer "pool" (Pooling)'
    assert net.layers[2].message().pooling_param.stride == 2


def test_editing_a_message_leaves_the_spec_alone():
    layer = read_net(NET.encode()).layers[2]
    layer.message().pooling_param.stride = 9
    assert layer.message().pooling_param.stride == 2


@pytest.mark.parametrize(
    ("written", "name"),
    [('"卷积 é ж"', "卷积 é ж"), ('"1.0"', "1.0"), ("""'a"b\\'#{'""", "a\"b'#{"), ('""', ""), ('"conv"', "conv")],
)
def test_names(written, name):
    assert read_net(edited('name: "pool"', f"name: {written}").encode()).layers[2].name == name


def test_control_characters_never_reach_a_message():
    layer = parse_layer(r'name: "a\n\033[2J" type: "Re\rLU"')
    assert layer.name == "a\n\x1b[2J"
    assert layer.where == r'<text>:1: layer "a\n\x1b[2J" (Re\rLU)'


def test_engines_and_training_fields_are_accepted():
    text = edited("pool: AVE", "pool: AVE engine: MKL2017").replace('top: "pool"', 'top: "pool" engine: "MKLDNN"')
    assert messages(text)[2].pooling_param.kernel_size == 2


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (
            "stride: 2",
            "strdie: 2",
            r':29: layer "pool" \(Pooling\): pooling_param has no field "strdie".*mean "stride"',
        ),
        ("pooling_param", "poling_param", ':26: .*mean "pooling_param"'),
        ("pooling_param", "swirling_motion_param", ':26: .*no field "swirling_motion_param"$'),
        ('top: "pool"', 'top: "pool" global_pooling: true', ":25: .*belongs inside pooling_param"),
        ("AVE", "AVG", ':27: .*one of MAX, AVE, STOCHASTIC, L2, SUM, LP, not AVG; did you mean "AVE"'),
        ("AVE", '"AVE"', ":27: .*leave out the quotes"),
        ("stride: 2", "stride: -2", ":29: .*stride must be a whole number from 0"),
        ("stride: 2", "stride: 1.5", ":29: .*not 1.5"),
        ("stride: 2", "stride: 4294967296", ":29: .*not 4294967296"),
        ("stride: 2", "stride { }", ":29: .*stride must be a whole number"),
        ("stride: 2", "stride: 2\nstride: 2", ":30: .*stride is given more than once"),
        ("stride: 2", "stride: [2, 2]", ":29: .*as a list"),
        ("true", "yes", ":18: .*true or false"),
        ("param { lr_mult: 2 }", "param: 2", ":14: .*param must be a group"),
    ],
)
def test_a_wrong_field_is_refused_when_the_message_is_asked_for(old, new, expected):
    layers = read_net(edited(old, new).encode()).layers
    with pytest.raises(Error, match=expected):
        for layer in layers:
            layer.message()


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("stride: 2", "stride 2", ":29: syntax error: expected a colon"),
        ("stride: 2", "stride = 2", ":29: syntax error"),
        ("stride: 2", "stride:", ":29: syntax error: expected a value for stride"),
        ("pool: AVE", "pool:", ":27: syntax error: pool has no value"),
        ("stride: 2", "stride: ${STRIDE}", ":29: .*template"),
        ("stride: 2", "stride: 2 // two", ":29: .*comments start with #"),
        ('name: "pool"', "name: “pool”", ":22: .*straight quotes"),
        ('name: "pool"', 'name: "pool', ":22: a string lacks its closing quote"),
        ('name: "pool"', "name: pool", ":22: .*name must be a string in quotes"),
        ('name: "pool"', r'name: "C:\Users"', ":22: .*invalid escape"),
        ("dim: 1 dim: 3", "dim: [1 3]", ':6: syntax error: expected ","'),
        ("dim: 1 dim: 3", "dim [1, 3]", ":6: syntax error: expected a colon"),
        ("true\n  }", "true\n", ":8: the brace .* before the layer on line 21"),
        ("stride: 2\n  }\n}", "stride: 2", ":21: the brace .* end of the file on line 29"),
        ("stride: 2\n  }", "stride: 2\n  }}", ':31: this "}" closes no bracket'),
        ("stride: 2\n  }", "stride: 2\n  >", ':30: ">" cannot close the "{" of line 26'),
        ('name: "small"', 'nmae: "small"', ':1: a net has no field "nmae"; did you mean "name"'),
        ('layer {\n  name: "pool"', 'Layer {\n  name: "pool"', ':21: .*did you mean "layer"'),
        ('layer {\n  name: "pool"', 'layers {\n  name: "pool"', ":21: the net mixes"),
        ("layer {", "layers {", ":4: .*must be `layer`"),
        ('"Pooling"', "POOLING", ':23: layer "pool": .*such as "Pooling"'),
        ('type: "Pooling"', "", ":21: .*`type` is missing"),
        ('type: "Pooling"', 'tpye: "Pooling"', ':23: .*did you mean "type"'),
        ('top: "pool"', 'top: "pool" include { phase: TSET }', ':25: layer "pool": phase must be one of TRAIN, TEST'),
    ],
)
def test_bad_syntax_is_refused_with_its_line(old, new, expected):
    with pytest.raises(Error, match=expected):
        read_net(edited(old, new).encode())


def test_limits(monkeypatch):
    with pytest.raises(Error, match="nested deeper than the limit of 32"):
        read_net(b"layer { " + b"a {" * 100_000)
    with pytest.raises(Error, match="limit of 16 MiB"):
        read_net(NET.encode() + b" " * limits.TEXT_BYTES)
    with pytest.raises(Error, match="limit of 50,000 layers"):
        read_net(b"layer {}" * (limits.LAYERS + 1))
    monkeypatch.setattr(limits, "LAYERS", 3)
    assert len(read_net(NET.encode()).layers) == 3


@pytest.mark.parametrize(
    "text",
    [
        'layer { type: "Pooling" pooling_param { kernel_size: 2 } }',
        'type: "Pooling" pooling_param { kernel_size: 2 }  # bare',
        "layers { type: POOLING pooling_param { kernel_size: 2 } }",
    ],
)
def test_one_layer(text):
    layer = parse_layer(text)
    assert (layer.type, layer.message().pooling_param.kernel_size) == ("Pooling", 2)


@pytest.mark.parametrize(("text", "expected"), [(NET, "one layer"), (" # none", "empty"), ('name: "a"', "type")])
def test_not_one_layer(text, expected):
    with pytest.raises(Error, match=expected):
        parse_layer(text)
