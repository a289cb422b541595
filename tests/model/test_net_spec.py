"""Rules, inputs and legacy nets."""

import pytest
from google.protobuf import text_format

from ocl4dnn import Error
from ocl4dnn.model import TEST, TRAIN, read_net, schema
from tests.model.samples import messages

RULES = b"""
layer { name: "always" type: "A" }
layer { name: "train" type: "A" include { phase: TRAIN } unheard_of { x: Y } }
layer { name: "not_train" type: "A" exclude { phase: TRAIN } }
layer { name: "levels" type: "A" include { min_level: 1 max_level: 2 } }
layer { name: "both" type: "A" include { stage: "a" stage: "b" } }
layer { name: "either" type: "A" include { stage: "a" } include { stage: "b" } }
layer { name: "not_b" type: "A" include { phase: TEST not_stage: "b" } }
"""


@pytest.mark.parametrize(
    ("prefix", "state", "names"),
    [
        (b"", {}, "always not_train not_b"),
        (b"", {"phase": TRAIN}, "always train"),
        (b"", {"level": 1}, "always not_train levels not_b"),
        (b"", {"level": 2}, "always not_train levels not_b"),
        (b"", {"level": 3}, "always not_train not_b"),
        (b"", {"stages": ["a"]}, "always not_train either not_b"),
        (b"", {"stages": ["a", "b"]}, "always not_train both either"),
        (b"", {"stages": "ab"}, "always not_train not_b"),
        (b'state { stage: "b" }', {"stages": ["a"]}, "always not_train both either"),
        (b"state { phase: TRAIN level: 1 }", {}, "always not_train not_b"),
    ],
)
def test_rules(prefix, state, names):
    assert [layer.name for layer in read_net(prefix + RULES, **state).layers] == names.split()


def test_a_layer_may_have_its_own_phase():
    text = b'layer { type: "A" } layer { type: "A" phase: TRAIN } layer { type: "A" phase: TEST }'
    assert [layer.phase for layer in read_net(text).layers] == [TEST, TRAIN, TEST]
    assert [layer.phase for layer in read_net(text, TRAIN).layers] == [TRAIN, TRAIN, TEST]
    with pytest.raises(Error, match="phase must be"):
        read_net(text, "TEST")


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("input_dim: [1, 2, 3, 4] input_dim: [5, 6, 7, 8]", [[1, 2, 3, 4], [5, 6, 7, 8]]),
        ("input_shape { dim: 7 } input_shape { }", [[7], []]),
        ("", []),
    ],
)
def test_inputs_become_the_first_layer(text, shapes):
    first, second = read_net(f'layer {{ type: "A" }}\ninput: "a" input: "b" {text}'.encode()).layers
    assert (first.where, first.tops, second.type) == ('<prototxt>:2: layer "input" (Input)', ("a", "b"), "A")
    assert [shape.dim for shape in first.message().input_param.shape] == shapes


def test_v1_layers():
    old = """
    layers { name: "d" type: DATA top: "x" data_param { batch_size: 2 crop_size: 5 scale: 0.5 } }
    layers { name: "t" type: ACCURACY include { phase: TRAIN } }
    layers { name: "f" type: INNER_PRODUCT bottom: "x" top: "y" param: "w" blob_share_mode: PERMISSIVE
             blobs_lr: 1 blobs_lr: 2 weight_decay: 3 strict_dim: false inner_product_param { num_output: 4 } }
    layers { type: INTERP interp_param { zoom_factor: 8 } } layers { type: CROP crop_param { offset: 1 } }
    layers { type: SOFTMAX_LOSS loss_weight: 2 } layers { type: RELU } layers { type: IM2COL }
    """
    new = """
    layer { name: "d" type: "Data" top: "x" data_param { batch_size: 2 } transform_param { crop_size: 5 scale: 0.5 } }
    layer { name: "f" type: "InnerProduct" bottom: "x" top: "y" inner_product_param { num_output: 4 }
            param { name: "w" share_mode: PERMISSIVE lr_mult: 1 decay_mult: 3 } param { lr_mult: 2 } }
    layer { type: "Interp" interp_param { zoom_factor: 8 } } layer { type: "Crop" crop_param { offset: 1 } }
    layer { type: "SoftmaxWithLoss" loss_weight: 2 } layer { type: "ReLU" } layer { type: "Im2col" }
    """
    assert messages(old) == messages(new)


def test_a_v1_type_of_an_unknown_fork_still_has_a_name():
    [layer] = read_net(b'layers { name: "w" type: SPATIAL_WARP top: "y" warp_param { k: 1 } }').layers
    assert (layer.name, layer.type, layer.tops) == ("w", "SpatialWarp", ("y",))
    with pytest.raises(Error, match="not SPATIAL_WARP"):
        layer.message()


