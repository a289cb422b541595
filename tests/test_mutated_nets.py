"""A damaged model of any layer type ends in a result or an Error, and in nothing else.

OCL4DNN_TEST_ROUNDS=N runs N mutations of each kind in place of the usual few, and builds kernels for them all.
"""

import os
import random
import re

import numpy as np
import pytest

import ocl4dnn
from ocl4dnn.layers.registry import registered
from ocl4dnn.model import schema, write_weights
from tests.layers.samples import SAMPLES
from tests.layers.test_docs import built_in
from tests.model.test_mutations import mutate

ROUNDS = int(os.environ.get("OCL4DNN_TEST_ROUNDS", 0))
MOST_VALUES = 100_000  # a larger net is only loaded, since a valid one may take any time
WHOLE = [0, 0, 1, 2, 3, 5, 17, -1, -2, -5, 1000, 65536, 2**24, 2**30, 2**31 - 1, -(2**31), 2**31, 2**32 - 1, 2**62]
REAL = [0, 1, -1, 0.5, 2, 1e-30, 1e-45, 1e10, 3e38, -3e38, 1e300, "inf", "-inf", "nan"]
FILLERS = ["constant", "uniform", "gaussian", "xavier", "msra", "bilinear", "positive_unitball", ""]


def random_field(descriptor, rng):
    field = rng.choice(descriptor.fields)
    if field.message_type:
        inner = " ".join(random_field(field.message_type, rng) for _ in range(rng.randrange(3)))
        return f"{field.name} {{ {inner} }}"
    values = {
        field.CPPTYPE_BOOL: ["true", "false"],
        field.CPPTYPE_FLOAT: REAL,
        field.CPPTYPE_STRING: [f'"{name}"' for name in FILLERS],
        field.CPPTYPE_ENUM: field.enum_type and list(field.enum_type.values_by_name),
    }.get(field.cpp_type, WHOLE)
    return f"{field.name}: {rng.choice(values)}"


def change_number(kind, text, rng):
    start, end = rng.choice([match.span() for match in re.finditer(r"(?<=[ \[])-?\d[\d.]*", text)] or [(0, 0)])
    return text[:start] + str(rng.choice(WHOLE)) + text[end:]


def change_size_everywhere(kind, text, rng):
    size = rng.choice(re.findall(r"dim: \d+ ", text) or ["dim: 1 "])
    return text.replace(size, rng.choice(["", size * 2, "dim: 0 ", "dim: 1 ", f"dim: {rng.choice(WHOLE)} "]))


def add_field(kind, text, rng):
    name = registered()[kind].param_field
    if not name:
        return text
    fields = schema.message_class("LayerParameter").DESCRIPTOR.fields_by_name
    before, opening, after = text.rpartition(f"{name} {{ ")
    return f"{before}{opening}{random_field(fields[name].message_type, rng)} {after}"


def change_wiring(kind, text, rng):
    line = rng.choice([*re.findall(r'^(?:bottom|top): "\w+"$', text, re.MULTILINE), "top: "])
    return text.replace(f"\n{line}", "\n" + rng.choice(["", f"{line} {line}", f'{line} top: "more"', 'top: "x"']), 1)


def add_convolutions(kind, text, rng):
    """So that the layer meets channels-last memory and fusion."""
    fields = "type: 'Convolution' convolution_param { num_output: 8 kernel_size: 1 }"
    text = text.replace('layer { name: "it"', f'layer {{ {fields} bottom: "x" top: "x" }} layer {{ name: "it"')
    return text + rng.choice(["", f'layer {{ {fields} bottom: "out0" top: "out0" }}'])


def mutated_text(seed):
    rng = random.Random(seed)
    kind, text = rng.choice(SAMPLES)
    if rng.random() < 0.15:
        return mutate(text.encode(), rng)
    for _ in range(rng.choice([1, 1, 2, 3])):
        change = rng.choice(
            [change_number, change_size_everywhere, add_field, add_field, change_wiring, add_convolutions]
        )
        text = change(kind, text, rng)
    return text.encode()


def feed(net, rng):
    """Mostly valid labels, at times with values that no index or box can have."""
    for name in net.inputs:
        values = [0, 1, 1, 0.5, -1, 1e9, -1e30, np.inf, np.nan] if rng.random() < 0.3 else [0, 1]
        net.blobs[name].data[...] = rng.choice(values, net.blobs[name].shape)


def run(text, weights=None, forward=True):
    """Whether the model was accepted."""
    try:
        net = ocl4dnn.Net(text, weights)
        blobs = [*net.blobs.values(), *(blob for layer in net.layers for blob in layer.blobs)]
        if forward and sum(blob.count for blob in blobs) <= MOST_VALUES:
            feed(net, np.random.default_rng(len(text)))
            net.forward()
    except ocl4dnn.Error as error:
        assert "<prototxt>" in str(error) or "<caffemodel>" in str(error)
        return False
    return True


def test_the_samples_are_valid_and_cover_every_type():
    assert all(run(text.encode(), forward=False) for _, text in SAMPLES)
    assert set(built_in()) - {kind for kind, _ in SAMPLES} == {
        "HDF5Data",
        "Python",
    }  # they have no shapes of their own


@pytest.mark.filterwarnings("ignore:.*invalid (octal )?escape sequence")
@pytest.mark.parametrize(("rounds", "forward"), [(ROUNDS or 1500, False), (ROUNDS or 60, True)], ids=["load", "run"])
def test_mutated_prototxt(rounds, forward):
    accepted = 0
    for seed in range(rounds):
        try:
            accepted += run(mutated_text(seed), forward=forward)
        except Exception as error:
            raise AssertionError(f"seed {seed}: {mutated_text(seed)!r}") from error
    assert 0 < accepted < rounds


@pytest.mark.parametrize("kind", ["InnerProduct", "BatchNorm", "Normalize"])
def test_mutated_caffemodel(kind, tmp_path):
    text, path, rng = dict(SAMPLES)[kind].replace("dim: 8", "dim: 1").encode(), tmp_path / "weights", random.Random(0)
    arrays = [np.ones(blob.shape, np.float32) for blob in ocl4dnn.Net(text).params["it"]]
    write_weights(path, "", [("it", kind, ["x"], ["out0"], arrays)])
    assert run(text, path.read_bytes())
    rounds = ROUNDS or 150
    assert 0 < sum(run(text, mutate(path.read_bytes(), rng)) for _ in range(rounds)) < rounds


def test_weights_beyond_the_device_are_refused_before_they_are_filled(monkeypatch):
    monkeypatch.setattr("ocl4dnn.layers.base.Param.fill", None)
    layer = 'layer { name: "wide" type: "InnerProduct" bottom: "x" top: "x" inner_product_param { num_output: 40000 } }'
    net = ocl4dnn.Net(b'input: "x" input_shape { dim: 1 dim: 40000 }' + layer.encode() * 500)
    with pytest.raises(ocl4dnn.Error, match=r'layer "wide".*its weights are the largest of .* in all'):
        net.forward()