def test_v0_layers():
    old = """
    layers { layer { name: "d" type: "data" batchsize: 2 cropsize: 5 meanfile: "m" } top: "x" }
    layers { layer { name: "p" type: "padding" pad: 2 } bottom: "x" top: "padded" }
    layers { layer { name: "c" type: "conv" num_output: 4 kernelsize: 5 stride: 2 group: 2 biasterm: false
                     weight_filler { type: "xavier" } blobs_lr: 3 } bottom: "padded" top: "y" }
    layers { layer { type: "pool" pool: AVE kernelsize: 3 } bottom: "padded" top: "z" }
    layers { layer { type: "lrn" local_size: 3 alpha: 0.5 } bottom: "z" top: "padded" }
    layers { layer { type: "innerproduct" num_output: 9 } bottom: "padded" }
    """
    new = """
    layer { name: "d" type: "Data" top: "x" data_param { batch_size: 2 }
            transform_param { crop_size: 5 mean_file: "m" } }
    layer { name: "c" type: "Convolution" bottom: "x" top: "y" param { lr_mult: 3 } convolution_param {
            num_output: 4 kernel_size: 5 stride: 2 group: 2 pad: 2 bias_term: false weight_filler { type: "xavier" } } }
    layer { type: "Pooling" bottom: "x" top: "z" pooling_param { pool: AVE kernel_size: 3 pad: 2 } }
    layer { type: "LRN" bottom: "z" top: "padded" lrn_param { local_size: 3 alpha: 0.5 } }
    layer { type: "InnerProduct" bottom: "padded" inner_product_param { num_output: 9 } }
    """
    assert messages(old) == messages(new)
    assert read_net(old.encode()).layers[1].bottoms == ("x",)


def test_old_batch_norm_keeps_the_names_of_its_statistics():
    [layer] = messages('layer { type: "BatchNorm" param { name: "mean" } param { lr_mult: 1 } param { } }')
    assert [(spec.name, spec.lr_mult) for spec in layer.param] == [("mean", 0), ("", 0), ("", 0)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('input: "a" input_dim: [3, 8, 8]', 'needs 4 input_dim values, but there are 3 for "a"'),
        ('input_dim: [1, 3, 8, 8] layer { type: "A" }', "for no input"),
        ('input: ["a", "b"] input_shape { dim: 1 }', "one input_shape, but there are 1 for 2"),
        ('layer { type: "A" include { phase: TEST } exclude { stage: "a" } }', "both include and exclude"),
        ('layer { type: "A" include { stage: "a" } }', "keep no layer"),
        ('name: "nothing"  # layer { }', "no layers"),
        ('layers { layer { type: "conv" kernelsiz: 3 } }', 'did you mean "kernelsize"'),
        ('layers { layer { type: "padding" } }', "needs one top"),
        (
            'layers { layer { type: "padding" } bottom: "a" top: "b" } layers { layer { type: "relu" } bottom: "b" }',
            "only a convolution or pooling layer",
        ),
    ],
)
def test_refused(text, expected):
    with pytest.raises(Error, match=expected):
        messages(text)


def test_an_input_field_without_a_shape_yields_to_a_layer():
    layers = read_net(b'input: "x" input: "y" layer { name: "new" type: "Input" top: "x" }').layers
    assert [(layer.name, layer.tops) for layer in layers] == [("input", ("y",)), ("new", ("x",))]


@pytest.mark.parametrize(
    "text",
    [
        'name: "a" type: "ReLU" bottom: "x" top: "y"',
        'bottom:"x"\n\tname : "a/b.c-1" top: "y" relu_param { negative_slope: 2 } bottom: "z" type: "ReLU" top: "w"',
        'name: "a" "b" type: "ReLU" top: "y"\n"z"',
        'name: "" type: "ReLU", bottom: "x"; top: "y"',
        'type: "ReLU" name: "a\\x41" bottom: "x" bottom: ["y", "z"] top: \'w\'',
        'type: "ReLU" name: "größe" bottom: "x"',
        'name: "a" name: "b" type: "ReLU"',
        'name: "a" type: "ReLU" relu_param { } name: "a"',
        'name: "a" type: "ReLU" type: "ReLU"',
        'name: "a"type: "ReLU"bottom: "x"',
        'name: "a" type: "ReLU" bottom: "x" unheard_of: 1',
    ],
)
def test_a_layer_is_what_protobuf_makes_of_its_whole_text(text):
    prototxt = f"layer {{ {text} }} layer {{ {text} }}".encode()
    try:
        want = text_format.Parse(text, schema.message_class("LayerParameter")())
    except text_format.ParseError:
        with pytest.raises(Error, match=r"more than once|unheard_of"):
            read_net(prototxt).layers[0].message()
    else:
        assert [layer.message() for layer in read_net(prototxt).layers] == [want, want]
